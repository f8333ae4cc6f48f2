#include "train/generate.h"

#include <unistd.h>

#include "data/bpe/unicode.h"
#include "kernels/comm/ranks.h"
#include "train/signals.h"

typedef struct Candidate Candidate;

/* The tokens in the model's window. The first `cached` have their keys and values in the KV cache.
 */
typedef struct {
    int32_t *tokens;
    int64_t count, cached, capacity;
} Window;

/* Positions are absolute, so the cache cannot slide. A full window keeps its later half, which the
 * model then reads again from position 0. */
static void window_push(Window *w, int32_t token) {
    if (w->count == w->capacity) {
        int64_t kept = w->capacity / 2;
        memmove(w->tokens, w->tokens + w->count - kept, (size_t)kept * sizeof *w->tokens);
        w->count = kept;
        w->cached = 0;
    }
    w->tokens[w->count++] = token;
}

static bool predict(Trainer *t, Window *w, Error *err) {
    int64_t fresh = w->count - w->cached;
    RankBatch *samples = &t->loader.current;
    memcpy(samples->tokens.host, w->tokens + w->cached, (size_t)fresh * sizeof *w->tokens);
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
} Printer;

/* What cannot become a character is shown as U+FFFD. */
static void print_broken(Printer *p) {
    if (p->pending_size > 0) fputs("\xef\xbf\xbd", p->out);
    p->pending_size = 0;
}

static void print_character(Printer *p) {
    char c = p->pending[0];
    bool is_code =
        (is_control_code(c) && c != '\n' && c != '\t') || starts_with_c1_code(p->pending);
    if (p->is_shown && is_code)
        fputc('?', p->out);
    else
        fwrite(p->pending, 1, (size_t)p->pending_size, p->out);
    p->pending_size = 0;
}

static void print_byte(Printer *p, char byte) {
    if (p->is_raw) {
        fputc(byte, p->out);
        return;
    }
    p->pending[p->pending_size] = byte;
    if (!starts_a_character((Bytes){p->pending, p->pending_size + 1})) print_broken(p);
    p->pending[p->pending_size++] = byte;
    if (!starts_a_character((Bytes){p->pending, p->pending_size}))
        print_broken(p);
    else if (p->pending_size == character_size(p->pending[0]))
        print_character(p);
}

static void print_text(Printer *p, Bytes text) {
    for (int64_t i = 0; i < text.size; i++) print_byte(p, text.data[i]);
}

/* The model needs something to continue. Failing all else, that is the end of a document or, for
 * bytes, of a line. */
static int32_t empty_prompt_token(const ModelMetadata *meta) {
    int32_t end = meta->end_tokens[0];
    if (meta->tokenizer.kind == TOKENIZER_BYTES) return '\n';
    if (end != NO_ID && end < meta->shape.vocab) return end;
    return meta->begin_token != NO_ID ? meta->begin_token : 0;
}

static bool read_prompt(Window *w, const ModelMetadata *meta, Bytes prompt, Arena *arena,
                        Error *err) {
    if (meta->tokenizer.kind != TOKENIZER_BYTES && !is_utf8(prompt))
        return fail_usage(err, "--prompt is not valid UTF-8; check the terminal's encoding");
    TokenIds tokens;
    Encoder *encoder = encoder_create(&meta->tokenizer, arena, err);
    if (!encoder || !encode(&tokens, encoder, prompt, tokenizer_start_flags(&meta->tokenizer), err))
        return false;
    if (tokens.count == 0) window_push(w, empty_prompt_token(meta));
    for (int64_t i = size_max(0, tokens.count - w->capacity); i < tokens.count; i++) {
        if (tokens.ids[i] >= meta->shape.vocab)
            return fail(err,
                        "--prompt holds the token %d, but the model has only %s tokens; it needs "
                        "another tokenizer",
                        tokens.ids[i], show_count(meta->shape.vocab).text);
        window_push(w, tokens.ids[i]);
    }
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

bool generate(Trainer *t, FILE *out, Error *err) {
    const ModelMetadata *meta = t->spec.meta;
    const char *prompt = t->spec.sampling.prompt;
    Window window = {t->context, .capacity = t->spec.data.seq_len};
    Arena arena = {0};
    bool ok = read_prompt(&window, meta, literal(prompt), &arena, err);
    arena_free(&arena);
    if (!ok) return false;
    bool is_shown = out == stderr || isatty(fileno(out));
    Printer printer = {out, is_shown, !is_shown && meta->tokenizer.kind == TOKENIZER_BYTES};
    print_text(&printer, literal(prompt));

    RandomKey key = random_key(t->spec.seed, RANDOM_SAMPLING);
    for (int64_t i = 0; i < t->spec.sampling.max_tokens; i++) {
        int32_t token;
        if (!next_token(&token, t, &window, random_uniform(key, (uint64_t)i), out, err))
            return false;
        if (token < 0) break;
        if (metadata_is_end_token(meta, token) && i == 0)
            notice("the model ended the text at once");
        if (metadata_is_end_token(meta, token)) break;
        print_text(&printer, tokenizer_decode(&meta->tokenizer, token, i == 0 && !*prompt));
        window_push(&window, token);
    }
    print_broken(&printer);
    fputc('\n', out);
    return true;
}
