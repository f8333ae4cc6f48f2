#include "data/dataset.h"

#include <assert.h>
#include <inttypes.h>

#include "base/random.h"
#include "base/sizes.h"

int64_t dataset_samples(const Dataset *data) {
    if (data->samples > 0) return data->samples;
    return data->tokens < 2 ? 0 : size_max((data->tokens - 1) / data->length, 1);
}

int64_t dataset_read(const Dataset *data, int64_t sample, int32_t *inputs, int32_t *targets,
                     int32_t padding) {
    if (data->samples > 0)
        return sample_read(&data->corpus.samples, data->first_sample + sample, data->length, inputs,
                           targets, padding);
    int64_t first = data->first + sample * data->length;
    int64_t present = size_min(data->length, data->tokens - 1);
    corpus_read(&data->corpus, first, present, inputs);
    corpus_read(&data->corpus, first + 1, present, targets);
    for (int64_t t = present; t < data->length; t++) inputs[t] = 0, targets[t] = padding;
    return present;
}

/* A permutation of the numbers of 2 * half bits, with no table (a Feistel network): each round
 * changes one half by a function of the other, which can always be undone. */
static uint64_t permute(RandomKey key, int half, uint64_t x) {
    uint64_t mask = (UINT64_C(1) << half) - 1, left = x >> half, right = x & mask;
    for (uint64_t round = 0; round < 8; round += 2) {
        left ^= random_bits(random_fold(key, round), right) & mask;
        right ^= random_bits(random_fold(key, round + 1), left) & mask;
    }
    return left << half | right;
}

int64_t dataset_shuffled(const Dataset *data, int64_t seed, int64_t position) {
    assert(dataset_samples(data) > 0);
    uint64_t count = (uint64_t)dataset_samples(data), sample = (uint64_t)position % count;
    RandomKey key = random_fold(random_key(seed, RANDOM_DATA_ORDER), (uint64_t)position / count);
    int half = 2;
    while (half < 31 && UINT64_C(1) << 2 * half < count) half++;
    /* Following the permutation's cycle back into range permutes the range. */
    do sample = permute(key, half, sample);
    while (sample >= count);
    return (int64_t)sample;
}

const char *dataset_fingerprint(const Dataset *data, Pool *pool, Error *err) {
    bool is_sequence = data->samples == 0;
    if (is_sequence && data->tokens == 0) return "none";
    const char *unit = is_sequence ? "tokens" : data->images ? "images" : "records";
    return pool_format(pool, err, "%s %" PRId64 "+%" PRId64 " of crc32 %08" PRIx32, unit,
                       is_sequence ? data->first : data->first_sample,
                       is_sequence ? data->tokens : data->samples, data->checksum.crc32);
}
