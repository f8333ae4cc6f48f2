#include "model/tensor_file.h"

enum { STAGED_ELEMENTS = 1 << 16, HEADER_BYTES_BESIDE_NAME = 112 };

void staging_reserve(Staging *staging, Stream *stream, Memory *memory) {
    int64_t bytes = STAGED_ELEMENTS * sizeof(float);
    staging->stream = stream;
    memory_reserve(memory, &staging->device_side, "staging", PLACE_PINNED, USE_OTHER, bytes);
    memory_reserve(memory, &staging->file_side, "staging", PLACE_HOST, USE_OTHER, bytes);
}

NamedTensor named_tensor(const char *name, Tensor tensor, Axes axes, DType file_dtype) {
    StoredTensor stored = {.name = name,
                           .dtype = file_dtype,
                           .rank = axes.count,
                           .count = tensor_count(tensor),
                           .bytes = size_mul(tensor_count(tensor), DTYPES[file_dtype].size)};
    memcpy(stored.shape, axes.sizes, sizeof axes.sizes);
    return (NamedTensor){stored, tensor};
}

int64_t named_tensor_bytes(const NamedTensor *named) {
    return named->stored.bytes + (int64_t)strlen(named->stored.name) + HEADER_BYTES_BESIDE_NAME;
}

/* Of our dtypes, only fp16 lacks fp32's range. */
static bool overflows(const void *values, DType dtype, int64_t count) {
    for (int64_t i = 0; dtype == DTYPE_F16 && i < count; i++)
        if ((((const uint16_t *)values)[i] & ~F16_SIGN) == F16_INFINITY) return true;
    return false;
}

static bool write_tensor(Writer *writer, const NamedTensor *named, const Staging *staging,
                         Error *err) {
    Stream *s = staging->stream;
    Tensor all = tensor_flat(named->tensor);
    DType dtype = named->stored.dtype;
    for (int64_t first = 0; first < all.cols; first += STAGED_ELEMENTS) {
        Tensor part = tensor_cols(all, first, size_min(STAGED_ELEMENTS, all.cols - first));
        s->device->copy(s, staging->device_side, part.data, tensor_bytes(part));
        if (!s->device->synchronize(s, err)) return false;
        dtype_convert(staging->file_side, dtype, staging->device_side, part.dtype, part.cols);
        if (overflows(staging->file_side, dtype, part.cols))
            return fail(err, "%s has values too large for fp16; resume with --export-dtype bf16",
                        named->stored.name);
        if (!writer_write(writer, staging->file_side, part.cols * DTYPES[dtype].size, err))
            return false;
    }
    return true;
}

bool tensor_file_write(Checksum *written, const char *path, const NamedTensor *tensors,
                       int64_t count, const Staging *staging, Pool *pool, Error *err) {
    StoredTensor *entries = pool_array(pool, count, sizeof *entries, err);
    const NamedTensor **order = pool_array(pool, count, sizeof(NamedTensor *), err);
    Writer *writer = entries && order ? writer_open(path, false, pool, err) : NULL;
    if (!writer) return false;
    /* The widest dtypes go first, so that every tensor is aligned for readers that map the file. */
    for (int64_t size = 4, next = 0; size >= 1; size /= 2) {
        for (int64_t i = 0; i < count; i++) {
            if (DTYPES[tensors[i].stored.dtype].size != size) continue;
            entries[next] = tensors[i].stored;
            order[next++] = &tensors[i];
        }
    }
    if (!safetensors_write_header(writer, entries, count, pool, err)) return false;
    for (int64_t i = 0; i < count; i++)
        if (!write_tensor(writer, order[i], staging, err)) return false;
    *written = writer->written;
    return writer_finish(writer, err);
}

static bool is_floating(DType dtype) {
    return dtype < DTYPE_COUNT && DTYPES[dtype].roundoff > 0;
}

bool tensor_file_check(const char *path, const StoredTensor *found, const NamedTensor *wanted,
                       Error *err) {
    const StoredTensor *expected = &wanted->stored;
    if (!found)
        return fail(err, "%s has no tensor %s, which the configuration beside it calls for", path,
                    expected->name);
    if (found->rank != expected->rank ||
        memcmp(found->shape, expected->shape, (size_t)found->rank * sizeof(int64_t)) != 0)
        return fail(err, "%s: %s has shape %s, but the configuration beside it calls for %s", path,
                    found->name, show_shape(found).text, show_shape(expected).text);
    if (found->dtype == expected->dtype ||
        (is_floating(found->dtype) && is_floating(expected->dtype)))
        return true;
    return fail(err, "%s: %s has a dtype that cannot be read as %s; convert it", path, found->name,
                DTYPES[expected->dtype].name);
}

static bool send_part(Tensor part, const void *values, DType dtype, const Staging *staging,
                      Error *err) {
    Stream *s = staging->stream;
    dtype_convert(staging->device_side, part.dtype, values, dtype, part.cols);
    s->device->copy(s, part.data, staging->device_side, tensor_bytes(part));
    return s->device->synchronize(s, err);
}

static Tensor staged_part(Tensor whole, int64_t first) {
    return tensor_cols(tensor_flat(whole), first,
                       size_min(STAGED_ELEMENTS, tensor_count(whole) - first));
}

bool tensor_upload(Tensor to, const float *values, const Staging *staging, Error *err) {
    for (int64_t first = 0; first < tensor_count(to); first += STAGED_ELEMENTS)
        if (!send_part(staged_part(to, first), values + first, DTYPE_F32, staging, err))
            return false;
    return true;
}

bool tensor_file_read(Tensor to, const Safetensors *file, const StoredTensor *from,
                      const Staging *staging, Error *err) {
    int64_t size = DTYPES[from->dtype].size;
    for (int64_t first = 0; first < tensor_count(to); first += STAGED_ELEMENTS) {
        Tensor part = staged_part(to, first);
        if (!reader_read(file->reader, from->offset + first * size, staging->file_side,
                         part.cols * size, err) ||
            !send_part(part, staging->file_side, from->dtype, staging, err))
            return false;
    }
    return true;
}
