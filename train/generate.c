#include "train/generate.h"

#include <unistd.h>

#include "data/bpe/unicode.h"
#include "kernels/comm/ranks.h"
#include "train/signals.h"

typedef struct Candidate Candidate;

/* Positions are absolute, so the cache cannot slide. A full window keeps its later half, which the
 * model then reads again from position 0. */
static void window_push(Trainer *t, Window *w, int32_t token) {
    if (w->count == t->spec.data.seq_len) {
        int64_t kept = w->count / 2;
        memmove(t->context, t->context + w->count - kept, (size_t)kept * sizeof *t->context);
        w->count = kept;
        w->cached = 0;
    }
    t->context[w->count++] = token;
}

static bool predict(Trainer *t, Window *w, Error *err) {
    int64_t fresh = w->count - w->cached;
    RankBatch *samples = &t->loader.current;
    memcpy(samples->tokens.host, t->context + w->cached, (size_t)fresh * sizeof *t->context);
    dataloader_upload(&t->loader, samples, 1, fresh, w->cached);
    Batch batch = dataloader_micro_batch(&t->loader, 0, 1);
    batch.uses_cache = true;
    batch.cached = w->cached;
    w->cached = w->count;
    return trainer_predict(t, &batch, err);
}

/* A heapsort that goes only as far as it is read, since sampling seldom looks past the first few of
 * a large vocabulary. The sorted candidates lie after the heap, with the likeliest last. */
typedef struct {
    Candidate *all;
    int64_t count, unsorted;
} Ranking;

static bool is_likelier(Candidate a, Candidate b) {
    return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
}

static void sink(Ranking *r, int64_t at, Candidate moving) {
    for (int64_t child; (child = 2 * at + 1) < r->unsorted; at = child) {
        child += child + 1 < r->unsorted && is_likelier(r->all[child + 1], r->all[child]);
        if (!is_likelier(r->all[child], moving)) break;
        r->all[at] = r->all[child];
    }
    r->all[at] = moving;
}

static Ranking ranking_of(Candidate *all, int64_t count) {
    Ranking r = {all, count, count};
    for (int64_t at = count / 2 - 1; at >= 0; at--) sink(&r, at, all[at]);
    return r;
}

/* Rank 0 is the likeliest. */
static Candidate ranked(Ranking *r, int64_t rank) {
    while (r->count - r->unsorted <= rank) {
        Candidate best = r->all[0];
        r->unsorted--;
        sink(r, 0, r->all[r->unsorted]);
        r->all[r->unsorted] = best;
    }
    return r->all[r->count - 1 - rank];
}

static double weight_at(Ranking *r, int64_t rank, double temperature) {
    double peak = ranked(r, 0).logit;
    return exp((ranked(r, rank).logit - peak) / temperature);
}

/* Keeps the top k candidates, then the top p of their probability, and samples one of those. */
static int32_t sample_token(Ranking *r, const SamplingSpec *spec, double uniform) {
    double temperature = spec->temperature, peak = ranked(r, 0).logit, total = 0;
    if (temperature == 0) return ranked(r, 0).token;
    int64_t count = spec->top_k > 0 ? size_min(r->count, spec->top_k) : r->count;
    for (int64_t i = 0; i < count; i++)
        total += count < r->count ? weight_at(r, i, temperature)
                                  : exp((r->all[i].logit - peak) / temperature);
    if (spec->top_p < 1) {
        double kept = 0;
        int64_t taken = 0;
        do kept += weight_at(r, taken++, temperature);
        while (kept < spec->top_p * total && taken < count);
        total = kept;
        count = taken;
    }
    int64_t chosen = 0;
    for (double left = uniform * total;
         chosen + 1 < count && (left -= weight_at(r, chosen, temperature)) >= 0;)
        chosen++;
    return ranked(r, chosen).token;
}

/* A model may have more rows than its tokenizer has tokens. */
static bool choose(int32_t *token, Trainer *t, double uniform, Error *err) {
    const ModelMetadata *meta = t->spec.meta;
    int64_t count = 0;
    for (int32_t v = 0; v < meta->shape.vocab; v++) {
        if (!isfinite(t->host_logits[v]))
            return fail(err, "the model's logits are not finite; it has diverged or is damaged");
        if (tokenizer_decode(&meta->tokenizer, v, false).data || metadata_is_end_token(meta, v))
            t->candidates[count++] = (Candidate){t->host_logits[v], v};
    }
    if (count == 0) return fail(err, "the model and its tokenizer have no token in common");
    Ranking ranking = ranking_of(t->candidates, count);
    *token = sample_token(&ranking, &t->spec.sampling, uniform);
    return true;
}

typedef struct {
    FILE *out;
    bool is_shown;   /* on a terminal or in a log, which control codes must not reach */
    bool is_raw;     /* bytes are printed as they come, valid or not */
    char pending[4]; /* or else the start of a character waits here for its end */
    int pending_size;
    Vector *copy; /* optional: gets the text too, and has room for it */
} Printer;

static void print_character(Printer *p, Bytes character) {
    char c = character.data[0];
    bool is_code =
        (is_control_code(c) && c != '\n' && c != '\t') || starts_with_c1_code(character.data);
    if (p->is_shown && is_code)
        fputc('?', p->out);
    else
        fwrite(character.data, 1, (size_t)character.size, p->out);
    Error impossible;
    if (p->copy) vector_add_text(p->copy, character, &impossible);
    p->pending_size = 0;
}

/* What cannot become a character is shown as U+FFFD. */
static void print_broken(Printer *p) {
    if (p->pending_size > 0) print_character(p, literal("\xef\xbf\xbd"));
}

static void print_text(Printer *p, Bytes text) {
    if (p->is_raw) fwrite(text.data, 1, (size_t)text.size, p->out);
    for (int64_t i = 0; i < text.size && !p->is_raw; i++) {
        p->pending[p->pending_size] = text.data[i];
        if (!starts_a_character((Bytes){p->pending, p->pending_size + 1})) print_broken(p);
        p->pending[p->pending_size++] = text.data[i];
        Bytes start = {p->pending, p->pending_size};
        if (!starts_a_character(start))
            print_broken(p);
        else if (start.size == character_size(p->pending[0]))
            print_character(p, start);
    }
}

/* The model needs something to continue. Failing all else, that is the end of a document or, for
 * bytes, of a line. */
static int32_t empty_prompt_token(const ModelMetadata *meta) {
    int32_t end = meta->end_tokens[0];
    if (meta->tokenizer.kind == TOKENIZER_BYTES) return '\n';
    if (end != NO_ID && end < meta->shape.vocab) return end;
    return meta->begin_token != NO_ID ? meta->begin_token : 0;
}

/* Of a prompt that is too long, the window gets the end. */
static bool push_prompt(Trainer *t, Window *w, TokenIds prompt, int64_t first, Error *err) {
    int64_t V = t->model.shape.vocab;
    for (int64_t i = size_max(first, prompt.count - t->spec.data.seq_len); i < prompt.count; i++) {
        if (prompt.ids[i] >= V)
            return fail(err,
                        "--prompt holds the token %d, but the model has only %s tokens; it needs "
                        "another tokenizer",
                        prompt.ids[i], show_count(V).text);
        window_push(t, w, prompt.ids[i]);
    }
    if (w->count == 0) window_push(t, w, empty_prompt_token(t->spec.meta));
    return true;
}

/* Every rank has shards of the model, so all must run each forward pass, and on the same token.
 * They take rank 0's choice. The token is -1 if any rank has reason to stop. */
static bool next_token(int32_t *token, Trainer *t, Window *window, double uniform, FILE *out,
                       Error *err) {
    double stops = signal_received() || fflush(out) != 0;
    *token = -1;
    if (!ranks_max(&stops, 1, err)) return false;
    return stops > 0 ||
           (predict(t, window, err) && ranks_agree(choose(token, t, uniform, err), err) &&
            ranks_broadcast(token, sizeof *token, 0, err));
}

/* Samples and prints up to `most` tokens, and says whether the model ended the text itself. Some
 * tokenizers drop the leading space of a token that `starts_text`. */
static bool continue_text(bool *has_ended, Trainer *t, Window *w, Printer *printer, int64_t most,
                          bool starts_text, Error *err) {
    const ModelMetadata *meta = t->spec.meta;
    RandomKey key = random_key(t->spec.seed, RANDOM_SAMPLING);
    *has_ended = false;
    for (int64_t i = 0; i < most && !*has_ended; i++) {
        int32_t token;
        double uniform = random_uniform(key, (uint64_t)w->draws++);
        if (!next_token(&token, t, w, uniform, printer->out, err)) return false;
        *has_ended = token < 0 || metadata_is_end_token(meta, token);
        if (*has_ended && token >= 0 && i == 0) notice("the model ended the text at once");
        if (*has_ended) break;
        Bytes text = tokenizer_decode(&meta->tokenizer, token, starts_text && i == 0);
        /* Each byte, and each of those that wait, may become the three of U+FFFD. */
        if (printer->copy && !vector_reserve(printer->copy, 3 * (text.size + 4), err)) return false;
        print_text(printer, text);
        window_push(t, w, token);
    }
    print_broken(printer);
    fputc('\n', printer->out);
    return true;
}

bool generate(Trainer *t, FILE *out, Error *err) {
    const Tokenizer *tokenizer = &t->spec.meta->tokenizer;
    Bytes prompt = literal(t->spec.sampling.prompt);
    if (tokenizer->kind != TOKENIZER_BYTES && !is_utf8(prompt))
        return fail_usage(err, "--prompt is not valid UTF-8; check the terminal's encoding");
    Arena arena = {0};
    Window window = {0};
    TokenIds ids;
    Encoder *encoder = encoder_create(tokenizer, &arena, err);
    bool ok = encoder && encode(&ids, encoder, prompt, tokenizer_start_flags(tokenizer), err) &&
              push_prompt(t, &window, ids, 0, err);
    arena_free(&arena);
    if (!ok) return false;
    bool is_shown = out == stderr || isatty(fileno(out)), has_ended;
    Printer printer = {out, is_shown, !is_shown && tokenizer->kind == TOKENIZER_BYTES};
    print_text(&printer, prompt);
    return continue_text(&has_ended, t, &window, &printer, t->spec.sampling.max_tokens,
                         prompt.size == 0, err);
}

bool generate_reply(Vector *reply, Trainer *t, Window *w, TokenIds prompt, FILE *out, Error *err) {
    /* The prompt's last token is always run, since its logits are needed. */
    int64_t same = 0;
    while (same < size_min(w->cached, prompt.count - 1) && t->context[same] == prompt.ids[same])
        same++;
    w->count = w->cached = same;
    if (!push_prompt(t, w, prompt, same, err)) return false;

    /* A reply stops where the window is full, since going on would lose the question. */
    int64_t wanted = t->spec.sampling.max_tokens, fits = t->spec.data.seq_len - w->count + 1;
    Printer printer = {out, isatty(fileno(out)), .copy = reply};
    bool has_ended;
    if (!continue_text(&has_ended, t, w, &printer, size_min(wanted, fits), true, err)) return false;
    if (!has_ended && fflush(out) == 0)
        notice("the reply was cut off by %s", wanted <= fits ? "--tokens" : "--seq-len");
    return true;
}
