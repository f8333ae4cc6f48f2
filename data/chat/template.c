#include "data/chat/template.h"

#include "data/bpe/containers.h"
#include "data/jinja/jinja.h"

/* nibble's templates, without their special tokens. They keep to the Jinja that every engine runs,
 * and set no newline next to a tag, where engines differ on whether to trim it. */
// clang-format off
static const char PLAIN_START[] =
    "{% if tools %}{{ '### Tools:\\n' + (tools | tojson) + '\\n\\n' }}{% endif %}"
    "{% for message in messages %}"
        "{{ '### ' + (message['role'] | capitalize) + ':\\n' + (message['content'] or '') }}"
        "{% if message['tool_calls'] %}{{ message['tool_calls'] | tojson }}{% endif %}"
        "{% if message['role'] == 'assistant' %}";
static const char PLAIN_END[] =
        "{% endif %}{{ '\\n\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '### Assistant:\\n' }}{% endif %}";

static const char ALPACA_START[] =
    "{% for message in messages %}"
        "{% if message['role'] == 'system' %}{{ message['content'] + '\\n\\n' }}"
        "{% elif message['role'] == 'user' %}"
            ALPACA_TASK "{% if '\\n\\n### Input:\\n' in message['content'] %}" ALPACA_PAIRED
            "{% endif %}" ALPACA_REQUEST ALPACA_INSTRUCTION "{{ message['content'] }}" ALPACA_RESPONSE
        "{% elif message['role'] == 'assistant' %}{{ message['content'] }}";
static const char ALPACA_END[] =
        "{% else %}{{ raise_exception('only system, user and assistant messages have a place') }}"
        "{% endif %}"
    "{% endfor %}";
// clang-format on

/* chat_template.jinja wins over tokenizer_config.json, which has one template or a list of them. */
Bytes chat_template_source(const Tokenizer *tokenizer, const char *name) {
    const Settings *settings = tokenizer_settings(tokenizer);
    const json_t *config = settings ? settings->values : NULL;
    const json_t *list = json_object_get(config, CHAT_TEMPLATE_KEY);
    Bytes file = tokenizer->files[CHAT_TEMPLATE_FILE];
    if (file.data || !json_is_array(list))
        return !text_is(name, "default") ? (Bytes){0}
               : file.data               ? file
                                         : json_get_bytes(config, CHAT_TEMPLATE_KEY);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (text_is(json_get_text(json_array_get(list, i), "name", ""), name))
            return json_get_bytes(json_array_get(list, i), "template");
    return (Bytes){0};
}

static bool mentions(Bytes source, const char *phrase) {
    return source.data && bytes_contain(source, phrase);
}

TemplateKind chat_template_kind(const Tokenizer *tokenizer) {
    Bytes source = chat_template_source(tokenizer, "default");
    if (source.size == 0) return TEMPLATE_PLAIN;
    /* Only special tokens stand before and between the two parts, so a longer one was edited. */
    int64_t longest = sizeof ALPACA_START + sizeof ALPACA_END + 64;
    return mentions(source, ALPACA_START) && mentions(source, ALPACA_END) && source.size < longest
               ? TEMPLATE_ALPACA
               : TEMPLATE_OWN;
}

bool chat_template_uses_date(const Tokenizer *tokenizer) {
    return mentions(chat_template_source(tokenizer, "default"), "strftime_now") ||
           mentions(chat_template_source(tokenizer, "tool_use"), "strftime_now");
}

/* Bytes end with NUL, which their tokenizer's files do not name as eos_token. */
static bool is_nul(const Tokenizer *tokenizer, int32_t token) {
    return same_bytes(tokenizer_decode(tokenizer, token, false), (Bytes){"", 1});
}

/* A template must spell what the tokenizer puts before any other text: its BOS token, and for
 * SentencePiece the leading space, which a text that starts with a special token does not get. */
static const char *spell_opening(const Tokenizer *tokenizer, Arena *arena, Error *err) {
    int32_t opening = tokenizer_opening_token(tokenizer);
    if (!tokenizer_is_special(tokenizer, opening)) return "";
    Bytes name = tokenizer_decode(tokenizer, opening, false);
    const char *spelled = arena_format(arena, err, "%.*sBelow", (int)name.size, name.data);
    Encoder *encoder = spelled ? encoder_create(tokenizer, arena, err) : NULL;
    TokenIds t;
    if (!encoder || !encode(&t, encoder, literal("Below"), ENCODE_OPENING, err)) return NULL;
    int32_t usual = t.count > 1 ? t.ids[1] : opening;
    if (!encode(&t, encoder, literal(spelled), 0, err)) return NULL;
    if (opening == tokenizer_role_token(tokenizer, BOS_TOKEN)) name = literal("{{ bos_token }}");
    return arena_format(arena, err, "%.*s%s", (int)name.size, name.data,
                        t.count > 1 && t.ids[1] != usual ? "{{ ' ' }}" : "");
}

static bool write_source(Bytes *source, TemplateKind kind, const Tokenizer *tokenizer,
                         int32_t end_token, Arena *arena, Error *err) {
    Arena scratch = {0};
    const char *opening = spell_opening(tokenizer, &scratch, err), *text = NULL;
    if (opening)
        text = arena_format(arena, err, "%s%s%s%s", opening,
                            kind == TEMPLATE_ALPACA ? ALPACA_START : PLAIN_START,
                            is_nul(tokenizer, end_token) ? TEMPLATE_NUL : "{{ eos_token }}",
                            kind == TEMPLATE_ALPACA ? ALPACA_END : PLAIN_END);
    arena_free(&scratch);
    if (text) *source = literal(text);
    return text != NULL;
}

bool chat_template_install(Tokenizer *tokenizer, TemplateKind kind, int32_t end_token, Arena *arena,
                           Error *err) {
    Bytes source;
    return write_source(&source, kind, tokenizer, end_token, arena, err) &&
           tokenizer_set_chat_template(tokenizer, source, arena, err);
}

bool chat_render(Bytes *text, const ChatTemplate *template, const json_t *messages,
                 const json_t *tools, bool add_generation_prompt, Arena *arena, Error *err) {
    json_t *variables = json_copy((json_t *)template->variables);
    json_set_or_drop(&variables, "messages", json_incref((json_t *)messages));
    json_set_or_drop(&variables, "tools", tools ? json_incref((json_t *)tools) : json_null());
    json_set_or_drop(&variables, "documents", json_null());
    json_set_or_drop(&variables, "add_generation_prompt", json_boolean(add_generation_prompt));
    return json_in_arena(variables, arena, err) &&
           jinja_render(text, tools ? template->for_tools : template->usual, variables, arena, err);
}

static json_t *make_variables(const Tokenizer *tokenizer, int32_t end_token, int64_t date) {
    const Settings *settings = tokenizer_settings(tokenizer);
    json_t *variables = json_object();
    for (int role = 0; role < TOKEN_ROLES; role++) {
        Bytes name = settings ? settings_token(settings, role) : (Bytes){0};
        /* The files name the EOS token by now, even if they did not when they were parsed. */
        if (role == EOS_TOKEN &&
            (tokenizer_is_special(tokenizer, end_token) || is_nul(tokenizer, end_token)))
            name = tokenizer_decode(tokenizer, end_token, false);
        if (name.data)
            json_set_or_drop(&variables, ROLE_KEYS[role],
                             json_stringn_nocheck(name.data, (size_t)name.size));
    }
    if (date > 0) json_set_or_drop(&variables, "__now", json_integer(date));
    return variables;
}

#define TRIAL_ANSWER "TrialAnswer"

/* The first `count` messages of a trial chat. */
static bool render_trial(Bytes *text, const ChatTemplate *t, int count, bool prompts, Arena *arena,
                         Error *err) {
    json_t *messages = json_array();
    for (int i = 0; i < count; i++)
        json_append_or_drop(&messages, json_pack("{s:s, s:s}", "role", i % 2 ? "assistant" : "user",
                                                 "content", i % 2 ? TRIAL_ANSWER : "Hello"));
    return json_in_arena(messages, arena, err) &&
           chat_render(text, t, messages, NULL, prompts, arena, err);
}

static bool encode_after_answer(TokenIds *ids, const ChatTemplate *t, int count, Arena *arena,
                                Error *err) {
    Bytes text;
    Encoder *encoder = encoder_create(t->tokenizer, arena, err);
    if (!encoder || !render_trial(&text, t, count, false, arena, err)) return false;
    const char *answer = memmem(text.data, (size_t)text.size, TRIAL_ANSWER, strlen(TRIAL_ANSWER));
    return answer && encode(ids, encoder, slice(text, answer - text.data, text.size), 0, err);
}

/* The end of a turn is the first special token after an answer, or EOS if that follows too, whether
 * or not the chat goes on. Phi, for one, adds EOS only where the chat ends. */
static int32_t find_end_of_turn(const ChatTemplate *t, int32_t end_token) {
    Arena arena = {0};
    Error ignored; /* a template may refuse the trial, and still take the user's chats */
    TokenIds last = {0}, earlier = {0};
    int32_t found = -1;
    bool is_common = encode_after_answer(&last, t, 2, &arena, &ignored) &&
                     encode_after_answer(&earlier, t, 3, &arena, &ignored);
    for (int64_t i = 0; i < last.count; i++) {
        int32_t id = last.ids[i];
        is_common = is_common && i < earlier.count && id == earlier.ids[i];
        if (id == end_token ? found < 0 || is_common
                            : found < 0 && tokenizer_is_special(t->tokenizer, id))
            found = id;
    }
    arena_free(&arena);
    return found < 0 ? end_token : found;
}

static const Template *parse_source(ChatTemplate *t, Bytes source, Arena *arena, Error *err) {
    checksum_add(&t->checksum, &source.size, sizeof source.size);
    checksum_add(&t->checksum, source.data, source.size);
    return jinja_parse(source, arena, err);
}

const ChatTemplate *chat_template_open(const Tokenizer *tokenizer, int32_t end_token, int64_t date,
                                       Arena *arena, Error *err) {
    Bytes usual = chat_template_source(tokenizer, "default"),
          for_tools = chat_template_source(tokenizer, "tool_use");
    ChatTemplate *t = arena_array(arena, 1, sizeof *t, err);
    if (!t || (usual.size == 0 &&
               !write_source(&usual, TEMPLATE_PLAIN, tokenizer, end_token, arena, err)))
        return NULL;
    t->tokenizer = tokenizer;
    if (!(t->usual = parse_source(t, usual, arena, err)) ||
        !(t->for_tools = for_tools.data ? parse_source(t, for_tools, arena, err) : t->usual) ||
        !(t->variables = json_in_arena(make_variables(tokenizer, end_token, date), arena, err)))
        return NULL;
    if (chat_template_uses_date(tokenizer)) checksum_add(&t->checksum, &date, sizeof date);

    t->end_of_turn = find_end_of_turn(t, end_token);
    Bytes with, without;
    Error ignored;
    if (render_trial(&with, t, 1, true, arena, &ignored) &&
        render_trial(&without, t, 1, false, arena, &ignored) && begins_with(with, without))
        t->generation_prompt = slice(with, without.size, with.size);
    return t;
}
