/* data/text/record.h: what one JSON object of a data file means.
 *
 * The first of these sets of fields that it has decides:
 *   input_ids, labels             a sample, with Hugging Face's unshifted labels
 *   instruction, [input,] output  a sample, in Stanford Alpaca's prompt
 *   prompt, completion            a sample
 *   text                          a document */
#pragma once

#include "data/json.h"

enum { NO_LABEL = -100 }; /* of a token that is not scored */

typedef enum { RECORD_DOCUMENT, RECORD_ANSWER, RECORD_IDS } RecordKind;

typedef struct {
    RecordKind kind;
    Bytes prompt, text;    /* `text` is the document or the answer */
    int32_t *ids, *labels; /* without the padding that an attention_mask marks */
    int64_t count;
    json_t *fields;
} Record;

/* May run on many threads. The caller adds the file and the line to a message. */
bool record_parse(Record *record, Bytes json, Arena *arena, Error *err);

/* Refuses a field that should change the model's input or the loss, but that this kind of record
 * would ignore. Other fields, such as an id or a source, are only metadata. */
bool record_check_fields(const Record *record, Error *err);

bool join_texts(Bytes *whole, const Bytes *parts, int64_t count, Arena *arena, Error *err);

/* Whether an object was evidently meant as a record, even as one that record_parse refuses. */
bool is_meant_as_record(Bytes json);

/* Whether text, which need not be whole or valid JSON, names the fields of a sample. */
bool mentions_samples(Bytes text);
