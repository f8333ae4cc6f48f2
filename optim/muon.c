/* The Newton-Schulz iteration, which orthogonalises Muon's direction X with matmuls alone.
 *
 * If X = U S V^T is the singular value decomposition, the nearest orthogonal matrix is U V^T: the
 * same singular vectors, with every singular value 1. To get there without an SVD:
 *
 *  1. Divide X by its Frobenius norm, which puts every singular value below 1.
 *  2. With the Gram matrix G = X X^T, set X <- P X, where P = A + B G + C G^2. The singular vectors
 *     stay, and each singular value s becomes A s + B s^3 + C s^5, which pushes it towards 1.
 *  3. Do step 2 five times.
 *
 * The Gram form saves work in two ways (Dao and others, "Gram Newton-Schulz"). G and P are
 * symmetric, so half of each need not be computed. And the next G is P G P, so several iterations
 * can run on these small squares alone, and X is then multiplied once, by the product of their Ps.
 */
#include "optim/muon.h"

/* Keller Jordan's coefficients. The polynomial is steep at zero, so small singular values grow
 * fast. The price is that the values end anywhere from 0.7 to 1.2. */
static const float A = 3.4445f, B = -4.775f, C = 2.0315f;
enum { ITERATIONS = 5 };

/* An orthogonal matrix has an RMS of 1 / sqrt(longer side), and Adam's updates have about 0.2.
 * Scaled to match, Muon can share Adam's learning rate and weight decay (arXiv 2502.16982). */
static const float ADAM_RMS = 0.2f;

/* How many iterations run before G is computed from X again. Rounding gives G negative eigenvalues,
 * which grow twelvefold in each iteration, so bf16 restarts sooner. */
typedef struct {
    int count, iterations[ITERATIONS];
} Phases;

static Phases phases_for(const MuonScratch *muon, Tensor x) {
    bool is_oblong = 2 * size_max(x.rows, x.cols) > 3 * size_min(x.rows, x.cols);
    if (!muon->uses_gram_form || !is_oblong) return (Phases){5, {1, 1, 1, 1, 1}};
    return x.dtype == DTYPE_F32 ? (Phases){2, {2, 3}} : (Phases){3, {2, 2, 1}};
}

static Tensor shaped(Tensor scratch, int64_t rows, int64_t cols) {
    return tensor_make(scratch.data, scratch.dtype, rows, cols);
}

/* A matmul whose result is symmetric. Each strip of rows starts at the diagonal, and the rest is
 * mirrored. A strip must be tall enough to keep the device busy. */
static void symmetric_matmul(const MuonScratch *muon, Stream *s, Matmul whole) {
    int64_t side = whole.out.rows, least = s->device->is_host ? 192 : 1024;
    int64_t strips = muon->uses_gram_form ? size_max(size_min(side / least, 8), 1) : 1;
    for (int64_t i = 0, height = round_up(ceil_div(side, strips), 64); i < side; i += height) {
        int64_t rows = size_min(height, side - i), cols = side - i;
        Matmul op = whole;
        op.out = tensor_block(op.out, i, rows, i, cols);
        op.a = op.transpose_a ? tensor_cols(op.a, i, rows) : tensor_rows(op.a, i, rows);
        op.b = op.transpose_b ? tensor_rows(op.b, i, cols) : tensor_cols(op.b, i, cols);
        if (op.addend.data) op.addend = tensor_block(op.addend, i, rows, i, cols);
        s->run->matmul(s, &op);
    }
    if (strips > 1) s->run->mirror(s, whole.out);
}

/* P is computed as A (1 + Z), where Z = B/A (G + C/B G^2). The outer A is left to muon_step_scale,
 * which saves a pass and a rounding: after i iterations, x is X / A^i. `1 + w` is the product of a
 * phase's 1 + Z. A tall X is treated as its transpose would be, so that G is the smaller square. */
static void run_phase(const MuonScratch *muon, Stream *s, Tensor next, Tensor x, int first,
                      int count) {
    bool tall = x.rows > x.cols;
    int64_t side = size_min(x.rows, x.cols);
    Tensor g = shaped(muon->gram, side, side), w = shaped(muon->product, side, side);
    Tensor spare = shaped(next, side, side);
    symmetric_matmul(muon, s, (Matmul){g, x, x, .transpose_a = tall, .transpose_b = !tall});
    for (int i = first; i < first + count; i++) {
        float missing = powf(A, 2 * (float)i); /* G = missing * g */
        Tensor z = i == first ? w : shaped(muon->polynomial, side, side);
        s->run->scale(s, spare, g, C / B * missing, NULL);
        symmetric_matmul(muon, s, (Matmul){z, spare, g, .addend = g});
        s->run->scale(s, z, z, B / A * missing, NULL);
        if (i > first) { /* 1 + w <- (1 + w) (1 + z) */
            symmetric_matmul(muon, s, (Matmul){spare, w, z, .addend = w});
            s->run->dropout(s, w, spare, z, (Dropout){0}); /* a plain sum */
        }
        if (i + 1 < first + count) { /* g <- (1 + z) g (1 + z) */
            symmetric_matmul(muon, s, (Matmul){spare, g, z, .addend = g});
            symmetric_matmul(muon, s, (Matmul){g, z, spare, .addend = spare});
        }
    }
    s->run->matmul(s, &(Matmul){next, tall ? x : w, tall ? w : x, .addend = x});
}

/* The two buffers trade places in each phase, and the last must write next_x. */
void muon_orthogonalise(const MuonScratch *muon, Stream *s, const Param *p) {
    Tensor x[2] = {shaped(muon->next_x, param_rows(p), param_cols(p)),
                   shaped(muon->x, param_rows(p), param_cols(p))};
    Phases phases = phases_for(muon, x[1]);
    s->device->zero(s, muon->squares, sizeof(double));
    s->run->add_sum(s, muon->squares, &x[1], 1, SUM_SQUARES);
    s->run->scale(s, x[phases.count % 2], x[1], 1, muon->squares);
    for (int i = 0, done = 0; i < phases.count; done += phases.iterations[i++]) {
        int left = phases.count - i;
        run_phase(muon, s, x[(left - 1) % 2], x[left % 2], done, phases.iterations[i]);
    }
}

float muon_step_scale(const Param *p) {
    return powf(A, ITERATIONS) * ADAM_RMS * sqrtf((float)size_max(param_rows(p), param_cols(p)));
}
