/* Attention in fp32 arithmetic, for any dtype, head size and alignment, and at the end of this file
 * the choice between these kernels and the flash kernels.
 *
 * A tile is SPAN x SPAN. Each thread has ROWS x COLS of the tile in registers, and ACROSS
 * neighbouring lanes share the same rows. A head wider than SPAN is cut into slabs of columns: a
 * score sums over all slabs, and each slab of a result has a block of its own. */
#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/rows.cuh"

enum { SPAN = 64, ROWS = 4, COLS = 8, ACROSS = SPAN / COLS, THREADS = SPAN / ROWS * ACROSS };

/* The two operands of a matmul. A spare float4 puts eight successive rows in different banks. */
typedef float SharedTile[SPAN][SPAN + 4];
struct Operands {
    SharedTile a, b;
};

/* A thread's part of a tile. */
struct Patch {
    float at[ROWS][COLS];
};

DEVICE int own_row(int i) {
    return (int)threadIdx.x / ACROSS * ROWS + i;
}

/* In a tile of scores, a thread has every eighth column. */
DEVICE int score_col(int j) {
    return (int)threadIdx.x % ACROSS + j * ACROSS;
}

/* In a tile of a result, a thread has four neighbouring columns in each half. */
DEVICE int result_col(int j) {
    return (int)threadIdx.x % ACROSS * 4 + j % 4 + j / 4 * (SPAN / 2);
}

/* Up to SPAN rows of one head, from `position` on, in a tensor shaped like q or like k. */
DEVICE Tensor query_tile(const AttentionJob &job, const Tensor &t, int head, int position) {
    char *first = address(t, job.mask.first_query + position, (int64_t)head * job.size);
    return {first, t.dtype, min((int)SPAN, job.mask.queries - position), job.size, t.stride};
}

DEVICE Tensor key_tile(const AttentionJob &job, const Tensor &t, int head, int position) {
    char *first = address(t, job.mask.first_key + position, (int64_t)head * job.size);
    return {first, t.dtype, min((int)SPAN, job.mask.keys - position), job.size, t.stride};
}

/* One slab of `from`, with zeros beyond its edges. */
DEVICE void fetch(SharedTile &to, const Tensor &from, int slab) {
#pragma unroll 1
    for (int at = threadIdx.x * PACK; at < SPAN * SPAN; at += THREADS * PACK) {
        int row = at / SPAN, col = at % SPAN;
        Pack x = {};
        if (row < from.rows && slab + col < from.cols) x = load_pack(from, row, slab + col);
        *(float4 *)&to[row][col] = {x.at[0], x.at[1], x.at[2], x.at[3]};
        *(float4 *)&to[row][col + 4] = {x.at[4], x.at[5], x.at[6], x.at[7]};
    }
}

DEVICE float add_dot(float sum, float4 a, float4 b) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

/* a * b^T: every row of a with every row of b. */
DEVICE Patch dot_rows(const Tensor &a, const Tensor &b) {
    Operands &shared = *(Operands *)shared_memory();
    Patch dots = {};
    for (int slab = 0; slab < a.cols; slab += SPAN) {
        __syncthreads(); /* the last matmul is over */
        fetch(shared.a, a, slab);
        fetch(shared.b, b, slab);
        __syncthreads();
        int depth = own_row(0) < a.rows ? min((int)SPAN, (int)a.cols - slab) : 0;
#pragma unroll 1
        for (int d = 0; d < depth; d += 4) {
            float4 left[ROWS];
            EACH(i, ROWS) left[i] = *(const float4 *)&shared.a[own_row(i)][d];
            EACH(j, COLS) {
                float4 right = *(const float4 *)&shared.b[score_col(j)][d];
                EACH(i, ROWS) dots.at[i][j] = add_dot(dots.at[i][j], left[i], right);
            }
        }
    }
    return dots;
}

/* sums += weights * one slab of b, in the first `rows` rows. */
DEVICE void mix_rows(Patch &sums, int64_t rows, const Patch &weights, const Tensor &b, int slab) {
    Operands &shared = *(Operands *)shared_memory();
    __syncthreads();
    EACH(i, ROWS)
        EACH(j, COLS) shared.a[own_row(i)][score_col(j)] = weights.at[i][j];
    fetch(shared.b, b, slab);
    __syncthreads();
    int depth = own_row(0) < rows ? (int)b.rows : 0;
#pragma unroll 1
    for (int d = 0; d < depth; d += 4) {
        float4 left[ROWS];
        EACH(i, ROWS) left[i] = *(const float4 *)&shared.a[own_row(i)][d];
        EACH(half, 2) {
            if (half > 0 && b.cols - slab <= SPAN / 2) break;
            float4 r[4];
            EACH(k, 4) r[k] = *(const float4 *)&shared.b[d + k][result_col(4 * half)];
            EACH(i, ROWS) {
                float *sum = &sums.at[i][4 * half];
                sum[0] = add_dot(sum[0], left[i], {r[0].x, r[1].x, r[2].x, r[3].x});
                sum[1] = add_dot(sum[1], left[i], {r[0].y, r[1].y, r[2].y, r[3].y});
                sum[2] = add_dot(sum[2], left[i], {r[0].z, r[1].z, r[2].z, r[3].z});
                sum[3] = add_dot(sum[3], left[i], {r[0].w, r[1].w, r[2].w, r[3].w});
            }
        }
    }
}

/* Stores through shared memory, where a thread can read whole packs. */
DEVICE void store_slab(const Tensor &to, int slab, const Patch &x) {
    SharedTile &tile = ((Operands *)shared_memory())->a;
    __syncthreads();
    EACH(i, ROWS)
        EACH(j, COLS) tile[own_row(i)][result_col(j)] = x.at[i][j];
    __syncthreads();
#pragma unroll 1
    for (int at = threadIdx.x * PACK; at < to.rows * SPAN; at += THREADS * PACK) {
        Pack pack;
        EACH_OF_PACK
            pack.at[k] = tile[at / SPAN][at % SPAN + k];
        if (slab + at % SPAN < to.cols) store_pack(to, at / SPAN, slab + at % SPAN, pack);
    }
}

/* A block's task: SPAN rows from `first`, and one slab of their columns. */
struct Share {
    int sequence, head, first, slab;
};

DEVICE Share find_share(AttentionJob &job, int heads) {
    Task task = begin_task(job, heads);
    int slabs = (job.size + SPAN - 1) / SPAN;
    return {task.sequence, task.head, task.tile / slabs * SPAN, task.tile % slabs * SPAN};
}

/* Dropout's factors for the tile that starts at this query and key. The loop body is too long to
 * unroll, so it collects bits, which unlike registers can be indexed by a variable. */
DEVICE Patch keep_tile(const AttentionJob &job, int sequence, int head, int query, int key,
                       bool rows_are_keys) {
    uint32_t kept = ~0u;
    if (job.op.dropout.rate > 0) {
#pragma unroll 1
        for (int n = 0; n < ROWS * COLS; n++) {
            int row = own_row(n / COLS), col = score_col(n % COLS);
            uint64_t index = rows_are_keys
                                 ? dropout_index(job, sequence, head, query + col, key + row)
                                 : dropout_index(job, sequence, head, query + row, key + col);
            kept ^= (uint32_t)dropout_drops(job.op.dropout, index) << n;
        }
    }
    Patch factors;
    EACH(i, ROWS)
        EACH(j, COLS) factors.at[i][j] = kept >> (i * COLS + j) & 1 ? job.keep_scale : 0;
    return factors;
}

DEVICE float fast_exp(float x) {
    return fast_exp2(x * LOG2_E);
}

/* The online softmax: exponentials are relative to the highest score so far, and when a tile raises
 * that maximum, the sums so far are rescaled. */
static __global__ void __launch_bounds__(THREADS, 3) plain_forward(AttentionJob job) {
    Share own = find_share(job, job.heads);
    if (own.first >= job.mask.queries) return;
    Range keys = mask_keys(job.mask, own.first, SPAN);
    Tensor q = query_tile(job, job.op.q, own.head, own.first);
    Patch out = {};
    float row_max[ROWS], total[ROWS] = {};
    EACH(i, ROWS) row_max[i] = NO_MAXIMUM;
    for (int key = keys.first; key < keys.end; key += SPAN) {
        Patch p = dot_rows(q, key_tile(job, job.op.k, own.head / job.group, key));
        Patch kept = keep_tile(job, own.sequence, own.head, own.first, key, false);
        EACH(i, ROWS) {
            float old_max = row_max[i];
            EACH(j, COLS) {
                bool seen = mask_sees(job.mask, own.first + own_row(i), key + score_col(j));
                p.at[i][j] = seen ? p.at[i][j] * job.scale : -INFINITY;
                row_max[i] = fmaxf(row_max[i], p.at[i][j]);
            }
            row_max[i] = across_warp(row_max[i], Max(), ACROSS);
            float rescale = fast_exp(old_max - row_max[i]);
            total[i] *= rescale;
            EACH(j, COLS) {
                float weight = fast_exp(p.at[i][j] - row_max[i]);
                total[i] += weight;
                p.at[i][j] = weight * kept.at[i][j];
                out.at[i][j] *= rescale;
            }
        }
        mix_rows(out, q.rows, p, key_tile(job, job.op.v, own.head / job.group, key), own.slab);
    }
    EACH(i, ROWS) {
        float sum = across_warp(total[i], Sum(), ACROSS), inverse = 1 / sum;
        EACH(j, COLS) out.at[i][j] *= inverse;
        if (own.slab == 0 && score_col(0) == 0 && own_row(i) < q.rows)
            lse_at(job, own.head, own.first + own_row(i)) = row_max[i] + logf(sum);
    }
    store_slab(query_tile(job, job.op.out, own.head, own.first), own.slab, out);
}

/* The dot product of two rows, shared among ACROSS lanes; 0 for a row past the end. */
DEVICE float dot_row(const Tensor &a, const Tensor &b, int row) {
    float sum = 0;
#pragma unroll 1
    for (int col = score_col(0); col < a.cols && row < a.rows; col += ACROSS)
        sum = fmaf(load(a, row, col), load(b, row, col), sum);
    return across_warp(sum, Sum(), ACROSS);
}

static __global__ void __launch_bounds__(THREADS, 2) plain_queries(AttentionJob job) {
    Share own = find_share(job, job.heads);
    if (own.first >= job.mask.queries) return;
    Range keys = mask_keys(job.mask, own.first, SPAN);
    Tensor q = query_tile(job, job.op.q, own.head, own.first),
           dout = query_tile(job, job.grads.dout, own.head, own.first);
    float lse[ROWS], expected_dp[ROWS];
    EACH(i, ROWS) {
        int query = min(own.first + own_row(i), job.mask.queries - 1);
        lse[i] = lse_at(job, own.head, query);
        expected_dp[i] =
            dot_row(dout, query_tile(job, job.op.out, own.head, own.first), own_row(i));
        if (own.slab == 0 && score_col(0) == 0 && own_row(i) < q.rows)
            expected_dp_at(job, own.head, query) = expected_dp[i];
    }
    Patch dq = {};
    for (int key = keys.first; key < keys.end; key += SPAN) {
        Tensor k = key_tile(job, job.op.k, own.head / job.group, key);
        Patch scores = dot_rows(q, k),
              ds = dot_rows(dout, key_tile(job, job.op.v, own.head / job.group, key));
        Patch kept = keep_tile(job, own.sequence, own.head, own.first, key, false);
        EACH(i, ROWS)
            EACH(j, COLS) {
                bool seen = mask_sees(job.mask, own.first + own_row(i), key + score_col(j));
                float p = seen ? fast_exp(scores.at[i][j] * job.scale - lse[i]) : 0;
                ds.at[i][j] = p * (kept.at[i][j] * ds.at[i][j] - expected_dp[i]) * job.scale;
            }
        mix_rows(dq, q.rows, ds, k, own.slab);
    }
    store_slab(query_tile(job, job.grads.dq, own.head, own.first), own.slab, dq);
}

/* Here the tiles are transposed: a row is a key. */
static __global__ void __launch_bounds__(THREADS, 2) plain_keys(AttentionJob job) {
    Share own = find_share(job, job.heads / job.group);
    own.first = (job.max_keys - 1) / SPAN * SPAN - own.first; /* the first keys have most work */
    if (own.first >= job.mask.keys) return;
    Range queries = mask_queries(job.mask, own.first, SPAN);
    Tensor k = key_tile(job, job.op.k, own.head, own.first);
    Tensor v = key_tile(job, job.op.v, own.head, own.first);
    Patch dk = {}, dv = {};
    for (int head = own.head * job.group; head < (own.head + 1) * job.group; head++) {
        for (int first = queries.first; first < queries.end; first += SPAN) {
            Tensor q = query_tile(job, job.op.q, head, first);
            Tensor dout = query_tile(job, job.grads.dout, head, first);
            Patch p = dot_rows(k, q), ds = dot_rows(v, dout);
            Patch kept = keep_tile(job, own.sequence, head, first, own.first, true);
            EACH(j, COLS) {
                int query = min(first + score_col(j), job.mask.queries - 1);
                float lse = lse_at(job, head, query);
                float expected_dp = expected_dp_at(job, head, query);
                EACH(i, ROWS) {
                    bool seen =
                        score_col(j) < q.rows && mask_sees(job.mask, query, own.first + own_row(i));
                    float all = seen ? fast_exp(p.at[i][j] * job.scale - lse) : 0;
                    p.at[i][j] = all * kept.at[i][j];
                    ds.at[i][j] = all * (kept.at[i][j] * ds.at[i][j] - expected_dp) * job.scale;
                }
            }
            mix_rows(dv, k.rows, p, dout, own.slab);
            mix_rows(dk, k.rows, ds, q, own.slab);
        }
    }
    store_slab(key_tile(job, job.grads.dk, own.head, own.first), own.slab, dk);
    store_slab(key_tile(job, job.grads.dv, own.head, own.first), own.slab, dv);
}

static Grid covering(const AttentionJob &job, int64_t heads, int64_t length) {
    int64_t tiles = ceil_div(length, SPAN) * ceil_div(job.size, SPAN);
    return {job.op.batch * heads * tiles, THREADS, sizeof(Operands)};
}

/* The keys and values of a wave of heads (see begin_task) fill at most about a third of the L2
 * cache of an A100 or an H100. This changes the order of the blocks, but never a result. */
enum { WAVE_BYTES = 16 << 20, LARGEST_WAVE = 64 };

static AttentionJob describe(const Attention *op) {
    int64_t queries = attention_queries(op), keys = attention_keys(op);
    int64_t size = op->q.cols / op->heads;
    assert(size_max(queries, keys) < -NO_WINDOW);
    assert(op->mask.bidirectional ? op->mask.window == 0 : keys >= queries);
    int64_t head_bytes = 2 * keys * size * DTYPES[op->k.dtype].size;
    AttentionJob job = {*op};
    job.max_queries = (int)queries;
    job.max_keys = (int)keys;
    /* Computed on the host, its offsets are constants, and take none of a kernel's registers. */
    job.mask = mask_common(op->mask, job.max_queries, job.max_keys);
    job.heads = (int)op->heads;
    job.group = (int)attention_group(op);
    job.size = (int)size;
    job.scale = (float)(1 / attention_temperature(op));
    job.scale_base_2 = (float)(M_LOG2E / attention_temperature(op));
    job.keep_scale = 1 / (1 - op->dropout.rate);
    job.wave = (int)size_min(LARGEST_WAVE, ceil_div(WAVE_BYTES, head_bytes));
    return job;
}

static bool suits_copies(const Tensor &t) {
    bool fits_ints = t.rows <= INT32_MAX && 2 * t.stride <= INT32_MAX;
    return fits_ints && t.dtype == DTYPE_BF16 && (uintptr_t)t.data % 16 == 0 && t.stride % 8 == 0;
}

static bool suits_flash(const AttentionJob &job) {
    return job.size % 8 == 0 && job.size <= FLASH_LARGEST_HEAD && suits_copies(job.op.out) &&
           suits_copies(job.op.q) && suits_copies(job.op.k) && suits_copies(job.op.v);
}

void cuda_attention_forward(Stream *s, const Attention *op) {
    AttentionJob job = describe(op);
    if (suits_flash(job))
        flash_attention_forward(s, job);
    else
        launch(s, "plain_forward", plain_forward, covering(job, job.heads, job.max_queries), job);
}

void cuda_attention_backward(Stream *s, const AttentionGradients *grads, const Attention *op) {
    AttentionJob job = describe(op);
    job.grads = *grads;
    job.expected_dp = (float *)s->device->workspace;
    assert(op->q.rows * op->heads * (int64_t)sizeof(float) <= s->device->workspace_size);
    if (suits_flash(job) && suits_copies(grads->dq) && suits_copies(grads->dk) &&
        suits_copies(grads->dv) && suits_copies(grads->dout))
        return flash_attention_backward(s, job);
    launch(s, "plain_queries", plain_queries, covering(job, job.heads, job.max_queries), job);
    launch(s, "plain_keys", plain_keys, covering(job, job.heads / job.group, job.max_keys), job);
}
