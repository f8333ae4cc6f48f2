#include "train/dataloader.h"

#include <omp.h>

#include "data/images/images.h"
#include "kernels/comm/ranks.h"

enum { LENGTH_MULTIPLE = 16 }; /* few shapes, each of which suits the kernels */

void dataloader_reserve(DataLoader *feed, Memory *memory, const Config *config,
                        const ModelMetadata *meta, int64_t tokens, DType dtype, int threads) {
    *feed = (DataLoader){.meta = meta, .recipe = meta->recipe, .threads = threads};
    feed->recipe.has_first_rules = config_has_first_data_rules(config);
    Ids *parts[] = {&feed->tokens, &feed->positions, &feed->targets};
    for (int64_t i = 0; i < COUNT(parts); i++) {
        Ids *ids = parts[i];
        memory_tensor(memory, &ids->device, "a step's tokens", PLACE_DEVICE, USE_OTHER, DTYPE_I32,
                      tokens, 1);
        memory_reserve(memory, &ids->host, "a step's tokens", PLACE_PINNED, USE_OTHER,
                       tensor_bytes(ids->device));
    }
    if (!sees_images(&meta->shape)) return;
    int64_t width = patch_width(&meta->shape);
    memory_tensor(memory, &feed->patches, "a step's images", PLACE_DEVICE, USE_OTHER, dtype, tokens,
                  width);
    memory_tensor(memory, &feed->host_patches, "a step's images", PLACE_PINNED, USE_OTHER, dtype,
                  tokens, width);
    memory_reserve(memory, &feed->pixels, "decoded images", PLACE_HOST, USE_OTHER,
                   threads * pixel_count(&meta->shape) * (int64_t)sizeof(float));
}

/* A patch's numbers are in the order of the projection's: channel, row, column. */
void dataloader_put_image(DataLoader *feed, int64_t row, const float *pixels) {
    const ModelShape *shape = &feed->meta->shape;
    int64_t side = shape->image_size, P = shape->patch_size, across = side / P;
    for (int64_t patch = 0; patch < across * across; patch++) {
        const float *corner = pixels + patch / across * P * side + patch % across * P;
        for (int64_t channel = 0; channel < shape->channels; channel++)
            for (int64_t y = 0; y < P; y++)
                dtype_convert(tensor_at(feed->host_patches, row * shape->max_seq_len + 1 + patch,
                                        (channel * P + y) * P),
                              feed->host_patches.dtype, corner + (channel * side + y) * side,
                              DTYPE_F32, P);
    }
}

static int64_t sample_at(const Dataset *data, BatchRequest draw, int64_t row) {
    int64_t place = draw.first + row;
    return draw.shuffles ? dataset_shuffled(data, draw.seed, place) : place % dataset_samples(data);
}

/* A file that has gone bad since the start costs one sample, and not the run. */
static void draw_images(DataLoader *feed, const Dataset *data, BatchRequest draw) {
    int64_t count = pixel_count(&feed->meta->shape);
#pragma omp parallel for num_threads(feed->threads) schedule(dynamic)
    for (int64_t row = 0; row < draw.count; row++) {
        float *pixels = feed->pixels + omp_get_thread_num() * count;
        RandomKey key =
            random_fold(random_key(draw.seed, RANDOM_AUGMENTATION), (uint64_t)(draw.first + row));
        Augmentation augmentation = {key, draw.mirrors};
        Error problem;
        if (!images_read(data->images, data->first_sample + sample_at(data, draw, row),
                         &feed->recipe, draw.crops ? &augmentation : NULL, pixels,
                         &feed->targets.host[row], &problem)) {
            notice_own("warning: left out: %s", problem.message);
            memset(pixels, 0, (size_t)count * sizeof *pixels);
            feed->targets.host[row] = IGNORE_INDEX;
        }
        dataloader_put_image(feed, row, pixels);
    }
}

/* No token sees a later one, so what follows the last scored target can go. */
static bool draw_text(int64_t *length, DataLoader *feed, const Dataset *data, BatchRequest draw,
                      Error *err) {
    int32_t *tokens = feed->tokens.host, *targets = feed->targets.host;
    int64_t T = data->length;
    int64_t needed = 1;
    bool is_read = true;
    for (int64_t i = 0; i < draw.count && is_read; i++) {
        Row row = {tokens + i * T, targets + i * T, IGNORE_INDEX};
        is_read = dataset_read(&row, data, sample_at(data, draw, i), err);
        needed = size_max(needed, row.needed);
    }
    double most[] = {(double)needed, !is_read};
    if (!ranks_max(most, COUNT(most), err)) return false;
    if ((feed->has_lost_data = most[1] > 0)) return ranks_agree(is_read, err);
    if (draw.is_part) needed = (int64_t)most[0];
    int64_t kept = *length = size_min(T, round_up(needed, LENGTH_MULTIPLE));
    for (int64_t row = 1; row < draw.count && kept < T; row++) {
        memmove(tokens + row * kept, tokens + row * T, (size_t)kept * sizeof *tokens);
        memmove(targets + row * kept, targets + row * T, (size_t)kept * sizeof *targets);
    }
    return true;
}

bool dataloader_next_batch(DataLoader *feed, Device *device, const Dataset *data, BatchRequest draw,
                           Error *err) {
    int64_t length = feed->meta->shape.max_seq_len;
    if (data->images)
        draw_images(feed, data, draw);
    else if (!draw_text(&length, feed, data, draw, err))
        return false;
    dataloader_upload(feed, device, draw.count, length, 0);
    feed->own_scored = feed->scored;
    double scored = (double)feed->scored;
    if (draw.is_part && !ranks_sum(&scored, 1, err)) return false;
    feed->scored = (int64_t)scored;
    return true;
}

static int64_t targets_in_sample(const DataLoader *feed) {
    return feed->patches.data ? 1 : feed->length;
}

void dataloader_upload(DataLoader *feed, Device *d, int64_t rows, int64_t length,
                       int64_t first_position) {
    feed->length = length;
    feed->scored = 0;
    for (int64_t n = 0; n < rows * length; n++)
        feed->positions.host[n] = (int32_t)(first_position + n % length);
    for (int64_t n = 0; n < rows * targets_in_sample(feed); n++)
        feed->scored += feed->targets.host[n] != IGNORE_INDEX;
    if (feed->patches.data)
        d->copy(&d->upload, feed->patches.data, feed->host_patches.data,
                tensor_bytes(tensor_rows(feed->patches, 0, rows * length)));
    const Ids *parts[] = {&feed->tokens, &feed->positions, &feed->targets};
    for (int64_t i = 0; i < COUNT(parts); i++) {
        Tensor used = tensor_rows(parts[i]->device, 0, rows * length);
        d->copy(&d->upload, used.data, parts[i]->host, tensor_bytes(used));
    }
    d->record(&d->upload, feed->uploaded);
}

Batch dataloader_micro_batch(const DataLoader *feed, Stream *s, int64_t first, int64_t rows) {
    int64_t at = first * feed->length, count = rows * feed->length, each = targets_in_sample(feed);
    s->device->wait(s, feed->uploaded);
    return (Batch){.size = rows,
                   .length = feed->length,
                   .tokens = tensor_rows(feed->tokens.device, at, count),
                   .positions = tensor_rows(feed->positions.device, at, count),
                   .patches =
                       feed->patches.data ? tensor_rows(feed->patches, at, count) : NO_TENSOR,
                   .targets = tensor_rows(feed->targets.device, first * each, rows * each)};
}
