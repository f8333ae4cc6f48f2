#include "data/bpe/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct Pattern {
    pcre2_code *code;
    bool known;
    Bytes source;
};

struct Matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
    int64_t steps_left;
    int64_t position; /* in the text, at the latest callout */
};

/* A step is one attempt at an item of the pattern, or one byte of movement in the text. */
enum { MAX_PATTERN_BYTES = 4096, MIN_STEPS = 1 << 13, STEPS_PER_BYTE = 256 };

/* Hugging Face's Oniguruma knows Unicode 16, and PCRE2 10.42 only Unicode 14. */
#define NEW_UPPER "\\x{1c89}\\x{a7cb}-\\x{a7cc}\\x{a7da}\\x{a7dc}\\x{10d50}-\\x{10d65}"
#define NEW_LOWER "\\x{1c8a}\\x{a7cd}\\x{a7db}\\x{10d70}-\\x{10d85}\\x{1df25}-\\x{1df2a}"
#define NEW_MODIFIERS                                                                              \
    "\\x{10d4e}\\x{10d6f}\\x{16d40}-\\x{16d42}\\x{16d6b}-\\x{16d6c}\\x{1e030}-\\x{1e06d}"          \
    "\\x{1e4eb}"
#define NEW_CASELESS                                                                               \
    "\\x{105c0}-\\x{105f3}\\x{10d4a}-\\x{10d4d}\\x{10d4f}\\x{10ec2}-\\x{10ec4}"                    \
    "\\x{1123f}-\\x{11240}\\x{11380}-\\x{11389}\\x{1138b}\\x{1138e}\\x{11390}-\\x{113b5}"          \
    "\\x{113b7}\\x{113d1}\\x{113d3}\\x{11bc0}-\\x{11be0}\\x{11f02}\\x{11f04}-\\x{11f10}"           \
    "\\x{11f12}-\\x{11f33}\\x{1342f}\\x{13441}-\\x{13446}\\x{13460}-\\x{143fa}"                    \
    "\\x{16100}-\\x{1611d}\\x{16d43}-\\x{16d6a}\\x{18cff}\\x{1b132}\\x{1b155}"                     \
    "\\x{1e4d0}-\\x{1e4ea}\\x{1e5d0}-\\x{1e5ed}\\x{1e5f0}\\x{2b739}\\x{2ebf0}-\\x{2ee5d}"          \
    "\\x{31350}-\\x{323af}"
static const char LETTERS[] = "\\p{L}" NEW_UPPER NEW_LOWER NEW_MODIFIERS NEW_CASELESS;
static const char MARKS[] =
    "\\p{M}"
    "\\x{897}\\x{cf3}\\x{ece}\\x{10d69}-\\x{10d6d}\\x{10efc}-\\x{10eff}\\x{11241}"
    "\\x{113b8}-\\x{113c0}\\x{113c2}\\x{113c5}\\x{113c7}-\\x{113ca}\\x{113cc}-\\x{113d0}"
    "\\x{113d2}\\x{113e1}-\\x{113e2}\\x{11f00}-\\x{11f01}\\x{11f03}\\x{11f34}-\\x{11f3a}"
    "\\x{11f3e}-\\x{11f42}\\x{11f5a}\\x{13440}\\x{13447}-\\x{13455}\\x{1611e}-\\x{1612f}"
    "\\x{1e08f}\\x{1e4ec}-\\x{1e4ef}\\x{1e5ee}-\\x{1e5ef}";
static const char NUMBERS[] =
    "\\p{N}"
    "\\x{10d40}-\\x{10d49}\\x{116d0}-\\x{116e3}\\x{11bf0}-\\x{11bf9}\\x{11f50}-\\x{11f59}"
    "\\x{16130}-\\x{16139}\\x{16d70}-\\x{16d79}\\x{1ccf0}-\\x{1ccf9}\\x{1d2c0}-\\x{1d2d3}"
    "\\x{1e4f0}-\\x{1e4f9}\\x{1e5f1}-\\x{1e5fa}";

/* PCRE2's \s also takes U+180E, which has not been a space since Unicode 6.3. */
static const char SPACES[] = "\\t-\\r\\x{85}\\p{Z}";

/* The explicit character classes that replace these escapes. */
static const struct {
    const char *escape, *members;
    bool negated;
} CLASSES[] = {
    {"\\p{L}", LETTERS},
    {"\\P{L}", LETTERS, true},
    {"\\p{N}", NUMBERS},
    {"\\P{N}", NUMBERS, true},
    {"\\s", SPACES},
    {"\\S", SPACES, true},
    {"\\p{Lu}", "\\p{Lu}" NEW_UPPER},
    {"\\p{Ll}", "\\p{Ll}" NEW_LOWER},
    {"\\p{Lm}", "\\p{Lm}" NEW_MODIFIERS},
    {"\\p{Lo}", "\\p{Lo}" NEW_CASELESS},
    {"\\p{M}", MARKS},
};

typedef struct {
    Bytes rest;
    Vector out;
    bool in_class;
    int64_t longest_repeat; /* the largest n in {n} or {n,m}; callouts miss that work */
} Translation;

static bool refuse(const Translation *t, Error *err) {
    return fail(err, "a pattern with the syntax at '%.*s'", (int)size_min(t->rest.size, 12),
                t->rest.data);
}

static bool copy(Translation *t, int64_t bytes, Error *err) {
    Bytes taken = slice(t->rest, 0, bytes);
    t->rest = slice(t->rest, bytes, t->rest.size);
    return vector_add_text(&t->out, taken, err);
}

static bool translate_escape(Translation *t, Error *err) {
    if (t->in_class && bytes_start_with(t->rest, "\\S"))
        return copy(t, 2, err) && vector_add_text(&t->out, literal("\\x{180e}"), err);
    for (int64_t i = 0; i < COUNT(CLASSES); i++) {
        if (!bytes_start_with(t->rest, CLASSES[i].escape)) continue;
        if (t->in_class && CLASSES[i].negated) break; /* classes do not nest: PCRE2's will do */
        const char *open = t->in_class ? "" : CLASSES[i].negated ? "[^" : "[";
        t->rest = slice(t->rest, literal(CLASSES[i].escape).size, t->rest.size);
        return vector_add_text(&t->out, literal(open), err) &&
               vector_add_text(&t->out, literal(CLASSES[i].members), err) &&
               (t->in_class || vector_add_text(&t->out, literal("]"), err));
    }
    if (t->rest.size < 2) return refuse(t, err);
    char letter = t->rest.data[1];
    const char *brace = memchr(t->rest.data, '}', (size_t)t->rest.size);
    if (letter && strchr("pPx", letter) && brace && t->rest.data[2] == '{')
        return copy(t, brace + 1 - t->rest.data, err);
    bool alike = !isalnum((uint8_t)letter) || strchr("tnrfdD", letter);
    return alike ? copy(t, 2, err) : refuse(t, err);
}

/* Whether the syntax here, outside a character class, differs between the two engines. Oniguruma
 * reads a{1,3}+ as a repeat of a repeat, and matches ^ and $ at every line. */
static bool differs(Bytes rest) {
    static const char *const groups[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    static const char *const others[] = {"(?", "(*", "}+", "}?", "{,", "^", "$", "[]", "[^]"};
    for (int64_t i = 0; i < COUNT(groups); i++)
        if (bytes_start_with(rest, groups[i])) return false;
    for (int64_t i = 0; i < COUNT(others); i++)
        if (bytes_start_with(rest, others[i])) return true;
    return false;
}

static bool translate(Translation *t, Error *err) {
    while (t->rest.size > 0) {
        char c = t->rest.data[0];
        if (c == '\\') {
            if (!translate_escape(t, err)) return false;
            continue;
        }
        if (t->in_class ? c == '[' || bytes_start_with(t->rest, "&&") : differs(t->rest))
            return refuse(t, err);
        int64_t count = 0; /* after a brace; it stops growing once it is too large */
        for (int64_t i = 1; c == '{' && !t->in_class && i < t->rest.size &&
                            isdigit((uint8_t)t->rest.data[i]) && count <= STEPS_PER_BYTE;
             i++)
            count = 10 * count + t->rest.data[i] - '0';
        t->longest_repeat = size_max(t->longest_repeat, count);
        if (c == '[' || c == ']') t->in_class = c == '[';
        if (!copy(t, 1, err)) return false;
    }
    return true;
}

static void release_code(void *code) {
    pcre2_code_free(code);
}

static bool compile(Pattern *pattern, Bytes source, uint32_t options, Arena *arena, Error *err) {
    int problem;
    size_t offset;
    uint32_t matches_nothing = source.size == 0;
    if (source.size > 0) {
        pattern->code = pcre2_compile((const uint8_t *)source.data, (size_t)source.size,
                                      PCRE2_UTF | options, &problem, &offset, NULL);
        if (!pattern->code) {
            uint8_t reason[128];
            pcre2_get_error_message(problem, reason, sizeof reason);
            return fail(err, "a pattern that PCRE2 refuses (%s)", reason);
        }
        if (!arena_adopt(arena, release_code, pattern->code, err)) return false;
        pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &matches_nothing);
        pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE); /* where it fails, PCRE2 interprets */
    }
    return !matches_nothing || fail(err, "a pattern that can match empty text");
}

static Pattern *translate_and_compile(Bytes source, uint32_t options, Arena *arena, Error *err) {
    Pattern *pattern = arena_array(arena, 1, sizeof *pattern, err);
    Translation t = {source};
    bool ok = pattern &&
              (source.size <= MAX_PATTERN_BYTES ||
               fail(err, "a pattern of over %d bytes", MAX_PATTERN_BYTES)) &&
              translate(&t, err) &&
              compile(pattern, vector_text(&t.out), PCRE2_UCP | options, arena, err) &&
              (t.longest_repeat <= STEPS_PER_BYTE ||
               fail(err, "a pattern that asks for over %d repeats", STEPS_PER_BYTE));
    free(t.out.data);
    return ok ? pattern : NULL;
}

/* PCRE2's own match limit covers only one attempt, and does not count the characters that a
 * repeat consumes. So a pattern that is not known to be linear calls count_steps at each item. */
const Pattern *pattern_compile(Bytes source, Arena *arena, Error *err) {
    static const char *const known[] = {GPT2_PATTERN,
                                        LLAMA3_PATTERN("{1,3}", "\\r\\n"),
                                        QWEN2_PATTERN,
                                        LLAMA3_PATTERN("{1,3}", "\r\n"),
                                        LLAMA3_PATTERN("", "\r\n"),
                                        TEKKEN_PATTERN};
    bool is_known = false;
    for (int64_t i = 0; i < COUNT(known); i++) is_known |= same_bytes(source, literal(known[i]));
    Pattern *pattern = translate_and_compile(source, is_known ? 0 : PCRE2_AUTO_CALLOUT, arena, err);
    if (pattern) pattern->known = is_known, pattern->source = source;
    return pattern;
}

const Pattern *pattern_compile_linear(const char *source, Arena *arena, Error *err) {
    return translate_and_compile(literal(source), 0, arena, err);
}

const Pattern *pattern_for_text(Bytes text, Arena *arena, Error *err) {
    Pattern *pattern = arena_array(arena, 1, sizeof *pattern, err);
    bool ok = pattern &&
              (text.size <= STEPS_PER_BYTE ||
               fail(err, "a Split at a string of over %d bytes", STEPS_PER_BYTE)) &&
              compile(pattern, text, PCRE2_LITERAL, arena, err);
    return ok ? pattern : NULL;
}

Bytes pattern_source(const Pattern *pattern) {
    return pattern->source;
}

bool pattern_is_known(const Pattern *pattern) {
    return pattern && pattern->known;
}

static void release_matcher(void *object) {
    Matcher *matcher = object;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
}

static int count_steps(pcre2_callout_block *block, void *object) {
    Matcher *matcher = object;
    int64_t position = (int64_t)block->current_position;
    matcher->steps_left -= 1 + llabs(position - matcher->position);
    matcher->position = position;
    return matcher->steps_left < 0 ? PCRE2_ERROR_MATCHLIMIT : 0;
}

Matcher *matcher_create(Arena *arena, Error *err) {
    Matcher *matcher = arena_array(arena, 1, sizeof *matcher, err);
    if (!matcher || !arena_adopt(arena, release_matcher, matcher, err)) return NULL;
    *matcher = (Matcher){pcre2_match_data_create(1, NULL), pcre2_match_context_create(NULL)};
    if (!matcher->data || !matcher->context) {
        error_set(err, ERROR_FAILURE, "out of memory while starting the tokenizer");
        return NULL;
    }
    pcre2_set_callout(matcher->context, count_steps, matcher);
    pcre2_set_match_limit(matcher->context, UINT32_MAX);
    return matcher;
}

int64_t pattern_steps_per_byte(const Pattern *pattern) {
    return STEPS_PER_BYTE + pattern->source.size;
}

void matcher_allow(Matcher *matcher, int64_t steps) {
    matcher->steps_left = MIN_STEPS + steps;
}

bool pattern_find(Span *match, const Pattern *pattern, Matcher *matcher, Bytes text, int64_t from,
                  Error *err) {
    matcher->position = from;
    int result = pcre2_match(pattern->code, (const uint8_t *)text.data, (size_t)text.size,
                             (size_t)from, PCRE2_NO_UTF_CHECK, matcher->data, matcher->context);
    const size_t *found = pcre2_get_ovector_pointer(matcher->data);
    *match =
        result >= 0 ? (Span){(int64_t)found[0], (int64_t)found[1]} : (Span){text.size, text.size};
    if (result >= 0 || result == PCRE2_ERROR_NOMATCH) return true;
    uint8_t reason[128];
    pcre2_get_error_message(result, reason, sizeof reason);
    return fail(err,
                "the tokenizer's pattern cannot split this text (%s); work with token files (.bin)",
                reason);
}
