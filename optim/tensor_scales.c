#include "optim/tensor_scales.h"

/* Runs the next statement for each wide `moment` of t, which is number `k`. */
#define EACH_TENSOR_SCALED(t)                                                                      \
    for (int k = 0; k < MOMENTS; k++)                                                              \
        for (const Moment *moment = (const Moment *[]){&(t)->m, &(t)->v, &(t)->v_max}[k];          \
             moment && is_tensor_scaled(moment); moment = NULL)

bool has_tensor_scales(const AdamTensor *t) {
    return is_tensor_scaled(&t->m) || is_tensor_scaled(&t->v) || is_tensor_scaled(&t->v_max);
}

void tensor_scales_plan_scratch(TensorScalesScratch *room, const AdamTensor *t, const Param *p) {
    EACH_TENSOR_SCALED(t) {
        room->floats[k].cols = size_max(room->floats[k].cols, p->share);
        room->largest.cols = size_max(room->largest.cols, moment->scales.cols);
    }
}

void tensor_scales_reserve(TensorScalesScratch *room, const Params *params, Memory *memory) {
    const char *name = "decoded state";
    Place home = params_master_place(params);
    if (room->largest.cols == 0) return;
    for (Tensor *x = room->floats; x < room->floats + MOMENTS; x++)
        memory_tensor(memory, x, name, home, USE_OTHER, DTYPE_F32, 1, x->cols);
    memory_tensor(memory, &room->largest, name, home, USE_OTHER, DTYPE_F32, 1, room->largest.cols);
    if (params->offload)
        memory_reserve(memory, &room->largest_on_device, name, PLACE_DEVICE, USE_OTHER,
                       tensor_bytes(room->largest));
}

static TensorScaledMoment shard_of(const Moment *moment, Tensor floats, const Param *p) {
    return (TensorScaledMoment){*moment, tensor_cols(floats, 0, p->master.cols), p->first,
                                moment->scales.cols > 1 ? param_cols(p) : 0};
}

AdamTensor tensor_scales_decode(const TensorScalesScratch *room, Params *params,
                                const AdamTensor *t, const Param *p) {
    AdamTensor opened = *t;
    Moment *moments[MOMENTS] = {&opened.m, &opened.v, &opened.v_max};
    EACH_TENSOR_SCALED(t) {
        TensorScaledMoment shard = shard_of(moment, room->floats[k], p);
        params->home->run->tensor_scaled_decode(params->home, &shard);
        *moments[k] = (Moment){STATE_F32, .values = shard.x};
    }
    return opened;
}

/* Of a piece of the matrix that starts at (row, col), in the order of the scales. */
static void find_in_piece(Stream *s, float *largest, const TensorScaledMoment *w, Tensor piece,
                          int64_t row, int64_t col) {
    for (int64_t c = 0; c < piece.cols; c += MIN_AMAX_COLS)
        s->run->find_amax(s,
                          w->cols == 0 ? (Amax){largest}
                                       : (Amax){NULL, largest + w->cols + row, largest + col + c},
                          tensor_cols(piece, c, size_min(MIN_AMAX_COLS, piece.cols - c)));
}

/* A shard is the end of a row, some whole rows, and the start of another. */
static void find_in_shard(Stream *s, float *largest, const TensorScaledMoment *w, int64_t cols) {
    s->device->zero(s, largest, tensor_bytes(w->moment.scales));
    for (int64_t done = 0; done < w->x.cols;) {
        int64_t at = w->first + done, col = at % cols, left = w->x.cols - done;
        Tensor piece =
            tensor_make(tensor_at(w->x, 0, done), DTYPE_F32,
                        col == 0 ? size_max(left / cols, 1) : 1, size_min(cols - col, left));
        find_in_piece(s, largest, w, piece, at / cols, col);
        done += tensor_count(piece);
    }
}

bool tensor_scales_encode(const TensorScalesScratch *room, Params *params, const AdamTensor *t,
                          const Param *p, const AdamStep *step, Error *err) {
    Stream *home = params->home;
    EACH_TENSOR_SCALED(t) {
        TensorScaledMoment shard = shard_of(moment, room->floats[k], p);
        CommBuffer largest = {room->largest.data, NULL, moment->scales.cols, OF_F32};
        find_in_shard(home, largest.own, &shard, param_cols(p));
        if (!p->replicated &&
            !params_combine(params, ALL_REDUCE_MAX, largest, room->largest_on_device, err))
            return false;
        home->run->tensor_scaled_encode(home, &shard, largest.own, step->grad_squares);
    }
    return true;
}

int64_t tensor_scales_traffic(const Params *params, const AdamTensor *t, const Param *p) {
    int64_t bytes = 0;
    EACH_TENSOR_SCALED(t)
    bytes += collective_bytes(&params->mesh.shards, ALL_REDUCE_MAX,
                              &(CommBuffer){.count = moment->scales.cols, .elements = OF_F32}, 1);
    return p->replicated ? 0 : bytes;
}
