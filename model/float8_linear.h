/* model/float8_linear.h: a linear layer whose three products are in float8.
 *
 * With x as (N, in), W as (out, in) and dy as (N, out), and each product in the form a * b^T:
 *
 *     y = x * W^T        dx = dy * (W^T)^T        dW = dy^T * (x^T)^T
 *
 * So each of the three matrices is used once straight and once transposed. A recipe says how it is
 * cast for each use. Scales come from the matrix at hand, and there is no state between steps.
 *
 * Only dW reads x again. The forward pass therefore casts x both ways at once, and keeps the
 * transposed codes in place of x: they are the ones that a later cast would give. */
#pragma once

#include "model/layers.h"

typedef enum { UNCAST, ONE_SCALE, LINE_SCALES } Scaling;

typedef struct {
    Float8Format format;
    Scaling straight, transposed;
} Casting;

typedef struct {
    const char *name;
    Casting x, weight, dy; /* where x and dy are not cast for dW, that is a plain product */
    ScaleRule scale_rule;
} Float8Recipe;

enum { TENSORWISE, ROWWISE, ROWWISE_GW_HP, UNSCALED, FLOAT8_RECIPE_COUNT };
extern const Float8Recipe FLOAT8_RECIPES[FLOAT8_RECIPE_COUNT];

/* Device memory for any one of the Float8Matrix that it was planned for. */
typedef struct {
    uint8_t *codes;
    float *inverse_scales;
    int64_t bytes, lines;
} CodeRoom;

/* Likewise for a Largest. */
typedef struct {
    float *floats;
    int64_t count;
    bool is_watched; /* the kernel that makes the matrix finds them */
} AmaxScratch;

/* What all of a model's float8 layers share. */
typedef struct {
    const Float8Recipe *recipe; /* NULL if there are none */
    bool keeps;                 /* a backward pass will read what this forward pass leaves */
    bool counts;                /* this forward pass adds to the tally; every backward pass does */
    Float8Tally *tally;         /* of every x and dy, on the device */

    CodeRoom straight; /* of x, or of dy */
    CodeRoom transposed_x, transposed_dy, weight;
    AmaxScratch of_dy[MOST_PARTS];
    KernelLimits limits;
} Float8;

/* The x of some layers, between their forward and backward passes. */
typedef struct {
    Float8 *float8;    /* NULL if none of them is in float8 */
    bool needs_floats; /* some dW is a plain product, so x itself is kept, and is cast again */
    bool needs_codes;  /* some dW is in float8 */
    AmaxScratch of_x;
    CodeRoom kept;
} Float8Input;

/* Planning, in this order. Note every layer that will read an input, in float8 or not. Reserve for
 * each float8 layer, which is number `part` of those that read its x; for each input; and last for
 * what they share. */
void float8_note_reader(Float8 *f8, Float8Input *input, const Linear *layer);
void float8_reserve_layer(Float8 *f8, Linear *layer, int part, int64_t tokens, Memory *memory);
void float8_reserve_input(Float8Input *input, Tensor x, Memory *memory);
void float8_reserve_shared(Float8 *f8, Memory *memory);

/* Optional. The kernel that is about to write x or dy must then be given the result, and the layer
 * need not read the matrix to find its scales. */
Amax float8_watch_input(Stream *s, Float8Input *input, Tensor x);
Amax float8_watch_gradient(Stream *s, Float8 *f8, int part, Tensor dy);

/* Keeps what the backward pass will need of x, and with `for_forward` gives its straight codes. */
Float8Matrix float8_cast_input(Stream *s, Float8Input *input, Tensor x, bool for_forward);
void float8_linear_forward(Stream *s, Float8 *f8, const Linear *layer, Tensor y, Float8Matrix x,
                           Tensor residual);

/* The transposed codes of x, if any dW needs them. Of x itself, only the shape is read unless the
 * input needs floats. dx may overwrite it. */
Float8Matrix float8_recall_input(Stream *s, Float8Input *input, Tensor x);
void float8_linear_backward(Stream *s, Float8 *f8, const Linear *layer, int part, Gradient dx,
                            Tensor dy, Tensor x, Float8Matrix transposed_x);
