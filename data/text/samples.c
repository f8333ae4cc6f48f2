#include "data/text/samples.h"

#include "base/sizes.h"
#include "data/text/record.h"

enum { PIECE = 1 << 13 }; /* tokens; a multiple of 8 */

static bool write_mask(Spool *file, const Tokens *sample, Error *err) {
    for (int64_t first = 0; first < sample->count; first += PIECE) {
        uint8_t bits[PIECE / 8] = {0};
        int64_t count = size_min(PIECE, sample->count - first);
        for (int64_t i = 0; i < count; i++)
            bits[i / 8] |= (sample->labels[first + i] != NO_LABEL) << i % 8;
        if (!spool_write(file, bits, ceil_div(count, 8), err)) return false;
    }
    return spool_write(file, &(int64_t){0}, round_up(file->written.bytes, 8) - file->written.bytes,
                       err);
}

bool sample_write(Spool *file, Spool *index, const Tokens *sample, int token_bytes, Error *err) {
    SampleEntry entry = {file->written.bytes, (int32_t)sample->count};
    for (int32_t i = entry.tokens - 1; i >= 1; i--) {
        if (sample->labels[i] == NO_LABEL) continue;
        entry.first_scored = i;
        entry.has_labels |= sample->labels[i] != sample->ids[i];
    }
    return spool_write(index, &entry, sizeof entry, err) &&
           ids_write(file, sample->ids, token_bytes, sample->count, err) &&
           (!entry.has_labels ||
            ids_write(file, sample->labels, token_bytes, sample->count, err)) &&
           write_mask(file, sample, err);
}

int64_t sample_read(const Samples *samples, int64_t sample, int64_t length, int32_t *inputs,
                    int32_t *targets, int32_t padding) {
    const SampleEntry *entry = &samples->index[sample];
    int64_t size = (int64_t)entry->tokens * samples->token_bytes;
    const char *ids = samples->file + entry->offset, *labels = ids + entry->has_labels * size;
    const uint8_t *mask = (const uint8_t *)labels + size;
    int64_t present = size_min(length, size_max(entry->tokens - 1, 0)), needed = 0;
    ids_read(inputs, ids, samples->token_bytes, present);
    ids_read(targets, labels + samples->token_bytes, samples->token_bytes, present);
    for (int64_t t = 0; t < length; t++) {
        if (t >= present) inputs[t] = 0;
        if (t < present && mask[(t + 1) / 8] >> (t + 1) % 8 & 1)
            needed = t + 1;
        else
            targets[t] = padding;
    }
    return needed;
}

SampleSurvey samples_survey(const Samples *samples, int64_t first, int64_t count, int64_t length) {
    enum { FORGET_EVERY = 1 << 16 };
    SampleSurvey survey = {0};
    for (int64_t i = 0; i < count; i++) {
        const SampleEntry *entry = &samples->index[first + i];
        survey.tokens += entry->tokens;
        survey.longest = size_max(survey.longest, entry->tokens - 1);
        survey.cut += entry->tokens - 1 > length;
        survey.unscored += entry->first_scored == 0 || entry->first_scored > length;
        survey.with_labels += entry->has_labels;
        if (i > 0 && i % FORGET_EVERY == 0)
            file_forget(entry - FORGET_EVERY, FORGET_EVERY * sizeof *entry);
    }
    return survey;
}
