/* Attention's forward pass on the tensor cores, by FlashAttention-2's method (Dao, 2023). */
#include "kernels/cuda/flash_tiles.cuh"

/* A warp owns R queries and takes N keys at a time. With 32 queries, each load of keys or values
 * feeds four multiplications, where 16 would leave the tensor cores waiting for shared memory.
 * But with heads of 256, the registers hold the sums of only 16. */
template <int D, int R, int N> struct ForwardTiles { Row<D> q[WARPS * R], k[2][N], v[2][N]; };

/* The online softmax of a lane's rows, in base 2. Weights are relative to the highest score so far.
 * The lanes of a quad share their maxima, but each totals only its own columns until the end. */
template <int R> struct Softmax { float row_max[R / 8], total[R / 8]; };

/* When a tile raises a row's maximum, the sums so far are rescaled to match. */
template <int R, int N, int D>
DEVICE void raise_maxima(Softmax<R> &softmax, Sums<R, D> &out, Sums<R, N> &dots, float scale) {
    EACH(i, R / 8) {
        float highest = dots.at(i, 0);
        EACH(j, N / 4 - 1) highest = fmaxf(highest, dots.at(i, j + 1));
        float row_max = fmaxf(softmax.row_max[i], across_warp(highest, Max(), QUAD) * scale);
        float rescale = fast_exp2(softmax.row_max[i] - row_max);
        softmax.row_max[i] = row_max;
        softmax.total[i] *= rescale;
        scale_row(out, i, rescale);
    }
}

/* Adds a score's weight to the total, and returns it. */
template <int R> DEVICE float weigh(Softmax<R> &softmax, int i, float dot, float scale) {
    float weight = fast_exp2(fmaf(dot, scale, -softmax.row_max[i]));
    softmax.total[i] += weight;
    return weight;
}

/* A dropped weight still counts in the total. Counting it here and then hiding its score leaves no
 * branch between the exponentials and the matmul that follows, so those can overlap. */
template <int R, int N>
DEVICE void drop_scores(Softmax<R> &softmax, Sums<R, N> &dots, uint64_t drops, float scale) {
    EACH(i, R / 8)
        EACH(j, N / 4) {
            bool dropped = is_dropped<R>(drops, i, j);
            weigh(softmax, i, dropped ? dots.at(i, j) : -INFINITY, scale);
            if (dropped) dots.at(i, j) = -INFINITY;
        }
}

/* Divides by the totals and stores lse. A total lies between about 1 and the number of keys, where
 * the hardware's division and logarithm are good to a few roundoffs. */
template <int R, int D>
DEVICE void finish_softmax(Sums<R, D> &out, const Softmax<R> &softmax, const AttentionJob &job,
                           Corner at) {
    EACH(i, R / 8) {
        float total = across_warp(softmax.total[i], Sum(), QUAD);
        scale_row(out, i, __fdividef(job.keep_scale, total));
        int query = at.query + lane_row(i);
        if (query < job.mask.queries && lane_number() % QUAD == 0)
            lse_at(job, at.head, query) = (softmax.row_max[i] + __log2f(total)) * (float)M_LN2;
    }
}

template <int D, int R, int N, bool HELD>
static __global__ void __launch_bounds__(THREADS, 2) flash_forward(AttentionJob job) {
    ForwardTiles<D, R, N> &shared = *(ForwardTiles<D, R, N> *)shared_memory();
    Task task = begin_task(job, job.heads);
    int first = task.tile * WARPS * R;
    if (first >= job.mask.queries) return;
    Range keys = mask_keys(job.mask, first, WARPS * R);
    Corner at = {task.sequence, task.head, first + warp_number() * R, keys.first};
    int warp_end = at.query < job.mask.queries ? mask_keys(job.mask, at.query, R).end : 0;
    Rows k = key_rows(job, job.op.k, at.head / job.group);
    Rows v = key_rows(job, job.op.v, at.head / job.group);
    start_fetch(shared.q, query_rows(job, job.op.q, at.head), first);
    start_fetch(shared.k[0], k, at.key);
    start_fetch(shared.v[0], v, at.key);
    finish_fetches();

    OwnRows<R, D, HELD> q;
    take_rows(q, shared.q);
    Sums<R, D> out = {};
    Softmax<R> softmax = {};
    EACH(i, R / 8) softmax.row_max[i] = NO_MAXIMUM;
    for (int now = 0; at.key < keys.end; at.key += N, now ^= 1) {
        if (at.key + N < keys.end) {
            start_fetch(shared.k[now ^ 1], k, at.key + N);
            start_fetch(shared.v[now ^ 1], v, at.key + N);
        }
        if (at.key < warp_end && at.key + N > at.query + job.mask.window_offset) {
            uint64_t drops = find_drops<R, N>(job, at, false);
            Sums<R, N> p = dot_rows<N>(q, shared.k[now]);
            hide_keys(p, job, at);
            apply_window(p, job, at);
            raise_maxima(softmax, out, p, job.scale_base_2);
            if (job.op.dropout.rate > 0) drop_scores(softmax, p, drops, job.scale_base_2);
            EACH(j, N / 4)
                EACH(i, R / 8) p.at(i, j) = weigh(softmax, i, p.at(i, j), job.scale_base_2);
            mix_rows(out, rounded(p), shared.v[now]);
        }
        finish_fetches();
    }
    if (at.query >= job.mask.queries) return;
    finish_softmax(out, softmax, job, at);
    store_rows(query_rows(job, job.op.out, at.head), at.query, out, q.rows);
}

/* For heads of up to 64 the tiles take 48 KiB, so two blocks share an SM on any GPU. For heads of
 * 256 they take 96 KiB, and the smallest GPUs allow 99. */
template <int D, int R, int N, bool HELD>
static void launch_forward(Stream *s, const AttentionJob &job) {
    launch(s, "flash_forward", flash_forward<D, R, N, HELD>,
           flash_grid(job, job.heads, job.max_queries, R, sizeof(ForwardTiles<D, R, N>)), job);
}

void flash_attention_forward(Stream *s, const AttentionJob &job) {
    if (job.size <= 32)
        launch_forward<32, 32, 64, true>(s, job);
    else if (job.size <= 64)
        launch_forward<64, 32, 64, true>(s, job);
    else if (job.size <= 128)
        launch_forward<128, 32, 32, false>(s, job);
    else
        launch_forward<256, 16, 32, false>(s, job);
}
