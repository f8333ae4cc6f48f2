/* The embedding's backward pass: a row of the table gets the sum of dout over the tokens that
 * looked it up. Atomic adds would give different bits on every run, so each row gathers its own
 * tokens, in order. A first kernel finds the range of the batch in which each id occurs; most ids
 * of a large vocabulary do not occur at all. */
#include "kernels/cuda/rows.cuh"

enum { THREADS = 256, SLAB = WARP * PACK, SCANS_AT_ONCE = 8 };

/* Both only grow from zero, and integer maxima do not depend on the order of the threads. */
struct UseRange {
    unsigned long long from_first; /* tokens from the first use to the batch's end */
    unsigned long long end;        /* one past the last use */
};

static __global__ void find_use_ranges(UseRange *ranges, Tensor ids, int32_t padding) {
    int64_t n = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    if (n >= ids.rows || load_id(ids, n) == padding) return;
    UseRange *range = &ranges[load_id(ids, n)];
    atomicMax(&range->from_first, (unsigned long long)(ids.rows - n));
    atomicMax(&range->end, (unsigned long long)n + 1);
}

/* A block takes SLAB columns of one row of the table. Each warp scans 32 tokens at a time, and
 * loads the ids for several scans together, since most scans find nothing. */
static __global__ void gather_rows(Gradient dtable, Tensor dout, Tensor ids,
                                   const UseRange *ranges) {
    int64_t id = blockIdx.x % dtable.tensor.rows, lane = threadIdx.x % WARP;
    int64_t col = blockIdx.x / dtable.tensor.rows * SLAB + lane * PACK;
    int64_t first = ids.rows - (int64_t)ranges[id].from_first, end = (int64_t)ranges[id].end;
    Pack sum = {}, *sums = (Pack *)shared_memory();
    if (end == 0) {
        if (!dtable.accumulate && threadIdx.x < WARP) store_pack(dtable.tensor, id, col, sum);
        return;
    }
    for (int64_t n = first + threadIdx.x - lane; n < end;) {
        unsigned found = 0; /* a bit for each scan */
#pragma unroll
        for (int scan = 0; scan < SCANS_AT_ONCE; scan++) {
            int64_t token = n + scan * blockDim.x + lane;
            found |= (unsigned)((load_id(ids, min(token, end - 1)) == id) & (token < end)) << scan;
        }
#pragma unroll 1
        for (int scan = 0; scan < SCANS_AT_ONCE && n < end; scan++, n += blockDim.x)
            for (unsigned uses = __ballot_sync(ALL_LANES, found >> scan & 1); uses;
                 uses &= uses - 1)
                sum = sum + load_pack(dout, n + __ffs((int)uses) - 1, col);
    }
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= WARP) return;
    for (int64_t other = lane + WARP; other < blockDim.x; other += WARP) sum = sum + sums[other];
    store_gradient(dtable, id, col, sum);
}

void cuda_embedding_backward(Stream *s, Gradient dtable, Tensor dout, Tensor ids, int32_t padding) {
    UseRange *ranges = (UseRange *)s->device->workspace;
    int64_t rows = dtable.tensor.rows, threads = threads_for(ids.rows, THREADS);
    s->device->zero(s, ranges, rows * (int64_t)sizeof(UseRange));
    launch(s, "embedding_backward", find_use_ranges, {ceil_div(ids.rows, THREADS), THREADS}, ranges,
           ids, padding);
    launch(s, "embedding_backward", gather_rows,
           {rows * ceil_div(dout.cols, SLAB), threads, threads * (int64_t)sizeof(Pack)}, dtable,
           dout, ids, ranges);
}
