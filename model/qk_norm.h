/* model/qk_norm.h: RMSNorm of the queries and of the keys, which bounds attention's scores. It
 * takes each head alone, with one weight for all heads, or else all the heads as one vector.
 * For an architecture without it these functions do nothing. */
#pragma once

#include "model/norm.h"

typedef struct {
    Norm norm;
    int64_t first, width; /* its columns in qkv */
} QkNormPart;

typedef struct {
    QkNormPart parts[2]; /* for q and for k */
    Tensor input;        /* (N, (H + Hkv) D): q and k as they were projected */
} QkNorm;

void qk_norm_declare(ModelBuilder *b, QkNorm *qk);
void qk_norm_reserve(ModelBuilder *b, QkNorm *qk);

/* Both work in place, and leave v's columns alone. */
void qk_norm_forward(Stream *s, const QkNorm *qk, Tensor qkv);
void qk_norm_backward(Stream *s, const QkNorm *qk, Tensor dqkv);
