#include "data/text/samples.h"

#include "base/sizes.h"
#include "data/text/record.h"

enum { PIECE = 1 << 13 }; /* tokens; a multiple of 8 */

static bool write_mask(Writer *file, const Tokens *sample, Error *err) {
    for (int64_t first = 0; first < sample->count; first += PIECE) {
        uint8_t bits[PIECE / 8] = {0};
        int64_t count = size_min(PIECE, sample->count - first);
        for (int64_t i = 0; i < count; i++)
            bits[i / 8] |= (sample->labels[first + i] != NO_LABEL) << i % 8;
        if (!writer_write(file, bits, ceil_div(count, 8), err)) return false;
    }
    return writer_write(file, &(int64_t){0}, round_up(file->written.bytes, 8) - file->written.bytes,
                        err);
}

bool sample_write(Writer *file, Writer *index, const Tokens *sample, int token_bytes, Error *err) {
    SampleEntry entry = {file->written.bytes, (int32_t)sample->count};
    int64_t compared = 0, shifted = 0;
    for (int32_t i = entry.tokens - 1; i >= 1; i--) {
        if (sample->labels[i] == NO_LABEL) continue;
        entry.first_scored = i;
        entry.has_labels |= sample->labels[i] != sample->ids[i];
        if (i + 1 < entry.tokens) compared++, shifted += sample->labels[i] == sample->ids[i + 1];
    }
    entry.is_shifted = entry.has_labels && compared > 0 && shifted == compared;
    return writer_write(index, &entry, sizeof entry, err) &&
           ids_write(file, sample->ids, token_bytes, sample->count, err) &&
           (!entry.has_labels ||
            ids_write(file, sample->labels, token_bytes, sample->count, err)) &&
           write_mask(file, sample, err);
}

bool sample_entry(SampleEntry *entry, const Samples *samples, int64_t sample, Cursor *cursor,
                  Error *err) {
    return mapped_file_read(entry, samples->file,
                            samples->index_offset + sample * (int64_t)sizeof *entry, sizeof *entry,
                            cursor, err);
}

bool sample_read(Row *row, const Samples *samples, int64_t sample, int64_t length, Error *err) {
    Cursor cursor = {0};
    SampleEntry entry;
    if (!sample_entry(&entry, samples, sample, &cursor, err)) return false;
    int64_t size = (int64_t)entry.tokens * samples->token_bytes;
    Segment ids = {samples->file, samples->token_bytes, entry.offset}, labels = ids;
    labels.file_offset += entry.has_labels * size;
    int64_t present = size_min(length, size_max(entry.tokens - 1, 0));
    if (!segment_read(row->inputs, &ids, 0, present, &cursor, err) ||
        !segment_read(row->targets, &labels, 1, present, &cursor, err))
        return false;
    uint8_t mask = 0;
    row->needed = 0;
    for (int64_t t = 0; t < length; t++) {
        if (t < present && (t == 0 || (t + 1) % 8 == 0) &&
            !mapped_file_read(&mask, samples->file, labels.file_offset + size + (t + 1) / 8, 1,
                              &cursor, err))
            return false;
        if (t >= present) row->inputs[t] = 0;
        if (t < present && mask >> (t + 1) % 8 & 1)
            row->needed = t + 1;
        else
            row->targets[t] = row->padding;
    }
    return true;
}
