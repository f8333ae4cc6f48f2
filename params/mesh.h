/* params/mesh.h: how the ranks of a job divide the model among them.
 *
 * The ranks form groups of equal size. Each group holds one copy of the model, cut into a shard for
 * each of its ranks; ranks at the same place of different groups hold the same shard.
 *
 *                  place 0   place 1   place 2
 *     group 0      rank 0    rank 1    rank 2     <- a team of `shards`
 *     group 1      rank 3    rank 4    rank 5
 *                  ^ a team of `replicas`
 *
 * One group is full sharding, groups of one rank are plain data parallelism, and a lone process is
 * both. */
#pragma once

#include "kernels/device.h"

typedef struct {
    ProcessGroup all, shards, replicas;
    int64_t bytes_sent; /* by this rank so far */
    Event *handed_over;
} Mesh;

static inline Elements elements_of(DType dtype) {
    return dtype == DTYPE_F32 ? OF_F32 : dtype == DTYPE_BF16 ? OF_BF16 : OF_BYTES;
}

/* As seen from `rank`, which is at `place` in group number `group`. Enough to plan with. */
Mesh mesh_plan(int ranks, int rank, int group_size, int group, int place);

/* Connects the teams. Every rank calls it. */
bool mesh_start(Mesh *mesh, Device *device, Arena *arena, Error *err);

/* Holds later work on `s` until the work queued on `before` is done. */
void mesh_hand_over(Mesh *mesh, Stream *before, Stream *s);

/* Queues an exchange on the device's `communicate` stream. A team of one has nothing to send. */
void mesh_collective(Mesh *mesh, Device *device, const ProcessGroup *group, Collective what,
                     const CommBuffer *buffers, int64_t count);

/* The same for a result that is needed at once: it follows the work on `s`, and precedes more. */
void mesh_collective_now(Mesh *mesh, Stream *s, const ProcessGroup *group, Collective what,
                         const CommBuffer *buffers, int64_t count);

/* What this rank sends in an exchange. No algorithm can do with less. */
int64_t collective_bytes(const ProcessGroup *group, Collective what, const CommBuffer *buffers,
                         int64_t count);
