/* data/bpe/stages.h: the sections of a tokenizer.json that describe its stages.
 *
 * The message of a failure is a phrase, for the caller to put in a sentence. */
#pragma once

#include "data/bpe/pipeline.h"
#include "data/json.h"

/* A string member, which may hold NUL; no data if there is none. */
static inline Bytes member_text(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return (Bytes){(char *)json_string_value(value), (int64_t)json_string_length(value)};
}

static inline bool member_flag(const json_t *object, const char *key, bool fallback) {
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

/* How a token's spelling becomes text. */
typedef struct {
    bool byte_level, byte_fallback, drops_first_space;
    Bytes from, to; /* a replacement, if `from` is not empty */
} Decoder;

/* The normalizer, the pre-tokenizer and the post-processor. They go on pointing into `root`. */
bool stages_read(Pipeline *p, const json_t *root, Arena *arena, Error *err);

/* After stages_read: a file with no decoder gets the one that undoes its pre-tokenizer. */
bool stages_read_decoder(Decoder *decoder, const Pipeline *p, const json_t *root, Error *err);
