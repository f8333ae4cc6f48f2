/* model/linears.h: a block's linear layers that read the same x, each plain or in float8.
 * Their outputs lie side by side in y. */
#pragma once

#include "model/float8_linear.h"

typedef struct {
    Linear parts[MOST_PARTS];
    int count;
    Float8Input *input; /* NULL if no part is in float8 */
} Linears;

/* The residual is optional. Only a single layer may have one, or let dx overwrite x. */
void linears_forward(Stream *s, const Linears *layers, Tensor y, Tensor x, Tensor residual);
void linears_backward(Stream *s, const Linears *layers, Tensor dx, Tensor dy, Tensor x);

/* The part of the forward pass that the backward pass needs, for when y is not wanted. */
void linears_keep_input(Stream *s, const Linears *layers, Tensor x);

/* What the kernel that is about to write x, or one part's columns of dy, should find on the way.
 * That is nothing for a plain layer, or for a part that is not there. */
Amax linears_watch_input(Stream *s, const Linears *layers, Tensor x);
Amax linears_watch_gradient(Stream *s, const Linears *layers, int part, Tensor dy);
