/* llama.cpp runs two kinds of BPE. The kind that it calls "gpt2" is byte-level: it takes the list
 * of merges, and splits words by one of the patterns that it has built in. The kind that it calls
 * "llama" is SentencePiece's: it takes no merges, but a score for each token.
 *
 * An error message here is a phrase that follows "the tokenizer has". */
#include "model/gguf/gguf.h"

#include <inttypes.h>
#include <stdlib.h>

#include "data/bpe/pipeline.h"
#include "data/bpe/unicode.h"

#define SPACE_MARK "▁"
#define NUL_NAME "<|nul|>"
#define SHOWN(text) (int)size_min((text).size, 200), (text).data

enum { NORMAL = 1, CONTROL = 3, USER_DEFINED, UNUSED, BYTE }; /* llama.cpp's types of token */
enum { LONGEST_SCORED_TOKEN = 256 };                          /* in characters */

/* A token for each row of the model. */
typedef struct {
    const Pipeline *pipeline; /* NULL for the byte tokenizer */
    int64_t count;
    Bytes *spellings;
    int32_t *types;
} TokenTable;

static bool is_text(Bytes bytes, const char *text) {
    return same_bytes(bytes, literal(text));
}

static bool list_vocabulary(TokenTable *table, Error *err) {
    const Vocabulary *v = &table->pipeline->vocabulary;
    for (int64_t i = 0; i < v->count; i++) {
        const Token *t = (const Token *)v->tokens.data + i;
        if (vocabulary_find(v, t->spelling) != t->id) continue; /* a later entry has replaced it */
        if (t->id >= table->count && added_lookup(&table->pipeline->all_added, t->spelling))
            continue;
        if (t->id >= table->count)
            return fail(err, "more tokens than the model's %s rows", show_count(table->count).text);
        if (table->types[t->id]) return fail(err, "two tokens with the id %" PRId32, t->id);
        table->spellings[t->id] = t->spelling;
        table->types[t->id] = NORMAL;
    }
    for (int byte = 0; !v->byte_level && byte < 256; byte++)
        if (v->fallbacks[byte] != NO_TOKEN && v->fallbacks[byte] < table->count)
            table->types[v->fallbacks[byte]] = BYTE;
    return true;
}

/* llama.cpp picks CONTROL and USER_DEFINED tokens out of the raw text, and prints the second kind
 * as they are spelled. So Gemma's runs of space marks must stay NORMAL, to be printed as spaces. */
static bool list_added(TokenTable *table, Error *err) {
    const Pipeline *p = table->pipeline;
    for (int64_t i = 0; i < p->added.size / (int64_t)sizeof(Token); i++) {
        const Token *t = (const Token *)p->added.data + i;
        if (t->id >= table->count) continue; /* no text with such a token can be run at all */
        const AddedToken *added = added_lookup(&p->all_added, t->spelling);
        const char *flag = added->lstrip        ? "lstrip"
                           : added->rstrip      ? "rstrip"
                           : added->single_word ? "single_word"
                           : added->is_split    ? "split_special_tokens"
                                                : NULL;
        if (!flag && !added_lookup(&p->raw_tokens, t->spelling) &&
            !added_lookup(&p->normalized_tokens, t->spelling))
            flag = "normalized"; /* into another spelling */
        if (flag) return fail(err, "%s for the added token '%.*s'", flag, SHOWN(t->spelling));
        if (table->types[t->id] && !same_bytes(table->spellings[t->id], t->spelling))
            return fail(err, "two tokens with the id %" PRId32, t->id);
        bool holds_spaces = !p->vocabulary.byte_level && table->types[t->id] == NORMAL &&
                            bytes_contain(t->spelling, SPACE_MARK);
        table->spellings[t->id] = t->spelling;
        table->types[t->id] = added->special ? CONTROL : holds_spaces ? NORMAL : USER_DEFINED;
    }
    return true;
}

static bool list_tokens(TokenTable *table, const ModelMetadata *meta, Arena *arena, Error *err) {
    *table = (TokenTable){tokenizer_pipeline(&meta->tokenizer), meta->shape.vocab};
    if (!(table->spellings = arena_array(arena, table->count, sizeof(Bytes), err)) ||
        !(table->types = arena_array(arena, table->count, sizeof(int32_t), err)) ||
        (table->pipeline && !(list_vocabulary(table, err) && list_added(table, err))))
        return false;
    for (int32_t id = 0; id < table->count; id++) {
        Bytes *spelling = &table->spellings[id];
        if (metadata_is_end_token(meta, id) &&
            same_bytes(tokenizer_decode(&meta->tokenizer, id, false), (Bytes){"", 1})) {
            /* NUL ends a text of bytes. Only as a named token does it stay out of the reply. */
            *spelling = literal(NUL_NAME), table->types[id] = CONTROL;
        } else if (!table->pipeline && id < BYTE_TOKENS) {
            if (!(spelling->data = arena_array(arena, 4, 1, err))) return false;
            spelling->size =
                utf8proc_encode_char(character_for_byte((uint8_t)id), (uint8_t *)spelling->data);
            table->types[id] = NORMAL;
        } else if (spelling->size == 0 || memchr(spelling->data, 0, (size_t)spelling->size)) {
            /* A row without a token. llama.cpp would cut a spelling short at a NUL. */
            const char *name = arena_format(arena, err, "[PAD%" PRId32 "]", id);
            if (!name) return false;
            *spelling = literal(name), table->types[id] = UNUSED;
        }
    }
    return true;
}

/* ---- Byte-level BPE ---- */

/* llama.cpp names each of its pre-tokenizers after the first model that had it. */
static const struct {
    const char *name, *pattern;
    bool isolates_digits; /* before the pattern applies */
    bool ignores_merges;
} PRE_TOKENIZERS[] = {
    {"gpt-2", GPT2_PATTERN},
    {"smollm", GPT2_PATTERN, .isolates_digits = true},
    {"qwen2", QWEN2_PATTERN},
    {"qwen2", LLAMA3_PATTERN("", "\r\n")},
    {"dbrx", LLAMA3_PATTERN("{1,3}", "\\r\\n")},
    {"dbrx", LLAMA3_PATTERN("{1,3}", "\r\n")},
    {"llama-bpe", LLAMA3_PATTERN("{1,3}", "\\r\\n"), .ignores_merges = true},
    {"llama-bpe", LLAMA3_PATTERN("{1,3}", "\r\n"), .ignores_merges = true},
};

/* Each of those patterns matches all of any text, so it makes no difference if gaps are dropped. */
static bool choose_pre_tokenizer(const char **name, const Pipeline *p, Error *err) {
    const Splitter *first = p->splitters, *last = first + p->splitter_count;
    bool isolates_digits = first < last && first->isolates_digits;
    first += isolates_digits;
    if (last - first + (p->spacing.words != NULL) != 1)
        return fail(err, "%s pattern that splits words", first < last ? "more than one" : "no");
    Bytes source = pattern_source(first < last ? first->pattern : p->spacing.words);
    if (first < last && (first->drops_matches || first->joins_matches))
        return fail(err, "a Split that %s",
                    first->drops_matches ? "removes its matches" : "is MergedWithPrevious");
    /* llama.cpp's pattern of that name knows only ASCII's capitals, and no combining marks. */
    if (is_text(source, TEKKEN_PATTERN))
        return fail(err, "Tekken's pattern, which llama.cpp follows only in ASCII");
    for (int64_t i = 0; i < COUNT(PRE_TOKENIZERS); i++)
        if (is_text(source, PRE_TOKENIZERS[i].pattern) &&
            isolates_digits == PRE_TOKENIZERS[i].isolates_digits &&
            p->vocabulary.ignore_merges == PRE_TOKENIZERS[i].ignores_merges)
            return *name = PRE_TOKENIZERS[i].name, true;
    return fail(err, "the pre-tokenizer pattern %.*s,%s %s ignore_merges", SHOWN(source),
                isolates_digits ? " after Digits and" : "",
                p->vocabulary.ignore_merges ? "with" : "without");
}

static int by_rank(const void *a, const void *b) {
    uint32_t x = ((const Merge *)a)->rank, y = ((const Merge *)b)->rank;
    return (x > y) - (x < y);
}

static bool list_merges(Bytes **texts, int64_t *count, const TokenTable *table, Arena *arena,
                        Error *err) {
    const Vocabulary *v = &table->pipeline->vocabulary;
    int64_t slots = INT64_C(1) << v->merge_bits; /* at most half of them are in use */
    Merge *merges = arena_array(arena, slots / 2, sizeof *merges, err);
    if (!merges || !(*texts = arena_array(arena, slots / 2, sizeof **texts, err))) return false;
    for (const Merge *m = v->merges; m < v->merges + slots; m++)
        if (m->rank && size_max(m->left, m->right) < table->count) merges[(*count)++] = *m;
    qsort(merges, (size_t)*count, sizeof *merges, by_rank);
    for (int64_t i = 0; i < *count; i++) {
        Bytes left = table->spellings[merges[i].left], right = table->spellings[merges[i].right];
        const char *text = arena_format(arena, err, "%.*s %.*s", (int)left.size, left.data,
                                        (int)right.size, right.data);
        if (!text) return false;
        (*texts)[i] = literal(text);
    }
    return true;
}

static bool put_byte_level(GgufMetadata *m, const TokenTable *table, Arena *arena, Error *err) {
    const Pipeline *p = table->pipeline;
    const char *pre_tokenizer = PRE_TOKENIZERS[0].name; /* without merges, any split will do */
    Bytes *merges = NULL;
    int64_t count = 0;
    if (p) {
        const Vocabulary *v = &p->vocabulary;
        for (int i = 0; i < p->normalizer_count; i++)
            if (p->normalizers[i].kind != NORMALIZE_NFC)
                return fail(err, "a Prepend or Replace normalizer before ByteLevel");
        if (p->spacing.prefix != PREFIX_NEVER) return fail(err, "ByteLevel with add_prefix_space");
        for (int byte = 0; byte < 256; byte++)
            if (v->single_bytes[byte] == NO_TOKEN && v->unknown != NO_TOKEN)
                return fail(err, "an unk_token in place of the byte 0x%02X", byte);
        if (!list_merges(&merges, &count, table, arena, err)) return false;
        bool splits_matter = count > 0 || v->ignore_merges;
        for (int i = 0; i < p->splitter_count; i++) splits_matter |= p->splitters[i].drops_matches;
        if (splits_matter && !choose_pre_tokenizer(&pre_tokenizer, p, err)) return false;
    }
    gguf_put_text(m, "tokenizer.ggml.model", literal("gpt2"));
    gguf_put_text(m, "tokenizer.ggml.pre", literal(pre_tokenizer));
    gguf_put_texts(m, "tokenizer.ggml.merges", merges, count);
    return true;
}

/* ---- SentencePiece-style BPE ---- */

static bool check_marks_spaces(SpacePrefix *prefix, const Pipeline *p, Error *err) {
    const Vocabulary *v = &p->vocabulary;
    bool has_no_spaces = false, prepends = false; /* after the normalizers */
    for (const Normalizer *n = p->normalizers; n < p->normalizers + p->normalizer_count; n++) {
        if (n->kind == NORMALIZE_NFC) continue;
        bool replaces = n->kind == NORMALIZE_REPLACE;
        if (!is_text(n->to, SPACE_MARK) || (replaces && !is_text(n->from, " ")))
            return fail(err, "a %s normalizer for '%.*s'", replaces ? "Replace" : "Prepend",
                        SHOWN(replaces ? n->from : n->to));
        *(replaces ? &has_no_spaces : &prepends) = true;
    }
    if (p->spacing.space.size > 0 ? !is_text(p->spacing.space, SPACE_MARK) : !has_no_spaces)
        return fail(err, "neither ByteLevel nor " SPACE_MARK " for spaces");
    bool splits = p->spacing.words != NULL;
    for (int i = 0; i < p->splitter_count; i++) /* Gemma's splits at spaces, when none are left */
        splits |= !has_no_spaces || p->splitters[i].drops_gaps || !p->splitters[i].is_at_spaces;
    if (splits) return fail(err, "a pre-tokenizer that splits words, without ByteLevel");
    if (v->ignore_merges) return fail(err, "ignore_merges, without ByteLevel");
    for (int byte = 0; byte < 256; byte++)
        if (!v->byte_fallback || v->fallbacks[byte] == NO_TOKEN)
            return fail(err, "no byte_fallback for the byte 0x%02X", byte);
    *prefix = prepends                             ? PREFIX_EVERY_PIECE
              : p->spacing.prefix == PREFIX_ALWAYS ? PREFIX_UNSPACED_PIECE
              : p->spacing.prefix == PREFIX_FIRST  ? PREFIX_UNSPACED_START
                                                   : PREFIX_NONE;
    return true;
}

/* llama.cpp joins any two neighbours that spell a token, the best score first. Two neighbours can
 * have come about only by the merges that their joint spelling goes through by itself. So the two
 * rules agree if each token is scored by the last of those merges, and if no spelling stops one
 * merge short of its token. One that stops sooner is never made by either rule. */
static bool score_token(float *score, const Vocabulary *v, Bytes spelling, Error *err) {
    int32_t parts[LONGEST_SCORED_TOKEN];
    int count = 0;
    for (int64_t at = 0, size; at < spelling.size; at += size) {
        if (count == COUNT(parts)) return fail(err, "a token of over %d characters", count);
        size = character_size(spelling.data[at]);
        parts[count++] = vocabulary_symbol(v, slice(spelling, at, at + size));
    }
    for (; count > 1; count--) {
        const Merge *best = NULL;
        int place = 0;
        for (int i = 0; i + 1 < count; i++) {
            const Merge *merge = vocabulary_merge(v, parts[i], parts[i + 1]);
            if (merge->rank && (!best || merge->rank < best->rank)) best = merge, place = i;
        }
        if (!best) break;
        *score = -(float)best->rank;
        parts[place] = best->result;
        memmove(parts + place + 1, parts + place + 2, (size_t)(count - place - 2) * sizeof *parts);
    }
    return count != 2 || fail(err, "no merge for the two parts of '%.*s'", SHOWN(spelling));
}

static bool put_sentencepiece(SpacePrefix *prefix, GgufMetadata *m, const TokenTable *table,
                              Arena *arena, Error *err) {
    const Vocabulary *v = &table->pipeline->vocabulary;
    float *scores = arena_array(arena, table->count, sizeof *scores, err);
    if (!scores || !check_marks_spaces(prefix, table->pipeline, err)) return false;
    for (const Merge *merge = v->merges; merge < v->merges + (INT64_C(1) << v->merge_bits); merge++)
        if (merge->rank && size_max(merge->left, merge->right) < table->count &&
            (table->types[merge->left] == BYTE || table->types[merge->right] == BYTE))
            return fail(err, "a merge of a byte_fallback token");
    for (int64_t id = 0; id < table->count; id++) {
        /* An added token is picked out before any merging, unless the text has it with spaces. */
        bool may_merge = table->types[id] == NORMAL || table->types[id] == BYTE ||
                         bytes_contain(table->spellings[id], SPACE_MARK);
        if (may_merge && !score_token(&scores[id], v, table->spellings[id], err)) return false;
    }
    gguf_put_text(m, "tokenizer.ggml.model", literal("llama"));
    gguf_put_text(m, "tokenizer.ggml.pre", literal("default"));
    gguf_put_floats(m, "tokenizer.ggml.scores", scores, table->count);
    if (v->unknown != NO_TOKEN) gguf_put_integer(m, "tokenizer.ggml.unknown_token_id", v->unknown);
    return true;
}

bool gguf_put_vocabulary(SpacePrefix *prefix, GgufMetadata *m, const ModelMetadata *meta,
                         Arena *arena, Error *err) {
    const Pipeline *p = tokenizer_pipeline(&meta->tokenizer);
    TokenTable table;
    *prefix = PREFIX_NONE;
    bool ok = list_tokens(&table, meta, arena, err) &&
              (!p || p->opening.count <= 1 || fail(err, "several tokens before every text")) &&
              (!p || p->vocabulary.byte_level ? put_byte_level(m, &table, arena, err)
                                              : put_sentencepiece(prefix, m, &table, arena, err));
    if (!ok)
        return fail(err,
                    "llama.cpp cannot reproduce the tokenizer, which has %s; export a Hugging Face "
                    "folder instead",
                    err->message);
    for (int i = 0; p && i < p->normalizer_count; i++)
        if (p->normalizers[i].kind == NORMALIZE_NFC)
            notice("note: llama.cpp skips the tokenizer's NFC normalizer, so give it text in NFC, "
                   "as nearly all text is");
    gguf_put_texts(m, "tokenizer.ggml.tokens", table.spellings, table.count);
    gguf_put_integers(m, "tokenizer.ggml.token_type", table.types, table.count);
    return true;
}
