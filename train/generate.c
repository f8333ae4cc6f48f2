#include "train/generate.h"

#include <stdlib.h>
#include <unistd.h>

#include "train/stop.h"

typedef struct Candidate Candidate;

/* The tokens in the model's window. The first `cached` have their keys and values in the cache. */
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
    Stream *s = &t->device->compute;
    memcpy(t->feed.tokens.host, w->tokens + w->cached, (size_t)fresh * sizeof *w->tokens);
    feed_upload(&t->feed, t->device, 1, fresh, w->cached);
    Batch batch = feed_batch(&t->feed, s, 0, 1);
    batch.uses_cache = true;
    batch.cached = w->cached;
    w->cached = w->count;
    model_predict(&t->model, &batch, t->next_logits);
    t->device->copy(s, t->seen_logits, t->next_logits.data, tensor_bytes(t->next_logits));
    return t->device->synchronize(s, err);
}

static int likeliest_first(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    if (a->weight != b->weight) return a->weight > b->weight ? -1 : 1;
    return a->token - b->token;
}

/* Turns sorted logits into weights, cuts the list by top-k and then top-p, and draws from it. */
static int32_t draw(Candidate *list, int64_t count, const Config *config, double uniform) {
    if (config->temperature == 0) return list[0].token;
    if (config->top_k > 0) count = size_min(count, config->top_k);
    double peak = list[0].weight, total = 0, kept = 0;
    for (int64_t i = 0; i < count; i++)
        total += list[i].weight = exp((list[i].weight - peak) / config->temperature);
    int64_t last = 0;
    while ((kept += list[last].weight) < config->top_p * total && last + 1 < count) last++;
    int64_t chosen = 0;
    for (double left = uniform * kept; chosen < last && (left -= list[chosen].weight) >= 0;)
        chosen++;
    return list[chosen].token;
}

static bool choose(int32_t *token, Trainer *t, const ModelCard *card, double uniform, Error *err) {
    int64_t count = 0;
    for (int32_t v = 0; v < card->shape.vocab; v++) {
        if (!isfinite(t->seen_logits[v]))
            return fail(err, "the model's logits are not finite; it has diverged or is damaged");
        if (v < BYTE_TOKENS || card_is_end_token(card, v))
            t->candidates[count++] = (Candidate){t->seen_logits[v], v};
    }
    qsort(t->candidates, (size_t)count, sizeof(Candidate), likeliest_first);
    *token = draw(t->candidates, count, t->config, uniform);
    return true;
}

bool generate(Trainer *t, const ModelCard *card, FILE *out, Error *err) {
    const Config *config = t->config;
    const char *prompt = config->prompt ? config->prompt : "";
    Window window = {t->history, .capacity = config->seq_len};
    const char *seen = prompt + size_max(0, (int64_t)strlen(prompt) - window.capacity);
    if (!*prompt) window_push(&window, '\n'); /* the model needs something to continue */
    while (*seen) window_push(&window, (unsigned char)*seen++);
    fputs(prompt, out);

    RandomKey key = random_key(config->seed, RANDOM_SAMPLING);
    bool on_terminal = isatty(fileno(out));
    for (int64_t i = 0; i < config->tokens && !stop_signal() && fflush(out) == 0; i++) {
        int32_t token = 0;
        if (!predict(t, &window, err) ||
            !choose(&token, t, card, random_uniform(key, (uint64_t)i), err))
            return false;
        if (card_is_end_token(card, token)) break;
        bool hidden = on_terminal && is_control_code((char)token) && token != '\n' && token != '\t';
        fputc(hidden ? '?' : token, out);
        window_push(&window, token);
    }
    fputc('\n', out);
    return true;
}
