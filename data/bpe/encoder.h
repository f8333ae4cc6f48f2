/* data/bpe/encoder.h: turns text into token ids, through the stages of data/bpe/pipeline.h. */
#pragma once

#include "base/arena.h"
#include "base/text.h"

struct Pipeline;

/* One thread's encoding state, with a bounded cache of words. */
typedef struct Encoder Encoder;

typedef struct {
    const int32_t *ids;
    int64_t count;
} TokenIds;

enum {
    ENCODE_OPENING = 1,   /* first add what the tokenizer puts before a text, such as Llama's BOS */
    ENCODE_CLOSING = 2,   /* last add what it puts after one */
    ENCODE_CONTINUED = 4, /* the text follows a cut, so it gets no leading space */
    ENCODE_ONCE = 8,      /* with ENCODE_OPENING: not if the text starts with those tokens itself */
    ENCODE_WHOLE = ENCODE_OPENING | ENCODE_CLOSING,
};

/* `text` must be valid UTF-8, except for the byte tokenizer. The ids belong to the encoder and last
 * until its next call. With no flags this is Hugging Face's add_special_tokens=False. */
bool encode(TokenIds *out, Encoder *encoder, Bytes text, int flags, Error *err);

/* For encoding a long document in pieces. `text` starts at the document's start or at a cut, and
 * may stop anywhere, even inside a character. Returns a late offset at which to cut, whatever comes
 * after `text`: the part before it, and then the rest with ENCODE_CONTINUED, give exactly the ids
 * of the whole. Returns 0 if there is no such place yet, as in one enormous word. */
int64_t encoder_find_cut(Encoder *encoder, Bytes text);

/* With no pipeline, token n is byte n. */
Encoder *encoder_for_pipeline(const struct Pipeline *pipeline, Arena *arena, Error *err);
