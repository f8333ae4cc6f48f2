#include "train/cli/report/divisors.h"

#include <stdlib.h>

#include "data/safetensors.h"
#include "kernels/math/adafactor.h"
#include "kernels/reference/reference.h"
#include "train/checkpoint/retention.h"

enum { PIECE = 16384 }; /* elements that are decoded at once */

typedef struct {
    Histogram histogram;
    const Config *config;
    Safetensors state;
    Arena scratch; /* for one weight */
} Census;

double divisors_value(double i) {
    return pow(10, i / BINS_PER_DECADE - DIVISOR_DECADES / 2.0);
}

static void count_element(Census *census, double v) {
    double decades = DIVISOR_DECADES / 2.0 - log10(sqrt(v) + census->config->eps);
    double bin = fmin(fmax(round(decades * BINS_PER_DECADE), 0), DIVISOR_BINS - 1);
    census->histogram.counts[(int)bin]++;
    census->histogram.total++;
}

/* The v of one weight. Its tensors are called NAME.v.PART. */
typedef struct {
    const StoredTensor *weight;
    int64_t rows, cols;  /* if it has statistics of those */
    const float *floats; /* those statistics, or its scales */
} Second;

static const StoredTensor *find_part(const Census *census, const Second *v, const char *part) {
    char name[512];
    snprintf(name, sizeof name, "%s.v.%s", v->weight->name, part);
    return safetensors_find(&census->state, name);
}

static bool read_floats(Second *v, const StoredTensor *tensor, int64_t count, Census *census,
                        Error *err) {
    if (!tensor || tensor->dtype != DTYPE_F32 || tensor->count != count)
        return fail(err, "the v of %s is scaled in a way that cannot be decoded", v->weight->name);
    float *floats = arena_array(&census->scratch, count, sizeof *floats, err);
    return (v->floats = floats) &&
           reader_read(census->state.reader, tensor->offset, floats, tensor->bytes, err);
}

/* A weight with more than two axes is a matrix by a split of them, and the sum tells which. */
static void find_sides(Second *v, int64_t rows_and_cols) {
    v->rows = 1, v->cols = v->weight->count;
    for (int i = 0; i < v->weight->rank && v->rows + v->cols != rows_and_cols; i++)
        v->rows *= v->weight->shape[i], v->cols /= v->weight->shape[i];
}

static bool count_factored(Census *census, Second *v, const StoredTensor *factored, Error *err) {
    find_sides(v, factored->count - 1);
    if (!read_floats(v, factored, v->rows + v->cols + 1, census, err)) return false;
    const float *columns = v->floats + v->rows;
    for (int64_t i = 0; i < v->rows; i++)
        for (int64_t j = 0; j < v->cols; j++)
            count_element(census, factored_row_share(v->floats[i], columns[v->cols]) * columns[j]);
    return true;
}

/* Leaves v->cols at 0 unless they are of rank 1. One scale for the tensor is one long block. */
static bool read_scales(Census *census, Second *v, int64_t *block, Error *err) {
    const StoredTensor *of_lines = find_part(census, v, "rank1_scales");
    const StoredTensor *of_all = find_part(census, v, "tensor_scale");
    if (of_lines) {
        find_sides(v, of_lines->count);
        return read_floats(v, of_lines, v->rows + v->cols, census, err);
    }
    if (of_all) *block = v->weight->count;
    return read_floats(v, of_all ? of_all : find_part(census, v, "scales"),
                       ceil_div(v->weight->count, *block), census, err);
}

static float scale_at(const Second *v, int64_t block, int64_t i) {
    TensorScaledMoment wide = {.moment.scales.data = (void *)v->floats, .cols = v->cols};
    return !v->floats ? 1 : v->cols > 0 ? tensor_scale_at(&wide, i) : v->floats[i / block];
}

/* Codes are decoded as one block with a scale of 1, and then given their own. */
static bool count_elements(Census *census, Second *v, const StoredTensor *values,
                           StateFormat format, Error *err) {
    const StateTraits *traits = &STATE_FORMATS[format];
    int64_t count = v->weight->count, chosen = census->config->block_size;
    int64_t block = traits->block_size > 0 && chosen != AUTO ? chosen : traits->block_size;
    if (values->bytes != ceil_div(count * traits->bits, 8))
        return fail(err, "%s does not have the size of its weight", values->name);
    if (block > 0 && !read_scales(census, v, &block, err)) return false;
    float codes[PIECE], decoded[PIECE], one = 1;
    Moment moment = {format, block > 0 ? PIECE : 0,
                     .values = tensor_make(codes, traits->storage, 1, PIECE),
                     .scales = tensor_make(&one, DTYPE_F32, 1, 1)};
    for (int64_t first = 0; first < count; first += PIECE) {
        int64_t n = size_min(PIECE, count - first);
        if (!reader_read(census->state.reader, values->offset + first * traits->bits / 8, codes,
                         ceil_div(n * traits->bits, 8), err))
            return false;
        reference_decode(decoded, &moment, 0, n);
        for (int64_t i = 0; i < n; i++)
            count_element(census, decoded[i] * scale_at(v, block, first + i));
    }
    return true;
}

static int by_prefix(const void *prefix, const void *tensor) {
    return strncmp(prefix, ((const StoredTensor *)tensor)->name, strlen(prefix));
}

/* A weight that is frozen, or that Muon updates, has no v at all. */
static bool count_weight(Census *census, const StoredTensor *weight, Error *err) {
    Second v = {weight};
    /* Only for a known dtype has the shape been held to the size of the file. */
    if (weight->dtype == DTYPE_COUNT) return fail(err, "%s has an unknown dtype", weight->name);
    for (StateFormat format = 0; format < STATE_FORMAT_COUNT && weight->count > 0; format++) {
        const StoredTensor *values = find_part(census, &v, STATE_FORMATS[format].name);
        if (values)
            return format == STATE_FACTORED ? count_factored(census, &v, values, err)
                                            : count_elements(census, &v, values, format, err);
    }
    const char *prefix = arena_format(&census->scratch, err, "%s.v.", weight->name);
    return prefix && (!bsearch(prefix, census->state.tensors, (size_t)census->state.count,
                               sizeof *weight, by_prefix) ||
                      fail(err, "the v of %s is in a format that cannot be decoded", weight->name));
}

static bool count_run(Census *census, const char *run, Arena *arena, Error *err) {
    Manifest manifest;
    Safetensors weights;
    Path path;
    if (!checkpoints_newest(&manifest, run, VERIFY_ALL, arena, err)) return false;
    if (!manifest.folder) return fail(err, "it has no checkpoint");
    if (!path_join(&path, manifest.folder, OPTIMIZER_FILE, err) ||
        !safetensors_open(&census->state, path.text, arena, err) ||
        !path_join(&path, manifest.folder, WEIGHTS_FILE, err) ||
        !safetensors_open(&weights, path.text, arena, err))
        return false;
    for (int64_t i = 0; i < weights.count; i++) {
        bool ok = count_weight(census, &weights.tensors[i], err);
        arena_free(&census->scratch);
        if (!ok) return false;
    }
    return census->histogram.total > 0 || fail(err, "its optimizer keeps no second moment");
}

bool divisors_add(Histogram *histogram, const RunRecord *run, Error *err) {
    Arena arena = {0};
    Census census = {.config = &run->config};
    bool ok = count_run(&census, run->path, &arena, err);
    arena_free(&arena);
    if (!ok) return false;
    for (int i = 0; i < DIVISOR_BINS; i++) histogram->counts[i] += census.histogram.counts[i];
    histogram->total += census.histogram.total;
    return true;
}
