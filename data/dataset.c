/* The data loader asks two questions for each row of a batch:
 *   1. Which sample comes at this position of the run? dataset_shuffled answers.
 *   2. What are that sample's inputs and targets? dataset_read answers.
 * Neither keeps any state, so ranks and resumed runs agree without communicating. */
#include "data/dataset.h"

#include <assert.h>
#include <inttypes.h>

#include "base/random.h"
#include "base/sizes.h"

int64_t dataset_samples(const Dataset *data) {
    if (data->samples > 0) return data->samples;
    return data->tokens < 2 ? 0 : size_max((data->tokens - 1) / data->length, 1);
}

/* Maps a sample's index to a record of the corpus, skipping the records of the other split. */
static int64_t record_of(const Dataset *data, int64_t sample) {
    return data->first_sample +
           (data->is_held_out ? spread_chosen : spread_other)(data->spread, sample);
}

bool dataset_read(Row *row, const Dataset *data, int64_t sample, Error *err) {
    if (data->samples > 0)
        return sample_read(row, &data->corpus.samples, record_of(data, sample), data->length, err);
    /* The targets are the inputs shifted left by one, and then one more token. */
    Cursor cursor = {0};
    int64_t first = data->first + sample * data->length;
    row->needed = size_min(data->length, data->tokens - 1);
    for (int64_t t = row->needed; t < data->length; t++)
        row->inputs[t] = 0, row->targets[t] = row->padding;
    if (!corpus_read(row->inputs, &data->corpus, first, row->needed, &cursor, err)) return false;
    memcpy(row->targets, row->inputs + 1, (size_t)(row->needed - 1) * sizeof *row->targets);
    return corpus_read(row->targets + row->needed - 1, &data->corpus, first + row->needed, 1,
                       &cursor, err);
}

bool dataset_survey(SampleSurvey *survey, const Dataset *data, Error *err) {
    Cursor cursor = {0};
    *survey = (SampleSurvey){0};
    for (int64_t i = 0; i < data->samples; i++) {
        SampleEntry entry;
        if (!sample_entry(&entry, &data->corpus.samples, record_of(data, i), &cursor, err))
            return false;
        survey->tokens += entry.tokens;
        survey->longest = size_max(survey->longest, entry.tokens - 1);
        survey->cut += entry.tokens - 1 > data->length;
        survey->unscored += entry.first_scored == 0 || entry.first_scored > data->length;
        survey->with_labels += entry.has_labels;
        survey->shifted += entry.is_shifted;
    }
    return true;
}

/* A random permutation of the integers of 2 * half bits, computed without a table. It is a
 * Feistel network: each round XORs one half of the bits with a hash of the other half, which is
 * invertible whatever the hash. */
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
    uint64_t count = (uint64_t)dataset_samples(data);
    uint64_t epoch = (uint64_t)position / count, sample = (uint64_t)position % count;
    RandomKey key = random_fold(random_key(seed, RANDOM_DATA_ORDER), epoch);
    int half = 2;
    while (half < 31 && UINT64_C(1) << 2 * half < count) half++;
    /* The permutation covers a power of 4, which may exceed `count`. Applying it again until the
     * result is in range ("cycle walking") gives a permutation of 0 to count - 1. */
    do sample = permute(key, half, sample);
    while (sample >= count);
    return (int64_t)sample;
}

const char *dataset_fingerprint(const Dataset *data, Arena *arena, Error *err) {
    bool is_sequence = data->samples == 0;
    if (is_sequence && data->tokens == 0) return "none";
    const char *unit = is_sequence ? "tokens" : data->images ? "images" : "records";
    return arena_format(arena, err, "%s %" PRId64 "+%" PRId64 " of crc32 %08" PRIx32, unit,
                        is_sequence ? data->first : data->first_sample,
                        is_sequence ? data->tokens : data->samples, data->checksum.crc32);
}
