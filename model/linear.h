/* model/linear.h: a linear layer, y = x W + b, in the compute dtype or in float8.
 *
 * Hugging Face keeps some layers in parts that read the same x, such as q_proj, k_proj and v_proj.
 * Here those are one layer, and the parts' outputs lie side by side in y. */
#pragma once

#include "model/float8_linear.h"
#include "model/layer.h"

typedef struct {
    Param *weight, *bias; /* the bias is optional */
    int64_t first;        /* the part's first column in y */
    Float8Linear float8;  /* takes over if the weight is `in_float8` */
} LinearPart;

typedef struct Linear {
    LinearPart parts[MAX_PARTS];
    int count;
    bool transposed;          /* W is stored as (out, in), like nn.Linear's, and not as (in, out) */
    bool input_is_recomputed; /* the layer's owner writes x again before the backward pass */
    int64_t block;
    const Float8Linear *first_float8; /* NULL if no part is in float8 */
    Float8Input *input, own_input;    /* blocks that share activations use the first block's */
} Linear;

/* linear_declare adds one part. linear_declare_parts maps C to `widths`, with a part for each of
 * the names; a single name, like GPT-2's c_attn, covers all the widths. */
void linear_declare(ModelBuilder *b, Linear *layer, const char *name, int64_t in, int64_t out,
                    float std, bool has_bias);
void linear_declare_parts(ModelBuilder *b, Linear *layer, const char *const names[MAX_PARTS],
                          const int64_t widths[MAX_PARTS], bool has_bias);
int64_t linear_outputs(const Linear *layer); /* with any padding */

/* Call this once, before the blocks reserve their activations. */
void linear_plan_float8(ModelBuilder *b, Float8 *f8);

/* Reserves x for a block's layer. Where the backward pass will not read what the forward pass left
 * in x, x borrows `spare`. Pass NULL if another layer's backward pass reads x. */
void linear_reserve_input(ModelBuilder *b, Linear *layer, Tensor *x, const char *name,
                          Tensor *spare);

/* In place of that: x is another name for `kept`, which stays intact until the backward pass. */
void linear_borrow_input(ModelBuilder *b, Linear *layer, Tensor *x, Tensor *kept);

/* dx is optional. In a layer of one part, dx may overwrite x. */
void linear_forward(Stream *s, const Linear *layer, Tensor y, Tensor x);
void linear_backward(Stream *s, const Linear *layer, Tensor dx, Tensor dy, Tensor x);

/* y = x W + b + addend, where the addend is optional. */
void linear_add_forward(Stream *s, const Linear *layer, Tensor y, Tensor x, Tensor addend);

/* In place of the forward pass, where y is not wanted: saves only what backward needs. */
void linear_save_input(Stream *s, const Linear *layer, Tensor x);

/* For the kernel that is about to write a layer's x, or one part's columns of dy. A float8 layer
 * needs that tensor's amax, which the kernel can find while it writes. For any other layer or part,
 * or for none, these return NO_AMAX. */
Amax linear_will_read(Stream *s, const Linear *layer, Tensor x);
Amax linear_will_read_gradient(Stream *s, const Linear *layer, int part, Tensor dy);
