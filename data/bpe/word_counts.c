#include "data/bpe/word_counts.h"

#include "data/bpe/pattern.h"
#include "data/bpe/unicode.h"
#include "data/text/documents.h"

enum {
    SLOT_BITS = 21,
    MOST_WORDS = 1 << (SLOT_BITS - 1),
    MOST_TEXT = 8 << 20,
    LONGEST_WORD = 256, /* bytes; a longer one counts as several */
    BATCH = 64 << 10,   /* bytes that are split at a time, however the text arrives */
};

typedef struct {
    WordCounts *counts;
    const Pattern *pattern;
    Matcher *matcher;
    int64_t seen;
    Vector waiting;
    int32_t slots[1 << SLOT_BITS]; /* 1 + an index into the words */
} Counter;

static Bytes spelling(const WordCounts *counts, const Word *word) {
    return slice(counts->text, word->start, word->start + word->size);
}

static int32_t *slot_for(Counter *c, Bytes word) {
    uint64_t slot = hash_bytes(word) >> (64 - SLOT_BITS);
    while (c->slots[slot] &&
           !same_bytes(spelling(c->counts, &c->counts->words[c->slots[slot] - 1]), word))
        slot = (slot + 1) % COUNT(c->slots);
    return &c->slots[slot];
}

static void append(WordCounts *counts, int32_t *slot, Bytes word, uint32_t count) {
    memmove(counts->text.data + counts->text.size, word.data, (size_t)word.size);
    counts->words[counts->count++] = (Word){(int32_t)counts->text.size, (int32_t)word.size, count};
    counts->text.size += word.size;
    *slot = (int32_t)counts->count;
}

static bool half_holds(const WordCounts *counts, uint32_t least) {
    int64_t words = 0, bytes = 0;
    for (int64_t i = 0; i < counts->count; i++) {
        words += counts->words[i].count >= least;
        bytes += counts->words[i].count >= least ? counts->words[i].size : 0;
    }
    return words <= MOST_WORDS / 2 && bytes <= MOST_TEXT / 2;
}

static void forget_rare_words(Counter *c) {
    WordCounts old = *c->counts;
    uint32_t least = 2;
    while (!half_holds(&old, least)) least += 1 + least / 4;
    memset(c->slots, 0, sizeof c->slots);
    c->counts->count = c->counts->text.size = 0;
    for (int64_t i = 0; i < old.count; i++) {
        Bytes word = spelling(&old, &old.words[i]);
        if (old.words[i].count >= least)
            append(c->counts, slot_for(c, word), word, old.words[i].count);
    }
}

static void count_word(Counter *c, Bytes word) {
    if (c->counts->count == MOST_WORDS || c->counts->text.size + word.size > MOST_TEXT)
        forget_rare_words(c);
    int32_t *slot = slot_for(c, word);
    if (*slot)
        c->counts->words[*slot - 1].count++;
    else
        append(c->counts, slot, word, 1);
}

/* Unless the document ends here, a word near the end waits for what follows, which may
 * change it. */
static bool count_waiting(Counter *c, bool last, Error *err) {
    enum { LOOKAHEAD = 8 };
    Bytes text = vector_text(&c->waiting);
    int64_t at = 0;
    for (Span word; at < text.size; at = word.end) {
        if (!pattern_find(&word, c->pattern, c->matcher, text, at, err)) return false;
        if (!last && word.end > text.size - LOOKAHEAD && text.size - at < BATCH / 2) break;
        for (int64_t i = word.start; i < word.end; i += LONGEST_WORD)
            count_word(c, slice(text, i, size_min(i + LONGEST_WORD, word.end)));
    }
    c->waiting.size -= at;
    if (at > 0) memmove(text.data, text.data + at, (size_t)c->waiting.size);
    return true;
}

static bool visit(void *context, Bytes text, bool last, Error *err) {
    Counter *c = context;
    while (text.size > 0) {
        int64_t taken = size_min(text.size, BATCH - c->waiting.size);
        while (taken < text.size && continues_character(text.data[taken])) taken++;
        if (!vector_add(&c->waiting, text.data, taken, err)) return false;
        text = slice(text, taken, text.size);
        if (c->waiting.size >= BATCH && !count_waiting(c, false, err)) return false;
        if ((c->seen += taken) >= COUNTED_BYTES) return false; /* enough: this ends the reading */
    }
    return !last || count_waiting(c, true, err);
}

bool count_words(WordCounts *counts, const Strings *files, Arena *arena, Error *err) {
    *counts = (WordCounts){.words = arena_array(arena, MOST_WORDS, sizeof(Word), err),
                           .text = {arena_array(arena, MOST_TEXT, 1, err)}};
    Counter *c = arena_array(arena, 1, sizeof *c, err);
    if (!counts->words || !counts->text.data || !c) return false;
    c->counts = counts;
    return vector_in_arena(&c->waiting, arena, err) &&
           (c->pattern = pattern_compile(literal(GPT2_PATTERN), arena, err)) &&
           (c->matcher = matcher_create(arena, err)) &&
           (documents_visit(files, visit, c, err) || c->seen >= COUNTED_BYTES);
}
