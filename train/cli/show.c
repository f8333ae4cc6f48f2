#include "train/cli/show.h"

#include <stdio.h>

#include "train/load/load.h"

/* In one line, a long run of scored or unscored text keeps this many bytes at each end. */
enum { KEPT_BYTES = 60, MAX_RUNS = 4 };

typedef struct {
    int32_t *ids;
    bool *scored;
    int64_t count;
} Sample;

/* Control codes and bytes that are not UTF-8 are escaped, so that the text is safe to print. */
static bool add_escaped(Vector *out, Bytes text, bool keeps_newlines, Error *err) {
    for (int64_t i = 0, valid_until = 0; i < text.size; i++) {
        char c = text.data[i], code[8];
        if (i >= valid_until) valid_until = i + utf8_prefix(slice(text, i, text.size));
        bool is_c1 = i + 1 < valid_until && starts_with_c1_code(text.data + i);
        if (is_c1) valid_until = i + 1;
        bool is_plain =
            i < valid_until && !is_c1 && (!is_control_code(c) || (c == '\n' && keeps_newlines));
        snprintf(code, sizeof code, c == '\n' ? "\\n" : "\\x%02x", (uint8_t)c);
        if (!vector_add_text(out, is_plain ? slice(text, i, i + 1) : literal(code), err))
            return false;
    }
    return true;
}

static int64_t character_start(Bytes text, int64_t at) {
    while (at > 0 && (text.data[at] & 0xc0) == 0x80) at--;
    return at;
}

static bool add_run(Vector *out, Bytes text, bool is_short, Error *err) {
    if (!is_short || text.size < 2 * KEPT_BYTES + 10) return add_escaped(out, text, !is_short, err);
    Bytes head = slice(text, 0, character_start(text, KEPT_BYTES));
    Bytes tail = slice(text, character_start(text, text.size - KEPT_BYTES), text.size);
    return add_escaped(out, head, false, err) && vector_add_text(out, literal(" ... "), err) &&
           add_escaped(out, tail, false, err);
}

static const char *spell(Sample s, const Tokenizer *tokenizer, bool is_short, Arena *arena,
                         Error *err) {
    Vector *out = arena_array(arena, 2, sizeof *out, err);
    if (!out) return NULL;
    Vector *run = out + 1;
    bool ok = vector_in_arena(out, arena, err) && vector_in_arena(run, arena, err);
    int64_t i = 0;
    for (int runs = 0; ok && i < s.count && !(is_short && runs == MAX_RUNS); runs++) {
        bool is_scored = s.scored[i];
        for (run->size = 0; ok && i < s.count && s.scored[i] == is_scored; i++)
            ok = vector_add_text(run, tokenizer_decode(tokenizer, s.ids[i], false), err);
        ok = ok && vector_add_text(out, literal(is_scored ? "«" : ""), err) &&
             add_run(out, vector_text(run), is_short, err) &&
             vector_add_text(out, literal(is_scored ? "»" : ""), err);
    }
    ok = ok && vector_add_text(out, literal(i < s.count ? " ..." : ""), err) &&
         vector_add(out, "", 1, err);
    return ok ? out->data : NULL;
}

static bool sample_create(Sample *s, int64_t count, Arena *arena, Error *err) {
    s->count = count;
    return (s->ids = arena_array(arena, count, sizeof *s->ids, err)) &&
           (s->scored = arena_array(arena, count, sizeof *s->scored, err));
}

bool print_samples(const json_t *shown, const ModelMetadata *meta, Arena *arena, Error *err) {
    if (!check_reads_text(meta, "what --show prints", err)) return false;
    for (size_t n = 0; n < json_array_size(shown); n++) {
        const json_t *ids = json_object_get(json_array_get(shown, n), "ids");
        const json_t *marks = json_object_get(json_array_get(shown, n), "scored");
        Sample s;
        int64_t scored = 0;
        if (!sample_create(&s, (int64_t)json_array_size(ids), arena, err)) return false;
        for (size_t i = 0; i < json_array_size(ids); i++) {
            s.ids[i] = (int32_t)json_integer_value(json_array_get(ids, i));
            scored += s.scored[i] = json_is_true(json_array_get(marks, i));
        }
        const char *text = spell(s, &meta->tokenizer, false, arena, err);
        if (!text) return false;
        printf("\nsample %zu: %s tokens, of which %s are «scored»\n%s\n", n + 1,
               show_count(s.count).text, show_count(scored).text, text);
    }
    return true;
}

bool announce_sample(const Dataset *data, const ModelMetadata *meta, Arena *arena, Error *err) {
    Error cannot_decode; /* samples of ids need no tokenizer */
    if (data->corpus.samples.count == 0 || !tokenizer_load(&meta->tokenizer, &cannot_decode))
        return true;
    Sample s;
    int32_t *targets = arena_array(arena, data->length, sizeof *targets, err);
    if (!targets || !sample_create(&s, data->length + 1, arena, err)) return false;
    Row row = {s.ids, targets, NO_LABEL};
    if (!dataset_read(&row, data, 0, err)) return false;
    if (row.needed == 0) return true;
    s.count = row.needed + 1;
    s.ids[row.needed] = targets[row.needed - 1];
    for (int64_t i = 1; i < s.count; i++) s.scored[i] = targets[i - 1] != NO_LABEL;
    const char *text = spell(s, &meta->tokenizer, true, arena, err);
    if (text) notice("sample     %s", text);
    return text != NULL;
}
