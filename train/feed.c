#include "train/feed.h"

void feed_reserve(Feed *feed, Memory *memory, int64_t tokens) {
    Ids *parts[] = {&feed->tokens, &feed->positions, &feed->targets};
    for (int64_t i = 0; i < COUNT(parts); i++) {
        Ids *ids = parts[i];
        memory_tensor(memory, &ids->device, "a step's tokens", PLACE_DEVICE, USE_OTHER, DTYPE_I32,
                      tokens, 1);
        memory_reserve(memory, &ids->host, "a step's tokens", PLACE_PINNED, USE_OTHER,
                       tensor_bytes(ids->device));
    }
}

void feed_sample(Feed *feed, int64_t row, const Dataset *data, int64_t sample) {
    int64_t at = row * data->length;
    dataset_read(data, sample, feed->tokens.host + at, feed->targets.host + at, UNSCORED);
}

void feed_upload(Feed *feed, Device *d, int64_t rows, int64_t length, int64_t first_position) {
    feed->length = length;
    feed->scored = 0;
    for (int64_t n = 0; n < rows * length; n++) {
        feed->positions.host[n] = (int32_t)(first_position + n % length);
        feed->scored += feed->targets.host[n] != UNSCORED;
    }
    const Ids *parts[] = {&feed->tokens, &feed->positions, &feed->targets};
    for (int64_t i = 0; i < COUNT(parts); i++) {
        Tensor used = tensor_rows(parts[i]->device, 0, rows * length);
        d->copy(&d->upload, used.data, parts[i]->host, tensor_bytes(used));
    }
    d->record(&d->upload, feed->uploaded);
}

Batch feed_batch(const Feed *feed, Stream *s, int64_t first, int64_t rows) {
    int64_t at = first * feed->length, count = rows * feed->length;
    s->device->wait(s, feed->uploaded);
    return (Batch){.size = rows,
                   .length = feed->length,
                   .tokens = tensor_rows(feed->tokens.device, at, count),
                   .positions = tensor_rows(feed->positions.device, at, count),
                   .targets = tensor_rows(feed->targets.device, at, count),
                   .first_sample = first};
}
