/* A linear layer is three matmuls. From y[n][o] = sum over i of x[n][i] * W[i][o] + b[o]:
 *
 *     y = x W + b        dW = x^T dy        dx = dy W^T        db = the sum of dy's rows */
#include "model/linear.h"

static int64_t part_outputs(const Linear *layer, const LinearPart *part) {
    return layer->transposed ? part->weight->value.rows : part->weight->value.cols;
}

static Tensor columns_of(const Linear *layer, const LinearPart *part, Tensor y) {
    return tensor_cols(y, part->first, part_outputs(layer, part));
}

void linear_add_forward(Stream *s, const Linear *layer, Tensor y, Tensor x, Tensor addend) {
    for (const LinearPart *part = layer->parts; part < layer->parts + layer->count; part++) {
        Tensor out = columns_of(layer, part, y), bias = part->bias ? part->bias->value : NO_TENSOR;
        if (part->weight->in_float8)
            float8_linear_forward(s, &part->float8, out, x, bias, addend);
        else
            s->run->matmul(s, &(Matmul){out, x, part->weight->value, .bias = bias, .addend = addend,
                                        .transpose_b = layer->transposed});
    }
}

void linear_forward(Stream *s, const Linear *layer, Tensor y, Tensor x) {
    linear_add_forward(s, layer, y, x, NO_TENSOR);
}

void linear_backward(Stream *s, const Linear *layer, Tensor dx, Tensor dy, Tensor x) {
    bool transposed = layer->transposed;
    for (const LinearPart *part = layer->parts; part < layer->parts + layer->count; part++) {
        Tensor dout = columns_of(layer, part, dy);
        bool adds = part > layer->parts; /* x reaches y through every part, so dx is their sum */
        if (part->bias) s->run->sum_rows(s, param_gradient(part->bias), dout);
        if (part->weight->in_float8) {
            float8_linear_backward(s, &part->float8, (Gradient){dx, adds}, dout, x);
            continue;
        }
        Gradient dw = param_gradient(part->weight); /* a frozen weight has none */
        if (dw.tensor.data)
            s->run->matmul(s, &(Matmul){dw.tensor, transposed ? dout : x, transposed ? x : dout,
                                        .transpose_a = true,
                                        .addend = dw.accumulate ? dw.tensor : NO_TENSOR});
        if (dx.data) /* last, since dx may overwrite x */
            s->run->matmul(s, &(Matmul){dx, dout, part->weight->value, .transpose_b = !transposed,
                                        .addend = adds ? dx : NO_TENSOR});
    }
}

void linear_save_input(Stream *s, const Linear *layer, Tensor x) {
    if (layer->first_float8) float8_cast_input(s, layer->first_float8, x, false);
}

Amax linear_will_read(Stream *s, const Linear *layer, Tensor x) {
    return layer && layer->first_float8 ? float8_fuse_input_amax(s, layer->input, x) : NO_AMAX;
}

Amax linear_will_read_gradient(Stream *s, const Linear *layer, int part, Tensor dy) {
    const LinearPart *p = &layer->parts[part];
    if (part >= layer->count || !p->weight->in_float8) return NO_AMAX;
    return float8_fuse_gradient_amax(s, &p->float8, columns_of(layer, p, dy));
}

int64_t linear_outputs(const Linear *layer) {
    const LinearPart *last = &layer->parts[layer->count - 1];
    return last->first + part_outputs(layer, last);
}

void linear_declare(ModelBuilder *b, Linear *layer, const char *name, int64_t in, int64_t out,
                    float std, bool has_bias) {
    if (b->failed) return;
    if (layer->count == 0 && b->unit->role == ROLE_BLOCK) {
        b->linears =
            arena_grow(b->params->arena, b->linears, b->linear_count, sizeof(Linear *), b->err);
        b->failed = !b->linears;
        if (b->linears) b->linears[b->linear_count++] = layer;
    }
    layer->block = b->block;
    bool transposed = layer->transposed = family_of(b->shape)->transposed;
    LinearPart part = {.first = layer->count > 0 ? linear_outputs(layer) : 0};
    part.weight = declare_param(b, name, ".weight", transposed ? out : in, transposed ? in : out,
                                (Init){.std = std});
    if (has_bias) part.bias = declare_param(b, name, ".bias", 0, out, (Init){0});
    layer->parts[layer->count++] = part;
}

void linear_declare_parts(ModelBuilder *b, Linear *layer, const char *const names[MAX_PARTS],
                          const int64_t widths[MAX_PARTS], bool has_bias) {
    for (int i = 0; i < MAX_PARTS && names[i]; i++) {
        int64_t out = names[1] ? widths[i] : widths[0] + widths[1] + widths[2];
        linear_declare(b, layer, names[i], b->shape->d_model, out, INIT_STD, has_bias);
    }
}

/* Blocks may differ in which layers are frozen or in float8. An input that they share must serve
 * them all, so every block states its needs here, before any input is reserved. */
void linear_plan_float8(ModelBuilder *b, Float8 *f8) {
    int64_t per_block = b->linear_count / b->shape->layers;
    for (int64_t n = 0; n < b->linear_count; n++) {
        Linear *layer = b->linears[n];
        Linear *owner = blocks_share_activations(b->workload) ? b->linears[n % per_block] : layer;
        layer->input = &owner->own_input;
        for (int i = 0; i < layer->count; i++) {
            LinearPart *part = &layer->parts[i];
            if (!part->weight->in_float8) {
                layer->input->needs_floats = true;
                continue;
            }
            part->float8 = (Float8Linear){part->weight, layer->transposed, i, layer->input};
            part->float8.casts_input = !layer->first_float8;
            part->float8.is_recomputed = is_recomputed(b, layer->block);
            if (!layer->first_float8) layer->first_float8 = &part->float8;
            float8_reserve_layer(f8, &part->float8, max_tokens(b->workload), b->memory);
        }
    }
}

void linear_reserve_input(ModelBuilder *b, Linear *layer, Tensor *x, const char *name,
                          Tensor *spare) {
    Tensor w = layer->parts->weight->value;
    int64_t in = layer->transposed ? w.cols : w.rows;
    if (!spare || !b->workload->trains) layer->input->needs_floats = true;
    if (spare && (!layer->input->needs_floats || layer->input_is_recomputed))
        reserve_borrowed(b, x, spare, in);
    else
        reserve_activation(b, x, name, in);
    if (layer->input == &layer->own_input) float8_reserve_input(layer->input, *x, b->memory);
}

void linear_borrow_input(ModelBuilder *b, Linear *layer, Tensor *x, Tensor *kept) {
    layer->input->needs_floats = true;
    reserve_borrowed(b, x, kept, kept->cols);
    if (layer->input == &layer->own_input) float8_reserve_input(layer->input, *x, b->memory);
}
