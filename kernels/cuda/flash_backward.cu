/* Attention's backward pass on the tensor cores. Both kernels recompute
 *
 *     p = exp(score - lse)        ds = p * (keep * dp - expected_dp)
 *
 * and leave the scores' scale until their sums are complete. */
#include "kernels/cuda/flash_tiles.cuh"

/* A warp owns R rows: 32 if its sums then fit in registers, and else 16. A tile of the other side
 * has N rows. With 32, two blocks share an SM on any GPU for heads of up to 64. Heads of 256 take
 * 16, to stay within the 99 KiB of shared memory that the smallest GPUs allow. */

template <int R, int N>
DEVICE void apply_drops(Sums<R, N> &x, uint64_t drops, const AttentionJob &job) {
    if (job.op.dropout.rate == 0) return;
    EACH(i, R / 8)
        EACH(j, N / 4) x.at(i, j) *= is_dropped<R>(drops, i, j) ? 0 : job.keep_scale;
}

template <int D, int R, int N> struct QueryTiles {
    Row<D> q[WARPS * R], dout[WARPS * R], k[2][N], v[2][N];
};

/* The softmax statistics of a lane's queries. lse is in base 2. */
template <int R> struct QueryStats { float lse[R / 8], expected_dp[R / 8]; };

DEVICE float add_dot(float sum, Chunk a, Chunk b) {
    const uint32_t left[] = {a.x, a.y, a.z, a.w}, right[] = {b.x, b.y, b.z, b.w};
    EACH(k, CHUNK)
        sum = fmaf(bf16_to_float((uint16_t)(left[k / 2] >> k % 2 * 16)),
                   bf16_to_float((uint16_t)(right[k / 2] >> k % 2 * 16)), sum);
    return sum;
}

/* Also leaves expected_dp in the workspace. Rows past the end repeat the last. */
template <int R, int D> DEVICE QueryStats<R> query_stats(const AttentionJob &job, Corner at) {
    Rows out = query_rows(job, job.op.out, at.head);
    Rows dout = query_rows(job, job.grads.dout, at.head);
    QueryStats<R> stats = {};
    EACH(i, R / 8) {
        int query = min(at.query + lane_row(i), job.mask.queries - 1);
        stats.lse[i] = lse_at(job, at.head, query) * LOG2_E;
        EACH(k, D / CHUNK / QUAD) {
            int chunk = k * QUAD + lane_number() % QUAD, real = min(chunk, job.size / CHUNK - 1);
            float dot = add_dot(0, *chunk_at(out, query, real), *chunk_at(dout, query, real));
            stats.expected_dp[i] += chunk == real ? dot : 0;
        }
    }
    EACH(i, R / 8) {
        int query = at.query + lane_row(i);
        stats.expected_dp[i] = across_warp(stats.expected_dp[i], Sum(), QUAD);
        if (query < job.mask.queries && lane_number() % QUAD == 0)
            expected_dp_at(job, at.head, query) = stats.expected_dp[i];
    }
    return stats;
}

template <int D, int R, int N>
static __global__ void __launch_bounds__(THREADS, 2) flash_queries(AttentionJob job) {
    QueryTiles<D, R, N> &shared = *(QueryTiles<D, R, N> *)shared_memory();
    Task task = begin_task(job, job.heads);
    int first = task.tile * WARPS * R;
    if (first >= job.mask.queries) return;
    Range keys = mask_keys(job.mask, first, WARPS * R);
    Corner at = {task.sequence, task.head, first + warp_number() * R, keys.first};
    int warp_end = at.query < job.mask.queries ? mask_keys(job.mask, at.query, R).end : 0;
    Rows k = key_rows(job, job.op.k, at.head / job.group);
    Rows v = key_rows(job, job.op.v, at.head / job.group);
    start_fetch(shared.q, query_rows(job, job.op.q, at.head), first);
    start_fetch(shared.dout, query_rows(job, job.grads.dout, at.head), first);
    start_fetch(shared.k[0], k, at.key);
    start_fetch(shared.v[0], v, at.key);
    QueryStats<R> stats = query_stats<R, D>(job, at);
    finish_fetches();

    OwnRows<R, D, D <= 128> q, dout;
    take_rows(q, shared.q);
    take_rows(dout, shared.dout);
    Sums<R, D> dq = {};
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
            EACH(j, N / 4)
                EACH(i, R / 8)
                    p.at(i, j) = fast_exp2(fmaf(p.at(i, j), job.scale_base_2, -stats.lse[i]));
            Sums<R, N> ds = dot_rows<N>(dout, shared.v[now]);
            apply_drops(ds, drops, job);
            EACH(j, N / 4)
                EACH(i, R / 8) ds.at(i, j) = p.at(i, j) * (ds.at(i, j) - stats.expected_dp[i]);
            mix_rows(dq, rounded(ds), shared.k[now]);
        }
        finish_fetches();
    }
    if (at.query >= job.mask.queries) return;
    EACH(i, R / 8) scale_row(dq, i, job.scale);
    store_rows(query_rows(job, job.grads.dq, at.head), at.query, dq, q.rows);
}

/* From here on scores are transposed: a row is a key, and a column a query. */
enum { LSE, EXPECTED_DP };

template <int D, int N> struct QueryTile {
    Row<D> q[N], dout[N];
    float stats[2][WARP];
};

template <int D, int R, int N> struct KeyTiles {
    Row<D> k[WARPS * R], v[WARPS * R];
    QueryTile<D, N> queries[2];
};

/* Starts to fetch the tile at `at`. The statistics are too scattered for copy_async, so they pass
 * through a register, which this returns: the first warp carries lse, and the second
 * expected_dp. */
template <int D, int N>
DEVICE float start_queries(QueryTile<D, N> &tile, const AttentionJob &job, Corner at) {
    start_fetch(tile.q, query_rows(job, job.op.q, at.head), at.query);
    start_fetch(tile.dout, query_rows(job, job.grads.dout, at.head), at.query);
    int row = min(lane_number(), job.mask.queries - 1 - at.query);
    const float *lse = &lse_at(job, at.head, at.query) + row * job.op.lse.stride;
    const float *expected_dp = &expected_dp_at(job, at.head, at.query) + row;
    return *(warp_number() == LSE ? lse : expected_dp);
}

/* Stores lse in base 2. Past the end it is infinite, which makes p zero. */
template <int D, int N>
DEVICE void finish_queries(QueryTile<D, N> &tile, float stat, const AttentionJob &job, Corner at) {
    int which = warp_number();
    if (which == LSE) stat = at.query + lane_number() < job.mask.queries ? stat * LOG2_E : INFINITY;
    if (which <= EXPECTED_DP) tile.stats[which][lane_number()] = stat;
    finish_fetches();
}

/* A key may be from `least` to `most` positions ahead of its query. One unsigned comparison tests
 * both bounds, since two would spill registers. Rows past the last key need no mask: they reach
 * only rows of dk and dv that are not stored. */
template <int R, int N>
DEVICE void hide_queries(Sums<R, N> &scores, const AttentionJob &job, Corner at) {
    int ahead = at.key - at.query, least = job.mask.window_offset, most = job.mask.offset;
    if (ahead + R - 1 <= most && ahead - (N - 1) >= least) return;
    int from_least = ahead + lane_row(0) - lane_col(0) - least;
    EACH(i, R / 8)
        EACH(j, N / 4)
            if ((unsigned)(from_least + row_offset(i) - col_offset(j)) > (unsigned)(most - least))
                scores.at(i, j) = -INFINITY;
}

/* Applies the dropout mask. The factor 1 / (1 - rate) is applied to dv at the end. */
template <int R, int N> DEVICE void clear_drops(Weights<R, N> &p, uint64_t drops) {
    EACH(i, R / 8)
        EACH(j, N / 4)
            if (is_dropped<R>(drops, i, j)) p.pair(i, j - j % 2) &= j % 2 ? 0x0000ffff : 0xffff0000;
}

/* Two sets of sums leave no registers in which to hold k and v, and have at most 128 columns. A
 * wider head is cut into slabs of columns, and each has a block that computes the scores anew. */
template <int D> constexpr int SLAB = D < 128 ? D : 128;

template <int D, int R> struct OwnKeys {
    OwnRows<R, D, false> k, v;
    Sums<R, SLAB<D>> dk, dv;
    int col; /* the slab's first */
};

template <int D, int R, int N>
DEVICE void add_queries(OwnKeys<D, R> &own, QueryTile<D, N> &tile, const AttentionJob &job,
                        Corner at) {
    uint64_t drops = find_drops<R, N>(job, at, true);
    Sums<R, N> p = dot_rows<N>(own.k, tile.q);
    hide_queries(p, job, at);
    EACH(j, N / 4)
        EACH(i, R / 8)
            p.at(i, j) =
                fast_exp2(fmaf(p.at(i, j), job.scale_base_2, -tile.stats[LSE][lane_col(j)]));
    Sums<R, N> ds = dot_rows<N>(own.v, tile.dout);
    apply_drops(ds, drops, job);
    EACH(j, N / 4)
        EACH(i, R / 8)
            ds.at(i, j) = p.at(i, j) * (ds.at(i, j) - tile.stats[EXPECTED_DP][lane_col(j)]);
    Weights<R, N> kept = rounded(p);
    mix_rows(own.dk, rounded(ds), tile.q, own.col);
    if (job.op.dropout.rate > 0) clear_drops(kept, drops);
    mix_rows(own.dv, kept, tile.dout, own.col);
}

template <int R, int W, int D>
DEVICE void store_slab(Rows to, int first, int col, Sums<R, W> &x, Row<D> *spare) {
    to.data += (uint32_t)col * 2, to.size -= col;
    store_rows(to, first, x, (Row<W> *)spare);
}

template <int D, int R, int N>
static __global__ void __launch_bounds__(THREADS, 2) flash_keys(AttentionJob job) {
    KeyTiles<D, R, N> &shared = *(KeyTiles<D, R, N> *)shared_memory();
    Task task = begin_task(job, job.heads / job.group);
    int last_tile = (job.max_keys - 1) / (WARPS * R), slabs = D / SLAB<D>;
    int first = (last_tile - task.tile / slabs) * WARPS * R; /* the earliest keys have most work */
    if (first >= job.mask.keys) return;
    Range queries = mask_queries(job.mask, first, WARPS * R);
    int end_head = (task.head + 1) * job.group;
    Corner at = {task.sequence, task.head * job.group, queries.first, first + warp_number() * R};

    start_fetch(shared.k, key_rows(job, job.op.k, task.head), first);
    start_fetch(shared.v, key_rows(job, job.op.v, task.head), first);
    finish_queries(shared.queries[0], start_queries(shared.queries[0], job, at), job, at);

    OwnKeys<D, R> own = {};
    own.col = task.tile % slabs * SLAB<D>;
    take_rows(own.k, shared.k);
    take_rows(own.v, shared.v);
    for (int now = 0; at.head < end_head; now ^= 1) {
        Corner next = at;
        next.query += N;
        if (next.query >= queries.end) next.query = queries.first, next.head++;
        /* The last tile is fetched again for nothing, which takes fewer registers than a branch. */
        float stat = start_queries(shared.queries[now ^ 1], job, next.head < end_head ? next : at);
        if (range_meets(mask_keys(job.mask, at.query, N), at.key, R))
            add_queries(own, shared.queries[now], job, at);
        finish_queries(shared.queries[now ^ 1], stat, job, next);
        at = next;
    }
    if (at.key >= job.mask.keys) return;
    EACH(i, R / 8) scale_row(own.dk, i, job.scale);
    EACH(i, R / 8) scale_row(own.dv, i, job.keep_scale);
    store_slab(key_rows(job, job.grads.dk, task.head), at.key, own.col, own.dk, own.k.rows);
    store_slab(key_rows(job, job.grads.dv, task.head), at.key, own.col, own.dv, own.v.rows);
}

template <int D, int R, int N> static void launch_backward(Stream *s, const AttentionJob &job) {
    launch(s, "flash_queries", flash_queries<D, R, N>,
           flash_grid(job, job.heads, job.max_queries, R, sizeof(QueryTiles<D, R, N>)), job);
    Grid keys = flash_grid(job, job.heads / job.group, job.max_keys, R, sizeof(KeyTiles<D, R, N>));
    keys.blocks *= D / SLAB<D>;
    launch(s, "flash_keys", flash_keys<D, R, N>, keys, job);
}

void flash_attention_backward(Stream *s, const AttentionJob &job) {
    if (job.size <= 32)
        launch_backward<32, 32, 32>(s, job);
    else if (job.size <= 64)
        launch_backward<64, 32, 32>(s, job);
    else if (job.size <= 128)
        launch_backward<128, 16, 32>(s, job);
    else
        launch_backward<256, 16, 16>(s, job);
}
