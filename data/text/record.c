#include "data/text/record.h"

#include <stdio.h>
#include <strings.h>

/* Integers are read as reals, because Jansson refuses one beyond 64 bits even in an ignored
 * field. */
enum { PARSER_FLAGS = JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL };

static bool has_both(const json_t *object, const char *first, const char *second) {
    return json_object_get(object, first) && json_object_get(object, second);
}

static bool get_text(Bytes *text, const json_t *object, const char *key, Error *err) {
    const json_t *value = json_object_get(object, key);
    *text = (Bytes){(char *)json_string_value(value), (int64_t)json_string_length(value)};
    return text->data || fail(err, "`%s` is %s; make it a string", key,
                              json_is_null(value)    ? "null"
                              : json_is_array(value) ? "a list"
                                                     : "not text");
}

bool join_texts(Bytes *whole, const Bytes *parts, int64_t count, Arena *arena, Error *err) {
    int64_t size = 0;
    for (int64_t i = 0; i < count; i++) size += parts[i].size;
    *whole = (Bytes){arena_array(arena, size, 1, err), 0};
    for (int64_t i = 0; whole->data && i < count; whole->size += parts[i++].size)
        memcpy(whole->data + whole->size, parts[i].data, (size_t)parts[i].size);
    return whole->data != NULL;
}

/* The exact wording matters: models tuned on Alpaca are prompted with it. */
static bool read_alpaca(Record *record, const json_t *object, Arena *arena, Error *err) {
    Bytes instruction, input = literal("");
    const json_t *given = json_object_get(object, "input");
    if (!get_text(&instruction, object, "instruction", err) ||
        !get_text(&record->text, object, "output", err) ||
        (given && !json_is_null(given) && !get_text(&input, object, "input", err)))
        return false;
    const Bytes parts[] = {
        literal("Below is an instruction that describes a task"),
        literal(input.size ? ", paired with an input that provides further context" : ""),
        literal(". Write a response that appropriately completes the request."),
        literal("\n\n### Instruction:\n"),
        instruction,
        literal(input.size ? "\n\n### Input:\n" : ""),
        input,
        literal("\n\n### Response:"),
    };
    return join_texts(&record->prompt, parts, COUNT(parts), arena, err);
}

static bool get_id(int32_t *id, const json_t *object, const char *key, size_t at, Error *err) {
    const json_t *value = json_array_get(json_object_get(object, key), at);
    double x = json_is_number(value) ? json_number_value(value) : -1;
    bool is_label = text_is(key, "labels");
    if ((x >= 0 && x <= INT32_MAX && x == (int32_t)x) || (is_label && x == NO_LABEL))
        return *id = (int32_t)x, true;
    return fail(err, "`%s`[%zu] must be a whole number from 0%s", key, at,
                is_label ? ", or -100 for a token that is not scored" : "");
}

static bool read_ids(Record *record, const json_t *object, Arena *arena, Error *err) {
    static const char *const LISTS[] = {"input_ids", "labels", "attention_mask"};
    size_t count = json_array_size(json_object_get(object, "input_ids"));
    for (int64_t i = 0; i < COUNT(LISTS); i++) {
        const json_t *list = json_object_get(object, LISTS[i]);
        if (list && !json_is_array(list)) return fail(err, "`%s` must be a list", LISTS[i]);
        if (list && json_array_size(list) != count)
            return fail(err,
                        "`input_ids` has %zu entries but `%s` has %zu; give one for each token",
                        count, LISTS[i], json_array_size(list));
    }
    if (!(record->ids = arena_array(arena, (int64_t)count, sizeof(int32_t), err)) ||
        !(record->labels = arena_array(arena, (int64_t)count, sizeof(int32_t), err)))
        return false;
    bool has_mask = json_object_get(object, "attention_mask") != NULL;
    for (size_t i = 0; i < count; i++) {
        int32_t attended = 1;
        if (!get_id(&record->ids[record->count], object, "input_ids", i, err) ||
            !get_id(&record->labels[record->count], object, "labels", i, err) ||
            (has_mask && !get_id(&attended, object, "attention_mask", i, err)))
            return false;
        record->count += attended != 0;
    }
    return true;
}

bool record_parse(Record *record, Bytes json, Arena *arena, Error *err) {
    json_error_t problem;
    json_t *object = json_loadb(json.data, (size_t)json.size, PARSER_FLAGS, &problem);
    if (!object)
        return fail(err,
                    "the record is not valid JSON (%s, at its character %d); mend or remove it",
                    problem.text, problem.position);
    if (!json_in_arena(object, arena, err)) return false;
    *record = (Record){RECORD_IDS, .fields = object};
    if (has_both(object, "input_ids", "labels")) return read_ids(record, object, arena, err);
    record->kind = RECORD_ANSWER;
    if (has_both(object, "instruction", "output")) return read_alpaca(record, object, arena, err);
    if (has_both(object, "prompt", "completion"))
        return get_text(&record->prompt, object, "prompt", err) &&
               get_text(&record->text, object, "completion", err);
    record->kind = RECORD_DOCUMENT;
    if (json_object_get(object, "text")) return get_text(&record->text, object, "text", err);
    char found[300] = "";
    const char *key;
    const json_t *value;
    json_object_foreach(object, key, value) {
        size_t used = strlen(found);
        snprintf(found + used, sizeof found - used, "%s`%.40s`", used ? ", " : "", key);
    }
    return fail(err,
                "the record has %s; it needs `text`, or `prompt` and `completion`, or "
                "`instruction` and `output`, or `input_ids` and `labels`",
                *found ? found : "no fields");
}

enum { DOCUMENTS = 1 << RECORD_DOCUMENT, ANSWERS = 1 << RECORD_ANSWER, IDS = 1 << RECORD_IDS };

/* Fields, in any letter case, that other trainers make part of records of these kinds. */
// clang-format off
static const struct {
    const char *name;
    int kinds;
} INPUT_FIELDS[] = {
    {"messages", DOCUMENTS | ANSWERS}, {"conversations", DOCUMENTS | ANSWERS},
    {"system", DOCUMENTS | ANSWERS}, {"system_prompt", DOCUMENTS | ANSWERS},
    {"history", DOCUMENTS | ANSWERS}, {"tools", DOCUMENTS | ANSWERS},
    {"instruction", DOCUMENTS | ANSWERS}, {"conversation", DOCUMENTS | ANSWERS},
    {"input", ANSWERS}, {"context", ANSWERS},
    {"image", ANSWERS}, {"images", ANSWERS}, {"videos", ANSWERS}, {"audios", ANSWERS},
    {"completion_mask", IDS}, {"assistant_masks", IDS}, {"loss_mask", IDS}, {"shift_labels", IDS},
    {"attention_mask", IDS}, {"position_ids", IDS}, {"token_type_ids", IDS}, {"seq_lengths", IDS},
};
// clang-format on

/* Whether a list with an entry for each token agrees with input_ids and labels alone. */
static bool is_redundant_list(const Record *record, const char *key, const json_t *list) {
    const json_t *labels = json_object_get(record->fields, "labels");
    const json_t *attended = json_object_get(record->fields, "attention_mask");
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

/* Whether a field is empty, or is already part of the record's input. */
static bool is_redundant(const Record *record, const char *key, const json_t *value) {
    if (json_is_array(value))
        return json_array_size(value) == 0 ||
               (record->kind == RECORD_IDS && is_redundant_list(record, key, value));
    if (!json_is_string(value)) return json_object_size(value) == 0;
    Bytes input = record->kind == RECORD_DOCUMENT ? record->text : record->prompt;
    size_t size = json_string_length(value);
    return size == 0 ||
           (input.data && memmem(input.data, (size_t)input.size, json_string_value(value), size));
}

bool record_check_fields(const Record *record, Error *err) {
    static const char *const REMEDIES[] = {
        [RECORD_DOCUMENT] = "write it into `text`",
        [RECORD_ANSWER] = "write it into the `prompt` or the `instruction`",
        [RECORD_IDS] =
            "give one sequence to a record, with -100 in `labels` for what is not scored"};
    const char *key;
    const json_t *value;
    json_object_foreach(record->fields, key, value) {
        for (int64_t i = 0; i < COUNT(INPUT_FIELDS); i++)
            if (INPUT_FIELDS[i].kinds & 1 << record->kind &&
                strcasecmp(key, INPUT_FIELDS[i].name) == 0 && !is_redundant(record, key, value))
                return fail(err,
                            "the record has `%s`, which would be left out of its tokens; %s, or "
                            "remove the field",
                            key, REMEDIES[record->kind]);
    }
    return true;
}

bool is_meant_as_record(Bytes json) {
    json_t *object = json_loadb(json.data, (size_t)json.size, PARSER_FLAGS, NULL);
    const json_t *text = json_object_get(object, "text");
    bool meant = json_is_string(text) || json_is_null(text) ||
                 has_both(object, "prompt", "completion") || json_object_get(object, "input_ids") ||
                 json_object_get(object, "instruction") ||
                 json_is_array(json_object_get(object, "messages")) ||
                 json_is_array(json_object_get(object, "conversations"));
    json_decref(object);
    return meant;
}

bool mentions_samples(Bytes text) {
    return (bytes_contain(text, "\"instruction\":") && bytes_contain(text, "\"output\":")) ||
           (bytes_contain(text, "\"prompt\":") && bytes_contain(text, "\"completion\":"));
}
