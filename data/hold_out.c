#include "data/hold_out.h"

#include "base/sizes.h"

/* Each stretch that is held out starts without context, so they are few and not very short. */
enum { MOST_STRETCHES = 256, SHORTEST_STRETCH = 64 };

typedef struct {
    const Corpus *whole;
    Corpus *kept, *held;
    int64_t wanted, least; /* tokens in all, and in a stretch */
    int64_t start;         /* of the next document */
    int64_t dealt;         /* tokens that have gone to one side or the other */
    bool is_in_stretch;
    Checksum cuts;
    Arena *arena;
} Deal;

/* `owed` is what the documents so far have yet to give. */
static bool deal_document(void *deal, int64_t end, Error *err) {
    Deal *d = deal;
    int64_t total = d->whole->tokens, length = end - d->start;
    int64_t due =
        end == total ? d->wanted : (int64_t)((double)end / (double)total * (double)d->wanted);
    int64_t owed = due - d->held->tokens;
    d->start = end;
    if (owed < (d->is_in_stretch || end == total ? 1 : d->least))
        return d->is_in_stretch = false, true;
    bool takes_whole = length <= owed || (length <= 2 * owed && length < d->wanted / 2);
    int64_t first = end - (takes_whole ? length : owed);
    if (!corpus_append(d->kept, d->whole, d->dealt, first - d->dealt, d->arena, err) ||
        !corpus_append(d->held, d->whole, first, end - first, d->arena, err))
        return false;
    checksum_add(&d->cuts, (int64_t[]){first, end}, 2 * sizeof(int64_t));
    d->dealt = end;
    d->is_in_stretch = takes_whole;
    return true;
}

bool hold_out_tokens(Dataset *data, Dataset *held, int64_t count, Arena *arena, Error *err) {
    Corpus whole = data->corpus;
    *held = *data;
    data->corpus = held->corpus = (Corpus){0};
    int64_t least = size_max(count / MOST_STRETCHES, SHORTEST_STRETCH);
    Deal deal = {&whole, &data->corpus, &held->corpus, count, least, .arena = arena};
    if (!corpus_visit_documents(&whole, deal_document, &deal, err) ||
        !corpus_append(&data->corpus, &whole, deal.dealt, whole.tokens - deal.dealt, arena, err))
        return false;
    data->tokens = data->corpus.tokens, held->tokens = held->corpus.tokens;
    /* The same tokens in other files would be cut elsewhere, and a resume must notice. */
    checksum_join(&data->checksum, deal.cuts);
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
