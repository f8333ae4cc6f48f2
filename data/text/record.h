/* data/text/record.h: what one JSON object of a data file means.
 *
 * Unless --fields says, the first of these sets of fields that it has decides, in any spelling:
 *   input_ids, labels          a sample, with Hugging Face's unshifted labels
 *   messages or conversations  a chat
 *   instruction, output        a chat, or a sample in Stanford Alpaca's prompt
 *   prompt, completion         a sample; or a chat, if they are lists of messages
 *   text                       a document
 *   question, answer           as instruction and output; `response` may stand for the answer */
#pragma once

#include "data/chat/messages.h"
#include "data/chat/prompts.h"

enum { NO_LABEL = -100 }; /* of a token that is not scored */

enum { FIELD_PROMPT, FIELD_COMPLETION, FIELD_SYSTEM, FIELD_MESSAGES, FIELD_TEXT, FIELD_ROLES };

typedef struct RecordRules {
    const char *fields[FIELD_ROLES]; /* the names that --fields gives, or NULL */
    TemplateKind template;           /* without the model's own, instructions get Alpaca's prompt */
    bool by_first_rules;             /* no chats, no other letter case, and no check of fields */
} RecordRules;

/* Fills in rules->fields from the value of --fields, which may be NULL. */
bool record_rules_set_fields(RecordRules *rules, const char *option, Arena *arena, Error *err);

typedef enum { RECORD_DOCUMENT, RECORD_ANSWER, RECORD_CHAT, RECORD_IDS } RecordKind;

typedef struct {
    RecordKind kind;
    Bytes prompt, text; /* `text` is the document or the answer */
    Chat chat;
    bool is_alpaca;        /* the answer is in Alpaca's prompt, or the chat is to be */
    int32_t *ids, *labels; /* without the padding that an attention_mask marks */
    int64_t count;
    const char *left_out; /* names text that is missing, or that --fields passes over; or is NULL */
} Record;

/* Refuses a field that would change the model's input or loss, but that nibble would leave out.
 * Other fields, such as an id or a source, are ignored.
 *
 * May run on many threads. The caller adds the file and the line to a message. */
bool record_parse(Record *record, Bytes json, const RecordRules *rules, Arena *arena, Error *err);

bool join_texts(Bytes *whole, const Bytes *parts, int64_t count, Arena *arena, Error *err);

/* Whether an object was evidently meant as a record, even as one that record_parse refuses. */
bool is_meant_as_record(Bytes json);

/* Whether text, which need not be whole or valid JSON, names the fields of a sample. */
bool mentions_samples(Bytes text);
