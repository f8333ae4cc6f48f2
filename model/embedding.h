/* model/embedding.h: the first unit, which turns tokens or patches into the residual stream. */
#pragma once

#include "model/norm.h"

typedef struct Embedding {
    Unit *unit;
    Param *token_table;    /* (V, C); NULL for images */
    Param *position_table; /* (max_seq_len, C); NULL under RoPE */
    int32_t padding;       /* nn.Embedding's padding_idx, or NO_ID */
    float scale;           /* multiplies the tokens' rows; usually 1 */

    Norm stable_norm;             /* a stable embedding's; otherwise its weight is NULL */
    Tensor looked_up, dlooked_up; /* (N, C): that norm's input */

    Linear patch_proj;  /* for images */
    Param *class_token; /* (1, C); NULL for text */
    Tensor zeros;       /* (1, C) */
} Embedding;

void embedding_declare(ModelBuilder *b, Embedding *e);
void embedding_reserve(ModelBuilder *b, Embedding *e);

/* x and dx: (N, C). Backward overwrites dx. */
void embedding_forward(Stream *s, const Embedding *e, Tensor x, const Batch *batch);
void embedding_backward(Stream *s, const Embedding *e, Tensor dx, const Batch *batch);
