#include "data/text/encode_job.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "data/bpe/containers.h"
#include "data/chat/turns.h"

bool check_end_token(int32_t token, int64_t vocab, Error *err) {
    if (token < 0)
        return fail(err, "documents and answers need an end token, but neither the tokenizer nor "
                         "the model names one; set eos_token in tokenizer_config.json");
    return token < vocab ||
           fail(err,
                "the tokenizer's end token has id %" PRId32 ", but the model has only %" PRId64
                " tokens; set eos_token in tokenizer_config.json to one of those, or resize the "
                "embeddings",
                token, vocab);
}

/* Whether an end token in the text replaces ours. Never for bytes, since plain files read as
 * bytes bypass this code and are always joined by an end token. */
static bool uses_own_end_tokens(const TextRules *rules) {
    return rules->tokenizer && !reads_bytes(rules) && !rules->by_first_rules;
}

bool ends_with_end_token(const Tokens *tokens, const TextRules *rules) {
    for (int64_t i = tokens->count - 1; uses_own_end_tokens(rules) && i >= 0; i--) {
        if (tokens->ids[i] == rules->end_token) return true;
        Bytes text = tokenizer_decode(rules->tokenizer, tokens->ids[i], false);
        for (int64_t k = 0; k < text.size; k++)
            if (!isspace((uint8_t)text.data[k])) return false;
    }
    return false;
}

/* If the tokenizer puts the end token before every text, that token is not the text's own. */
bool starts_with_end_token(const Tokens *tokens, const TextRules *rules) {
    return uses_own_end_tokens(rules) && tokens->count > 0 && tokens->ids[0] == rules->end_token &&
           tokenizer_opening_token(rules->tokenizer) != rules->end_token;
}

/* Encodes text and appends it to the job's ids, with capacity for one more. */
static bool add_text(EncodeJob *job, int32_t **ids, Encoder *encoder, Bytes text, int flags,
                     Error *err) {
    TokenIds more;
    int64_t count = job->tokens.count;
    if (!encode(&more, encoder, text, flags, err) ||
        !(*ids = arena_array(&job->arena, count + more.count + 1, sizeof **ids, err)))
        return false;
    if (count > 0) memcpy(*ids, job->tokens.ids, (size_t)count * sizeof **ids);
    if (more.count > 0) memcpy(*ids + count, more.ids, (size_t)more.count * sizeof **ids);
    job->tokens.ids = *ids;
    job->tokens.count += more.count;
    return true;
}

/* Encodes prompt and answer as one text, since a space at the prompt's end belongs to the answer's
 * first word. *prompt counts the tokens that hold none of the answer. They are found by comparing
 * decoded text, because the prompt alone may be split differently, and may be normalised. */
static bool encode_joined(EncodeJob *job, int32_t **ids, int64_t *prompt, Encoder *encoder,
                          const Record *record, const Tokenizer *tokenizer, Error *err) {
    int flags = tokenizer_start_flags(tokenizer);
    Bytes whole;
    TokenIds alone = {0};
    Vector decoded = {0};
    bool ok = join_texts(&whole, (Bytes[]){record->prompt, record->text}, 2, &job->arena, err) &&
              add_text(job, ids, encoder, whole, flags, err) &&
              encode(&alone, encoder, record->prompt, flags, err) &&
              vector_reserve(&decoded, 1, err);
    for (int64_t i = 0; ok && i < alone.count; i++)
        ok = vector_add_text(&decoded, tokenizer_decode(tokenizer, alone.ids[i], false), err);
    Bytes rest = vector_text(&decoded);
    for (*prompt = 0; ok && *prompt < job->tokens.count; ++*prompt) {
        Bytes next = tokenizer_decode(tokenizer, job->tokens.ids[*prompt], false);
        if (!begins_with(rest, next)) break;
        rest = slice(rest, next.size, rest.size);
    }
    free(decoded.data);
    return ok;
}

static bool encode_answer(EncodeJob *job, Encoder *encoder, const Record *record,
                          const TextRules *rules, Error *err) {
    Tokens *t = &job->tokens;
    int32_t *ids;
    int64_t prompt;
    if (!check_end_token(rules->end_token, rules->vocab, err)) return false;
    if (rules->by_first_rules) { /* encodes prompt and answer separately */
        if (!add_text(job, &ids, encoder, record->prompt, ENCODE_OPENING, err)) return false;
        prompt = t->count;
        int flags = record->prompt.size > 0 ? ENCODE_CONTINUED : 0;
        if (!add_text(job, &ids, encoder, record->text, flags, err)) return false;
    } else if (!encode_joined(job, &ids, &prompt, encoder, record, rules->tokenizer, err)) {
        return false;
    }
    Tokens answer = {.ids = ids + prompt, .count = t->count - prompt};
    if (!ends_with_end_token(&answer, rules)) ids[t->count++] = rules->end_token;
    int32_t *labels = arena_array(&job->arena, t->count, sizeof *labels, err);
    for (int64_t i = 0; labels && i < t->count; i++) labels[i] = i < prompt ? NO_LABEL : ids[i];
    return (t->labels = labels) != NULL;
}

static bool encode_chat(EncodeJob *job, Encoder *encoder, const Record *record,
                        const TextRules *rules, Error *err) {
    const ChatTemplate *template = record->is_alpaca ? rules->alpaca : rules->chat;
    if (!template) return *err = rules->no_chat, false;
    ChatSample sample;
    if (!check_end_token(template->end_of_turn, rules->vocab, err) ||
        !chat_encode(&sample, &record->chat, template, encoder, &job->arena, err))
        return false;
    Tokens *t = &job->tokens;
    t->ids = sample.ids, t->count = sample.count;
    if (sample.left_out) t->left_out = sample.left_out;
    int32_t *labels = arena_array(&job->arena, t->count, sizeof *labels, err);
    for (int64_t i = 0; labels && i < t->count; i++)
        labels[i] = sample.scored[i] ? sample.ids[i] : NO_LABEL;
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
        if (!record_parse(&record, job->piece.text, &rules->records, &job->arena, err))
            return false;
        t->form = record.is_alpaca ? AS_ALPACA : record.kind == RECORD_CHAT ? AS_CHAT : AS_GIVEN;
        t->left_out = record.left_out;
        t->kind = record.kind == RECORD_DOCUMENT ? TOKENS_OPENING : TOKENS_SAMPLE;
    }
    if (record.kind == RECORD_IDS) {
        t->ids = record.ids, t->labels = record.labels, t->count = record.count;
        return true;
    }
    if (!encoder) return *err = rules->no_tokenizer, false;
    if (record.kind == RECORD_ANSWER) return encode_answer(job, encoder, &record, rules, err);
    if (record.kind == RECORD_CHAT) return encode_chat(job, encoder, &record, rules, err);
    int32_t *ids;
    int flags =
        t->kind == TOKENS_OPENING ? tokenizer_start_flags(rules->tokenizer) : ENCODE_CONTINUED;
    return record.text.size == 0 || add_text(job, &ids, encoder, record.text, flags, err);
}

bool encode_job(EncodeJob *job, Encoder *encoder, const TextRules *rules, Error *err) {
    Tokens *t = &job->tokens;
    t->path = job->piece.path, t->line = job->piece.line;
    if (!encode_piece(job, encoder, rules, err) ||
        !check_ids(t->ids, t->count, rules->vocab, err) ||
        !check_ids(t->labels, t->count, rules->vocab, err))
        return fail_in_piece(&job->piece, err);
    while (t->labels && t->count > 0 && t->labels[t->count - 1] == NO_LABEL)
        t->count--, t->trailing++;
    return true;
}

void record_counts_add(RecordCounts *counts, const Tokens *t) {
    counts->alpaca += t->form == AS_ALPACA;
    counts->chats += t->form == AS_CHAT;
    if (t->left_out && counts->shortened++ == 0)
        snprintf(counts->first_shortened, sizeof counts->first_shortened,
                 "%.60s, line %" PRId64 ": %s", path_base_name(t->path), t->line, t->left_out);
}
