#include "data/bpe/vocabulary.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "data/bpe/unicode.h"

enum { JOINED_BITS = 20, SHOWN_BYTES = 40 };

static int table_bits(int64_t entries) {
    int bits = 1;
    while (INT64_C(1) << bits < 2 * entries) bits++;
    return bits;
}

static uint64_t following(uint64_t slot, int bits) {
    return (slot + 1) & ((UINT64_C(1) << bits) - 1);
}

static uint64_t hash_pair(int32_t left, int32_t right, int bits) {
    return hash_number((uint64_t)left << 32 | (uint32_t)right) >> (64 - bits);
}

/* The slot that holds the spelling, or the empty slot where it would go. */
static int32_t *token_slot(const Vocabulary *v, Bytes spelling) {
    const Token *tokens = v->tokens.data;
    uint64_t slot = hash_bytes(spelling) >> (64 - v->token_bits);
    while (v->token_slots[slot] && !same_bytes(tokens[v->token_slots[slot] - 1].spelling, spelling))
        slot = following(slot, v->token_bits);
    return &v->token_slots[slot];
}

Merge *vocabulary_merge(const Vocabulary *v, int32_t left, int32_t right) {
    uint64_t slot = hash_pair(left, right, v->merge_bits);
    while (v->merges[slot].rank && (v->merges[slot].left != left || v->merges[slot].right != right))
        slot = following(slot, v->merge_bits);
    return &v->merges[slot];
}

int32_t vocabulary_find(const Vocabulary *v, Bytes spelling) {
    int32_t entry = *token_slot(v, spelling);
    return entry ? ((const Token *)v->tokens.data)[entry - 1].id : NO_TOKEN;
}

int32_t vocabulary_symbol(const Vocabulary *v, Bytes symbol) {
    return symbol.size == 1 ? v->single_bytes[(uint8_t)*symbol.data] : vocabulary_find(v, symbol);
}

/* A token's spelling is its symbols' spellings joined. So a merge across this offset has a left
 * part that ends with symbol a and a right part that starts with b, and `joined` has that pair. */
bool vocabulary_separates(const Vocabulary *v, Bytes word, int64_t at) {
    if (!v->byte_level && continues_character(word.data[at])) return false;
    Bytes a = slice(word, v->byte_level ? at - 1 : character_before(word, at), at);
    Bytes b = slice(word, at, at + (v->byte_level ? 1 : character_size(word.data[at])));
    uint64_t bit = v->byte_level ? hash_pair(character_for_byte((uint8_t)*a.data),
                                             character_for_byte((uint8_t)*b.data), JOINED_BITS)
                                 : hash_pair(code_point(a.data), code_point(b.data), JOINED_BITS);
    return !(v->joined[bit / 8] >> bit % 8 & 1) && vocabulary_symbol(v, a) != NO_TOKEN &&
           vocabulary_symbol(v, b) != NO_TOKEN;
}

static bool malformed(const Scanner *s, const char *table, Error *err) {
    return fail(err, "a malformed entry in model.%s, at line %" PRId64, table, scan_line(s));
}

static bool read_tokens(Vocabulary *v, Scanner *s, char **store, Arena *arena, Error *err) {
    if (!scan_mark(s, '{')) return malformed(s, "vocab", err);
    do {
        Token token;
        if (!scan_string(&token.spelling, s, store) || !scan_mark(s, ':') ||
            !scan_index(&token.id, s, MAX_TOKENS))
            return malformed(s, "vocab", err);
        if (!vector_add(&v->tokens, &token, sizeof token, err)) return false;
    } while (scan_mark(s, ','));
    if (!scan_mark(s, '}')) return malformed(s, "vocab", err);

    v->count = v->tokens.size / (int64_t)sizeof(Token);
    v->token_bits = table_bits(v->count);
    v->token_slots = arena_array(arena, INT64_C(1) << v->token_bits, sizeof *v->token_slots, err);
    if (!v->token_slots) return false;
    for (int32_t i = 0; i < v->count; i++)
        *token_slot(v, ((const Token *)v->tokens.data)[i].spelling) = i + 1;
    return true;
}

/* A merge is ["a", "b"] or "a b". Either way its parts are left side by side in `scratch`. */
static bool scan_merge(Bytes *left, Bytes *right, Scanner *s, char *scratch) {
    if (scan_mark(s, '['))
        return scan_string(left, s, &scratch) && scan_mark(s, ',') &&
               scan_string(right, s, &scratch) && scan_mark(s, ']');
    Bytes both;
    if (!scan_string(&both, s, &scratch)) return false;
    char *space = memchr(both.data, ' ', (size_t)both.size);
    if (!space) return false;
    *left = slice(both, 0, space - both.data);
    *right = (Bytes){space, both.size - left->size - 1};
    memmove(space, space + 1, (size_t)right->size);
    return true;
}

static bool read_merge(Vocabulary *v, Vector *list, Scanner *s, char *scratch, Error *err) {
    Bytes left, right;
    if (!scan_merge(&left, &right, s, scratch) || left.size == 0 || right.size == 0)
        return malformed(s, "merges", err);
    Bytes both = {left.data, left.size + right.size};
    Merge merge = {vocabulary_find(v, left), vocabulary_find(v, right), vocabulary_find(v, both),
                   (uint32_t)(list->size / (int64_t)sizeof merge) + 1};
    if (merge.left == NO_TOKEN || merge.right == NO_TOKEN || merge.result == NO_TOKEN)
        return fail(err,
                    "a merge, at line %" PRId64 ", whose parts or result '%.*s' model.vocab lacks",
                    scan_line(s), (int)size_min(both.size, SHOWN_BYTES), both.data);
    uint64_t bit = hash_pair(code_point(left.data + character_before(left, left.size)),
                             code_point(right.data), JOINED_BITS);
    v->joined[bit / 8] |= (uint8_t)(1 << bit % 8);
    return vector_add(list, &merge, sizeof merge, err);
}

static bool read_merges(Vocabulary *v, Vector *list, Scanner *s, char *scratch, Arena *arena,
                        Error *err) {
    if (!scan_mark(s, '[')) return malformed(s, "merges", err);
    if (!scan_mark(s, ']')) {
        do {
            if (!read_merge(v, list, s, scratch, err)) return false;
        } while (scan_mark(s, ','));
        if (!scan_mark(s, ']')) return malformed(s, "merges", err);
    }
    const Merge *merges = list->data;
    int64_t count = list->size / (int64_t)sizeof *merges;
    v->merge_bits = table_bits(count);
    v->merges = arena_array(arena, INT64_C(1) << v->merge_bits, sizeof *v->merges, err);
    if (!v->merges) return false;
    for (int64_t i = 0; i < count; i++)
        *vocabulary_merge(v, merges[i].left, merges[i].right) = merges[i];
    return true;
}

bool vocabulary_read(Vocabulary *v, Scanner vocab, Scanner merges, Arena *arena, Error *err) {
    /* Only the pages that come to hold spellings are ever touched. */
    char *store = arena_array(arena, vocab.text.size, 1, err);
    v->joined = arena_array(arena, (1 << JOINED_BITS) / 8, 1, err);
    Vector list = {0};
    bool ok = store && v->joined && vector_in_arena(&v->tokens, arena, err) &&
              read_tokens(v, &vocab, &store, arena, err) &&
              read_merges(v, &list, &merges, store, arena, err);
    free(list.data);
    for (int byte = 0; ok && byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        v->fallbacks[byte] = vocabulary_find(v, literal(name));
        int32_t point = v->byte_level ? character_for_byte((uint8_t)byte) : byte;
        v->single_bytes[byte] =
            vocabulary_find(v, (Bytes){name, utf8proc_encode_char(point, (uint8_t *)name)});
    }
    return ok;
}
