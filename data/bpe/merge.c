#include "data/bpe/merge.h"

#include "data/bpe/unicode.h"

enum { CACHE_BITS = 15, SHORT_WORD = 26, FEW_TOKENS = 9, MAX_WORD_BYTES = 1 << 30 };

/* A 64-byte entry of a direct-mapped cache: a new word evicts the one in its slot. */
typedef struct {
    uint8_t size, count;
    char word[SHORT_WORD];
    int32_t ids[FEW_TOKENS];
} CacheEntry;

/* A node of a doubly linked list that ends in -1. A merged-away symbol has NO_TOKEN. */
typedef struct {
    int32_t token, previous, next;
} Symbol;

struct Merger {
    const Vocabulary *vocabulary;
    Vector symbols, queue, spelling;
    CacheEntry cache[1 << CACHE_BITS];
};

Merger *merger_create(const Vocabulary *vocabulary, Arena *arena, Error *err) {
    Merger *m = arena_array(arena, 1, sizeof *m, err);
    if (!m || !vector_in_arena(&m->symbols, arena, err) ||
        !vector_in_arena(&m->queue, arena, err) || !vector_in_arena(&m->spelling, arena, err))
        return NULL;
    m->vocabulary = vocabulary;
    return m;
}

/* Splits a word into its initial symbols, at most one for each byte, and returns their number.
 * As in Hugging Face's tokenizers, an unknown symbol is delayed until the next known one, even
 * past byte fallbacks. */
static int32_t start_symbols(Symbol *symbols, const Vocabulary *v, Bytes word) {
    int32_t count = 0;
    bool held = false;
    for (int64_t at = 0, size; at < word.size; at += size) {
        size = v->byte_level ? 1 : character_size(word.data[at]);
        Bytes symbol = slice(word, at, at + size);
        int32_t token = vocabulary_symbol(v, symbol);
        bool falls_back = token == NO_TOKEN && v->byte_fallback;
        for (int64_t i = 0; falls_back && i < size; i++)
            falls_back = v->fallbacks[(uint8_t)symbol.data[i]] != NO_TOKEN;
        if (token != NO_TOKEN) {
            if (held) symbols[count++].token = v->unknown;
            symbols[count++].token = token;
            held = false;
        } else if (falls_back) {
            for (int64_t i = 0; i < size; i++)
                symbols[count++].token = v->fallbacks[(uint8_t)symbol.data[i]];
        } else if (v->unknown != NO_TOKEN) {
            if (held && !v->fuse_unknown) symbols[count++].token = v->unknown;
            held = true;
        }
    }
    if (held) symbols[count++].token = v->unknown;
    for (int32_t i = 0; i < count; i++) {
        symbols[i].previous = i - 1;
        symbols[i].next = i + 1 < count ? i + 1 : -1;
    }
    return count;
}

/* The merge of a symbol with its right neighbour, or NULL. */
static const Merge *merge_at(const Merger *m, int32_t at) {
    const Symbol *s = m->symbols.data;
    if (at < 0 || s[at].token == NO_TOKEN || s[at].next < 0) return NULL;
    const Merge *merge = vocabulary_merge(m->vocabulary, s[at].token, s[s[at].next].token);
    return merge->rank ? merge : NULL;
}

static bool enqueue(Merger *m, int32_t at, Error *err) {
    const Merge *merge = merge_at(m, at);
    return !merge || heap_push(&m->queue, (Ranked){merge->rank, (uint32_t)at}, err);
}

static bool merge_uncached(Vector *ids, Merger *m, Bytes word, Error *err) {
    const Vocabulary *v = m->vocabulary;
    if (v->ignore_merges) {
        m->spelling.size = 0;
        if (v->byte_level && !vector_add_spelling(&m->spelling, word, err)) return false;
        int32_t whole = vocabulary_find(v, v->byte_level ? vector_text(&m->spelling) : word);
        if (whole != NO_TOKEN) return vector_add(ids, &whole, sizeof whole, err);
    }
    if (word.size > MAX_WORD_BYTES)
        return fail(err, "the text has a word of %s, which is too long to tokenise; break it up",
                    show_bytes(word.size).text);
    if (!vector_reserve(&m->symbols, word.size * (int64_t)sizeof(Symbol), err)) return false;
    Symbol *s = m->symbols.data;
    int32_t count = start_symbols(s, m->vocabulary, word);
    m->queue.size = 0;
    for (int32_t at = 0; at < count; at++)
        if (!enqueue(m, at, err)) return false;
    while (m->queue.size > 0) {
        Ranked best = heap_pop(&m->queue);
        int32_t at = (int32_t)best.item;
        const Merge *merge = merge_at(m, at);
        if (!merge || merge->rank != best.rank) continue; /* the pair has changed since */
        Symbol *right = &s[s[at].next];
        s[at].token = merge->result;
        s[at].next = right->next;
        right->token = NO_TOKEN;
        if (right->next >= 0) s[right->next].previous = at;
        if (!enqueue(m, s[at].previous, err) || !enqueue(m, at, err)) return false;
    }
    for (int32_t at = count > 0 ? 0 : -1; at >= 0; at = s[at].next)
        if (!vector_add(ids, &s[at].token, sizeof(int32_t), err)) return false;
    return true;
}

static bool merge_cached(Vector *ids, Merger *m, Bytes word, Error *err) {
    if (word.size > SHORT_WORD) return merge_uncached(ids, m, word, err);
    CacheEntry *r = &m->cache[hash_bytes(word) >> (64 - CACHE_BITS)];
    if (same_bytes(word, (Bytes){r->word, r->size}))
        return vector_add(ids, r->ids, r->count * (int64_t)sizeof *r->ids, err);
    int64_t before = ids->size;
    if (!merge_uncached(ids, m, word, err)) return false;
    size_t added = (size_t)(ids->size - before);
    if (added == 0 || added > sizeof r->ids) return true;
    r->size = (uint8_t)word.size;
    r->count = (uint8_t)(added / sizeof *r->ids);
    memcpy(r->word, word.data, r->size);
    memcpy(r->ids, (const char *)ids->data + before, added);
    return true;
}

/* A long word, which for Llama 2 is the whole text, is taken in parts that no merge joins. */
bool merge_word(Vector *ids, Merger *m, Bytes word, Error *err) {
    int64_t start = 0;
    if (word.size > SHORT_WORD && !m->vocabulary->ignore_merges)
        for (int64_t at = 1; at < word.size; at++) {
            if (!vocabulary_separates(m->vocabulary, word, at)) continue;
            if (!merge_cached(ids, m, slice(word, start, at), err)) return false;
            start = at;
        }
    return merge_cached(ids, m, slice(word, start, word.size), err);
}
