#include "data/text/encode_job.h"

#include <inttypes.h>

#include "data/text/record.h"

/* Appends to the job's ids, and leaves room for one more. */
static bool add_text(EncodeJob *job, int32_t **ids, Encoder *encoder, Bytes text, int flags,
                     Error *err) {
    TokenIds more;
    int64_t count = job->tokens.count;
    if (!encode(&more, encoder, text, flags, err) ||
        !(*ids = pool_array(&job->pool, count + more.count + 1, sizeof **ids, err)))
        return false;
    if (count > 0) memcpy(*ids, job->tokens.ids, (size_t)count * sizeof **ids);
    if (more.count > 0) memcpy(*ids + count, more.ids, (size_t)more.count * sizeof **ids);
    job->tokens.ids = *ids;
    job->tokens.count += more.count;
    return true;
}

static bool encode_document(EncodeJob *job, Encoder *encoder, Bytes text, Error *err) {
    int32_t *ids;
    int flags = job->tokens.kind == TOKENS_OPENING ? ENCODE_OPENING : ENCODE_CONTINUED;
    return text.size == 0 || add_text(job, &ids, encoder, text, flags, err);
}

/* The two are encoded apart, so no token is half prompt and half answer, and the prompt gets the
 * ids that it will have when the model is asked it. */
static bool encode_answer(EncodeJob *job, Encoder *encoder, const Record *record, int32_t end_token,
                          Error *err) {
    Tokens *t = &job->tokens;
    int32_t *ids;
    if (!add_text(job, &ids, encoder, record->prompt, ENCODE_OPENING, err)) return false;
    int64_t prompt = t->count;
    int flags = record->prompt.size > 0 ? ENCODE_CONTINUED : 0;
    if (!add_text(job, &ids, encoder, record->text, flags, err)) return false;
    ids[t->count++] = end_token;
    int32_t *labels = pool_array(&job->pool, t->count, sizeof *labels, err);
    for (int64_t i = 0; labels && i < t->count; i++) labels[i] = i < prompt ? NO_LABEL : ids[i];
    return (t->labels = labels) != NULL;
}

static bool check_ids(const int32_t *ids, int64_t count, int64_t vocab, Error *err) {
    for (int64_t i = 0; ids && i < count; i++)
        if (ids[i] >= vocab)
            return fail(err,
                        "token id %" PRId32 " occurs, but the model has only %" PRId64
                        " tokens; use the model that the ids or the tokenizer are for",
                        ids[i], vocab);
    return true;
}

static bool encode_piece(EncodeJob *job, Encoder *encoder, const TextRules *rules, Error *err) {
    Tokens *t = &job->tokens;
    Record record = {RECORD_DOCUMENT, .text = job->piece.text};
    if (job->piece.line > 0) {
        if (!record_parse(&record, job->piece.text, &job->pool, err)) return false;
        t->kind = record.kind == RECORD_DOCUMENT ? TOKENS_OPENING : TOKENS_SAMPLE;
    }
    if (record.kind == RECORD_IDS) {
        t->ids = record.ids, t->labels = record.labels, t->count = record.count;
        return true;
    }
    if (!encoder) return *err = rules->no_tokenizer, false;
    return record.kind == RECORD_DOCUMENT
               ? encode_document(job, encoder, record.text, err)
               : encode_answer(job, encoder, &record, rules->end_token, err);
}

bool encode_job(EncodeJob *job, Encoder *encoder, const TextRules *rules, Error *err) {
    Tokens *t = &job->tokens;
    t->path = job->piece.path;
    if (!encode_piece(job, encoder, rules, err) ||
        !check_ids(t->ids, t->count, rules->vocab, err) ||
        !check_ids(t->labels, t->count, rules->vocab, err))
        return fail_in_piece(&job->piece, err);
    while (t->labels && t->count > 0 && t->labels[t->count - 1] == NO_LABEL) t->count--;
    return true;
}
