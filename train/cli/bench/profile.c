#include "train/cli/bench/profile.h"

#include "base/machine.h"
#include "base/text.h"

int64_t laps_add(Lap *laps, int64_t count, Lap lap) {
    for (Lap *like = laps; like < laps + count; like++) {
        if (!text_is(like->name, lap.name) || like->at_home != lap.at_home || like->m != lap.m ||
            like->n != lap.n || like->k != lap.k)
            continue;
        like->calls += lap.calls;
        like->seconds += lap.seconds;
        like->work += lap.work;
        return count;
    }
    assert(count < MOST_LAPS);
    laps[count] = lap;
    return count + 1;
}

/* A failure stays with the device, which reports it again when the step ends. */
static double time_when_idle(Stream *s) {
    Error kept;
    if (!s->device->is_host) (void)s->device->synchronize(s, &kept);
    return machine_seconds();
}

/* Between these two the stream has its real kernels, which may call one another. */
static Tap *begin(Stream *s) {
    Tap *tap = (Tap *)s->run;
    s->run = tap->real;
    tap->began = time_when_idle(s);
    return tap;
}

static void end(Stream *s, Tap *tap, Lap lap) {
    Profile *profile = tap->profile;
    lap.seconds = time_when_idle(s) - tap->began;
    lap.calls = 1;
    lap.at_home = tap == &profile->at_home;
    profile->count = laps_add(profile->laps, profile->count, lap);
    s->run = &tap->timed;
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

static Lap product(const char *name, Tensor out, int64_t depth) {
    double work = 2 * (double)tensor_count(out) * (double)depth;
    return (Lap){name, ARITHMETIC, work, out.rows, out.cols, depth};
}

/* See model/layers.c: only a weight's gradient transposes `a`, and the input's gradient reads the
 * weight the other way from the forward pass. */
static const char *name_of_matmul(const Profile *profile, const Matmul *op) {
    const Model *model = profile->model;
    const Muon *muon = profile->muon;
    const void *logits = model->logits.data, *out = op->out.data;
    if (out == muon->x.data || out == muon->next_x.data || out == muon->gram.data ||
        out == muon->polynomial.data)
        return "Muon's products";
    if (out == logits) return "head forward";
    if (op->a.data == logits || op->b.data == logits)
        return op->transpose_a ? "head weight gradient" : "head input gradient";
    if (op->transpose_a) return "matmul weight gradient";
    bool forward = op->transpose_b == family_of(&model->shape)->transposed;
    return forward ? "matmul forward" : "matmul input gradient";
}

static void matmul(Stream *s, const Matmul *op) {
    Tap *tap = begin(s);
    s->run->matmul(s, op);
    const char *name = name_of_matmul(tap->profile, op);
    end(s, tap, product(name, op->out, op->transpose_a ? op->a.rows : op->a.cols));
}

static void float8_matmul(Stream *s, const Float8Matmul *op) {
    Tap *tap = begin(s);
    s->run->float8_matmul(s, op);
    end(s, tap, product("float8 matmul", op->out, op->a.codes.cols));
}

/* Of the scores, or of the weighted values, over the keys that a query sees. Backward has four
 * such products; finding the scores again is its own affair, and does not count. */
static double attention_product(const Attention *op) {
    double keys = (double)op->k.rows / (double)op->batch;
    return 2 * (double)tensor_count(op->q) * (op->bidirectional ? keys : keys / 2);
}

static void attention_forward(Stream *s, const Attention *op) {
    Tap *tap = begin(s);
    s->run->attention_forward(s, op);
    end(s, tap, (Lap){"attention forward", ARITHMETIC, 2 * attention_product(op)});
}

static void attention_backward(Stream *s, const AttentionGradients *grads, const Attention *op) {
    Tap *tap = begin(s);
    s->run->attention_backward(s, grads, op);
    end(s, tap, (Lap){"attention backward", ARITHMETIC, 4 * attention_product(op)});
}

static void convert(Stream *s, Tensor out, Tensor x) {
    Tap *tap = begin(s);
    s->run->convert(s, out, x);
    end(s, tap, (Lap){"convert", REWRITING, bytes(out) + bytes(x)});
}

static void convert_all(Stream *s, const Tensor *outs, const Tensor *xs, int64_t count) {
    Tap *tap = begin(s);
    s->run->convert_all(s, outs, xs, count);
    end(s, tap, (Lap){"convert", REWRITING, list_bytes(outs, count) + list_bytes(xs, count)});
}

static void add_sum(Stream *s, double *total, const Tensor *xs, int64_t count, SumOf what) {
    const char *name = what == SUM_SQUARES ? "gradient norm" : "sum of losses";
    Tap *tap = begin(s);
    s->run->add_sum(s, total, xs, count, what);
    end(s, tap, (Lap){name, READING, list_bytes(xs, count)});
}

static void find_amax(Stream *s, Amax largest, Tensor x) {
    Tap *tap = begin(s);
    s->run->find_amax(s, largest, x);
    end(s, tap, (Lap){"largest magnitudes", READING, bytes(x)});
}

static void float8_cast(Stream *s, const Float8Cast *op) {
    Tap *tap = begin(s);
    s->run->float8_cast(s, op);
    double written = bytes(op->straight.codes) + bytes(op->transposed.codes);
    end(s, tap, (Lap){"float8 cast", REWRITING, bytes(op->x) + written});
}

static void sum_rows(Stream *s, Gradient out, Tensor x) {
    Tap *tap = begin(s);
    s->run->sum_rows(s, out, x);
    end(s, tap, (Lap){"sum of rows", READING, gradient_bytes(out) + bytes(x)});
}

static void embedding_forward(Stream *s, Tensor out, Tensor table, Tensor ids, Tensor addend) {
    Tap *tap = begin(s);
    s->run->embedding_forward(s, out, table, ids, addend);
    end(s, tap, (Lap){"embedding forward", REWRITING, 2 * bytes(out) + bytes(addend)});
}

static void embedding_backward(Stream *s, Gradient dtable, Tensor dout, Tensor ids,
                               int32_t padding) {
    Tap *tap = begin(s);
    s->run->embedding_backward(s, dtable, dout, ids, padding);
    double of_table = dtable.accumulate ? 2 * bytes(dout) : bytes(dtable.tensor);
    end(s, tap, (Lap){"embedding backward", REWRITING, of_table + bytes(dout)});
}

static void norm_forward(Stream *s, NormKind kind, Tensor out, Tensor stats, Tensor x,
                         Tensor weight, Tensor bias, float eps, Amax of_out) {
    Tap *tap = begin(s);
    s->run->norm_forward(s, kind, out, stats, x, weight, bias, eps, of_out);
    end(s, tap, (Lap){"norm forward", REWRITING, bytes(out) + bytes(x)});
}

static void norm_backward(Stream *s, NormKind kind, Gradient dx, Gradient dweight, Gradient dbias,
                          Tensor dout, Tensor x, Tensor weight, Tensor stats) {
    Tap *tap = begin(s);
    s->run->norm_backward(s, kind, dx, dweight, dbias, dout, x, weight, stats);
    end(s, tap, (Lap){"norm backward", REWRITING, gradient_bytes(dx) + bytes(dout) + bytes(x)});
}

static void activation_forward(Stream *s, Activation f, Tensor out, Tensor x, Tensor factor,
                               Amax of_out) {
    Tap *tap = begin(s);
    s->run->activation_forward(s, f, out, x, factor, of_out);
    end(s, tap, (Lap){"activation forward", REWRITING, bytes(out) + bytes(x) + bytes(factor)});
}

static void activation_backward(Stream *s, Activation f, Tensor x, Tensor factor, Tensor dout,
                                Amax of_dx, Amax of_dfactor) {
    Tap *tap = begin(s);
    s->run->activation_backward(s, f, x, factor, dout, of_dx, of_dfactor);
    double moved = 2 * (bytes(x) + bytes(factor)) + bytes(dout);
    end(s, tap, (Lap){"activation backward", REWRITING, moved});
}

static void rope(Stream *s, Tensor x, Tensor positions, Tensor angles, float turn) {
    Tap *tap = begin(s);
    s->run->rope(s, x, positions, angles, turn);
    end(s, tap, (Lap){"rotate", REWRITING, 2 * bytes(x)});
}

static void dropout(Stream *s, Tensor out, Tensor x, Tensor addend, Dropout which) {
    Tap *tap = begin(s);
    s->run->dropout(s, out, x, addend, which);
    end(s, tap, (Lap){"dropout", REWRITING, bytes(out) + bytes(x) + bytes(addend)});
}

static void cross_entropy(Stream *s, Tensor losses, Tensor logits, Tensor targets, float scale) {
    Tap *tap = begin(s);
    s->run->cross_entropy(s, losses, logits, targets, scale);
    end(s, tap, (Lap){"cross-entropy", REWRITING, 2 * bytes(logits)});
}

static double moment_bytes(const Moment *moment) {
    return bytes(moment->values) + bytes(moment->scales);
}

static void adam_update(Stream *s, const AdamTensor *tensors, int64_t count, const AdamStep *step) {
    double moved = 0;
    for (const AdamTensor *t = tensors; t < tensors + count; t++)
        moved += bytes(t->grad) + 2 * (bytes(t->weight) + bytes(t->remainder)) +
                 2 * (moment_bytes(&t->m) + moment_bytes(&t->v) + moment_bytes(&t->v_max));
    Tap *tap = begin(s);
    s->run->adam_update(s, tensors, count, step);
    end(s, tap, (Lap){"update", REWRITING, moved});
}

static void scale(Stream *s, Tensor out, Tensor x, float factor, const double *squares) {
    Tap *tap = begin(s);
    s->run->scale(s, out, x, factor, squares);
    end(s, tap, (Lap){"scale", REWRITING, bytes(out) + bytes(x)});
}

static void sum_factored_stats(Stream *s, FactoredStats factored, Tensor grad, int64_t first,
                               const double *squares) {
    Tap *tap = begin(s);
    s->run->sum_factored_stats(s, factored, grad, first, squares);
    end(s, tap, (Lap){"margins", READING, bytes(grad)});
}

static void muon_look_ahead(Stream *s, const AdamTensor *t, const AdamStep *step) {
    Tap *tap = begin(s);
    s->run->muon_look_ahead(s, t, step);
    end(s, tap, (Lap){"update", REWRITING, 2 * (bytes(t->grad) + moment_bytes(&t->m))});
}

static void muon_descend(Stream *s, const AdamTensor *t, const AdamStep *step) {
    double moved = bytes(t->grad) + 2 * (bytes(t->weight) + bytes(t->remainder));
    Tap *tap = begin(s);
    s->run->muon_descend(s, t, step);
    end(s, tap, (Lap){"update", REWRITING, moved});
}

static void tensor_scaled_decode(Stream *s, const TensorScaledMoment *w) {
    Tap *tap = begin(s);
    s->run->tensor_scaled_decode(s, w);
    end(s, tap,
        (Lap){"state to and from floats", REWRITING, bytes(w->x) + moment_bytes(&w->moment)});
}

static void tensor_scaled_encode(Stream *s, const TensorScaledMoment *w, const float *largest,
                                 const double *squares) {
    Tap *tap = begin(s);
    s->run->tensor_scaled_encode(s, w, largest, squares);
    end(s, tap,
        (Lap){"state to and from floats", REWRITING, bytes(w->x) + moment_bytes(&w->moment)});
}

/* What no step calls is left as it is. */
static void attach(Tap *tap, Profile *profile, Stream *s) {
    *tap = (Tap){.timed = *s->run, .real = s->run, .profile = profile};
    Kernels *k = &tap->timed;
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
    k->activation_forward = activation_forward;
    k->activation_backward = activation_backward;
    k->rope = rope;
    k->dropout = dropout;
    k->cross_entropy = cross_entropy;
    k->scale = scale;
    k->sum_factored_stats = sum_factored_stats;
    k->adam_update = adam_update;
    k->muon_look_ahead = muon_look_ahead;
    k->muon_descend = muon_descend;
    k->tensor_scaled_decode = tensor_scaled_decode;
    k->tensor_scaled_encode = tensor_scaled_encode;
    s->run = k;
}

void profile_start(Profile *profile, const Model *model, const Muon *muon) {
    const Params *params = model->params;
    *profile = (Profile){.model = model, .muon = muon};
    attach(&profile->on_device, profile, params->stream);
    if (params->home != params->stream) attach(&profile->at_home, profile, params->home);
}

void profile_stop(Profile *profile) {
    const Params *params = profile->model->params;
    params->stream->run = profile->on_device.real;
    if (params->home != params->stream) params->home->run = profile->at_home.real;
}
