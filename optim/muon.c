#include "optim/muon.h"

/* Each iteration takes a singular value s to A s + B s^3 + C s^5. These have a steep slope at zero,
 * at the price of leaving the values anywhere from 0.7 to 1.2. They are Keller Jordan's. */
static const float A = 3.4445f, B = -4.775f, C = 2.0315f;
enum { ITERATIONS = 5 };

/* An orthogonal matrix has a root mean square of 1 / sqrt(longer side), and Adam's steps have one
 * of about 0.2. Scaling to that lets both share a rate and a decay (arXiv 2502.16982). */
static const float LIKE_ADAM = 0.2f;

void muon_plan_scratch(Muon *muon, const Params *params, const Param *p) {
    int64_t side = size_min(param_rows(p), param_cols(p));
    int64_t whole = size_mul(p->share, p->replicated ? 1 : params->mesh.shards.size);
    muon->x.cols = size_max(muon->x.cols, whole);
    muon->gram.cols = size_max(muon->gram.cols, size_mul(side, side));
}

void muon_reserve(Muon *muon, const Params *params, Memory *memory) {
    const char *name = "Muon's products";
    DType dtype = params->precision.compute;
    int64_t whole = muon->x.cols, square = muon->gram.cols;
    memory_tensor(memory, &muon->x, name, PLACE_DEVICE, USE_OTHER, dtype, 1, whole);
    memory_tensor(memory, &muon->next_x, name, PLACE_DEVICE, USE_OTHER, dtype, 1, whole);
    memory_tensor(memory, &muon->gram, name, PLACE_DEVICE, USE_OTHER, dtype, 1, square);
    memory_tensor(memory, &muon->scaled_gram, name, PLACE_DEVICE, USE_OTHER, dtype, 1, square);
    memory_tensor(memory, &muon->polynomial, name, PLACE_DEVICE, USE_OTHER, dtype, 1, square);
    memory_reserve(memory, &muon->squares, name, PLACE_DEVICE, USE_OTHER, sizeof(double));
}

static Tensor shaped(Tensor room, int64_t rows, int64_t cols) {
    return tensor_make(room.data, room.dtype, rows, cols);
}

/* The Newton-Schulz iteration. With G = X X^T,
 *
 *     X <- A X + (B G + C G^2) X  =  A (X + B/A (G + C/B G^2) X)
 *
 * keeps X's singular vectors, and changes only its singular values. Dividing by its norm first puts
 * them all below 1. A tall X is treated as its transpose would be, so that G is the smaller.
 *
 * The outer A is never applied, which saves a pass and a rounding: after i iterations x is X / A^i.
 */
void muon_orthogonalise(const Muon *muon, Stream *s, const Param *p) {
    static_assert(ITERATIONS % 2 == 1, "x and next_x swap roles, and the result is in next_x");
    Tensor x = shaped(muon->x, param_rows(p), param_cols(p));
    bool tall = x.rows > x.cols;
    int64_t side = size_min(x.rows, x.cols);
    Tensor next = shaped(muon->next_x, x.rows, x.cols), g = shaped(muon->gram, side, side);
    Tensor cg = shaped(muon->scaled_gram, side, side), poly = shaped(muon->polynomial, side, side);
    s->device->zero(s, muon->squares, sizeof(double));
    s->run->add_sum(s, muon->squares, &x, 1, SUM_SQUARES);
    s->run->scale(s, x, x, 1, muon->squares);
    for (int i = 0; i < ITERATIONS; i++) {
        float grown = powf(A, 2 * (float)i); /* G over g */
        s->run->matmul(s, &(Matmul){g, x, x, .transpose_a = tall, .transpose_b = !tall});
        s->run->scale(s, cg, g, C / B * grown, NULL);
        s->run->matmul(s, &(Matmul){poly, cg, g, .addend = g});
        s->run->scale(s, poly, poly, B / A * grown, NULL);
        s->run->matmul(s, &(Matmul){next, tall ? x : poly, tall ? poly : x, .addend = x});
        Tensor used = x;
        x = next, next = used;
    }
}

float muon_step_scale(const Param *p) {
    return powf(A, ITERATIONS) * LIKE_ADAM * sqrtf((float)size_max(param_rows(p), param_cols(p)));
}

/* An iteration's multiply-adds: two matmuls with X, and one of G with itself. */
double muon_cost(const Param *p) {
    double side = (double)size_min(param_rows(p), param_cols(p));
    return side * (2 * (double)p->count + side * side);
}
