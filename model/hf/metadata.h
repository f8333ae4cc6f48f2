/* model/hf/metadata.h: everything about a model but its weights, as in a Hugging Face folder's
 * config.json and its tokenizer's or image processor's files. */
#pragma once

#include "base/dtype.h"
#include "data/images/recipe.h"
#include "data/json.h"
#include "data/shards.h"
#include "data/tokenizer.h"
#include "model/arch/shape.h"

#define GENERATION_FILE "generation_config.json"

enum { MAX_END_TOKENS = 64 };

/* It travels between ranks: a new pointer needs a line in share_metadata (train/load/model.c). */
typedef struct {
    ModelShape shape;
    Tokenizer tokenizer;
    /* From special_tokens_resolve. Any end token stops sampling. The first ends each document and
     * each answer; if there is none, it is NO_ID. */
    int32_t end_tokens[MAX_END_TOKENS];
    int end_token_count;
    int32_t begin_token, pad_token; /* the tokenizer's, or NO_ID */
    ImageRecipe recipe;             /* for a model of images, in place of all those */
    Strings labels;                 /* of its classes; none for a preset */
    bool has_new_head;              /* the folder's was for other classes, and is not to be read */
    int64_t saved_image_size;       /* that the folder's position embeddings are for */
    const char *folder;             /* where its weights are, or NULL if they are to be random */
    Shards shards;          /* that folder's weights, if their headers have been read already */
    int64_t trained_length; /* positions whose embeddings have been trained */
    int64_t step;           /* of the run that saved it, or 0 */
    const json_t *original; /* a config.json whose other settings are passed on, or NULL */
    Bytes generation;       /* a generation_config.json to pass on, or no data */
    bool is_export;         /* it is for other programs, and no run will resume from it */
} ModelMetadata;

ModelMetadata metadata_for_shape(ModelShape shape);

/* Refuses any setting that changes the arithmetic in a way that we do not implement. */
bool metadata_read(ModelMetadata *meta, const char *folder, Arena *arena, Error *err);

bool metadata_write(const ModelMetadata *meta, DType weights, const char *folder, Arena *arena,
                    Error *err);

/* Has an image model tell these classes apart, with a head that starts afresh. */
void metadata_set_labels(ModelMetadata *meta, Strings labels);

bool metadata_is_end_token(const ModelMetadata *meta, int32_t token);
