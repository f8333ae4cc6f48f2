#include "data/text/record.h"

#include <ctype.h>
#include <stdio.h>

#include "data/bpe/containers.h"

bool join_texts(Bytes *whole, const Bytes *parts, int64_t count, Arena *arena, Error *err) {
    int64_t size = 0;
    for (int64_t i = 0; i < count; i++) size += parts[i].size;
    *whole = (Bytes){arena_array(arena, size, 1, err), 0};
    for (int64_t i = 0; whole->data && i < count; whole->size += parts[i++].size)
        memcpy(whole->data + whole->size, parts[i].data, (size_t)parts[i].size);
    return whole->data != NULL;
}

bool record_rules_set_fields(RecordRules *rules, const char *option, Arena *arena, Error *err) {
    static const char *const ROLES[] = {"prompt=", "completion=", "system=", "messages=", "text="};
    const char **fields = rules->fields;
    for (const char *item = option; item; item = strchr(item, ',') ? strchr(item, ',') + 1 : NULL) {
        int role = 0;
        item += strspn(item, " ");
        while (role < FIELD_ROLES && !starts_with(item, ROLES[role])) role++;
        const char *name = role < FIELD_ROLES ? item + strlen(ROLES[role]) : "";
        int length = (int)strcspn(name, ",");
        if (length == 0 || fields[role])
            return fail_usage(err,
                              "--fields %s must be ROLE=NAME,... with each role once; the roles "
                              "are prompt, completion, system, messages and text",
                              option);
        if (!(fields[role] = arena_format(arena, err, "%.*s", length, name))) return false;
    }
    int kinds = !!fields[FIELD_PROMPT] + !!fields[FIELD_MESSAGES] + !!fields[FIELD_TEXT];
    return (kinds <= 1 && !fields[FIELD_PROMPT] == !fields[FIELD_COMPLETION] &&
            !(fields[FIELD_TEXT] && fields[FIELD_SYSTEM])) ||
           fail_usage(err, "--fields takes prompt= with completion=, or messages=, or else text= "
                           "alone; give one of those");
}

typedef struct {
    const char *key;     /* as the record spells it */
    const json_t *value; /* NULL if the record has no such field */
} Field;

enum { MAX_FIELDS_READ = 8 };

typedef struct {
    Record *record;
    json_t *object;
    const RecordRules *rules;
    Arena *arena;
    Error *err;
    const char *read[MAX_FIELDS_READ]; /* the keys of the fields that have been used */
    int read_count;
} Parser;

/* System Prompt, systemPrompt and system_prompt are one name. `name` ends at `end` or a NUL. */
static bool is_spelling_of(const char *key, const char *name, char end) {
    for (;; key++, name++) {
        key += strspn(key, " _-");
        while (*name && *name != end && strchr(" _-", *name)) name++;
        if (!*name || *name == end) return !*key;
        if (tolower((unsigned char)*key) != tolower((unsigned char)*name)) return false;
    }
}

/* The name as it is spelled, or else in another spelling. `name` may be NULL. */
static Field find(const Parser *p, const char *name) {
    Field f = {name, name ? json_object_get(p->object, name) : NULL};
    if (f.value || !name || p->rules->by_first_rules) return f;
    json_object_foreach(p->object, f.key, f.value) {
        if (is_spelling_of(f.key, name, '\0')) return f;
    }
    return (Field){name};
}

/* A table has every column in every row, so a field that is filled wins over one that is not. */
static Field either(Field a, Field b) {
    return !a.value || (json_is_blank(a.value) && !json_is_blank(b.value)) ? b : a;
}

static const json_t *use(Parser *p, Field f) {
    if (f.value) p->read[p->read_count++] = f.key;
    return f.value;
}

static bool read_text(Bytes *text, Parser *p, Field f) {
    *text = json_bytes(use(p, f));
    return text->data || fail(p->err, "`%s` is %s; make it a string", f.key,
                              json_is_null(f.value)    ? "null"
                              : json_is_array(f.value) ? "a list"
                                                       : "not text");
}

static bool read_optional(Bytes *text, Parser *p, Field f) {
    *text = literal("");
    return json_is_blank(f.value) || read_text(text, p, f);
}

static bool contains(Bytes text, Bytes part) {
    return text.data && part.data &&
           memmem(text.data, (size_t)text.size, part.data, (size_t)part.size);
}

static Field system_field(const Parser *p) {
    const char *named = p->rules->fields[FIELD_SYSTEM];
    if (named) return find(p, named);
    return either(find(p, "system"), either(find(p, "system_prompt"), find(p, "system_message")));
}

static bool start_chat(Parser *p, Bytes system) {
    Chat *chat = &p->record->chat;
    p->record->kind = RECORD_CHAT;
    return chat_start(chat, p->arena, p->err) &&
           (system.size == 0 || chat_add(chat, "system", system, p->err));
}

/* Beside a list of messages, a string stands for one message of this role. */
static bool add_messages(Parser *p, Field f, const char *role) {
    Chat *chat = &p->record->chat;
    Bytes text;
    return role && !json_is_array(f.value)
               ? read_text(&text, p, f) && chat_add(chat, role, text, p->err)
               : chat_add_list(chat, use(p, f), f.key, p->arena, p->err);
}

/* With a `completion`, the messages before it are not scored. */
static bool read_chat(Parser *p, Field messages, Field completion) {
    Chat *chat = &p->record->chat;
    Field tools = find(p, "tools");
    Bytes system;
    if (!read_optional(&system, p, system_field(p)) || !start_chat(p, system) ||
        !add_messages(p, messages, completion.value ? "user" : NULL))
        return false;
    if (system.size > 0 &&
        json_equal(json_array_get(chat->messages, 0), json_array_get(chat->messages, 1)))
        json_array_remove(chat->messages, 0);
    if (completion.value) chat->first_scored = (int64_t)json_array_size(chat->messages);
    if (completion.value && !add_messages(p, completion, "assistant")) return false;
    if (json_array_size(chat->messages) == 0)
        return fail(p->err, "`%s` has no messages; remove the record", messages.key);
    return chat_set_tools(chat, use(p, tools), tools.key, p->arena, p->err);
}

/* Alpaca's kind of record. If --fields has named the instruction, no other field is guessed. */
static bool read_instruction(Parser *p, Field given, Field answer) {
    Record *r = p->record;
    const RecordRules *rules = p->rules;
    bool is_named = rules->fields[FIELD_PROMPT], is_first = rules->by_first_rules;
    Field history = find(p, is_named || is_first ? NULL : "history");
    Bytes instruction, input, context, system, request;
    if (!read_text(&instruction, p, given) || !read_text(&r->text, p, answer) ||
        !read_optional(&input, p, find(p, is_named ? NULL : "input")) ||
        !read_optional(&context, p, find(p, is_named || is_first ? NULL : "context")) ||
        !read_optional(&system, p, is_first ? (Field){0} : system_field(p)))
        return false;
    if (r->text.size == 0 || instruction.size + input.size + context.size == 0)
        r->left_out = "its question or its answer is empty";
    if (contains(instruction, context) || contains(input, context)) context.size = 0;

    r->is_alpaca = rules->template != TEMPLATE_OWN;
    bool has_input = input.size + context.size > 0;
    const char *heading = r->is_alpaca ? ALPACA_INPUT : instruction.size ? "\n\n" : "";
    const Bytes parts[] = {instruction, literal(has_input ? heading : ""), input,
                           literal(input.size && context.size ? "\n\n" : ""), context};
    if (!join_texts(&request, parts, COUNT(parts), p->arena, p->err)) return false;
    if (r->is_alpaca && system.size == 0 && json_is_blank(history.value)) {
        const Bytes prompt[] = {literal(ALPACA_TASK), literal(has_input ? ALPACA_PAIRED : ""),
                                literal(ALPACA_REQUEST ALPACA_INSTRUCTION), request,
                                literal(ALPACA_RESPONSE)};
        r->kind = RECORD_ANSWER;
        return join_texts(&r->prompt, prompt, COUNT(prompt), p->arena, p->err);
    }
    return start_chat(p, system) &&
           (json_is_blank(history.value) || add_messages(p, history, NULL)) &&
           chat_add(&r->chat, "user", request, p->err) &&
           chat_add(&r->chat, "assistant", r->text, p->err);
}

/* Strings get no template, unless --fields names them: they are then a question and its answer. */
static bool read_pair(Parser *p, Field prompt, Field completion) {
    const RecordRules *rules = p->rules;
    if (!rules->by_first_rules && (json_is_array(prompt.value) || json_is_array(completion.value)))
        return read_chat(p, prompt, completion);
    if (rules->fields[FIELD_SYSTEM] ||
        (rules->fields[FIELD_PROMPT] && rules->template != TEMPLATE_PLAIN))
        return read_instruction(p, prompt, completion);
    p->record->kind = RECORD_ANSWER;
    return read_text(&p->record->prompt, p, prompt) && read_text(&p->record->text, p, completion);
}

static bool get_id(int32_t *id, Field list, size_t at, bool is_label, Error *err) {
    const json_t *value = json_array_get(list.value, at);
    double x = json_is_number(value) ? json_number_value(value) : -1;
    if ((x >= 0 && x <= INT32_MAX && x == (int32_t)x) || (is_label && x == NO_LABEL))
        return *id = (int32_t)x, true;
    return fail(err, "`%s`[%zu] must be a whole number from 0%s", list.key, at,
                is_label ? ", or -100 for a token that is not scored" : "");
}

static bool read_ids(Parser *p, Field ids, Field labels) {
    Record *r = p->record;
    Error *err = p->err;
    const Field mask = find(p, "attention_mask"), lists[] = {ids, labels, mask};
    size_t count = json_array_size(ids.value);
    for (const Field *f = lists; f < lists + COUNT(lists); f++) {
        if (f->value && !json_is_array(f->value)) return fail(err, "`%s` must be a list", f->key);
        if (f->value && json_array_size(f->value) != count)
            return fail(err,
                        "`input_ids` has %zu entries but `%s` has %zu; give one for each token",
                        count, f->key, json_array_size(f->value));
    }
    r->kind = RECORD_IDS;
    if (!(r->ids = arena_array(p->arena, (int64_t)count, sizeof(int32_t), err)) ||
        !(r->labels = arena_array(p->arena, (int64_t)count, sizeof(int32_t), err)))
        return false;
    for (size_t i = 0; i < count; i++) {
        int32_t attended = 1;
        if (!get_id(&r->ids[r->count], ids, i, false, err) ||
            !get_id(&r->labels[r->count], labels, i, true, err) ||
            (mask.value && !get_id(&attended, mask, i, false, err)))
            return false;
        r->count += attended != 0;
    }
    return true;
}

typedef struct {
    char text[300];
} KeyList;

static KeyList list_keys(json_t *object) {
    KeyList list = {""};
    const char *key;
    const json_t *value;
    json_object_foreach(object, key, value) {
        size_t used = strlen(list.text);
        snprintf(list.text + used, sizeof list.text - used, "%s`%.40s`", used ? ", " : "", key);
    }
    return *list.text ? list : (KeyList){"no fields"};
}

/* Suggests a list of objects as the messages, or else the two longest strings, in their order. */
static bool refuse_unknown(const Parser *p) {
    const char *key, *list = NULL, *first = NULL, *second = NULL, *advice;
    const json_t *value;
    size_t first_size = 0, second_size = 0;
    if (find(p, "role").value && find(p, "content").value)
        return fail(p->err,
                    "the record is a single message; write each chat as {\"messages\": [...]}");
    json_object_foreach(p->object, key, value) {
        size_t size = json_string_length(value);
        if (!list && json_is_object(json_array_get(value, 0))) list = key;
        if (size <= first_size && size <= second_size) continue;
        if (first_size <= second_size) first = second, first_size = second_size;
        second = key, second_size = size;
    }
    if (list)
        advice = arena_format(p->arena, p->err, "messages=%.60s", list);
    else if (first)
        advice = arena_format(p->arena, p->err, "prompt=%.60s,completion=%.60s", first, second);
    else
        advice = arena_format(p->arena, p->err, "text=%.60s", second ? second : "NAME");
    const char *quote = advice && strchr(advice, ' ') ? "'" : "";
    return advice &&
           fail(p->err,
                "the record has %s; it needs `messages`, or `text`, or `prompt` and `completion`, "
                "or `instruction` and `output`, or `input_ids` and `labels`; to read other fields, "
                "name them as in --fields %s%s%s%s",
                list_keys(p->object).text, quote, advice, quote,
                *quote ? ", or add a header if those are a table's first row" : "");
}

static bool read_by_usual_names(Parser *p) {
    Field ids = find(p, "input_ids"), labels = find(p, "labels");
    if (ids.value && labels.value) return read_ids(p, ids, labels);
    bool is_first = p->rules->by_first_rules;
    Field prompt = find(p, "prompt"), completion = find(p, "completion"), text = find(p, "text");
    const json_t *chosen = find(p, "chosen").value;
    if (!is_first && chosen && find(p, "rejected").value)
        return fail(
            p->err,
            "the record is a preference pair, with `chosen` and `rejected`, and nibble does "
            "not train on preferences; to learn the chosen answers alone, give --fields %s",
            json_is_array(chosen) && !json_is_array(prompt.value)
                ? "messages=chosen"
                : "prompt=prompt,completion=chosen");
    const json_t *label = find(p, "label").value;
    if (!is_first && completion.value && json_is_false(label))
        return fail(p->err,
                    "the record is an unpaired preference whose `label` is false, and nibble "
                    "would imitate its completion; keep only the good records");
    Field messages = either(find(p, "messages"), find(p, "conversations"));
    if (!is_first && !json_is_blank(messages.value)) return read_chat(p, messages, (Field){0});

    Field instruction = find(p, "instruction"), output = find(p, "output");
    Field question = either(instruction, find(p, "question"));
    Field answer = either(output, either(find(p, "response"), find(p, "answer")));
    if (instruction.value && output.value)
        return is_first ? read_instruction(p, instruction, output)
                        : read_instruction(p, question, answer);
    if (prompt.value && completion.value) return read_pair(p, prompt, completion);
    if (!is_first && question.value && answer.value) {
        if (json_is_blank(text.value)) return read_instruction(p, question, answer);
        /* Some sets also hold the two written out as one text. */
        if (!contains(json_bytes(text.value), json_bytes(question.value)) ||
            !contains(json_bytes(text.value), json_bytes(answer.value)))
            return fail(p->err,
                        "the record has `%s` beside `%s` and `%s`; choose with --fields text=%s or "
                        "--fields prompt=%s,completion=%s",
                        text.key, question.key, answer.key, text.key, question.key, answer.key);
    }
    if (text.value) return read_text(&p->record->text, p, text);
    return !is_first && json_is_array(messages.value) ? read_chat(p, messages, (Field){0})
                                                      : refuse_unknown(p);
}

enum {
    DOCUMENTS = 1 << RECORD_DOCUMENT,
    SAMPLES = 1 << RECORD_ANSWER | 1 << RECORD_CHAT,
    IDS = 1 << RECORD_IDS
};

/* Fields, in any spelling, that other trainers make part of records of these kinds. */
// clang-format off
static const struct {
    const char *names;
    int kinds;
} INPUT_FIELDS[] = {
    {"messages conversations conversation system system_prompt system_message history tools "
     "instruction ", DOCUMENTS | SAMPLES},
    {"prompt input inputs context question output response answer completion passage choices options "
     "documents functions reasoning reasoning_content thinking chat_template_kwargs "
     "image images videos audios ", SAMPLES},
    {"completion_mask assistant_masks loss_mask shift_labels attention_mask position_ids "
     "token_type_ids seq_lengths ", IDS},
};
// clang-format on

static bool is_input_field(const char *key, RecordKind kind) {
    for (int64_t i = 0; i < COUNT(INPUT_FIELDS); i++)
        for (const char *name = INPUT_FIELDS[i].names; *name; name = strchr(name, ' ') + 1)
            if (INPUT_FIELDS[i].kinds & 1 << kind && is_spelling_of(key, name, ' ')) return true;
    return false;
}

/* Whether a list with an entry for each token agrees with input_ids and labels alone. */
static bool is_redundant_list(const Parser *p, const char *key, const json_t *list) {
    const json_t *labels = find(p, "labels").value, *attended = find(p, "attention_mask").value;
    if (text_is(key, "seq_lengths")) return json_array_size(list) == 1;
    for (size_t i = 0, position = 0; i < json_array_size(list); i++) {
        if (attended && json_number_value(json_array_get(attended, i)) == 0) continue;
        const json_t *entry = json_array_get(list, i);
        double x = json_is_true(entry) ? 1 : json_number_value(entry);
        bool is_scored = json_number_value(json_array_get(labels, i)) != NO_LABEL;
        bool agrees = text_is(key, "position_ids")     ? x == (double)position
                      : text_is(key, "token_type_ids") ? x == 0
                      : text_is(key, "attention_mask")
                          ? x == 1
                          : strstr(key, "_mask") && (x == 1 || !is_scored);
        if (!agrees) return false;
        position++;
    }
    return true;
}

/* Whether a field is empty, or is already part of what the model reads. */
static bool is_redundant(const Parser *p, const char *key, const json_t *value) {
    const Record *r = p->record;
    if (json_is_array(value))
        return json_array_size(value) == 0 ||
               (r->kind == RECORD_IDS && is_redundant_list(p, key, value));
    Bytes text = json_bytes(value);
    bool found = text.size + json_object_size(value) == 0;
    if (!text.data || found) return found;
    /* Some sets also hold the instruction written out in a prompt. */
    Bytes instruction = json_bytes(either(find(p, "instruction"), find(p, "question")).value);
    if (is_spelling_of(key, "prompt", '\0') && instruction.size > 0 && contains(text, instruction))
        return true;
    for (size_t i = 0; !found && i < json_array_size(r->chat.messages); i++)
        found = contains(json_get_bytes(json_array_get(r->chat.messages, i), "content"), text);
    return found || contains(r->prompt, text) || contains(r->text, text);
}

/* With --fields the user has chosen, so a field that is left out earns only a warning. */
static bool check_fields(Parser *p, bool is_named) {
    static const char *const REMEDIES[] = {
        [RECORD_DOCUMENT] = "write it into `text`",
        [RECORD_ANSWER] = "write it into the `prompt` or the `instruction`",
        [RECORD_CHAT] = "write it into a message or the `instruction`",
        [RECORD_IDS] =
            "give one sequence to a record, with -100 in `labels` for what is not scored"};
    Record *r = p->record;
    const char *key;
    const json_t *value;
    json_object_foreach(p->object, key, value) {
        bool is_read = false;
        for (int i = 0; i < p->read_count; i++) is_read |= text_is(p->read[i], key);
        if (is_read || !is_input_field(key, r->kind) || is_redundant(p, key, value)) continue;
        if (is_named)
            return (r->left_out = arena_format(p->arena, p->err, "--fields omits `%s`", key));
        return fail(p->err,
                    "the record has `%s`, which would be left out of its tokens; %s, or remove the "
                    "field%s",
                    key, REMEDIES[r->kind],
                    r->kind == RECORD_IDS ? "" : ", or name those to read with --fields");
    }
    return true;
}

bool record_parse(Record *record, Bytes json, const RecordRules *rules, Arena *arena, Error *err) {
    json_error_t problem;
    Parser p = {record, json_load_record(json, &problem), rules, arena, err};
    if (!p.object)
        return fail(err,
                    "the record is not valid JSON (%s, at its character %d); mend or remove it",
                    problem.text, problem.position);
    if (!json_in_arena(p.object, arena, err)) return false;
    *record = (Record){RECORD_DOCUMENT};
    Field named[FIELD_ROLES];
    for (int role = 0; role < FIELD_ROLES; role++) {
        named[role] = find(&p, rules->fields[role]);
        if (named[role].key && !named[role].value)
            return fail(err, "--fields names `%s`, but the record has %s; correct the name",
                        named[role].key, list_keys(p.object).text);
    }
    Field prompt = named[FIELD_PROMPT], messages = named[FIELD_MESSAGES], text = named[FIELD_TEXT];
    bool ok = prompt.value     ? read_pair(&p, prompt, named[FIELD_COMPLETION])
              : messages.value ? read_chat(&p, messages, (Field){0})
              : text.value     ? read_text(&record->text, &p, text)
                               : read_by_usual_names(&p);
    record->chat.record_bytes = json.size;
    return ok && (rules->by_first_rules ||
                  check_fields(&p, prompt.value || messages.value || text.value));
}

bool is_meant_as_record(Bytes json) {
    json_error_t problem;
    Parser parser = {.object = json_load_record(json, &problem),
                     .rules = &(RecordRules){.template = TEMPLATE_PLAIN}};
    const Parser *p = &parser;
    const json_t *text = find(p, "text").value, *messages = find(p, "messages").value;
    const json_t *conversations = find(p, "conversations").value;
    bool meant =
        json_is_string(text) || json_is_null(text) || find(p, "input_ids").value ||
        (find(p, "prompt").value && find(p, "completion").value) || find(p, "instruction").value ||
        json_is_array(messages) || json_is_array(conversations) ||
        (find(p, "question").value && either(find(p, "answer"), find(p, "response")).value) ||
        (find(p, "chosen").value && find(p, "rejected").value);
    json_decref(parser.object);
    return meant;
}

bool mentions_samples(Bytes text) {
    return (bytes_contain(text, "\"instruction\":") && bytes_contain(text, "\"output\":")) ||
           (bytes_contain(text, "\"prompt\":") && bytes_contain(text, "\"completion\":"));
}
