#include "data/bpe/classes.h"

#include "data/bpe/stages.h"

#define END_OF_TEXT "<|endoftext|>"

// clang-format off
static const TokenizerClass CLASSES[] = {
    {"PreTrainedTokenizer"},
    {"TokenizersBackend"},
    {"BloomTokenizer"},
    {"GPT2Tokenizer",      STAGES_OF_GPT2,  {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {"CodeGenTokenizer",   STAGES_OF_GPT2,  {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {"GPTNeoXTokenizer",   STAGES_OF_GPT2,  {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, NULL, "<|padding|>"},
                           FRAME_NONE, .normalizes = true},
    {"RobertaTokenizer",   STAGES_OF_GPT2,  {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"},
                           FRAME_CLS_SEP},
    {QWEN2_CLASS,          STAGES_OF_QWEN2, {NULL, END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT},
                           .normalizes = true, .resets_special_tokens = true},
    {"LlamaTokenizer",     STAGES_OF_LLAMA, {"<s>", "</s>", "<unk>"}, .reads_legacy = true},
    {"CodeLlamaTokenizer", STAGES_OF_LLAMA, {"<s>", "</s>", "<unk>"}},
};
// clang-format on

const TokenizerClass *class_find(const char *name) {
    for (const TokenizerClass *type = CLASSES; type < CLASSES + COUNT(CLASSES); type++) {
        if (!starts_with(name, type->name)) continue;
        const char *rest = name + strlen(type->name);
        if (!*rest || text_is(rest, "Fast")) return type;
    }
    return NULL;
}

static bool has_byte_level(const json_t *stage) {
    const json_t *members = json_object_get(stage, "pretokenizers");
    for (size_t i = 0; i < json_array_size(members); i++)
        if (has_byte_level(json_array_get(members, i))) return true;
    return text_is(json_get_text(stage, "type", ""), "ByteLevel");
}

bool class_suits(const TokenizerClass *type, const json_t *root) {
    return type->stages == STAGES_OF_FILE ||
           has_byte_level(json_object_get(root, "pre_tokenizer")) !=
               (type->stages == STAGES_OF_LLAMA);
}

static json_t *byte_level(bool adds_space, bool splits) {
    return json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space", adds_space,
                     "trim_offsets", true, "use_regex", splits);
}

static json_t *qwen2_pre_tokenizer(bool adds_space) {
    return json_pack("{s:s, s:[{s:s, s:{s:s}, s:s, s:b}, o]}", "type", "Sequence", "pretokenizers",
                     "type", "Split", "pattern", "Regex", QWEN2_PATTERN, "behavior", "Isolated",
                     "invert", false, byte_level(adds_space, false));
}

static json_t *metaspace(const char *scheme) {
    return json_pack("{s:s, s:s, s:s, s:b}", "type", "Metaspace", "replacement", "▁",
                     "prepend_scheme", scheme, "split", false);
}

static json_t *llama_decoder(const char *scheme) {
    return json_pack("{s:s, s:[{s:s}, o]}", "type", "Sequence", "decoders", "type", "ByteFallback",
                     metaspace(scheme));
}

bool class_set_stages(json_t *root, const TokenizerClass *type, const json_t *settings,
                      Error *err) {
    if (type->stages == STAGES_OF_FILE) return true;
    bool is_llama = type->stages == STAGES_OF_LLAMA;
    bool adds_space = member_flag(settings, "add_prefix_space", is_llama);
    bool is_legacy = type->reads_legacy && member_flag(settings, "legacy", false);
    const char *scheme = !adds_space ? "never" : is_legacy ? "always" : "first";
    json_t *pre_tokenizer = is_llama                          ? metaspace(scheme)
                            : type->stages == STAGES_OF_QWEN2 ? qwen2_pre_tokenizer(adds_space)
                                                              : byte_level(adds_space, true);
    json_t *stages = json_pack("{s:o, s:o, s:o}", "normalizer",
                               type->normalizes ? json_pack("{s:s}", "type", "NFC") : json_null(),
                               "pre_tokenizer", pre_tokenizer, "decoder",
                               is_llama ? llama_decoder(scheme) : byte_level(true, true));
    json_t *model = json_pack("{s:n, s:n, s:b, s:b, s:b}", "dropout", "unk_token", "fuse_unk",
                              is_llama, "byte_fallback", is_llama, "ignore_merges", false);
    json_t *own_model = json_object_get(root, "model");
    bool ok = json_object_update(root, stages) == 0 &&
              (!json_is_object(own_model) || json_object_update(own_model, model) == 0);
    json_decref(stages);
    json_decref(model);
    return ok || fail(err, "out of memory while building JSON");
}
