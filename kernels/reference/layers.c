/* The reference for everything but attention, float8 and the optimizer. Each backward follows its
 * forward; `dy` is the gradient of the loss with respect to y. */
#include "kernels/reference/reference.h"

static int32_t id_at(Tensor ids, int64_t n) {
    return *(const int32_t *)tensor_at(ids, n, 0);
}

static void contribute(Gradient grad, int64_t row, int64_t col, double value) {
    if (!grad.tensor.data) return;
    if (grad.accumulate) value += element(grad.tensor, row, col);
    set_element(grad.tensor, row, col, value);
}

static void convert(Stream *s, Tensor out, Tensor x) {
    for (int64_t r = 0; r < x.rows; r++)
        for (int64_t c = 0; c < x.cols; c++) set_element(out, r, c, element(x, r, c));
}

static void convert_all(Stream *s, const Tensor *outs, const Tensor *xs, int64_t count) {
    for (int64_t i = 0; i < count; i++) convert(s, outs[i], xs[i]);
}

static void scale(Stream *s, Tensor out, Tensor x, float factor, const double *squares) {
    out = tensor_flat(out), x = tensor_flat(x);
    for (int64_t i = 0; i < x.cols; i++)
        set_element(out, 0, i, (float)element(x, 0, i) * scale_factor(factor, squares));
}

static void fill_normal(Stream *s, Tensor out, float mean, float std, RandomKey key,
                        int64_t first) {
    out = tensor_flat(out);
    for (int64_t i = 0; i < out.cols; i++)
        set_element(out, 0, i, mean + std * random_normal(key, (uint64_t)(first + i)));
}

static void add_sum(Stream *s, double *total, const Tensor *xs, int64_t count, SumOf what) {
    for (int64_t t = 0; t < count; t++) {
        Tensor x = tensor_flat(xs[t]);
        for (int64_t i = 0; i < x.cols; i++)
            *total += what == SUM_SQUARES ? element(x, 0, i) * element(x, 0, i) : element(x, 0, i);
    }
}

static void matmul(Stream *s, const Matmul *op) {
    int64_t depth = op->transpose_a ? op->a.rows : op->a.cols;
    for (int64_t m = 0; m < op->out.rows; m++) {
        for (int64_t n = 0; n < op->out.cols; n++) {
            double sum = element_or_zero(op->bias, 0, n) + element_or_zero(op->addend, m, n);
            for (int64_t k = 0; k < depth; k++)
                sum += (op->transpose_a ? element(op->a, k, m) : element(op->a, m, k)) *
                       (op->transpose_b ? element(op->b, n, k) : element(op->b, k, n));
            set_element(op->out, m, n, sum);
        }
    }
}

static void sum_rows(Stream *s, Gradient out, Tensor x) {
    for (int64_t c = 0; c < x.cols; c++) {
        double sum = 0;
        for (int64_t n = 0; n < x.rows; n++) sum += element(x, n, c);
        contribute(out, 0, c, sum);
    }
}

static void embedding_forward(Stream *s, Tensor out, Tensor table, Tensor ids, Tensor addend) {
    for (int64_t n = 0; n < out.rows; n++)
        for (int64_t c = 0; c < out.cols; c++)
            set_element(out, n, c,
                        element(table, id_at(ids, n), c) + element_or_zero(addend, n, c));
}

/* A row of the table gets the sum of dout over the tokens that looked it up. */
static void embedding_backward(Stream *s, Gradient dtable, Tensor dout, Tensor ids,
                               int32_t padding) {
    for (int64_t id = 0; id < dtable.tensor.rows; id++) {
        for (int64_t c = 0; c < dout.cols; c++) {
            double sum = 0;
            for (int64_t n = 0; n < dout.rows; n++)
                if (id_at(ids, n) == id && id != padding) sum += element(dout, n, c);
            contribute(dtable, id, c, sum);
        }
    }
}

/* In each row,   r = 1 / sqrt(variance(x) + eps)     u = (x - mean(x)) * r     out = u * w + b
 * RMSNorm puts 0 for the mean, in the variance too. */
static void norm_forward(Stream *s, NormKind kind, Tensor out, Tensor stats, Tensor x,
                         Tensor weight, Tensor bias, float eps, Amax of_out) {
    double C = (double)x.cols;
    for (int64_t n = 0; n < x.rows; n++) {
        double mean = 0, variance = 0;
        for (int64_t c = 0; kind == LAYER_NORM && c < x.cols; c++) mean += element(x, n, c) / C;
        for (int64_t c = 0; c < x.cols; c++) variance += pow(element(x, n, c) - mean, 2) / C;
        double r = 1 / sqrt(variance + eps);
        set_element(stats, n, 0, mean);
        set_element(stats, n, 1, r);
        for (int64_t c = 0; c < x.cols; c++) {
            double u = (element(x, n, c) - mean) * r;
            set_element(out, n, c, u * element(weight, 0, c) + element_or_zero(bias, 0, c));
        }
    }
    reference_find_amax(s, of_out, out);
}

static double normalised(Tensor x, Tensor stats, int64_t n, int64_t c) {
    return (element(x, n, c) - element(stats, n, 0)) * element(stats, n, 1);
}

/* x reaches u directly, through the mean and through r. With du = dout * w, those three give
 *     dx = r * (du - mean(du) - u * mean(du * u))
 * and, summed over rows,   dw = dout * u   and   db = dout.   RMSNorm lacks mean(du). */
static void norm_backward(Stream *s, NormKind kind, Gradient dx, Gradient dweight, Gradient dbias,
                          Tensor dout, Tensor x, Tensor weight, Tensor stats) {
    double C = (double)x.cols;
    for (int64_t n = 0; n < x.rows; n++) {
        double mean_du = 0, mean_du_u = 0;
        for (int64_t c = 0; c < x.cols; c++) {
            double du = element(dout, n, c) * element(weight, 0, c);
            if (kind == LAYER_NORM) mean_du += du / C;
            mean_du_u += du * normalised(x, stats, n, c) / C;
        }
        for (int64_t c = 0; c < x.cols; c++) {
            double du = element(dout, n, c) * element(weight, 0, c);
            double through = du - mean_du - normalised(x, stats, n, c) * mean_du_u;
            contribute(dx, n, c, element(stats, n, 1) * through);
        }
    }
    for (int64_t c = 0; c < x.cols; c++) {
        double sum = 0;
        for (int64_t n = 0; n < x.rows; n++)
            sum += element(dout, n, c) * normalised(x, stats, n, c);
        contribute(dweight, 0, c, sum);
    }
    sum_rows(s, dbias, dout);
}

typedef struct {
    double value, slope;
} Gate;

/* GELU's gate is the normal distribution's cumulative function, which GPT-2 approximates by
 * (1 + tanh(u)) / 2 where u = sqrt(2 / pi) * (x + 0.044715 * x^3). SiLU's is the logistic one. */
static Gate gate(Activation f, double x) {
    if (f == GELU_EXACT) return (Gate){erfc(-x / sqrt(2)) / 2, exp(-x * x / 2) / sqrt(2 * M_PI)};
    if (f == SILU) {
        double value = 1 / (1 + exp(-x));
        return (Gate){value, value * (1 - value)};
    }
    double t = tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x));
    return (Gate){(1 + t) / 2, (1 - t * t) / 2 * GELU_SCALE * (1 + 3 * GELU_CUBIC * x * x)};
}

static double factor_or_one(Tensor factor, int64_t n, int64_t c) {
    return factor.data ? element(factor, n, c) : 1;
}

/* out = x * gate(x) * factor. SiLU with a factor is SwiGLU. */
static void activation_forward(Stream *s, Activation f, Tensor out, Tensor x, Tensor factor,
                               Amax of_out) {
    for (int64_t n = 0; n < x.rows; n++) {
        for (int64_t c = 0; c < x.cols; c++) {
            double z = element(x, n, c);
            set_element(out, n, c, z * gate(f, z).value * factor_or_one(factor, n, c));
        }
    }
    reference_find_amax(s, of_out, out);
}

/* By the product rule. */
static void activation_backward(Stream *s, Activation f, Tensor x, Tensor factor, Tensor dout,
                                Amax of_dx, Amax of_dfactor) {
    for (int64_t n = 0; n < x.rows; n++) {
        for (int64_t c = 0; c < x.cols; c++) {
            double z = element(x, n, c), dy = element(dout, n, c);
            Gate g = gate(f, z);
            set_element(x, n, c, dy * (g.value + z * g.slope) * factor_or_one(factor, n, c));
            if (factor.data) set_element(factor, n, c, dy * z * g.value);
        }
    }
    reference_find_amax(s, of_dx, x);
    if (factor.data) reference_find_amax(s, of_dfactor, factor);
}

/* Rotary positions (arXiv 2104.09864). A query and a key that are each turned in proportion to
 * their position have a product that depends only on how far apart they are. A rotation's transpose
 * is its inverse, so the gradient is turned back. The pairs are Hugging Face's, half a
 * head apart. */
static void rope(Stream *s, Tensor x, Tensor positions, Tensor angles, float turn) {
    int64_t half = angles.cols / 2;
    for (int64_t n = 0; n < x.rows; n++) {
        for (int64_t head = 0; head < x.cols; head += angles.cols) {
            for (int64_t d = 0; d < half; d++) {
                double cosine = element(angles, id_at(positions, n), d);
                double sine = element(angles, id_at(positions, n), half + d) * turn;
                double a = element(x, n, head + d), b = element(x, n, head + half + d);
                set_element(x, n, head + d, a * cosine - b * sine);
                set_element(x, n, head + half + d, b * cosine + a * sine);
            }
        }
    }
}

static void dropout(Stream *s, Tensor out, Tensor x, Tensor addend, Dropout drop) {
    for (int64_t n = 0; n < x.rows; n++) {
        for (int64_t c = 0; c < x.cols; c++) {
            double kept = element(x, n, c) * dropout_factor(drop, (uint64_t)(n * x.cols + c));
            set_element(out, n, c, kept + element_or_zero(addend, n, c));
        }
    }
}

/* With p = softmax(logits):   loss = -log p[target]     dlogits = p - onehot(target)
 * Subtracting the row's peak changes no p, and keeps exp from overflowing. */
static void cross_entropy(Stream *s, Tensor losses, Tensor logits, Tensor targets,
                          float grad_scale) {
    for (int64_t n = 0; n < logits.rows; n++) {
        int32_t target = id_at(targets, n);
        bool scored = target != IGNORE_INDEX;
        double peak = -INFINITY, sum = 0;
        for (int64_t v = 0; v < logits.cols; v++) peak = larger(peak, element(logits, n, v));
        for (int64_t v = 0; v < logits.cols; v++) sum += exp(element(logits, n, v) - peak);
        set_element(losses, n, 0, scored ? log(sum) + peak - element(logits, n, target) : 0);
        if (grad_scale == 0) continue;
        for (int64_t v = 0; v < logits.cols; v++) {
            double p = exp(element(logits, n, v) - peak) / sum;
            set_element(logits, n, v, scored ? grad_scale * (p - (v == target)) : 0);
        }
    }
}

static int64_t workspace_bytes(const Stream *s, KernelLimits limits) {
    return reference_attention_workspace(limits);
}

const Kernels REFERENCE_KERNELS = {
    .name = "reference",
    .workspace_bytes = workspace_bytes,
    .convert = convert,
    .convert_all = convert_all,
    .scale = scale,
    .fill_normal = fill_normal,
    .add_sum = add_sum,
    .matmul = matmul,
    .find_amax = reference_find_amax,
    .tensor_scaled_decode = reference_tensor_scaled_decode,
    .tensor_scaled_encode = reference_tensor_scaled_encode,
    .float8_cast = reference_float8_cast,
    .float8_matmul = reference_float8_matmul,
    .sum_rows = sum_rows,
    .embedding_forward = embedding_forward,
    .embedding_backward = embedding_backward,
    .norm_forward = norm_forward,
    .norm_backward = norm_backward,
    .activation_forward = activation_forward,
    .activation_backward = activation_backward,
    .rope = rope,
    .dropout = dropout,
    .attention_forward = reference_attention_forward,
    .attention_backward = reference_attention_backward,
    .cross_entropy = cross_entropy,
    .sum_factored_stats = reference_sum_factored_stats,
    .adam_update = reference_adam_update,
    .muon_look_ahead = reference_muon_look_ahead,
    .muon_descend = reference_muon_descend,
};
