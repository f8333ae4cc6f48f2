#include "train/cli/bench/profile.h"

#include <math.h>

#include "base/machine.h"
#include "base/text.h"
#include "kernels/cpu/cpu.h"

enum {
    TRIES = 6, /* the best counts, because other programs can only slow a try down */
    MIN_PROBE_BYTES = 256 << 20,       /* several times any cache that a few cores share */
    PROBE_BYTES_PER_THREAD = 32 << 20, /* the same for many cores */
};

bool ceilings_find(Ceilings *ceilings, Device *device, DType dtype, Error *err) {
    if (!device->is_host) {
        double flops = device->peak_flops[dtype] > 0 ? device->peak_flops[dtype] : NAN;
        double traffic = device->peak_traffic > 0 ? device->peak_traffic : NAN;
        *ceilings = (Ceilings){{[ARITHMETIC] = flops, [READING] = traffic, [REWRITING] = traffic}};
        return true;
    }
    int64_t bytes = size_max(MIN_PROBE_BYTES / device->threads, PROBE_BYTES_PER_THREAD);
    Tensor buffer = tensor_make(NULL, DTYPE_F32, device->threads, round_up(bytes / 4, 1024));
    Arena arena = {0};
    buffer.data = machine_pages(tensor_bytes(buffer), &arena, err);
    /* Writing comes first: until a page is written, the OS maps it to one shared page of zeros. */
    const Resource order[] = {REWRITING, READING, ARITHMETIC};
    for (int64_t i = 0; buffer.data && i < COUNT(order); i++) {
        double best = 0;
        for (int attempt = 0; attempt < TRIES; attempt++) {
            double began = machine_seconds();
            double work = cpu_kernel_set(0)->probe(&device->compute, order[i], buffer);
            best = fmax(best, work / (machine_seconds() - began));
        }
        ceilings->of[order[i]] = best;
    }
    arena_free(&arena);
    return buffer.data != NULL;
}

int64_t op_times_add(OpTime *ops, int64_t count, OpTime entry) {
    for (OpTime *row = ops; row < ops + count; row++) {
        if (!text_is(row->name, entry.name) || row->offloaded != entry.offloaded ||
            row->m != entry.m || row->n != entry.n || row->k != entry.k)
            continue;
        row->calls += entry.calls;
        row->seconds += entry.seconds;
        row->work += entry.work;
        return count;
    }
    assert(count < MAX_OP_TIMES);
    ops[count] = entry;
    return count + 1;
}

/* An error can be ignored here: the device reports it again when the step ends. */
static double time_when_idle(Stream *s) {
    Error ignored;
    if (!s->device->is_host) (void)s->device->synchronize(s, &ignored);
    return machine_seconds();
}

/* Between begin and end the stream has its real kernels, so a nested call is not timed twice. */
static Timer *begin(Stream *s) {
    Timer *timer = (Timer *)s->run;
    s->run = timer->real;
    timer->began = time_when_idle(s);
    return timer;
}

static void end(Stream *s, Timer *timer, OpTime entry) {
    Profile *profile = timer->profile;
    entry.seconds = time_when_idle(s) - timer->began;
    entry.calls = 1;
    entry.offloaded = timer == &profile->on_host;
    profile->count = op_times_add(profile->ops, profile->count, entry);
    s->run = &timer->timed;
}

static double bytes(Tensor t) {
    return t.data ? (double)tensor_bytes(t) : 0;
}

static double list_bytes(const Tensor *list, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += bytes(list[i]);
    return sum;
}

static double gradient_bytes(Gradient g) {
    return bytes(g.tensor) * (g.accumulate ? 2 : 1);
}

static OpTime matmul_work(const char *name, Tensor out, int64_t depth) {
    double work = 2 * (double)tensor_count(out) * (double)depth;
    return (OpTime){name, ARITHMETIC, work, out.rows, out.cols, depth};
}

/* Tells a linear layer's three matmuls apart: only the weight's gradient transposes `a`, and the
 * input's gradient transposes the weight the opposite way from the forward pass. */
static const char *name_of_matmul(const Profile *profile, const Matmul *op) {
    const Model *model = profile->model;
    const MuonScratch *muon = profile->muon;
    const void *logits = model->logits.data, *out = op->out.data;
    const Tensor muons[] = {muon->x, muon->next_x, muon->gram, muon->polynomial, muon->product};
    for (const Tensor *t = muons; t < muons + COUNT(muons); t++)
        if ((uintptr_t)out - (uintptr_t)t->data < (uintptr_t)tensor_bytes(*t))
            return "Muon's matmuls";
    if (out == logits) return "head forward";
    if (op->a.data == logits || op->b.data == logits)
        return op->transpose_a ? "head weight gradient" : "head input gradient";
    if (op->transpose_a) return "matmul weight gradient";
    bool forward = op->transpose_b == family_of(&model->shape)->transposed;
    return forward ? "matmul forward" : "matmul input gradient";
}

static void matmul(Stream *s, const Matmul *op) {
    Timer *timer = begin(s);
    s->run->matmul(s, op);
    const char *name = name_of_matmul(timer->profile, op);
    end(s, timer, matmul_work(name, op->out, matmul_depth(op)));
}

static void float8_matmul(Stream *s, const Float8Matmul *op) {
    Timer *timer = begin(s);
    s->run->float8_matmul(s, op);
    end(s, timer, matmul_work("float8 matmul", op->out, op->a.codes.cols));
}

/* The FLOPs of one of attention's matmuls, over the keys that each query sees. Forward has two and
 * backward has four. Recomputing the scores in backward is not counted as useful work. */
static double attention_flops(const Attention *op) {
    double keys = (double)op->k.rows / (double)op->batch;
    double window = op->mask.window ? fmin(op->mask.window, keys) : keys;
    double seen = op->mask.bidirectional ? keys : window - window * window / (2 * keys);
    return 2 * (double)tensor_count(op->q) * seen;
}

static void attention_forward(Stream *s, const Attention *op) {
    Timer *timer = begin(s);
    s->run->attention_forward(s, op);
    end(s, timer, (OpTime){"attention forward", ARITHMETIC, 2 * attention_flops(op)});
}

static void attention_backward(Stream *s, const AttentionGradients *grads, const Attention *op) {
    Timer *timer = begin(s);
    s->run->attention_backward(s, grads, op);
    end(s, timer, (OpTime){"attention backward", ARITHMETIC, 4 * attention_flops(op)});
}

static void convert(Stream *s, Tensor out, Tensor x) {
    Timer *timer = begin(s);
    s->run->convert(s, out, x);
    end(s, timer, (OpTime){"convert", REWRITING, bytes(out) + bytes(x)});
}

static void convert_all(Stream *s, const Tensor *outs, const Tensor *xs, int64_t count) {
    Timer *timer = begin(s);
    s->run->convert_all(s, outs, xs, count);
    end(s, timer, (OpTime){"convert", REWRITING, list_bytes(outs, count) + list_bytes(xs, count)});
}

static void add_sum(Stream *s, double *total, const Tensor *xs, int64_t count, SumOf what) {
    const char *name = what == SUM_SQUARES ? "gradient norm" : "sum of losses";
    Timer *timer = begin(s);
    s->run->add_sum(s, total, xs, count, what);
    end(s, timer, (OpTime){name, READING, list_bytes(xs, count)});
}

static void find_amax(Stream *s, Amax amax, Tensor x) {
    Timer *timer = begin(s);
    s->run->find_amax(s, amax, x);
    end(s, timer, (OpTime){"amax", READING, bytes(x)});
}

static void float8_cast(Stream *s, const Float8Cast *op) {
    Timer *timer = begin(s);
    s->run->float8_cast(s, op);
    double written = bytes(op->straight.codes) + bytes(op->transposed.codes);
    end(s, timer, (OpTime){"float8 cast", REWRITING, bytes(op->x) + written});
}

static void sum_rows(Stream *s, Gradient out, Tensor x) {
    Timer *timer = begin(s);
    s->run->sum_rows(s, out, x);
    end(s, timer, (OpTime){"sum of rows", READING, gradient_bytes(out) + bytes(x)});
}

static void embedding_forward(Stream *s, Tensor out, Tensor table, Tensor ids, Tensor addend) {
    Timer *timer = begin(s);
    s->run->embedding_forward(s, out, table, ids, addend);
    end(s, timer, (OpTime){"embedding forward", REWRITING, 2 * bytes(out) + bytes(addend)});
}

static void embedding_backward(Stream *s, Gradient dtable, Tensor dout, Tensor ids,
                               int32_t padding) {
    Timer *timer = begin(s);
    s->run->embedding_backward(s, dtable, dout, ids, padding);
    double of_table = dtable.accumulate ? 2 * bytes(dout) : bytes(dtable.tensor);
    end(s, timer, (OpTime){"embedding backward", REWRITING, of_table + bytes(dout)});
}

static void norm_forward(Stream *s, NormKind kind, Tensor out, Tensor stats, Tensor x,
                         Tensor weight, Tensor bias, float eps, Amax of_out) {
    Timer *timer = begin(s);
    s->run->norm_forward(s, kind, out, stats, x, weight, bias, eps, of_out);
    end(s, timer, (OpTime){"norm forward", REWRITING, bytes(out) + bytes(x)});
}

static void norm_backward(Stream *s, NormKind kind, Gradient dx, Gradient dweight, Gradient dbias,
                          Tensor dout, Tensor x, Tensor weight, Tensor stats) {
    Timer *timer = begin(s);
    s->run->norm_backward(s, kind, dx, dweight, dbias, dout, x, weight, stats);
    end(s, timer,
        (OpTime){"norm backward", REWRITING, gradient_bytes(dx) + bytes(dout) + bytes(x)});
}

static void head_norm_forward(Stream *s, NormKind kind, Tensor out, Tensor stats, Tensor x,
                              Tensor weight, float eps) {
    Timer *timer = begin(s);
    s->run->head_norm_forward(s, kind, out, stats, x, weight, eps);
    end(s, timer, (OpTime){"QK norm forward", REWRITING, bytes(out) + bytes(x)});
}

static void head_norm_backward(Stream *s, NormKind kind, Tensor dout, Gradient dweight, Tensor x,
                               Tensor weight, Tensor stats) {
    Timer *timer = begin(s);
    s->run->head_norm_backward(s, kind, dout, dweight, x, weight, stats);
    end(s, timer, (OpTime){"QK norm backward", REWRITING, 2 * bytes(dout) + bytes(x)});
}

static void activation_forward(Stream *s, Activation f, Tensor out, Tensor x, Tensor factor,
                               Amax of_out) {
    Timer *timer = begin(s);
    s->run->activation_forward(s, f, out, x, factor, of_out);
    end(s, timer, (OpTime){"activation forward", REWRITING, bytes(out) + bytes(x) + bytes(factor)});
}

static void activation_backward(Stream *s, Activation f, Tensor x, Tensor factor, Tensor dout,
                                Amax of_dx, Amax of_dfactor) {
    Timer *timer = begin(s);
    s->run->activation_backward(s, f, x, factor, dout, of_dx, of_dfactor);
    double moved = 2 * (bytes(x) + bytes(factor)) + bytes(dout);
    end(s, timer, (OpTime){"activation backward", REWRITING, moved});
}

static void rope(Stream *s, Tensor x, Tensor positions, Tensor table, float sign) {
    Timer *timer = begin(s);
    s->run->rope(s, x, positions, table, sign);
    end(s, timer, (OpTime){"RoPE", REWRITING, 2 * bytes(x)});
}

static void dropout(Stream *s, Tensor out, Tensor x, Tensor addend, Dropout which) {
    Timer *timer = begin(s);
    s->run->dropout(s, out, x, addend, which);
    const char *name = which.rate > 0 ? "dropout" : "residual sum";
    end(s, timer, (OpTime){name, REWRITING, bytes(out) + bytes(x) + bytes(addend)});
}

static void cross_entropy(Stream *s, Tensor losses, Tensor logits, Tensor targets, float scale) {
    Timer *timer = begin(s);
    s->run->cross_entropy(s, losses, logits, targets, scale);
    end(s, timer, (OpTime){"cross-entropy", REWRITING, 2 * bytes(logits)});
}

static double moment_bytes(const Moment *moment) {
    return bytes(moment->values) + bytes(moment->scales);
}

static void adam_update(Stream *s, const AdamTensor *tensors, int64_t count, const AdamStep *step) {
    double moved = 0;
    for (const AdamTensor *t = tensors; t < tensors + count; t++)
        moved += bytes(t->grad) + 2 * (bytes(t->weight) + bytes(t->remainder)) +
                 2 * (moment_bytes(&t->m) + moment_bytes(&t->v) + moment_bytes(&t->v_max));
    Timer *timer = begin(s);
    s->run->adam_update(s, tensors, count, step);
    end(s, timer, (OpTime){"update", REWRITING, moved});
}

static void scale(Stream *s, Tensor out, Tensor x, float factor, const double *squares) {
    Timer *timer = begin(s);
    s->run->scale(s, out, x, factor, squares);
    end(s, timer, (OpTime){"scale", REWRITING, bytes(out) + bytes(x)});
}

static void mirror(Stream *s, Tensor x) {
    Timer *timer = begin(s);
    s->run->mirror(s, x);
    end(s, timer, (OpTime){"mirror", REWRITING, bytes(x)});
}

static void sum_factored_stats(Stream *s, FactoredStats factored, Tensor grad, int64_t first,
                               const double *squares) {
    Timer *timer = begin(s);
    s->run->sum_factored_stats(s, factored, grad, first, squares);
    end(s, timer, (OpTime){"factored statistics", READING, bytes(grad)});
}

static void muon_look_ahead(Stream *s, const AdamTensor *t, const AdamStep *step) {
    Timer *timer = begin(s);
    s->run->muon_look_ahead(s, t, step);
    end(s, timer, (OpTime){"update", REWRITING, 2 * (bytes(t->grad) + moment_bytes(&t->m))});
}

static void muon_descend(Stream *s, const AdamTensor *t, const AdamStep *step) {
    double moved = bytes(t->grad) + 2 * (bytes(t->weight) + bytes(t->remainder));
    Timer *timer = begin(s);
    s->run->muon_descend(s, t, step);
    end(s, timer, (OpTime){"update", REWRITING, moved});
}

static void tensor_scaled_decode(Stream *s, const TensorScaledMoment *w) {
    Timer *timer = begin(s);
    s->run->tensor_scaled_decode(s, w);
    end(s, timer,
        (OpTime){"state to and from floats", REWRITING, bytes(w->x) + moment_bytes(&w->moment)});
}

static void tensor_scaled_encode(Stream *s, const TensorScaledMoment *w, const float *amax,
                                 const double *squares) {
    Timer *timer = begin(s);
    s->run->tensor_scaled_encode(s, w, amax, squares);
    end(s, timer,
        (OpTime){"state to and from floats", REWRITING, bytes(w->x) + moment_bytes(&w->moment)});
}

/* Kernels that no training step calls are left unwrapped. */
static void attach(Timer *timer, Profile *profile, Stream *s) {
    *timer = (Timer){.timed = *s->run, .real = s->run, .profile = profile};
    Kernels *k = &timer->timed;
    k->matmul = matmul;
    k->float8_matmul = float8_matmul;
    k->attention_forward = attention_forward;
    k->attention_backward = attention_backward;
    k->convert = convert;
    k->convert_all = convert_all;
    k->add_sum = add_sum;
    k->find_amax = find_amax;
    k->float8_cast = float8_cast;
    k->sum_rows = sum_rows;
    k->embedding_forward = embedding_forward;
    k->embedding_backward = embedding_backward;
    k->norm_forward = norm_forward;
    k->norm_backward = norm_backward;
    k->head_norm_forward = head_norm_forward;
    k->head_norm_backward = head_norm_backward;
    k->activation_forward = activation_forward;
    k->activation_backward = activation_backward;
    k->rope = rope;
    k->dropout = dropout;
    k->cross_entropy = cross_entropy;
    k->scale = scale;
    k->mirror = mirror;
    k->sum_factored_stats = sum_factored_stats;
    k->adam_update = adam_update;
    k->muon_look_ahead = muon_look_ahead;
    k->muon_descend = muon_descend;
    k->tensor_scaled_decode = tensor_scaled_decode;
    k->tensor_scaled_encode = tensor_scaled_encode;
    s->run = k;
}

void profile_start(Profile *profile, const Model *model, const MuonScratch *muon) {
    const Params *params = model->params;
    *profile = (Profile){.model = model, .muon = muon};
    attach(&profile->on_device, profile, params->stream);
    if (params->master_stream != params->stream)
        attach(&profile->on_host, profile, params->master_stream);
}

void profile_stop(Profile *profile) {
    const Params *params = profile->model->params;
    params->stream->run = profile->on_device.real;
    if (params->master_stream != params->stream) params->master_stream->run = profile->on_host.real;
}
