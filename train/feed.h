/* train/feed.h: the tokens of one step, on their way from the data to the device.
 *
 * Fill it, upload it, and take batches from it. It may be filled again once the host has waited for
 * the work that used those. */
#pragma once

#include "data/dataset.h"
#include "model/model.h"

/* One int32 for each token, on both sides of the bus. */
typedef struct {
    int32_t *host;
    Tensor device;
} Ids;

typedef struct {
    Ids tokens, positions, targets;
    Event *uploaded;
    int64_t length; /* of the samples that were uploaded */
    int64_t scored; /* how many of their targets count */
} Feed;

void feed_reserve(Feed *feed, Memory *memory, int64_t tokens);

/* Puts a sample of the data into row `row`. */
void feed_sample(Feed *feed, int64_t row, const Dataset *data, int64_t sample);

/* Sends off the first `rows` samples of `length` tokens, which start at position `first_position`.
 */
void feed_upload(Feed *feed, Device *device, int64_t rows, int64_t length, int64_t first_position);

/* `rows` of those samples from number `first` on, for work that is queued on `s` from now on. */
Batch feed_batch(const Feed *feed, Stream *s, int64_t first, int64_t rows);
