/* A cut is judged by the two characters beside it alone, and every stage must agree to it. */
#include "data/bpe/cut.h"

#include "data/bpe/unicode.h"

/* Whether each stage treats a character the same whatever is far from it. */
static bool stages_are_local(const Pipeline *p) {
    for (int i = 0; i < p->normalizer_count; i++) {
        const Normalizer *n = &p->normalizers[i];
        if (n->kind == NORMALIZE_NFC && i > 0) return false;
        if (n->kind == NORMALIZE_REPLACE &&
            (n->from.size != character_size(*n->from.data) || n->to.size == 0))
            return false;
    }
    for (int i = 0; i < p->splitter_count; i++)
        if (!p->splitters[i].is_local && !pattern_is_known(p->splitters[i].pattern)) return false;
    return true;
}

/* What pattern_is_known promises. Nothing combines with such a `b` under NFC, either. */
static bool ends_word(int32_t a, int32_t b) {
    return b == ' ' ? !is_white_space(a)
                    : is_settled_letter_or_number(a) && (is_white_space(b) || is_punctuation(b));
}

static bool uses_known_pattern(const Pipeline *p) {
    bool known = pattern_is_known(p->spacing.words);
    for (int i = 0; i < p->splitter_count; i++) known |= pattern_is_known(p->splitters[i].pattern);
    return known;
}

typedef struct {
    char bytes[4];
    int size;
} Character;

static Character character_of(const char *text) {
    Character c = {.size = character_size(*text)};
    memcpy(c.bytes, text, (size_t)c.size);
    return c;
}

/* Replaces *c with the first or the last character that it becomes. */
static bool normalize_edge(Character *c, bool last, const Pipeline *p, Vector vectors[2]) {
    Error ignored; /* without the memory to judge a cut, there is none */
    Bytes text;
    if (!pipeline_normalize(&text, p, (Bytes){c->bytes, c->size}, true, vectors, &ignored))
        return false;
    *c = character_of(text.data + (last ? character_before(text, text.size) : 0));
    return true;
}

/* With no pattern to end a word between the two, the merges themselves must never cross. */
static bool merges_separate(const Pipeline *p, Character a, Character b) {
    char both[2 * sizeof a.bytes];
    memcpy(both, a.bytes, (size_t)a.size);
    memcpy(both + a.size, b.bytes, (size_t)b.size);
    return !p->vocabulary.ignore_merges &&
           vocabulary_separates(&p->vocabulary, (Bytes){both, a.size + b.size}, a.size);
}

static bool may_cut(const Pipeline *p, Character a, Character b, Vector vectors[2]) {
    if (!ends_word(code_point(a.bytes), code_point(b.bytes)) ||
        !added_allow_cut(&p->raw_tokens, a.bytes[a.size - 1], b.bytes[0]))
        return false;
    /* NFC may combine `a` with what precedes it. That keeps its class, but not its bytes. */
    bool a_may_change =
        a.size > 1 && p->normalizer_count > 0 && p->normalizers[0].kind == NORMALIZE_NFC;
    if (!normalize_edge(&a, true, p, vectors) || !normalize_edge(&b, false, p, vectors) ||
        is_white_space(code_point(a.bytes)) ||
        (a_may_change && p->normalized_tokens.nodes.size > 0) ||
        !added_allow_cut(&p->normalized_tokens, a.bytes[a.size - 1], b.bytes[0]))
        return false;

    const Spacing *spacing = &p->spacing;
    bool at_space = spacing->space.data &&
                    (b.bytes[0] == ' ' || same_bytes((Bytes){b.bytes, b.size}, spacing->space));
    /* A splitter might start a piece here, which would then get a leading space of its own. */
    if (spacing->prefix == PREFIX_ALWAYS && p->splitter_count > 0 && !at_space) return false;
    if (uses_known_pattern(p)) return ends_word(code_point(a.bytes), code_point(b.bytes));
    if (spacing->words && at_space) return true;
    return !a_may_change && merges_separate(p, a, at_space ? character_of(spacing->space.data) : b);
}

int64_t pipeline_find_cut(const Pipeline *p, Bytes text, Vector vectors[2]) {
    if (text.size == 0 || !stages_are_local(p)) return 0;
    int64_t at = character_before(text, text.size); /* this character may be incomplete */
    if (at > 0 && at + character_size(text.data[at]) > text.size) at = character_before(text, at);
    for (int64_t before; at > 0; at = before) {
        before = character_before(text, at);
        if (may_cut(p, character_of(text.data + before), character_of(text.data + at), vectors))
            return at;
    }
    return 0;
}
