#include "data/bpe/pipeline.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "data/bpe/unicode.h"
#include "data/json.h"

/* First, the sections of a tokenizer.json that describe its stages. An error message is a phrase
 * that follows "the tokenizer has". */

/* How a token's spelling becomes text. */
typedef struct {
    bool byte_level, byte_fallback, drops_first_space;
    Bytes from, to; /* a replacement, if `from` is not empty */
} Decoder;

enum { MAX_INSERTION_BYTES = 16 }; /* bytes; it bounds how much normalising can lengthen a text */

typedef struct {
    const json_t *items[MAX_STAGES];
    int count;
} Stages;

static const char *type_of(const json_t *stage) {
    return json_get_text(stage, "type", "(unnamed)");
}

static bool is_type(const json_t *stage, const char *type) {
    return text_is(type_of(stage), type);
}

/* A section is null, one stage, or a Sequence that lists more under `key`. */
static bool flatten(Stages *list, const json_t *section, const char *key, Error *err) {
    if (!section || json_is_null(section)) return true;
    if (!is_type(section, "Sequence")) {
        if (list->count == MAX_STAGES) return fail(err, "more than %d %s", MAX_STAGES, key);
        list->items[list->count++] = section;
        return true;
    }
    const json_t *members = json_object_get(section, key);
    if (!json_is_array(members)) return fail(err, "a Sequence with no list of %s", key);
    for (size_t i = 0; i < json_array_size(members); i++)
        if (!flatten(list, json_array_get(members, i), key, err)) return false;
    return true;
}

static bool read_replacement(Bytes *from, Bytes *to, const json_t *stage, Error *err) {
    *from = json_get_bytes(json_object_get(stage, "pattern"), "String");
    *to = json_get_bytes(stage, "content");
    return (from->size > 0 && to->data && to->size <= MAX_INSERTION_BYTES) ||
           fail(err, "a Replace stage that does not put one short string for another");
}

static bool read_normalizer(Pipeline *p, const json_t *stage, Error *err) {
    Normalizer n = {NORMALIZE_NFC};
    if (is_type(stage, "Prepend")) {
        n = (Normalizer){NORMALIZE_PREPEND, .to = json_get_bytes(stage, "prepend")};
        if (!n.to.data || n.to.size > MAX_INSERTION_BYTES)
            return fail(err, "a Prepend stage without a short string");
    } else if (is_type(stage, "Replace")) {
        n.kind = NORMALIZE_REPLACE;
        if (!read_replacement(&n.from, &n.to, stage, err)) return false;
    } else if (!is_type(stage, "NFC")) {
        return fail(err, "the normalizer %s", type_of(stage));
    }
    for (int i = 0; i < p->normalizer_count; i++)
        if (p->normalizers[i].kind == n.kind)
            return fail(err, "two %s normalizers", type_of(stage));
    p->normalizers[p->normalizer_count++] = n;
    return true;
}

/* Digits goes by Rust's own tables, which are at Unicode 17. */
#define DIGIT "[\\p{N}\\x{11de0}-\\x{11de9}\\x{16ff4}-\\x{16ff6}]"

static bool read_split(Splitter *s, const json_t *stage, Arena *arena, Error *err) {
    const char *behavior = json_get_text(stage, "behavior", "(unnamed)");
    bool removes = text_is(behavior, "Removed"), inverted = json_get_flag(stage, "invert", false);
    bool joins = text_is(behavior, "MergedWithPrevious") && !inverted;
    if (!removes && !joins && !text_is(behavior, "Isolated"))
        return fail(err, "a Split stage with the behavior %s%s", behavior,
                    inverted ? ", inverted" : "");
    const json_t *pattern = json_object_get(stage, "pattern");
    Bytes regex = json_get_bytes(pattern, "Regex"), text = json_get_bytes(pattern, "String");
    *s = (Splitter){regex.data ? pattern_compile(regex, arena, err)
                               : pattern_for_text(text, arena, err),
                    .drops_matches = removes && !inverted,
                    .drops_gaps = removes && inverted,
                    .joins_matches = joins,
                    .is_local = joins && !regex.data && text.size == 1,
                    .is_at_spaces = !regex.data && same_bytes(text, literal(" "))};
    return s->pattern != NULL;
}

static bool read_metaspace(Spacing *s, const json_t *stage, Error *err) {
    s->space = json_get_bytes(stage, "replacement");
    if (s->space.size == 0 || s->space.size != character_size(*s->space.data))
        return fail(err, "a Metaspace stage whose replacement is not one character");
    const char *scheme = json_get_text(stage, "prepend_scheme", "always");
    if (text_is(scheme, "never") || !json_get_flag(stage, "add_prefix_space", true)) return true;
    s->prefix = text_is(scheme, "first") ? PREFIX_FIRST : PREFIX_ALWAYS;
    return s->prefix == PREFIX_FIRST || text_is(scheme, "always") ||
           fail(err, "the prepend_scheme %s", scheme);
}

static bool read_pre_tokenizer(Pipeline *p, const json_t *stage, Arena *arena, Error *err) {
    Spacing *s = &p->spacing;
    if (s->space.data)
        return fail(err, "the pre-tokenizer %s after ByteLevel or Metaspace", type_of(stage));
    if (is_type(stage, "Digits")) {
        bool isolates = json_get_flag(stage, "individual_digits", false);
        const Pattern *digits = pattern_compile_linear(isolates ? DIGIT : DIGIT "+", arena, err);
        p->splitters[p->splitter_count++] =
            (Splitter){digits, .is_local = true, .isolates_digits = isolates};
        return digits != NULL;
    }
    if (is_type(stage, "Split"))
        return read_split(&p->splitters[p->splitter_count++], stage, arena, err);
    if (is_type(stage, "Metaspace")) {
        if (!read_metaspace(s, stage, err)) return false;
        if (!json_get_flag(stage, "split", true)) return true;
        int32_t space = code_point(s->space.data); /* a word starts at each space */
        const char *source = arena_format(arena, err, "\\x{%x}[^\\x{%x}]*", space, space);
        return source && (s->words = pattern_compile_linear(source, arena, err));
    }
    if (!is_type(stage, "ByteLevel")) return fail(err, "the pre-tokenizer %s", type_of(stage));
    p->vocabulary.byte_level = true;
    s->space = literal(" ");
    s->prefix = json_get_flag(stage, "add_prefix_space", true) ? PREFIX_ALWAYS : PREFIX_NEVER;
    return !json_get_flag(stage, "use_regex", true) ||
           (s->words = pattern_compile(literal(GPT2_PATTERN), arena, err));
}

static bool frame_add(Frame *frame, const json_t *id, Error *err) {
    if (!json_is_integer(id) || json_integer_value(id) < 0 ||
        json_integer_value(id) >= MAX_TOKENS || frame->count == COUNT(frame->ids))
        return fail(err, "a post-processor that adds a malformed id, or over %d", MAX_STAGES);
    frame->ids[frame->count++] = (int32_t)json_integer_value(id);
    return true;
}

static bool read_post_processor(Pipeline *p, const json_t *stage, Error *err) {
    if (is_type(stage, "ByteLevel")) return true; /* it changes only offsets */
    if (p->opening.count + p->closing.count > 0)
        return fail(err, "two post-processors that add tokens");
    if (is_type(stage, "RobertaProcessing"))
        return frame_add(&p->opening, json_array_get(json_object_get(stage, "cls"), 1), err) &&
               frame_add(&p->closing, json_array_get(json_object_get(stage, "sep"), 1), err);
    if (!is_type(stage, "TemplateProcessing"))
        return fail(err, "the post-processor %s", type_of(stage));
    const json_t *pieces = json_object_get(stage, "single");
    int texts = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        if (json_object_get(piece, "Sequence")) {
            texts++;
            continue;
        }
        const char *name = json_get_text(json_object_get(piece, "SpecialToken"), "id", "");
        const json_t *ids =
            json_object_get(json_object_get(json_object_get(stage, "special_tokens"), name), "ids");
        if (!json_is_array(ids)) return fail(err, "a template with the undefined token '%s'", name);
        for (size_t j = 0; j < json_array_size(ids); j++)
            if (!frame_add(texts ? &p->closing : &p->opening, json_array_get(ids, j), err))
                return false;
    }
    return texts == 1 || fail(err, "a template that does not hold the text just once");
}

/* Reads the normalizer, the pre-tokenizer and the post-processor, which keep pointers into
 * `root`. */
static bool stages_read(Pipeline *p, const json_t *root, bool by_first_rules, Arena *arena,
                        Error *err) {
    Stages normalizers = {0}, pre = {0}, post = {0};
    bool ok = flatten(&normalizers, json_object_get(root, "normalizer"), "normalizers", err) &&
              flatten(&pre, json_object_get(root, "pre_tokenizer"), "pretokenizers", err) &&
              flatten(&post, json_object_get(root, "post_processor"), "processors", err);
    for (int i = 0; ok && i < normalizers.count; i++)
        ok = read_normalizer(p, normalizers.items[i], err);
    for (int i = 0; ok && i < pre.count; i++) {
        ok = read_pre_tokenizer(p, pre.items[i], arena, err);
        Bytes regex = json_get_bytes(json_object_get(pre.items[i], "pattern"), "Regex");
        p->is_never_cut |= by_first_rules && same_bytes(regex, literal(TEKKEN_PATTERN));
    }
    for (int i = 0; ok && i < post.count; i++) ok = read_post_processor(p, post.items[i], err);
    return ok;
}

static Decoder undo_spacing(const Spacing *s, bool byte_fallback) {
    return (Decoder){.byte_fallback = byte_fallback,
                     .drops_first_space = s->prefix != PREFIX_NEVER,
                     .from = s->space,
                     .to = literal(" ")};
}

static bool read_decoder(Decoder *d, const json_t *stage, Error *err) {
    if (is_type(stage, "Replace") && !d->from.data)
        return read_replacement(&d->from, &d->to, stage, err);
    if (is_type(stage, "ByteLevel")) {
        d->byte_level = true;
    } else if (is_type(stage, "ByteFallback")) {
        d->byte_fallback = true;
    } else if (is_type(stage, "Metaspace") && !d->from.data) {
        Spacing spacing = {0};
        if (!read_metaspace(&spacing, stage, err)) return false;
        *d = undo_spacing(&spacing, d->byte_fallback);
    } else if (is_type(stage, "Strip") &&
               same_bytes(json_get_bytes(stage, "content"), literal(" ")) &&
               json_get_integer(stage, "start", 0) == 1 &&
               json_get_integer(stage, "stop", 0) == 0) {
        d->drops_first_space = true;
    } else if (!is_type(stage, "Fuse")) {
        return fail(err, "the decoder %s", type_of(stage));
    }
    return true;
}

/* After stages_read: a file with no decoder gets the one that undoes its pre-tokenizer. */
static bool stages_read_decoder(Decoder *decoder, const Pipeline *p, const json_t *root,
                                Error *err) {
    Stages list = {0};
    *decoder = (Decoder){0};
    bool ok = flatten(&list, json_object_get(root, "decoder"), "decoders", err);
    for (int i = 0; ok && i < list.count; i++) ok = read_decoder(decoder, list.items[i], err);
    if (list.count == 0)
        *decoder = p->vocabulary.byte_level
                       ? (Decoder){.byte_level = true}
                       : undo_spacing(&p->spacing, p->vocabulary.byte_fallback);
    return ok;
}

enum { MAX_ADDED_TOKEN_BYTES = 1024, MAX_ADDED_TOKENS = 1 << 17, MAX_ADDED_BYTES = 4 << 20 };

/* The state of reading one tokenizer.json. */
typedef struct {
    Pipeline *pipeline;
    Arena *arena;
    Settings *settings;    /* or NULL */
    json_t *root;          /* everything except model.vocab and model.merges */
    Scanner vocab, merges; /* at those two tables; without text if one is missing */
    Vector scratch[2];
} Reading;

bool pipeline_normalize(Bytes *out, const Pipeline *p, Bytes text, bool continued,
                        Vector vectors[2], Error *err) {
    int passes = 0;
    for (const Normalizer *n = p->normalizers; n < p->normalizers + p->normalizer_count; n++) {
        if (text.size == 0 || (n->kind == NORMALIZE_PREPEND && continued)) continue;
        Vector *b = &vectors[passes++ % 2];
        b->size = 0;
        bool ok = n->kind == NORMALIZE_NFC ? vector_add_nfc(b, text, err)
                  : n->kind == NORMALIZE_REPLACE
                      ? vector_add_replacing(b, text, n->from, n->to, err)
                      : vector_add_text(b, n->to, err) && vector_add_text(b, text, err);
        if (!ok) return false;
        text = vector_text(b);
    }
    *out = text;
    return true;
}

int32_t pipeline_find(const Pipeline *p, Bytes spelling) {
    const AddedToken *added = added_lookup(&p->all_added, spelling);
    return added ? added->id : vocabulary_find(&p->vocabulary, spelling);
}

static Span find_table(Scanner *table, Bytes file, const char *name) {
    Scanner s = {file, file.size - without_mark(file).size};
    if (!scan_to_member(&s, "model") || !scan_to_member(&s, name)) return (Span){0, 0};
    Scanner start = s;
    if (!scan_skip(&s)) return (Span){0, 0};
    *table = start;
    return (Span){start.at, s.at};
}

/* Gives Jansson the file with null in place of each long table, keeping the line numbers. */
static bool parse_outline(Reading *r, Bytes file, const char *path, Error *err) {
    Span tables[] = {find_table(&r->vocab, file, "vocab"), find_table(&r->merges, file, "merges")};
    bool swapped = tables[1].start < tables[0].start;
    Vector *outline = &r->scratch[0];
    int64_t done = 0;
    for (int i = 0; i < 2; i++) {
        Span table = tables[i ^ swapped];
        if (table.end == 0) continue;
        if (!vector_add_text(outline, slice(file, done, table.start), err) ||
            !vector_add_text(outline, literal("null"), err))
            return false;
        for (done = table.start; done < table.end; done++)
            if (file.data[done] == '\n' && !vector_add(outline, "\n", 1, err)) return false;
    }
    return vector_add_text(outline, slice(file, done, file.size), err) &&
           (r->root = json_parse_object(vector_text(outline), path, r->arena, err)) &&
           (is_utf8(file) || fail(err, "%s is not valid UTF-8; restore the file", path));
}

static bool check_model(const Reading *r, const json_t *model, Error *err) {
    /* Older files do not name the type. */
    const char *type =
        json_get_text(model, "type",
                      json_object_get(model, "max_input_chars_per_word") ? "WordPiece"
                      : json_object_get(model, "unk_id")                 ? "Unigram"
                                                                         : "BPE");
    if (!text_is(type, "BPE")) return fail(err, "a %s model", type);
    if (!r->vocab.text.data || !r->merges.text.data)
        return fail(err, "no model.vocab or no model.merges");
    if (json_number_value(json_object_get(model, "dropout")) != 0) return fail(err, "BPE dropout");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (int64_t i = 0; i < COUNT(affixes); i++)
        if (json_get_bytes(model, affixes[i]).size > 0) return fail(err, "BPE with %s", affixes[i]);
    return true;
}

static bool read_model(Reading *r, const json_t *model, Error *err) {
    Vocabulary *v = &r->pipeline->vocabulary;
    if (!vocabulary_read(v, r->vocab, r->merges, r->arena, err)) return false;
    v->byte_fallback = json_get_flag(model, "byte_fallback", false);
    v->ignore_merges = json_get_flag(model, "ignore_merges", false);
    v->fuse_unknown = json_get_flag(model, "fuse_unk", false);
    Bytes unknown = json_get_bytes(model, "unk_token");
    v->unknown = unknown.data ? vocabulary_find(v, unknown) : NO_TOKEN;

    bool spells_all = v->byte_level || v->byte_fallback;
    for (int byte = 0; byte < 256; byte++)
        spells_all &= (v->byte_level ? v->single_bytes : v->fallbacks)[byte] != NO_TOKEN;
    if (spells_all) return true;
    if (v->byte_level && v->byte_fallback) return fail(err, "both ByteLevel and byte_fallback");
    return !unknown.data || v->unknown != NO_TOKEN ||
           fail(err, "the unk_token '%s', which model.vocab lacks", unknown.data);
}

static int64_t ids_needed(const Vector *list) {
    const Token *tokens = list->data;
    int64_t size = 0;
    for (int64_t i = 0; i < list->size / (int64_t)sizeof *tokens; i++)
        size = size_max(size, tokens[i].id + 1);
    return size;
}

/* Hugging Face ignores the ids in added_tokens: a token that model.vocab lacks gets the next
 * free id. */
static bool read_added_tokens(Reading *r, Error *err) {
    const json_t *list = json_object_get(r->root, "added_tokens");
    int64_t listed = (int64_t)json_array_size(list);
    if (r->settings && listed <= MAX_ADDED_TOKENS &&
        !(list = settings_added_tokens(&listed, r->settings, list, r->arena, err)))
        return false;
    if (json_array_size(list) > MAX_ADDED_TOKENS)
        return fail(err, "over %d added tokens", MAX_ADDED_TOKENS);
    Pipeline *p = r->pipeline;
    bool splits = r->settings && json_get_flag(r->settings->values, "split_special_tokens", false);
    p->listed_size = ids_needed(&p->vocabulary.tokens);
    int32_t next = (int32_t)p->vocabulary.count;
    int64_t bytes = 0; /* each may take a node of two tries */
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        Bytes content = json_get_bytes(entry, "content"), pattern_text = content;
        if (!content.data || content.size > MAX_ADDED_TOKEN_BYTES)
            return fail(err, "an added token with no content, or with over %d bytes",
                        MAX_ADDED_TOKEN_BYTES);
        if (content.size == 0) continue;
        int32_t known = pipeline_find(p, content);
        AddedToken token = {
            known == NO_TOKEN ? next : known, json_get_flag(entry, "single_word", false),
            json_get_flag(entry, "lstrip", false), json_get_flag(entry, "rstrip", false),
            splits && json_get_flag(entry, "special", false)};
        if (known == NO_TOKEN) next++;
        if ((int64_t)i < listed) p->listed_size = size_max(p->listed_size, token.id + 1);
        token.special = json_get_flag(entry, "special", false);
        bool normalized = json_get_flag(entry, "normalized", false);
        if (normalized && !pipeline_normalize(&pattern_text, p, content, false, r->scratch, err))
            return false;
        if (pattern_text.size == 0)
            return fail(err, "an added token that is normalised to nothing");
        if ((bytes += size_max(pattern_text.size, content.size)) > MAX_ADDED_BYTES)
            return fail(err, "over %s of added tokens", show_bytes(MAX_ADDED_BYTES).text);
        if (!added_insert(normalized ? &p->normalized_tokens : &p->raw_tokens, pattern_text, token,
                          r->arena, err) ||
            !added_insert(&p->all_added, content, token, r->arena, err) ||
            !vector_add(&p->added, &(Token){content, token.id}, sizeof(Token), err))
            return false;
    }
    return true;
}

static Frame frame_of_role(const Reading *r, int role) {
    Bytes name = settings_token(r->settings, role);
    return name.size > 0 ? (Frame){{pipeline_find(r->pipeline, name)}, 1} : (Frame){0};
}

static bool decode_spelling(Vector *out, const Decoder *d, Bytes spelling, Error *err) {
    const char *s = spelling.data;
    bool is_byte = d->byte_fallback && spelling.size == 6 && bytes_start_with(spelling, "<0x") &&
                   isxdigit((uint8_t)s[3]) && isxdigit((uint8_t)s[4]) && s[5] == '>';
    int byte = is_byte ? (int)strtol(s + 3, NULL, 16) : -1; /* spelled as <0xE2> */
    if (byte >= 0) return vector_add(out, &(uint8_t){(uint8_t)byte}, 1, err);
    if (d->from.size > 0) return vector_add_replacing(out, spelling, d->from, d->to, err);
    if (!d->byte_level) return vector_add_text(out, spelling, err);
    int64_t start = out->size;
    for (int64_t at = 0; at < spelling.size; at += character_size(spelling.data[at])) {
        if ((byte = byte_for_character(code_point(spelling.data + at))) < 0) {
            out->size = start;
            return vector_add_text(out, spelling, err);
        }
        if (!vector_add(out, &(uint8_t){(uint8_t)byte}, 1, err)) return false;
    }
    return true;
}

static bool decode_tokens(Reading *r, const Vector *list, const Decoder *d, Error *err) {
    const Token *tokens = list->data;
    int64_t count = list->size / (int64_t)sizeof *tokens;
    Vector *all = arena_array(r->arena, 1, sizeof *all, err);
    int64_t *ends = arena_array(r->arena, count + 1, sizeof *ends, err);
    if (!all || !ends || !vector_in_arena(all, r->arena, err) || !vector_reserve(all, 1, err))
        return false;
    for (int64_t i = 0; i < count; i++) {
        if (!decode_spelling(all, d, tokens[i].spelling, err)) return false;
        ends[i + 1] = all->size;
    }
    for (int64_t i = 0; i < count; i++)
        r->pipeline->texts[tokens[i].id] = slice(vector_text(all), ends[i], ends[i + 1]);
    return true;
}

static bool read_texts(Reading *r, Error *err) {
    Pipeline *p = r->pipeline;
    p->size = size_max(ids_needed(&p->vocabulary.tokens), ids_needed(&p->added));
    if (r->settings && r->settings->type->frame != FRAME_OF_FILE) {
        bool frames = r->settings->type->frame == FRAME_CLS_SEP;
        p->opening = frames ? frame_of_role(r, CLS_TOKEN) : (Frame){0};
        p->closing = frames ? frame_of_role(r, SEP_TOKEN) : (Frame){0};
    }
    for (int i = 0; i < MAX_STAGES; i++)
        if (p->opening.ids[i] >= p->size || p->closing.ids[i] >= p->size)
            return fail(err, "a post-processor that adds an id beyond its %" PRId64 " tokens",
                        p->size);
    Decoder decoder;
    if (!stages_read_decoder(&decoder, p, r->root, err) ||
        !(p->texts = arena_array(r->arena, p->size, sizeof *p->texts, err)) ||
        !decode_tokens(r, &p->vocabulary.tokens, &decoder, err))
        return false;
    p->drops_first_space = decoder.drops_first_space;
    decoder.byte_level = false; /* added tokens are spelled as they read */
    return decode_tokens(r, &p->added, &decoder, err);
}

const Pipeline *pipeline_read(Bytes file, Settings *settings, const char *path, Arena *arena,
                              Error *err) {
    Reading r = {arena_array(arena, 1, sizeof(Pipeline), err), arena, settings};
    bool ok = r.pipeline && vector_in_arena(&r.pipeline->added, arena, err) &&
              parse_outline(&r, file, path, err);
    if (ok) {
        const json_t *model = json_object_get(r.root, "model");
        if (settings && !class_suits(settings->type, r.root))
            settings->type = class_find(GENERAL_CLASS);
        ok = (!settings || class_set_stages(r.root, settings->type, settings->values, err)) &&
             check_model(&r, model, err) &&
             stages_read(r.pipeline, r.root, !settings, arena, err) && read_model(&r, model, err) &&
             read_added_tokens(&r, err) && read_texts(&r, err);
        if (!ok)
            error_set(err, ERROR_FAILURE, "nibble cannot run %s%s %s", path,
                      err->kind == ERROR_SYSTEM ? ":" : ", which has", err->message);
    }
    free(r.scratch[0].data);
    free(r.scratch[1].data);
    return ok ? r.pipeline : NULL;
}
