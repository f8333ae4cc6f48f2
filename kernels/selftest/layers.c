/* The operations that visit each element once or twice. */
#include "kernels/selftest/checks.h"

/* Both sides of every vector, warp and block; several groups of rows; and rows too wide for one
 * block of threads to hold, with a ragged end. */
static const struct {
    int64_t rows, cols;
} SHAPES[] = {{1, 1},    {3, 15},   {2, 16},   {33, 17},  {70, 64}, {5, 131},
              {2100, 7}, {35, 776}, {2, 4096}, {3, 8192}, {3, 8213}};

/* Runs the next statement for each shape, of `N` rows and `C` columns. */
#define EACH_SHAPE(b)                                                                              \
    for (int64_t shape = 0, N, C;                                                                  \
         shape < COUNT(SHAPES) && start_shape(b, N = SHAPES[shape].rows, C = SHAPES[shape].cols);  \
         shape++)

enum { TABLE_ROWS = 21 };

static bool start_shape(Bench *b, int64_t N, int64_t C) {
    bench_case(b, (KernelLimits){N, C, TABLE_ROWS}, "%ld x %ld", (long)N, (long)C);
    return true;
}

void check_convert(Bench *b) {
    EACH_SHAPE(b) {
        for (DType to = DTYPE_F32; to <= DTYPE_BF16; to++) {
            TensorPair x = pair_random(b, b->dtype, N, C, 100), out = pair_blank(b, to, N, C);
            EACH_SIDE(b) s->run->convert(s, out.on[i], x.on[i]);
            expect_same(b, "out", out);
        }
    }
}

/* More tensors than a GPU takes in one launch, of which two need several blocks. */
enum { LISTED = 19 };

static int64_t listed_length(int k) {
    return k == 2 || k == 15 ? 16390 : 1 + 13 * k;
}

void check_convert_all(Bench *b) {
    bench_case(b, (KernelLimits){0}, "%d tensors", LISTED);
    TensorPair xs[LISTED], outs[LISTED];
    for (int k = 0; k < LISTED; k++) {
        xs[k] = pair_random(b, b->dtype, 1, listed_length(k), 100);
        outs[k] = pair_blank(b, k % 3 ? DTYPE_BF16 : DTYPE_F32, 1, listed_length(k));
    }
    EACH_SIDE(b) {
        Tensor to[LISTED], from[LISTED];
        for (int k = 0; k < LISTED; k++) to[k] = outs[k].on[i], from[k] = xs[k].on[i];
        s->run->convert_all(s, to, from, LISTED);
    }
    for (int k = 0; k < LISTED; k++) expect_same(b, "out", outs[k]);
}

/* Into each dtype, and then in place. */
static void try_scale(Bench *b, int64_t rows, int64_t cols, double squares) {
    bench_case(b, (KernelLimits){0}, "%ld x %ld, squares of %g", (long)rows, (long)cols, squares);
    TensorPair x = pair_random(b, b->dtype, 1, rows * cols, 100);
    TensorPair norm = pair_bytes(b, &squares, sizeof squares);
    TensorPair outs[] = {pair_blank(b, DTYPE_F32, 1, rows * cols),
                         pair_blank(b, DTYPE_BF16, 1, rows * cols), x};
    EACH_SIDE(b)
        for (const TensorPair *out = outs; out < outs + COUNT(outs); out++)
            s->run->scale(s, tensor_make(out->on[i].data, out->on[i].dtype, rows, cols),
                          tensor_make(x.on[i].data, b->dtype, rows, cols), -4.775f,
                          squares < 0 ? NULL : norm.on[i].data);
    for (int k = 0; k < COUNT(outs); k++) expect_same(b, "out", outs[k]);
}

void check_scale(Bench *b) {
    static const double squares[] = {-1 /* none */, 7, 0};
    for (int k = 0; k < COUNT(SHAPES); k++)
        try_scale(b, SHAPES[k].rows, SHAPES[k].cols, squares[k % COUNT(squares)]);
}

static const int64_t COUNTS[] = {1, 17, 1025, 600001};

void check_fill_normal(Bench *b) {
    for (int64_t k = 0; k < COUNT(COUNTS); k++) {
        bench_case(b, (KernelLimits){0}, "%ld elements", (long)COUNTS[k]);
        TensorPair x = pair_blank(b, b->dtype, 1, COUNTS[k]);
        int64_t first = k % 2 ? 1000 : (INT64_C(1) << 32) - 9; /* the index outgrows 32 bits */
        EACH_SIDE(b) s->run->fill_normal(s, x.on[i], 1, 0.125f, 7, first);
        expect_same(b, "out", x);
    }
}

static void try_add_sum(Bench *b, int64_t first_length, int count) {
    bench_case(b, (KernelLimits){0}, "%d tensors, the first of %ld", count, (long)first_length);
    TensorPair xs[LISTED];
    for (int k = 0; k < count; k++) {
        xs[k] = pair_random(b, b->dtype, 1, k == 0 ? first_length : listed_length(k), 0.5);
        Tensor x = xs[k].on[0];
        for (int64_t c = 0; c < x.cols; c++) set_element(x, 0, c, 1 + element(x, 0, c));
    }
    for (SumOf what = SUM_VALUES; what <= SUM_SQUARES; what++) {
        TensorPair total = pair_bytes(b, &(double){5}, sizeof(double));
        EACH_SIDE(b) {
            Tensor list[LISTED];
            for (int k = 0; k < count; k++) list[k] = xs[k].on[i];
            s->run->add_sum(s, total.on[i].data, list, count, what);
        }
        double got = *(double *)pair_result(b, "the sum", total).data;
        double wanted = *(double *)total.on[0].data;
        /* All terms are positive, and each meets at most 16 + 2 + 4 roundings in fp32. */
        if (!(fabs(got / wanted - 1) <= 22 * ROUNDOFF))
            bench_fail(b, "the sum is %.17g, not %.17g", got, wanted);
    }
}

void check_add_sum(Bench *b) {
    for (int64_t k = 0; k < COUNT(COUNTS); k++) try_add_sum(b, COUNTS[k], 1);
    try_add_sum(b, 5, LISTED);
    try_add_sum(b, 0, 0);
}

/* A gradient in either dtype that is overwritten or added to. */
enum { GRADIENT_VARIANTS = 4 };

static TensorPair gradient_twin(Bench *b, int variant, int64_t rows, int64_t cols) {
    DType dtype = variant / 2 ? DTYPE_BF16 : DTYPE_F32;
    return variant % 2 ? pair_random(b, dtype, rows, cols, 1) : pair_blank(b, dtype, rows, cols);
}

static void try_sum_rows(Bench *b, int64_t N, int64_t C) {
    TensorPair x = pair_random(b, b->dtype, N, C, 1);
    EACH_SIDE(b) s->run->sum_rows(s, (Gradient){NO_TENSOR}, x.on[i]); /* frozen */
    for (int v = 0; v < GRADIENT_VARIANTS; v++) {
        TensorPair out = gradient_twin(b, v, 1, C);
        EACH_SIDE(b) s->run->sum_rows(s, (Gradient){out.on[i], v % 2}, x.on[i]);
        expect_close(b, "sum", out, sum_error(N, 1));
    }
}

void check_sum_rows(Bench *b) {
    EACH_SHAPE(b) try_sum_rows(b, N, C);
    enum { TALL = 4200 }; /* more groups of rows than a block has threads */
    if (start_shape(b, TALL, 8)) try_sum_rows(b, TALL, 8);
    bench_case(b, (KernelLimits){0}, "one long row");
    try_sum_rows(b, 1, 40001);
}

void check_embedding_forward(Bench *b) {
    EACH_SHAPE(b) {
        TensorPair ids = pair_ids(b, N, TABLE_ROWS),
                   table = pair_random(b, b->dtype, TABLE_ROWS, C, 1);
        TensorPair out = pair_blank(b, b->dtype, N, C);
        for (int adds = 0; adds < 2; adds++) {
            EACH_SIDE(b)
                s->run->embedding_forward(s, out.on[i], table.on[i], ids.on[i],
                                          adds ? out.on[i] : NO_TENSOR);
            expect_close(b, "out", out, 0);
        }
    }
}

static void try_embedding_backward(Bench *b, TensorPair ids, int64_t table_rows, int64_t C) {
    int64_t N = ids.on[0].rows;
    TensorPair dout = pair_random(b, b->dtype, N, C, 1);
    for (int v = 0; v < GRADIENT_VARIANTS; v++) {
        TensorPair dtable = gradient_twin(b, v, table_rows, C);
        EACH_SIDE(b)
            s->run->embedding_backward(s, (Gradient){dtable.on[i], v % 2}, dout.on[i], ids.on[i],
                                       v % 3 ? NO_ID : 2);
        expect_close(b, "dtable", dtable, sum_error(N, 1));
    }
}

void check_embedding_backward(Bench *b) {
    EACH_SHAPE(b) try_embedding_backward(b, pair_ids(b, N, TABLE_ROWS), TABLE_ROWS, C);

    /* As in text: one id is most of the tokens, and most ids are rare or absent. */
    enum { TOKENS = 700, WIDTH = 9, VOCABULARY = 600, HOT_ID = 13 };
    bench_case(b, (KernelLimits){TOKENS, WIDTH, VOCABULARY}, "one frequent id");
    TensorPair ids = pair_ids(b, TOKENS, VOCABULARY);
    for (int n = 0; n < TOKENS; n++)
        if (n % 5 != 1) ((int32_t *)ids.on[0].data)[n] = HOT_ID;
    try_embedding_backward(b, ids, VOCABULARY, WIDTH);
}

/* As in text, the id of rank r has a frequency of about 1 / r. The commonest are the last. */
static TensorPair ids_as_in_text(Bench *b, int64_t N, int64_t V) {
    TensorPair ids = pair_ids(b, N, V);
    for (int32_t *id = ids.on[0].data, *end = id + N; id < end; id++)
        *id = (int32_t)(V - (int64_t)pow((double)V, (*id + 1.0) / (double)V));
    return ids;
}

static void try_large_embedding(Bench *b, int64_t N, int64_t V, int64_t C) {
    bench_case(b, (KernelLimits){N, C, V}, "%ld tokens from %ld x %ld", (long)N, (long)V, (long)C);
    TensorPair ids = ids_as_in_text(b, N, V), table = pair_random(b, b->dtype, V, C, 1);
    TensorPair out = pair_blank(b, b->dtype, N, C), dtable = pair_blank(b, DTYPE_F32, V, C);
    EACH_SIDE(b) s->run->embedding_forward(s, out.on[i], table.on[i], ids.on[i], NO_TENSOR);
    expect_same(b, "out", out);
    /* The table's own rows serve as the gradient, so an id's sum is its row times its count. Equal
     * terms do not cancel, and every rounding of their sum may go one way. */
    EACH_SIDE(b)
        if (i > 0)
            s->run->embedding_backward(s, (Gradient){dtable.on[i]}, out.on[i], ids.on[i], NO_ID);
    Tensor result = pair_result(b, "dtable", dtable);
    int32_t *counts = arena_array(b->arena, V, sizeof *counts, &b->problem);
    if (!counts) bench_fail(b, "%s", b->problem.message);
    for (int64_t n = 0; n < N; n++) counts[((const int32_t *)ids.on[0].data)[n]]++;
    for (int64_t id = 0; id < V; id++)
        for (int64_t c = id % 16; c < C; c += 16) {
            double sum = counts[id] * element(table.on[0], id, c);
            set_element(dtable.on[0], id, c, sum);
            expect_element(b, "dtable", dtable, result, id, c, fabs(sum) * counts[id] * ROUNDOFF);
        }
}

/* Llama's table would take 2 GiB for each copy, so its rows and its width are tried apart. */
void check_embedding_at_full_size(Bench *b) {
    enum { MOST_ELEMENTS = 40 << 20 };
    const ModelSize *size = bench_model_size(b);
    if (!size) return;
    int64_t V = size->vocabulary, C = size->width;
    try_large_embedding(b, size->tokens, V, size_min(C, MOST_ELEMENTS / V / 64 * 64));
    if (V * C > MOST_ELEMENTS) try_large_embedding(b, size->tokens, MOST_ELEMENTS / C, C);
}

/* A weight is at most 1. */
static double largest_gain(NormKind kind) {
    return 1 + norm_gain_offset(kind);
}

/* After the usual variants come a frozen weight, a frozen bias, and both. */
static void try_norm_backward(Bench *b, NormKind kind, int v, TensorPair x, TensorPair weight,
                              TensorPair stats) {
    int64_t N = x.on[0].rows, C = x.on[0].cols;
    int frozen = v < GRADIENT_VARIANTS ? 0 : v - GRADIENT_VARIANTS + 1;
    TensorPair dout = pair_random(b, b->dtype, N, C, 1);
    TensorPair dx = v % 2 ? pair_random(b, b->dtype, N, C, 1) : pair_blank(b, b->dtype, N, C);
    TensorPair dweight = frozen & 1 ? (TensorPair){0} : gradient_twin(b, v, 1, C);
    TensorPair dbias = frozen & 2 ? (TensorPair){0} : gradient_twin(b, v, 1, C);
    EACH_SIDE(b)
        s->run->norm_backward(s, kind, (Gradient){dx.on[i], v % 2},
                              (Gradient){dweight.on[i], v % 2}, (Gradient){dbias.on[i], v % 2},
                              dout.on[i], x.on[i], weight.on[i], stats.on[i]);
    expect_close(b, "dx", dx, mean_error(C, 4 * largest_gain(kind)));
    if (dweight.block) expect_close(b, "dweight", dweight, sum_error(N, 4));
    if (dbias.block) expect_close(b, "dbias", dbias, sum_error(N, 1));
}

static void try_norm(Bench *b, NormKind kind, int64_t N, int64_t C, int variants) {
    const float eps = 0.25f; /* so rstd is at most 2, and a normalised value at most 4 */
    TensorPair x = pair_random(b, b->dtype, N, C, 1);
    TensorPair weight = pair_random(b, b->dtype, 1, C, 1), bias = pair_random(b, b->dtype, 1, C, 1);
    TensorPair out = pair_blank(b, b->dtype, N, C), stats = pair_blank(b, DTYPE_F32, N, 2);
    EACH_SIDE(b)
        s->run->norm_forward(s, kind, out.on[i], stats.on[i], x.on[i], weight.on[i],
                             kind == LAYER_NORM ? bias.on[i] : NO_TENSOR, eps, NO_AMAX);
    expect_close(b, "stats", stats, mean_error(C, 1));
    expect_close(b, "out", out, mean_error(C, 4 * largest_gain(kind)));
    pair_align(stats);
    for (int v = 0; v < variants; v++) try_norm_backward(b, kind, v, x, weight, stats);
}

/* The tallest shape is slow on an emulated GPU, and one variant tries its many groups. One is also
 * enough where only the gain differs from RMSNorm's. */
void check_norm(Bench *b) {
    EACH_SHAPE(b)
        try_norm(b, (NormKind)b->variant, N, C,
                 b->variant == RMS_NORM_PLUS_ONE ? 1
                 : N < 100                       ? GRADIENT_VARIANTS + 3
                 : b->on_gpu                     ? 1
                                                 : GRADIENT_VARIANTS);
}

void check_norm_at_full_size(Bench *b) {
    const ModelSize *size = bench_model_size(b);
    if (size && start_shape(b, size->tokens, size->width))
        try_norm(b, size->norm, size->tokens, size->width, 1);
}

/* The bounds are those of try_norm. The last variant has a frozen weight. */
void check_head_norm(Bench *b) {
    static const int64_t shapes[][3] = {
        /* N, heads, D */ {1, 1, 2}, {37, 3, 6}, {5, 4, 128}, {70, 2, 256}, {3, 1, 4200}};
    for (int k = 0; k < COUNT(shapes); k++) {
        int64_t N = shapes[k][0], heads = shapes[k][1], D = shapes[k][2], C = heads * D;
        NormKind kind = k % 2 ? RMS_NORM_PLUS_ONE : RMS_NORM;
        bench_case(b, (KernelLimits){N, C}, "%ld x %ld heads of %ld", (long)N, (long)heads,
                   (long)D);
        TensorPair x = pair_random(b, b->dtype, N, C, 1),
                   weight = pair_random(b, b->dtype, 1, D, 1);
        TensorPair out = pair_blank(b, b->dtype, N, C);
        TensorPair stats = pair_blank(b, DTYPE_F32, N, 2 * heads);
        EACH_SIDE(b)
            s->run->head_norm_forward(s, kind, out.on[i], stats.on[i], x.on[i], weight.on[i],
                                      0.25f);
        expect_close(b, "stats", stats, mean_error(D, 1));
        expect_close(b, "out", out, mean_error(D, 4 * largest_gain(kind)));
        pair_align(stats);
        for (int v = 0; v <= GRADIENT_VARIANTS; v++) {
            TensorPair dout = pair_random(b, b->dtype, N, C, 1);
            TensorPair dweight =
                v < GRADIENT_VARIANTS ? gradient_twin(b, v, 1, D) : (TensorPair){0};
            EACH_SIDE(b)
                s->run->head_norm_backward(s, kind, dout.on[i], (Gradient){dweight.on[i], v % 2},
                                           x.on[i], weight.on[i], stats.on[i]);
            expect_close(b, "dx", dout, mean_error(D, 4 * largest_gain(kind)));
            if (dweight.block) expect_close(b, "dweight", dweight, sum_error(N * heads, 4));
        }
    }
}

/* A logistic gate is within about 4 roundoffs: it passes on at most a quarter of its exponential's
 * relative error, so a GPU's 4 make 1. Forward multiplies it by x; backward multiplies the error of
 * 1 - gate by x * 2u', which is under 50 wherever the gate has not reached 1. The exact gate is off
 * by up to 8 roundoffs, but only near 0, where x is a small part of the spread. */
void check_activation(Bench *b) {
    const double spread = 12, gate_error = 4 * ROUNDOFF;
    Activation f = (Activation)b->variant;
    EACH_SHAPE(b) {
        for (int gated = 0; gated < (N < 100 ? 2 : 1); gated++) {
            TensorPair x = pair_random(b, b->dtype, N, C, spread),
                       out = pair_blank(b, b->dtype, N, C);
            TensorPair factor = gated ? pair_random(b, b->dtype, N, C, 1) : (TensorPair){0};
            TensorPair dout = pair_random(b, b->dtype, N, C, 1);
            EACH_SIDE(b)
                s->run->activation_forward(s, f, out.on[i], x.on[i], factor.on[i], NO_AMAX);
            EACH_SIDE(b)
                s->run->activation_backward(s, f, x.on[i], factor.on[i], dout.on[i], NO_AMAX,
                                            NO_AMAX);
            expect_close(b, "out", out, spread * gate_error);
            expect_close(b, "dx", x, 50 * gate_error);
            if (gated) expect_close(b, "dfactor", factor, spread * gate_error);
        }
    }
}

/* Any numbers will do for cosines and sines. Of the two multiplications, one is rounded. */
void check_rope(Bench *b) {
    static const int64_t head_sizes[] = {2, 6, 16, 40, 64, 130};
    for (int k = 0; k < COUNT(head_sizes); k++) {
        int64_t N = 37, D = head_sizes[k], C = (1 + k % 3) * D;
        start_shape(b, N, C);
        TensorPair x = pair_random(b, b->dtype, N, C, 1), positions = pair_ids(b, N, TABLE_ROWS);
        TensorPair cos_sin = pair_random(b, DTYPE_F32, TABLE_ROWS, D, 1);
        EACH_SIDE(b) s->run->rope(s, x.on[i], positions.on[i], cos_sin.on[i], k % 2 ? -1 : 1);
        expect_close(b, "x", x, ROUNDOFF);
    }
}

void check_dropout(Bench *b) {
    EACH_SHAPE(b) {
        for (int adds = 0; adds < 2; adds++) {
            TensorPair x = pair_random(b, b->dtype, N, C, 1),
                       addend = pair_random(b, b->dtype, N, C, 1);
            Dropout drop = {0.3f, 11, (UINT64_C(1) << 32) - 9}; /* the index outgrows 32 bits */
            TensorPair padded_rows = pair_ids(b, N, 3 * N);
            EACH_SIDE(b) {
                drop.padded_rows = adds ? padded_rows.on[i].data : NULL;
                s->run->dropout(s, x.on[i], x.on[i], adds ? addend.on[i] : NO_TENSOR, drop);
            }
            expect_close(b, "out", x, 2 * ROUNDOFF); /* the multiplication's rounding */
            if (!adds) continue;
            pair_align(x);
            EACH_SIDE(b) s->run->dropout(s, addend.on[i], x.on[i], addend.on[i], (Dropout){0});
            expect_close(b, "a plain sum", addend, 0);
        }
    }
}

static void try_cross_entropy(Bench *b, int64_t N, int64_t V, float scale, double spread) {
    TensorPair logits = pair_random(b, b->dtype, N, V, spread), targets = pair_ids(b, N, V);
    TensorPair losses = pair_blank(b, DTYPE_F32, N, 1);
    int32_t *target = targets.on[0].data;
    target[0] = (int32_t)V - 1;
    for (int64_t n = 1; n < N; n += 3) target[n] = IGNORE_INDEX;
    EACH_SIDE(b) s->run->cross_entropy(s, losses.on[i], logits.on[i], targets.on[i], scale);
    /* The total is a sum of V positive terms. A GPU's exp2 adds 4 roundoffs to a term, to its move
     * to a higher maximum, and to p. A loss also rounds a difference of two logits. */
    double error = mean_error(V, 1) + (b->on_gpu ? 3 * 4 * ROUNDOFF : 0);
    expect_close(b, "losses", losses, error + 2 * spread * ROUNDOFF);
    /* That is a share of p, which in a large vocabulary is far below 1. Its exponent is rounded up
     * to three times, and the CPU takes an exponential below e^-60 for zero. */
    Tensor result = pair_result(b, "dlogits", logits);
    for (int64_t n = 0; n < N; n++)
        for (int64_t v = 0; v < V; v++) {
            double p = v == target[n] ? scale : fabs(element(logits.on[0], n, v));
            double of_p = p * (error + 3 * 2 * spread * ROUNDOFF) + exp(-60);
            expect_element(b, "dlogits", logits, result, n, v, fmin(scale * error, of_p));
        }
}

void check_cross_entropy(Bench *b) {
    EACH_SHAPE(b)
        for (int variant = 0; variant < 4; variant++) /* e^200 overflows fp32 */
            try_cross_entropy(b, N, C, variant % 2 ? 0.5f : 0, variant / 2 ? 200 : 3);
}

/* Each row is a problem of its own, so a few are enough. */
void check_cross_entropy_at_full_size(Bench *b) {
    enum { ROWS = 48 };
    const ModelSize *size = bench_model_size(b);
    if (size && start_shape(b, ROWS, size->vocabulary))
        try_cross_entropy(b, ROWS, size->vocabulary, 0.5f, 3);
}
