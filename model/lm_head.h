/* model/lm_head.h: the last unit, from the residual stream x to logits and the loss. */
#pragma once

#include "model/norm.h"

typedef struct LmHead {
    const ModelShape *shape;
    Unit *unit;
    Unit *tied_to; /* the embedding, if the classifier's weight is its token table */
    Norm norm;
    Linear classifier;

    Tensor gathered, dgathered; /* (N, C): the rows of x that a packed batch scores */
    Tensor normed, dnormed;     /* (N, C) */
    Tensor logits;              /* (a chunk of N, V and padding) */
    Tensor losses;              /* (N, 1) fp32 */
} LmHead;

void lm_head_declare(ModelBuilder *b, LmHead *head, Unit *embedding, Param *token_table);
void lm_head_reserve(ModelBuilder *b, LmHead *head);
void lm_head_reserve_logits(ModelBuilder *b, LmHead *head); /* last, to fit what memory is left */

/* Like params_acquire and params_release, but a tied head needs the embedding's unit too. */
void lm_head_acquire(Params *params, const LmHead *head, Pass pass);
void lm_head_release(Params *params, const LmHead *head);

/* Adds the summed loss to *loss. Unless `scale` is 0, this also takes the gradient of scale * loss
 * back through the classifier, and lm_head_backward then takes it on through the norm. */
void lm_head_loss(Stream *s, const LmHead *head, double *loss, Tensor x, const Batch *batch,
                  float scale);
void lm_head_backward(Stream *s, const LmHead *head, Tensor dx, Tensor x, const Batch *batch);

/* The logits of each sample's last position, or of its class token. */
void lm_head_predict(Stream *s, const LmHead *head, Tensor logits, Tensor x, const Batch *batch);
