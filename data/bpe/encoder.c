/* The stages are numbered as in data/bpe/pipeline.h. Each calls the next, so they appear here
 * from last to first. The end of the file finds where a long text can be cut. */
#include "data/bpe/encoder.h"

#include "data/bpe/merge.h"
#include "data/bpe/pipeline.h"
#include "data/bpe/unicode.h"

struct Encoder {
    const Pipeline *pipeline;
    Matcher *matcher;
    int64_t steps_per_byte; /* the splitters' total regex budget for each byte */
    Merger *merger;
    Vector ids, normalized[2], spaced;
};

/* Where a piece starts, which decides whether it gets a leading space. */
typedef enum { AT_TEXT_START, AT_CUT, FURTHER_ON } Start;

static Start start_at(int64_t offset, Start whole) {
    return offset == 0 ? whole : FURTHER_ON;
}

Encoder *encoder_for_pipeline(const Pipeline *pipeline, Arena *arena, Error *err) {
    Encoder *e = arena_array(arena, 1, sizeof *e, err);
    if (!e) return NULL;
    Vector *vectors[] = {&e->ids, &e->normalized[0], &e->normalized[1], &e->spaced};
    for (int64_t i = 0; i < COUNT(vectors); i++)
        if (!vector_in_arena(vectors[i], arena, err)) return NULL;
    e->pipeline = pipeline;
    if (!pipeline) return e;
    for (int i = 0; i < pipeline->splitter_count; i++)
        e->steps_per_byte += pattern_steps_per_byte(pipeline->splitters[i].pattern);
    e->matcher = matcher_create(arena, err);
    e->merger = merger_create(&pipeline->vocabulary, arena, err);
    return e->matcher && e->merger ? e : NULL;
}

static bool add_ids(Encoder *e, const int32_t *ids, int64_t count, Error *err) {
    return vector_add(&e->ids, ids, count * (int64_t)sizeof *ids, err);
}

/* Stage 5: BPE merges. */
static bool encode_word(Encoder *e, Bytes word, Error *err) {
    return word.size == 0 || merge_word(&e->ids, e->merger, word, err);
}

static bool mark_spaces(Bytes *piece, Encoder *e, Start start, Error *err) {
    const Spacing *s = &e->pipeline->spacing;
    if (!s->space.data) return true;
    bool wanted = s->prefix == PREFIX_ALWAYS ? start != AT_CUT
                                             : s->prefix == PREFIX_FIRST && start == AT_TEXT_START;
    bool prefixed = wanted && piece->data[0] != ' ' && !begins_with(*piece, s->space);
    if (!prefixed && s->space.data[0] == ' ') return true;
    e->spaced.size = 0;
    if ((prefixed && !vector_add_text(&e->spaced, s->space, err)) ||
        !vector_add_replacing(&e->spaced, *piece, literal(" "), s->space, err))
        return false;
    *piece = vector_text(&e->spaced);
    return true;
}

/* Stage 4: marks spaces, and splits the piece into words. */
static bool encode_words(Encoder *e, Bytes piece, Start start, Error *err) {
    const Pattern *words = e->pipeline->spacing.words;
    if (!mark_spaces(&piece, e, start, err)) return false;
    if (!words) return encode_word(e, piece, err);
    Span match;
    for (int64_t at = 0; at < piece.size; at = match.end)
        if (!pattern_find(&match, words, e->matcher, piece, at, err) ||
            !encode_word(e, slice(piece, at, match.start), err) ||
            !encode_word(e, slice(piece, match.start, match.end), err))
            return false;
    return true;
}

/* Stage 3: applies this splitter, and then the later ones. */
static bool encode_split(Encoder *e, Bytes piece, int splitter, Start start, Error *err) {
    if (piece.size == 0) return true;
    if (splitter == e->pipeline->splitter_count) return encode_words(e, piece, start, err);
    const Splitter *s = &e->pipeline->splitters[splitter];
    Span match;
    for (int64_t at = 0; at < piece.size; at = match.end) {
        if (!pattern_find(&match, s->pattern, e->matcher, piece, at, err)) return false;
        if (s->joins_matches) match.start = at;
        Bytes gap = slice(piece, at, match.start), found = slice(piece, match.start, match.end);
        if ((!s->drops_gaps && !encode_split(e, gap, splitter + 1, start_at(at, start), err)) ||
            (!s->drops_matches &&
             !encode_split(e, found, splitter + 1, start_at(match.start, start), err)))
            return false;
    }
    return true;
}

typedef bool Stage(Encoder *e, Bytes text, Start start, Error *err);

/* Emits the added tokens found in the text, and passes the text between them to the next stage. */
static bool encode_added_tokens(Encoder *e, const AddedTokens *set, Stage *next, Bytes text,
                                Start start, Error *err) {
    AddedSearch search = {0};
    for (;;) {
        int64_t done = search.span.end;
        const AddedToken *token = added_next(&search, set, text);
        if (done < search.span.start &&
            !next(e, slice(text, done, search.span.start), start_at(done, start), err))
            return false;
        if (!token) return true;
        if (!add_ids(e, &token->id, 1, err)) return false;
    }
}

static bool encode_plain(Encoder *e, Bytes text, Start start, Error *err) {
    return encode_split(e, text, 0, start, err);
}

/* Stage 2: normalises. */
static bool encode_normalized(Encoder *e, Bytes text, Start start, Error *err) {
    return pipeline_normalize(&text, e->pipeline, text, start == AT_CUT, e->normalized, err) &&
           encode_added_tokens(e, &e->pipeline->normalized_tokens, encode_plain, text, start, err);
}

/* Stage 1: finds added tokens, and puts tokens such as BOS around the text. */
static bool encode_framed(Encoder *e, Bytes text, int flags, Error *err) {
    const Pipeline *p = e->pipeline;
    Start start = flags & ENCODE_CONTINUED ? AT_CUT : AT_TEXT_START;
    matcher_allow(e->matcher, size_mul(e->steps_per_byte, text.size));
    if (!add_ids(e, p->opening.ids, flags & ENCODE_OPENING ? p->opening.count : 0, err) ||
        !encode_added_tokens(e, &p->raw_tokens, encode_normalized, text, start, err))
        return false;
    char *ids = e->ids.data;
    int64_t bytes = p->opening.count * (int64_t)sizeof(int32_t);
    if ((flags & ENCODE_OPENING) && (flags & ENCODE_ONCE) && e->ids.size >= 2 * bytes &&
        memcmp(ids, ids + bytes, (size_t)bytes) == 0) {
        e->ids.size -= bytes;
        memmove(ids, ids + bytes, (size_t)e->ids.size);
    }
    return add_ids(e, p->closing.ids, flags & ENCODE_CLOSING ? p->closing.count : 0, err);
}

bool encode(TokenIds *out, Encoder *e, Bytes text, int flags, Error *err) {
    e->ids.size = 0;
    if (e->pipeline) {
        if (!encode_framed(e, text, flags, err)) return false;
    } else {
        int64_t bytes = size_mul(text.size, sizeof(int32_t));
        if (!vector_reserve(&e->ids, bytes, err)) return false;
        int32_t *ids = e->ids.data;
        for (int64_t i = 0; i < text.size; i++) ids[i] = (uint8_t)text.data[i];
        e->ids.size = bytes;
    }
    *out = (TokenIds){e->ids.data, e->ids.size / (int64_t)sizeof *out->ids};
    return true;
}

/* A cut is judged only by the two characters beside it, and every stage must allow it. */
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

/* Whether every known pattern ends a word between `a` and `b`. NFC never combines the two. */
static bool ends_word(int32_t a, int32_t b) {
    return b == ' ' ? !is_white_space(a)
                    : is_settled_letter_or_number(a) && (is_white_space(b) || is_punctuation(b));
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
    Error ignored; /* if memory runs out, we simply do not cut here */
    Bytes text;
    if (!pipeline_normalize(&text, p, (Bytes){c->bytes, c->size}, true, vectors, &ignored))
        return false;
    *c = character_of(text.data + (last ? character_before(text, text.size) : 0));
    return true;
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
    bool known = pattern_is_known(spacing->words);
    for (int i = 0; i < p->splitter_count; i++) known |= pattern_is_known(p->splitters[i].pattern);
    if (known) return ends_word(code_point(a.bytes), code_point(b.bytes));
    if (spacing->words && at_space) return true;
    /* No pattern ends a word here, so no merge may cross the cut. */
    if (at_space) b = character_of(spacing->space.data);
    char both[2 * sizeof a.bytes];
    memcpy(both, a.bytes, (size_t)a.size);
    memcpy(both + a.size, b.bytes, (size_t)b.size);
    return !a_may_change && !p->vocabulary.ignore_merges &&
           vocabulary_separates(&p->vocabulary, (Bytes){both, a.size + b.size}, a.size);
}

int64_t encoder_find_cut(Encoder *e, Bytes text) {
    const Pipeline *p = e->pipeline;
    if (!p) return text.size;
    if (text.size == 0 || p->is_never_cut || !stages_are_local(p)) return 0;
    int64_t at = character_before(text, text.size); /* this character may be incomplete */
    if (at > 0 && at + character_size(text.data[at]) > text.size) at = character_before(text, at);
    for (int64_t before; at > 0; at = before) {
        before = character_before(text, at);
        if (may_cut(p, character_of(text.data + before), character_of(text.data + at),
                    e->normalized))
            return at;
    }
    return 0;
}
