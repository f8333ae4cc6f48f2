#include "data/hold_out.h"

#include "base/sizes.h"

/* Each held-out stretch starts without context, so we keep the stretches few and fairly long. */
enum { MAX_STRETCHES = 256, MIN_STRETCH = 64 };

typedef struct {
    const Corpus *whole;
    Corpus *kept, *held;
    int64_t wanted, least; /* tokens to hold out in all, and at least in a stretch */
    int64_t start;         /* of the next document */
    int64_t assigned;      /* tokens already assigned to `kept` or `held` */
    bool is_in_stretch;
    Checksum cuts;
    Arena *arena;
} Splitter;

/* Holds out tokens in proportion to the position in the corpus. `owed` is how far the held-out
 * count lags behind that proportion at this document's end. */
static bool split_document(void *splitter, int64_t end, Error *err) {
    Splitter *s = splitter;
    int64_t total = s->whole->tokens, length = end - s->start;
    int64_t due =
        end == total ? s->wanted : (int64_t)((double)end / (double)total * (double)s->wanted);
    int64_t owed = due - s->held->tokens;
    s->start = end;
    if (owed < (s->is_in_stretch || end == total ? 1 : s->least))
        return s->is_in_stretch = false, true;
    bool takes_whole = length <= owed || (length <= 2 * owed && length < s->wanted / 2);
    int64_t first = end - (takes_whole ? length : owed);
    if (!corpus_append(s->kept, s->whole, s->assigned, first - s->assigned, s->arena, err) ||
        !corpus_append(s->held, s->whole, first, end - first, s->arena, err))
        return false;
    checksum_add(&s->cuts, (int64_t[]){first, end}, 2 * sizeof(int64_t));
    s->assigned = end;
    s->is_in_stretch = takes_whole;
    return true;
}

bool hold_out_tokens(Dataset *data, Dataset *held, int64_t count, Arena *arena, Error *err) {
    Corpus whole = data->corpus;
    *held = *data;
    data->corpus = held->corpus = (Corpus){0};
    int64_t least = size_max(count / MAX_STRETCHES, MIN_STRETCH);
    Splitter splitter = {&whole, &data->corpus, &held->corpus, count, least, .arena = arena};
    if (!corpus_visit_documents(&whole, split_document, &splitter, err) ||
        !corpus_append(&data->corpus, &whole, splitter.assigned, whole.tokens - splitter.assigned,
                       arena, err))
        return false;
    data->tokens = data->corpus.tokens, held->tokens = held->corpus.tokens;
    /* The same tokens in other files would be cut elsewhere, and a resume must notice. */
    checksum_join(&data->checksum, splitter.cuts);
    held->checksum = data->checksum;
    return true;
}

void hold_out_samples(Dataset *data, Dataset *held, int64_t count) {
    data->spread = (Spread){data->samples, count};
    *held = *data;
    held->is_held_out = true;
    held->samples = count;
    data->samples -= count;
}

void hold_out_end(Dataset *data, Dataset *held, int64_t count) {
    *held = *data;
    if (data->samples > 0)
        held->first_sample = data->samples -= count, held->samples = count;
    else
        held->first = data->tokens -= count, held->tokens = count;
}
