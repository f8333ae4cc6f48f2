/* BPE training. The distinct words are laid end to end, one Place for each byte, and each pair
 * of tokens lists the places where it occurs. A merge visits only those places, so all merges
 * together take O(n log n) for n places. Every pair that a merge creates contains the new token
 * and is therefore new, so pairs need no hash table. */
#include "data/bpe/learn.h"

#include "data/bpe/pattern.h"
#include "data/bpe/unicode.h"
#include "data/text/documents.h"

enum { BYTES = 256, NONE = -1 };

typedef struct {
    int32_t token, previous, next; /* within a word */
    int32_t pair;                  /* of this token and the next, or NONE */
    uint32_t weight;               /* how often the word occurs */
} Place;

typedef struct {
    int32_t left, right;
    uint32_t count;
    int32_t first, last; /* list of its occurrences; some may since have been merged */
} Pair;

typedef struct {
    int32_t place, next;
} Occurrence;

typedef struct {
    Place *places;
    Vector pairs, occurrences, queue;
    int32_t queued; /* the pairs before this one have entered the queue */
    /* (vocabulary): the latest pair of (this token, a new token), and of (a new token, this
     * token) */
    int32_t *before_new, *after_new;
} Learner;

static Pair *pair_at(const Learner *l, int32_t index) {
    return (Pair *)l->pairs.data + index;
}

static int32_t pair_count(const Learner *l) {
    return (int32_t)(l->pairs.size / (int64_t)sizeof(Pair));
}

static bool add_pair(Learner *l, int32_t left, int32_t right, Error *err) {
    return vector_add(&l->pairs, &(Pair){left, right, 0, NONE, NONE}, sizeof(Pair), err);
}

static bool add_occurrence(Learner *l, int32_t place, int32_t index, Error *err) {
    int32_t added = (int32_t)(l->occurrences.size / (int64_t)sizeof(Occurrence));
    if (!vector_add(&l->occurrences, &(Occurrence){place, NONE}, sizeof(Occurrence), err))
        return false;
    Pair *pair = pair_at(l, index);
    *(pair->last == NONE ? &pair->first : &((Occurrence *)l->occurrences.data)[pair->last].next) =
        added;
    pair->last = added;
    pair->count += l->places[place].weight;
    l->places[place].pair = index;
    return true;
}

static void remove_occurrence(Learner *l, int32_t place) {
    if (place == NONE || l->places[place].pair == NONE) return;
    pair_at(l, l->places[place].pair)->count -= l->places[place].weight;
    l->places[place].pair = NONE;
}

static bool lay_out(Learner *l, const WordCounts *counts, Error *err) {
    for (int32_t i = 0; i < BYTES * BYTES; i++)
        if (!add_pair(l, i / BYTES, i % BYTES, err)) return false;
    const uint8_t *text = (const uint8_t *)counts->text.data;
    for (const Word *w = counts->words; w < counts->words + counts->count; w++)
        for (int32_t at = w->start, last = at + w->size - 1; at <= last; at++) {
            l->places[at] = (Place){text[at], at > w->start ? at - 1 : NONE,
                                    at < last ? at + 1 : NONE, NONE, w->count};
            if (at < last && !add_occurrence(l, at, text[at] * BYTES + text[at + 1], err))
                return false;
        }
    return true;
}

/* Records the pair that starts at `place`, which contains the token `new`. */
static bool add_new_pair(Learner *l, int32_t place, int32_t new, Error *err) {
    if (place == NONE || l->places[place].next == NONE) return true;
    int32_t left = l->places[place].token, right = l->places[l->places[place].next].token;
    int32_t *latest = right == new ? &l->before_new[left] : &l->after_new[right];
    if (*latest < l->queued) {
        *latest = pair_count(l);
        if (!add_pair(l, left, right, err)) return false;
    }
    return add_occurrence(l, place, *latest, err);
}

static bool merge_everywhere(Learner *l, int32_t index, int32_t new, Error *err) {
    for (int32_t i = pair_at(l, index)->first; i != NONE;
         i = ((Occurrence *)l->occurrences.data)[i].next) {
        int32_t at = ((Occurrence *)l->occurrences.data)[i].place;
        Place *p = &l->places[at];
        if (p->pair != index) continue;
        remove_occurrence(l, p->previous);
        remove_occurrence(l, at);
        remove_occurrence(l, p->next);
        p->token = new;
        p->next = l->places[p->next].next;
        if (p->next != NONE) l->places[p->next].previous = at;
        if (!add_new_pair(l, p->previous, new, err) || !add_new_pair(l, at, new, err)) return false;
    }
    return true;
}

static bool enqueue(Learner *l, int32_t index, Error *err) {
    uint32_t count = pair_at(l, index)->count;
    return count == 0 || heap_push(&l->queue, (Ranked){~count, (uint32_t)index}, err);
}

/* Takes the most frequent pair, the oldest among ties, or NONE. Counts in the queue can only be
 * too high, so a stale one is corrected when it reaches the top. */
static bool take_most_frequent(int32_t *index, Learner *l, Error *err) {
    while (l->queued < pair_count(l))
        if (!enqueue(l, l->queued++, err)) return false;
    while (l->queue.size > 0) {
        Ranked top = heap_pop(&l->queue);
        *index = (int32_t)top.item;
        if (~top.rank == pair_at(l, *index)->count) return true;
        if (!enqueue(l, *index, err)) return false;
    }
    *index = NONE;
    return true;
}

/* The tokenizer.json that is being built. */
typedef struct {
    json_t *root, *vocab, *merges;
    Strings spellings; /* by id */
} Rules;

static bool add_token(Rules *r, const char *spelling, Arena *arena, Error *err) {
    return spelling &&
           json_built(json_object_set_new(r->vocab, spelling, json_integer(r->spellings.count)),
                      err) &&
           strings_add(&r->spellings, spelling, arena, err);
}

static json_t *byte_level_stage(bool splits) {
    return json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space", false,
                     "trim_offsets", false, "use_regex", splits);
}

static bool start_rules(Rules *r, bool splits, Arena *arena, Error *err) {
    *r = (Rules){json_pack("{s:s, s:[], s:o, s:o, s:{s:s, s:{}, s:[]}}", "version", "1.0",
                           "added_tokens", "pre_tokenizer", byte_level_stage(splits), "decoder",
                           byte_level_stage(splits), "model", "type", "BPE", "vocab", "merges")};
    if (!json_in_arena(r->root, arena, err)) return false;
    r->vocab = json_object_get(json_object_get(r->root, "model"), "vocab");
    r->merges = json_object_get(json_object_get(r->root, "model"), "merges");
    for (int byte = 0; byte < BYTES; byte++) {
        char utf8[5] = "";
        utf8proc_encode_char(character_for_byte((uint8_t)byte), (uint8_t *)utf8);
        if (!add_token(r, utf8, arena, err)) return false;
    }
    return true;
}

const json_t *byte_rules(Arena *arena, Error *err) {
    Rules r;
    return start_rules(&r, false, arena, err) ? r.root : NULL;
}

static bool add_merges(Rules *r, Learner *l, int64_t size, Arena *arena, Error *err) {
    while (r->spellings.count < size) {
        int32_t best;
        if (!take_most_frequent(&best, l, err)) return false;
        if (best == NONE) break;
        const char *left = r->spellings.items[pair_at(l, best)->left];
        const char *right = r->spellings.items[pair_at(l, best)->right];
        if (!merge_everywhere(l, best, (int32_t)r->spellings.count, err) ||
            !json_built(json_array_append_new(r->merges, json_sprintf("%s %s", left, right)),
                        err) ||
            !add_token(r, arena_format(arena, err, "%s%s", left, right), arena, err))
            return false;
    }
    return true;
}

const json_t *learn_rules(const Strings *files, const struct RecordRules *records, int64_t size,
                          Arena *arena, Error *err) {
    WordCounts counts;
    Rules r;
    Learner *l = arena_array(arena, 1, sizeof *l, err);
    bool ok = l && count_words(&counts, files, records, arena, err) &&
              (l->places = arena_array(arena, counts.text.size, sizeof *l->places, err)) &&
              (l->before_new = arena_array(arena, size, sizeof *l->before_new, err)) &&
              (l->after_new = arena_array(arena, size, sizeof *l->after_new, err)) &&
              vector_in_arena(&l->pairs, arena, err) &&
              vector_in_arena(&l->occurrences, arena, err) &&
              vector_in_arena(&l->queue, arena, err) && lay_out(l, &counts, err) &&
              start_rules(&r, true, arena, err) && add_token(&r, LEARNT_END_TOKEN, arena, err) &&
              add_merges(&r, l, size, arena, err);
    if (!ok) return NULL;
    json_t *end = json_pack("{s:i, s:s, s:b, s:b, s:b, s:b, s:b}", "id", BYTES, "content",
                            LEARNT_END_TOKEN, "single_word", false, "lstrip", false, "rstrip",
                            false, "normalized", false, "special", true);
    return json_built(json_array_append_new(json_object_get(r.root, "added_tokens"), end), err)
               ? r.root
               : NULL;
}

enum {
    SLOT_BITS = 21,
    MAX_WORDS = 1 << (SLOT_BITS - 1),
    MAX_TEXT_BYTES = 8 << 20,
    MAX_WORD_BYTES = 256, /* bytes; a longer one counts as several */
    BATCH = 64 << 10,     /* bytes that are split at a time, however the text arrives */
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

static void forget_rare_words(Counter *c) {
    WordCounts old = *c->counts;
    uint32_t least = 2;
    for (;; least += 1 + least / 4) { /* until the words that are kept fill half the table */
        int64_t words = 0, bytes = 0;
        for (const Word *w = old.words; w < old.words + old.count; w++)
            if (w->count >= least) words++, bytes += w->size;
        if (words <= MAX_WORDS / 2 && bytes <= MAX_TEXT_BYTES / 2) break;
    }
    memset(c->slots, 0, sizeof c->slots);
    c->counts->count = c->counts->text.size = 0;
    for (int64_t i = 0; i < old.count; i++) {
        Bytes word = spelling(&old, &old.words[i]);
        if (old.words[i].count >= least)
            append(c->counts, slot_for(c, word), word, old.words[i].count);
    }
}

static void count_word(Counter *c, Bytes word) {
    if (c->counts->count == MAX_WORDS || c->counts->text.size + word.size > MAX_TEXT_BYTES)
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
        for (int64_t i = word.start; i < word.end; i += MAX_WORD_BYTES)
            count_word(c, slice(text, i, size_min(i + MAX_WORD_BYTES, word.end)));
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

bool count_words(WordCounts *counts, const Strings *files, const struct RecordRules *records,
                 Arena *arena, Error *err) {
    *counts = (WordCounts){.words = arena_array(arena, MAX_WORDS, sizeof(Word), err),
                           .text = {arena_array(arena, MAX_TEXT_BYTES, 1, err)}};
    Counter *c = arena_array(arena, 1, sizeof *c, err);
    if (!counts->words || !counts->text.data || !c) return false;
    c->counts = counts;
    return vector_in_arena(&c->waiting, arena, err) &&
           (c->pattern = pattern_compile(literal(GPT2_PATTERN), arena, err)) &&
           (c->matcher = matcher_create(arena, err)) &&
           (documents_visit(files, records, visit, c, err) || c->seen >= COUNTED_BYTES);
}
