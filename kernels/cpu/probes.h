/* kernels/cpu/probes.h: microbenchmarks that measure peak FLOPs and memory bandwidth. */
#pragma once

#include "base/threads.h"
#include "kernels/cpu/simd.h"
#include "kernels/device.h"

/* Independent chains of FMAs, more than the FMA units have pipeline stages. */
static double probe_arithmetic(int64_t rounds, float *sink) {
    enum { CHAINS = REGISTERS * 3 / 4 };
    Vec chains[CHAINS], factor = vec_all(*sink + 0.5f);
    for (int i = 0; i < CHAINS; i++) chains[i] = vec_all((float)i);
    for (int64_t round = 0; round < rounds; round++) {
        UNROLL for (int64_t i = 0; i < CHAINS / 2; i++) {
            chains[2 * i] = vec_fma(chains[2 * i], factor, factor);
            chains[2 * i + 1] = vec_fma(chains[2 * i + 1], factor, factor);
        }
    }
    for (int i = 1; i < CHAINS; i++) chains[0] += chains[i];
    *sink = vec_total(chains[0]) == 0 ? 1 : 0;
    return 2.0 * LANES * CHAINS * (double)rounds;
}

/* A core keeps more cache lines in flight when it reads several streams at once. */
INLINE double probe_memory(float *data, int64_t count, bool writes) {
    enum { STREAMS = 4, STAGGER = 272 }; /* which keeps the streams in different cache sets */
    int64_t length = count / STREAMS / LANES * LANES - STAGGER;
    Vec sums[STREAMS] = {0};
    for (int64_t i = 0; i < length; i += LANES) {
        UNROLL for (int stream = 0; stream < STREAMS; stream++) {
            float *at = data + stream * length + i;
            if (writes)
                vec_store(at, vec_load(at) + 1);
            else
                sums[stream] += vec_load(at);
        }
    }
    *data = vec_total(sums[0] + sums[1] + sums[2] + sums[3]) < 0 ? 1 : 0;
    return (double)(STREAMS * length * (int64_t)sizeof *data) * (writes ? 2 : 1);
}

typedef struct {
    Resource resource;
    Tensor scratch;
    double *work;
} Probe;

static void probe_rows(Worker *w, const void *args) {
    const Probe *op = args;
    EACH_TASK(row, w) {
        float *own = tensor_at(op->scratch, row, 0);
        double work = op->resource == ARITHMETIC ? probe_arithmetic(1 << 21, own)
                      : op->resource == READING  ? probe_memory(own, op->scratch.cols, false)
                                                 : probe_memory(own, op->scratch.cols, true);
        workers_lock();
        *op->work += work;
        workers_unlock();
    }
}

static double probe(Stream *s, Resource resource, Tensor scratch) {
    double work = 0;
    parallel_for(s->device->threads, scratch.rows, probe_rows, &(Probe){resource, scratch, &work});
    return work;
}
