/* The Newton-Schulz iteration, which orthogonalises Muon's direction X with matmuls alone.
 *
 * If X = U S V^T is the singular value decomposition, the nearest orthogonal matrix is U V^T: the
 * same singular vectors, with every singular value 1. To get there without an SVD:
 *
 *  1. Divide X by its Frobenius norm, which puts every singular value below 1.
 *  2. With G = X X^T, set X <- A X + (B G + C G^2) X. The singular vectors stay, and each singular
 *     value s becomes A s + B s^3 + C s^5, which pushes it into a band around 1.
 *  3. Do step 2 five times. */
#include "optim/muon.h"

/* Keller Jordan's coefficients. The polynomial is steep at zero, so small singular values grow
 * fast. The price is that the values end anywhere from 0.7 to 1.2. */
static const float A = 3.4445f, B = -4.775f, C = 2.0315f;
enum { ITERATIONS = 5 };

/* An orthogonal matrix has an RMS of 1 / sqrt(longer side), and Adam's updates have about 0.2.
 * Scaled to match, Muon can share Adam's learning rate and weight decay (arXiv 2502.16982). */
static const float ADAM_RMS = 0.2f;

static Tensor shaped(Tensor scratch, int64_t rows, int64_t cols) {
    return tensor_make(scratch.data, scratch.dtype, rows, cols);
}

/* Step 2 is computed as X <- A (X + B/A (G + C/B G^2) X). The outer A is left to muon_step_scale,
 * which saves a pass and a rounding: after i iterations, x is X / A^i. A tall X is treated as its
 * transpose would be, so that G is the smaller of the two squares. */
void muon_orthogonalise(const MuonScratch *muon, Stream *s, const Param *p) {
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
        float missing = powf(A, 2 * (float)i); /* G = missing * g */
        s->run->matmul(s, &(Matmul){g, x, x, .transpose_a = tall, .transpose_b = !tall});
        s->run->scale(s, cg, g, C / B * missing, NULL);
        s->run->matmul(s, &(Matmul){poly, cg, g, .addend = g});
        s->run->scale(s, poly, poly, B / A * missing, NULL);
        s->run->matmul(s, &(Matmul){next, tall ? x : poly, tall ? poly : x, .addend = x});
        Tensor used = x;
        x = next, next = used;
    }
}

float muon_step_scale(const Param *p) {
    return powf(A, ITERATIONS) * ADAM_RMS * sqrtf((float)size_max(param_rows(p), param_cols(p)));
}
