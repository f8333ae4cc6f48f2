#include "data/bpe/stages.h"

#include "data/bpe/unicode.h"

enum { LONGEST_INSERTION = 16 }; /* bytes; it bounds how much normalising can lengthen a text */

typedef struct {
    const json_t *items[MOST_STAGES];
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
        if (list->count == MOST_STAGES) return fail(err, "more than %d %s", MOST_STAGES, key);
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
    *from = member_text(json_object_get(stage, "pattern"), "String");
    *to = member_text(stage, "content");
    return (from->size > 0 && to->data && to->size <= LONGEST_INSERTION) ||
           fail(err, "a Replace stage that does not put one short string for another");
}

static bool read_normalizer(Pipeline *p, const json_t *stage, Error *err) {
    Normalizer n = {NORMALIZE_NFC};
    if (is_type(stage, "Prepend")) {
        n = (Normalizer){NORMALIZE_PREPEND, .to = member_text(stage, "prepend")};
        if (!n.to.data || n.to.size > LONGEST_INSERTION)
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

static bool read_digits(Splitter *s, const json_t *stage, Arena *arena, Error *err) {
    const char *source = member_flag(stage, "individual_digits", false) ? DIGIT : DIGIT "+";
    *s = (Splitter){pattern_compile_linear(source, arena, err), .is_local = true};
    return s->pattern != NULL;
}

static bool read_split(Splitter *s, const json_t *stage, Arena *arena, Error *err) {
    const char *behavior = json_get_text(stage, "behavior", "(unnamed)");
    bool removes = text_is(behavior, "Removed"), inverted = member_flag(stage, "invert", false);
    if (!removes && !text_is(behavior, "Isolated"))
        return fail(err, "a Split stage with the behavior %s", behavior);
    const json_t *pattern = json_object_get(stage, "pattern");
    Bytes regex = member_text(pattern, "Regex"), text = member_text(pattern, "String");
    *s = (Splitter){regex.data ? pattern_compile(regex, arena, err)
                               : pattern_for_text(text, arena, err),
                    .drops_matches = removes && !inverted, .drops_gaps = removes && inverted};
    return s->pattern != NULL;
}

static bool read_byte_level(Spacing *s, const json_t *stage, Arena *arena, Error *err) {
    s->space = literal(" ");
    s->prefix = member_flag(stage, "add_prefix_space", true) ? PREFIX_ALWAYS : PREFIX_NEVER;
    return !member_flag(stage, "use_regex", true) ||
           (s->words = pattern_compile(literal(GPT2_PATTERN), arena, err));
}

static bool read_metaspace(Spacing *s, const json_t *stage, Error *err) {
    s->space = member_text(stage, "replacement");
    if (s->space.size == 0 || s->space.size != character_size(*s->space.data))
        return fail(err, "a Metaspace stage whose replacement is not one character");
    const char *scheme = json_get_text(stage, "prepend_scheme", "always");
    if (text_is(scheme, "never") || !member_flag(stage, "add_prefix_space", true)) return true;
    s->prefix = text_is(scheme, "first") ? PREFIX_FIRST : PREFIX_ALWAYS;
    return s->prefix == PREFIX_FIRST || text_is(scheme, "always") ||
           fail(err, "the prepend_scheme %s", scheme);
}

static bool split_before_spaces(Spacing *s, Arena *arena, Error *err) {
    int32_t space = code_point(s->space.data);
    const char *source = arena_format(arena, err, "\\x{%x}[^\\x{%x}]*", space, space);
    return source && (s->words = pattern_compile_linear(source, arena, err));
}

static bool read_pre_tokenizer(Pipeline *p, const json_t *stage, Arena *arena, Error *err) {
    if (p->spacing.space.data)
        return fail(err, "the pre-tokenizer %s after ByteLevel or Metaspace", type_of(stage));
    if (is_type(stage, "Digits"))
        return read_digits(&p->splitters[p->splitter_count++], stage, arena, err);
    if (is_type(stage, "Split"))
        return read_split(&p->splitters[p->splitter_count++], stage, arena, err);
    if (is_type(stage, "Metaspace"))
        return read_metaspace(&p->spacing, stage, err) &&
               (!member_flag(stage, "split", true) || split_before_spaces(&p->spacing, arena, err));
    p->vocabulary.byte_level = is_type(stage, "ByteLevel");
    return p->vocabulary.byte_level ? read_byte_level(&p->spacing, stage, arena, err)
                                    : fail(err, "the pre-tokenizer %s", type_of(stage));
}

static bool frame_add(Frame *frame, const json_t *id, Error *err) {
    if (!json_is_integer(id) || json_integer_value(id) < 0 ||
        json_integer_value(id) >= MOST_TOKENS || frame->count == COUNT(frame->ids))
        return fail(err, "a post-processor that adds a malformed id, or over %d", MOST_STAGES);
    frame->ids[frame->count++] = (int32_t)json_integer_value(id);
    return true;
}

static bool read_template(Pipeline *p, const json_t *stage, Error *err) {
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

static bool read_post_processor(Pipeline *p, const json_t *stage, Error *err) {
    if (is_type(stage, "ByteLevel")) return true; /* it changes only offsets */
    if (p->opening.count + p->closing.count > 0)
        return fail(err, "two post-processors that add tokens");
    if (is_type(stage, "TemplateProcessing")) return read_template(p, stage, err);
    if (!is_type(stage, "RobertaProcessing"))
        return fail(err, "the post-processor %s", type_of(stage));
    return frame_add(&p->opening, json_array_get(json_object_get(stage, "cls"), 1), err) &&
           frame_add(&p->closing, json_array_get(json_object_get(stage, "sep"), 1), err);
}

bool stages_read(Pipeline *p, const json_t *root, Arena *arena, Error *err) {
    Stages normalizers = {0}, pre = {0}, post = {0};
    bool ok = flatten(&normalizers, json_object_get(root, "normalizer"), "normalizers", err) &&
              flatten(&pre, json_object_get(root, "pre_tokenizer"), "pretokenizers", err) &&
              flatten(&post, json_object_get(root, "post_processor"), "processors", err);
    for (int i = 0; ok && i < normalizers.count; i++)
        ok = read_normalizer(p, normalizers.items[i], err);
    for (int i = 0; ok && i < pre.count; i++) ok = read_pre_tokenizer(p, pre.items[i], arena, err);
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
    } else if (is_type(stage, "Strip") && same_bytes(member_text(stage, "content"), literal(" ")) &&
               json_get_integer(stage, "start", 0) == 1 &&
               json_get_integer(stage, "stop", 0) == 0) {
        d->drops_first_space = true;
    } else if (!is_type(stage, "Fuse")) {
        return fail(err, "the decoder %s", type_of(stage));
    }
    return true;
}

bool stages_read_decoder(Decoder *decoder, const Pipeline *p, const json_t *root, Error *err) {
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
