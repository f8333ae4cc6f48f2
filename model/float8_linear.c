#include "model/float8_linear.h"

/* torchao's three, and the first without its scales. E5M2 gives a gradient the range that one scale
 * cannot. */
// clang-format off
const Float8Recipe FLOAT8_RECIPES[FLOAT8_RECIPE_COUNT] = {
    /*                 x: for y, for dW                  W: for y, for dx                  dy: for dx, for dW */
    {"tensorwise",    {E4M3, ONE_SCALE, ONE_SCALE},     {E4M3, ONE_SCALE, ONE_SCALE},     {E5M2, ONE_SCALE, ONE_SCALE}},
    {"rowwise",       {E4M3, LINE_SCALES, LINE_SCALES}, {E4M3, LINE_SCALES, LINE_SCALES}, {E4M3, LINE_SCALES, LINE_SCALES}, POWER_OF_TWO},
    {"rowwise-gw-hp", {E4M3, LINE_SCALES, UNCAST},      {E4M3, LINE_SCALES, ONE_SCALE},   {E4M3, LINE_SCALES, UNCAST},      POWER_OF_TWO},
    {"unscaled",      {E4M3, ONE_SCALE, ONE_SCALE},     {E4M3, ONE_SCALE, ONE_SCALE},     {E5M2, ONE_SCALE, ONE_SCALE},     UNIT_SCALE},
};
// clang-format on

/* The recipe is written for W as (out, in). */
static Casting weight_casting(const Float8 *f8, const Linear *layer) {
    Casting c = f8->recipe->weight;
    return layer->transposed ? c : (Casting){c.format, c.transposed, c.straight};
}

static bool casts_for_dw(const Float8 *f8, const Linear *layer) {
    return layer->weight->in_float8 && !layer->weight->frozen && f8->recipe->x.transposed != UNCAST;
}

/* A Largest lies in one run of floats: of all, and then those of the rows and of the columns that
 * the casting needs. */
static int64_t largest_count(Casting c, int64_t rows, int64_t cols) {
    return 1 + (c.straight == LINE_SCALES ? rows : 0) + (c.transposed == LINE_SCALES ? cols : 0);
}

static Amax largest_at(float *floats, Casting c, Tensor x) {
    return (Amax){c.straight == ONE_SCALE || c.transposed == ONE_SCALE ? floats : NULL,
                  c.straight == LINE_SCALES ? floats + 1 : NULL,
                  c.transposed == LINE_SCALES ? floats + largest_count(c, x.rows, 0) : NULL};
}

static void fit_codes(CodeRoom *room, int64_t lines, int64_t depth) {
    room->bytes = size_max(room->bytes, size_mul(float8_padded(lines), float8_padded(depth)));
    room->lines = size_max(room->lines, float8_padded(lines));
}

static void fit_product(KernelLimits *limits, int64_t rows, int64_t cols) {
    limits->float8_width = size_max(limits->float8_width, float8_padded(cols));
    limits->float8_outputs =
        size_max(limits->float8_outputs, size_mul(float8_padded(rows), float8_padded(cols)));
}

static void reserve_scales(Memory *memory, float **floats, Use use, int64_t count) {
    if (count > 0)
        memory_reserve(memory, floats, "float8 scales", PLACE_DEVICE, use,
                       size_mul(count, sizeof(float)));
}

static void reserve_codes(Memory *memory, CodeRoom *room, Casting c, Use use) {
    if (room->bytes == 0) return;
    memory_reserve(memory, &room->codes, "float8 codes", PLACE_DEVICE, use, room->bytes);
    reserve_scales(memory, &room->inverse_scales, use,
                   largest_count(c, 1, 1) > 1 ? room->lines : 1);
}

void float8_note_reader(Float8 *f8, Float8Input *input, const Linear *layer) {
    if (layer->weight->in_float8) input->float8 = f8;
    if (casts_for_dw(f8, layer))
        input->needs_codes = true;
    else if (!layer->weight->frozen || !layer->weight->in_float8)
        input->needs_floats = true;
}

void float8_reserve_layer(Float8 *f8, Linear *layer, int part, int64_t tokens, Memory *memory) {
    Tensor w = layer->weight->value;
    int64_t out = linear_outputs(layer), in = layer->transposed ? w.cols : w.rows;
    reserve_scales(memory, &layer->largest, USE_OTHER,
                   largest_count(weight_casting(f8, layer), w.rows, w.cols));
    AmaxScratch *of_dy = &f8->of_dy[part];
    of_dy->count = size_max(of_dy->count, largest_count(f8->recipe->dy, tokens, out));
    fit_codes(&f8->weight, size_max(in, out), size_min(in, out));
    fit_codes(&f8->straight, tokens, size_max(in, out));
    fit_product(&f8->limits, tokens, size_max(in, out));
    if (!casts_for_dw(f8, layer)) return;
    fit_codes(&f8->transposed_dy, out, tokens);
    fit_product(&f8->limits, w.rows, w.cols);
}

void float8_reserve_input(Float8Input *input, Tensor x, Memory *memory) {
    Float8 *f8 = input->float8;
    if (!f8) return;
    input->of_x.count = largest_count(f8->recipe->x, x.rows, x.cols);
    reserve_scales(memory, &input->of_x.floats, USE_ACTIVATIONS, input->of_x.count);
    if (input->needs_codes)
        fit_codes(input->needs_floats ? &f8->transposed_x : &input->kept, x.cols, x.rows);
    reserve_codes(memory, &input->kept, f8->recipe->x, USE_ACTIVATIONS);
}

void float8_reserve_shared(Float8 *f8, Memory *memory) {
    const Float8Recipe *recipe = f8->recipe;
    reserve_codes(memory, &f8->straight, recipe->x, USE_ACTIVATIONS);
    reserve_codes(memory, &f8->transposed_x, recipe->x, USE_ACTIVATIONS);
    reserve_codes(memory, &f8->transposed_dy, recipe->dy, USE_ACTIVATIONS);
    reserve_codes(memory, &f8->weight, recipe->weight, USE_WEIGHTS);
    for (AmaxScratch *room = f8->of_dy; room < f8->of_dy + MOST_PARTS; room++)
        reserve_scales(memory, &room->floats, USE_ACTIVATIONS, room->count);
    memory_reserve(memory, &f8->tally, "float8 counts", PLACE_DEVICE, USE_OTHER, sizeof *f8->tally);
}

static Amax cleared_largest(Stream *s, float *floats, Casting c, Tensor x) {
    s->device->zero(s, floats, largest_count(c, x.rows, x.cols) * (int64_t)sizeof(float));
    return largest_at(floats, c, x);
}

static Amax watch(Stream *s, AmaxScratch *room, Casting c, Tensor x) {
    assert(!room->is_watched && largest_count(c, x.rows, x.cols) <= room->count);
    room->is_watched = true;
    return cleared_largest(s, room->floats, c, x);
}

static Amax found_largest(Stream *s, AmaxScratch *room, Casting c, Tensor x) {
    if (!room->is_watched) s->run->find_amax(s, watch(s, room, c, x), x);
    room->is_watched = false;
    return largest_at(room->floats, c, x);
}

Amax float8_watch_input(Stream *s, Float8Input *input, Tensor x) {
    return watch(s, &input->of_x, input->float8->recipe->x, x);
}

Amax float8_watch_gradient(Stream *s, Float8 *f8, int part, Tensor dy) {
    return watch(s, &f8->of_dy[part], f8->recipe->dy, dy);
}

static Float8Matrix matrix_in(const CodeRoom *room, Float8Format format, Scaling scaling,
                              int64_t lines, int64_t depth) {
    Tensor codes = {room->codes, DTYPE_U8, lines, depth, float8_padded(depth)};
    assert(float8_padded(lines) <= room->lines &&
           float8_padded(lines) * codes.stride <= room->bytes);
    return (Float8Matrix){codes, format, scaling == LINE_SCALES, room->inverse_scales};
}

/* The cast of x into these rooms, of which either may be NULL. */
static Float8Cast cast_into(const Float8 *f8, const CodeRoom *straight, const CodeRoom *transposed,
                            Casting c, Tensor x, Amax largest) {
    Float8Cast op = {.x = x, .largest = largest, .scale_rule = f8->recipe->scale_rule};
    if (straight) op.straight = matrix_in(straight, c.format, c.straight, x.rows, x.cols);
    if (transposed) op.transposed = matrix_in(transposed, c.format, c.transposed, x.cols, x.rows);
    return op;
}

/* W as (out, in) for the forward pass, and as (in, out) for the backward. It does not change
 * between the two, so the forward pass finds the largest magnitudes for both. */
static Float8Matrix weight_codes(Stream *s, const Float8 *f8, const Linear *layer, Pass pass) {
    Tensor w = layer->weight->value;
    Casting c = weight_casting(f8, layer);
    Amax largest = largest_at(layer->largest, c, w);
    if (param_comes_as_codes(layer->weight))
        largest = (Amax){layer->weight->largest};
    else if (pass == FORWARD)
        s->run->find_amax(s, cleared_largest(s, layer->largest, c, w), w);
    bool as_stored = layer->transposed == (pass == FORWARD);
    Float8Cast op = cast_into(f8, as_stored ? &f8->weight : NULL, as_stored ? NULL : &f8->weight, c,
                              w, largest);
    s->run->float8_cast(s, &op);
    return as_stored ? op.straight : op.transposed;
}

Float8Matrix float8_cast_input(Stream *s, Float8Input *input, Tensor x, bool for_forward) {
    const Float8 *f8 = input->float8;
    bool keeps = f8->keeps && input->kept.codes;
    Float8Cast op = cast_into(f8, for_forward ? &f8->straight : NULL, keeps ? &input->kept : NULL,
                              f8->recipe->x, x, found_largest(s, &input->of_x, f8->recipe->x, x));
    op.tally = f8->counts ? f8->tally : NULL;
    if (for_forward || keeps) s->run->float8_cast(s, &op);
    return op.straight;
}

/* As in torchao, only this product may keep short sums: a gradient's many terms largely cancel. */
void float8_linear_forward(Stream *s, Float8 *f8, const Linear *layer, Tensor y, Float8Matrix x,
                           Tensor residual) {
    s->run->float8_matmul(s, &(Float8Matmul){y, x, weight_codes(s, f8, layer, FORWARD),
                                             layer->bias ? layer->bias->value : NO_TENSOR, residual,
                                             .fast_sums = true});
}

Float8Matrix float8_recall_input(Stream *s, Float8Input *input, Tensor x) {
    if (!input->needs_codes) return (Float8Matrix){0};
    const Float8 *f8 = input->float8;
    Float8Cast op = cast_into(f8, NULL, input->needs_floats ? &f8->transposed_x : &input->kept,
                              f8->recipe->x, x, largest_at(input->of_x.floats, f8->recipe->x, x));
    if (input->needs_floats) s->run->float8_cast(s, &op);
    return op.transposed;
}

static void add_product(Stream *s, Gradient out, Float8Matrix a, Float8Matrix b) {
    s->run->float8_matmul(
        s, &(Float8Matmul){out.tensor, a, b, .addend = out.accumulate ? out.tensor : NO_TENSOR});
}

void float8_linear_backward(Stream *s, Float8 *f8, const Linear *layer, int part, Gradient dx,
                            Tensor dy, Tensor x, Float8Matrix transposed_x) {
    Casting c = f8->recipe->dy;
    Float8Cast op =
        cast_into(f8, &f8->straight, casts_for_dw(f8, layer) ? &f8->transposed_dy : NULL, c, dy,
                  found_largest(s, &f8->of_dy[part], c, dy));
    op.tally = f8->tally;
    s->run->float8_cast(s, &op);
    if (casts_for_dw(f8, layer)) {
        if (layer->bias) s->run->sum_rows(s, param_gradient(layer->bias), dy);
        add_product(s, param_gradient(layer->weight),
                    layer->transposed ? op.transposed : transposed_x,
                    layer->transposed ? transposed_x : op.transposed);
    } else {
        linear_backward(s, layer, (Gradient){0}, dy, x);
    }
    add_product(s, dx, op.straight, weight_codes(s, f8, layer, BACKWARD));
}
