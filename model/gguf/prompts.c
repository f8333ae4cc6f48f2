/* What llama.cpp needs to prompt a model as nibble does, and to stop where nibble stops.
 *
 * nibble gives a chat just the tokens that its template spells. But llama.cpp has one rule for the
 * BOS token and one for the leading space, which it applies to chats and to plain text alike. Where
 * a rule cannot suit both, a model that has a chat template gets the rule that suits chats. */
#include "model/gguf/gguf.h"

#include "data/bpe/pipeline.h"
#include "data/chat/template.h"

/* llama.cpp stops at each of these. The last three are meant for code infilling. */
static const char *const END_KEYS[] = {
    "tokenizer.ggml.eos_token_id",     "tokenizer.ggml.eot_token_id",
    "tokenizer.ggml.eom_token_id",     "tokenizer.ggml.fim_pad_token_id",
    "tokenizer.ggml.fim_rep_token_id", "tokenizer.ggml.fim_sep_token_id"};

typedef struct {
    ModelMetadata meta;           /* with the end of a turn among its end tokens */
    const ChatTemplate *template; /* NULL if the model has none that nibble can run */
    int32_t begin_token;
    bool adds_bos, adds_space; /* llama.cpp's two rules */
    bool template_adds_space;
} Prompting;

/* Added tokens cut a text into pieces. Counts those that start with a space, and the others. */
static void count_pieces(int64_t *spaced, int64_t *unspaced, const Tokenizer *tokenizer, Bytes text,
                         TokenIds ids) {
    *spaced = *unspaced = 0;
    for (int64_t i = 0; i <= ids.count; i++) {
        Bytes token = i < ids.count ? tokenizer_decode(tokenizer, ids.ids[i], false) : literal("");
        if (i < ids.count && !added_lookup(&tokenizer_pipeline(tokenizer)->all_added, token))
            continue;
        const char *end = i < ids.count
                              ? memmem(text.data, (size_t)text.size, token.data, (size_t)token.size)
                              : text.data + text.size;
        if (!end) continue;
        if (end > text.data) ++*(text.data[0] == ' ' ? spaced : unspaced);
        text = slice(text, end - text.data + token.size, text.size);
    }
}

/* Tries a short chat. A template may refuse it, and then the rules stay as they are. */
static bool suit_chats(Prompting *p, SpacePrefix prefix, Arena *arena, Error *err) {
    const Tokenizer *tokenizer = &p->meta.tokenizer;
    Encoder *encoder = encoder_create(tokenizer, arena, err);
    const json_t *chat = json_in_arena(
        json_pack("[{s:s, s:s}, {s:s, s:s}, {s:s, s:s}]", "role", "user", "content", "Hello",
                  "role", "assistant", "content", "Yes?", "role", "user", "content", "Goodbye"),
        arena, err);
    Bytes text;
    TokenIds ids;
    Error refusal;
    if (!encoder || !chat) return false;
    if (!chat_render(&text, p->template, chat, NULL, true, arena, &refusal)) return true;
    if (!encode(&ids, encoder, text, 0, err)) return false;
    if (ids.count == 0) return true;
    if (p->adds_bos && ids.ids[0] != p->begin_token) {
        p->adds_bos = false;
        notice("note: the chat template has no BOS token, so llama.cpp will add none; start a "
               "prompt that is not a chat with it");
    }
    if (prefix == PREFIX_UNSPACED_PIECE) {
        int64_t spaced, unspaced;
        count_pieces(&spaced, &unspaced, tokenizer, text, ids);
        if (spaced > 0 && unspaced > 0)
            return fail(
                err,
                "llama.cpp cannot reproduce the tokenizer, whose prepend_scheme `always` adds a "
                "space after only some of the chat template's special tokens; export a Hugging "
                "Face folder instead");
        p->adds_space = spaced == 0;
    } else if (prefix == PREFIX_UNSPACED_START) {
        Bytes first = tokenizer_decode(tokenizer, ids.ids[0], false);
        p->adds_space = false;
        p->template_adds_space = bytes_start_with(first, " ") && !bytes_start_with(text, " ");
    }
    if (prefix != PREFIX_NONE && !p->adds_space)
        notice(
            "note: to keep the ids of chats, llama.cpp will add no leading space; start a prompt "
            "that is not a chat with one");
    return true;
}

/* llama.cpp gives a template only bos_token and eos_token, and always gives both. So the template
 * itself sets any variable that it uses, and that would otherwise differ from nibble's. */
static bool add_variables(Vector *out, const Prompting *p, Bytes source, Arena *arena, Error *err) {
    for (int role = 0; p->template && role < TOKEN_ROLES; role++) {
        const char *key = ROLE_KEYS[role];
        int32_t id = role == BOS_TOKEN   ? p->begin_token
                     : role == EOS_TOKEN ? p->meta.end_tokens[0]
                                         : NO_ID;
        const json_t *ours = json_object_get(p->template->variables, key);
        if (!bytes_contain(source, key) ||
            same_bytes(json_get_bytes(p->template->variables, key),
                       tokenizer_decode(&p->meta.tokenizer, id, false)))
            continue;
        const char *value = ours ? json_to_text(ours, JSON_ENCODE_ANY, arena, err) : "''";
        const char *line =
            value ? arena_format(arena, err, "{%% set %s = %s %%}", key, value) : NULL;
        if (!line || !vector_add_text(out, literal(line), err)) return false;
    }
    return true;
}

/* nibble's templates spell the end of a text of bytes as an escape that llama.cpp cannot read. */
static bool put_template(GgufMetadata *m, const char *key, const Prompting *p, Bytes source,
                         Arena *arena, Error *err) {
    Vector *text = arena_array(arena, 1, sizeof *text, err);
    if (!text || !vector_in_arena(text, arena, err) ||
        !add_variables(text, p, source, arena, err) ||
        (p->template_adds_space && !vector_add_text(text, literal("{{ ' ' }}"), err)) ||
        !vector_add_replacing(text, source, literal(TEMPLATE_NUL), literal("{{ eos_token }}"), err))
        return false;
    gguf_put_text(m, key, vector_text(text));
    return true;
}

static bool put_end_tokens(GgufMetadata *m, const ModelMetadata *meta, Error *err) {
    if (meta->end_token_count == 0 || meta->end_tokens[0] >= meta->shape.vocab)
        return fail(err,
                    "llama.cpp needs an end token, and the model has none among its rows; name "
                    "one as eos_token in its tokenizer_config.json");
    if (meta->end_token_count > COUNT(END_KEYS))
        return fail(err,
                    "llama.cpp stops at %d tokens at most, and the model has %d; list fewer under "
                    "eos_token_id in its config.json and generation_config.json",
                    (int)COUNT(END_KEYS), meta->end_token_count);
    for (int i = 0; i < meta->end_token_count; i++)
        gguf_put_integer(m, END_KEYS[i], meta->end_tokens[i]);
    /* Ollama's own engine reads this list. */
    gguf_put_integers(m, "tokenizer.ggml.eos_token_ids", meta->end_tokens, meta->end_token_count);
    return true;
}

bool gguf_put_prompting(GgufMetadata *m, const ModelMetadata *meta, SpacePrefix prefix,
                        Arena *arena, Error *err) {
    const Tokenizer *tokenizer = &meta->tokenizer;
    int32_t opening = tokenizer_opening_token(tokenizer);
    Prompting p = {*meta, .begin_token = opening != NO_ID ? opening : meta->begin_token,
                   .adds_bos = opening != NO_ID, .adds_space = prefix != PREFIX_NONE};
    if (opening >= meta->shape.vocab)
        return fail(err, "the tokenizer starts every text with a token that the model has no row "
                         "for; give the model's own --tokenizer");

    Bytes usual = chat_template_source(tokenizer, "default");
    Bytes for_tools = chat_template_source(tokenizer, "tool_use");
    Error unsupported;
    if (usual.size > 0 &&
        !(p.template = chat_template_open(tokenizer, meta->end_tokens[0], 0, arena, &unsupported)))
        notice("warning: the chat template is passed on unchecked, since %s", unsupported.message);
    if (p.template && !suit_chats(&p, prefix, arena, err)) return false;
    if (p.template && p.template->end_of_turn < meta->shape.vocab)
        metadata_add_end_token(&p.meta, p.template->end_of_turn);
    if (p.adds_space && prefix != PREFIX_EVERY_PIECE)
        notice("note: llama.cpp will add a space that nibble does not before a text that starts "
               "with one, and %s a special token",
               prefix == PREFIX_UNSPACED_START ? "after" : "before a space after");

    if (!put_end_tokens(m, &p.meta, err)) return false;
    /* Without a BOS token in the file, llama.cpp would take an arbitrary one. */
    if (p.begin_token == NO_ID) p.begin_token = p.meta.end_tokens[0];
    gguf_put_integer(m, "tokenizer.ggml.bos_token_id", p.begin_token);
    if (meta->pad_token != NO_ID)
        gguf_put_integer(m, "tokenizer.ggml.padding_token_id", meta->pad_token);
    gguf_put_flag(m, "tokenizer.ggml.add_bos_token", p.adds_bos);
    gguf_put_flag(m, "tokenizer.ggml.add_eos_token", false); /* a prompt is to be continued */
    gguf_put_flag(m, "tokenizer.ggml.add_space_prefix", p.adds_space);
    return (usual.size == 0 || put_template(m, "tokenizer.chat_template", &p, usual, arena, err)) &&
           (for_tools.size == 0 ||
            put_template(m, "tokenizer.chat_template.tool_use", &p, for_tools, arena, err));
}
