/* params/mesh.h: the ranks of a job as a 2-D grid, like PyTorch's DeviceMesh.
 *
 * Each row of the grid holds one copy of the model, with one shard on each of the row's ranks. The
 * ranks of a column hold replicas of the same shard. Each row and each column is a process group.
 *
 *                column 0   column 1   column 2
 *     row 0      rank 0     rank 1     rank 2     <- `shards`
 *     row 1      rank 3     rank 4     rank 5
 *                ^ `replicas`
 *
 * One row is FSDP, one column is DDP, and a larger grid is HSDP. One process is a 1 x 1 grid. */
#pragma once

#include "kernels/device.h"

typedef struct {
    ProcessGroup all, shards, replicas;
    int64_t bytes_sent; /* by this rank so far */
    Event *event;       /* orders the compute and communication streams */
} Mesh;

static inline Elements elements_of(DType dtype) {
    return dtype == DTYPE_F32 ? OF_F32 : dtype == DTYPE_BF16 ? OF_BF16 : OF_BYTES;
}

/* The mesh as `rank` sees it. This is enough for planning memory; nothing is connected yet. */
Mesh mesh_plan(int ranks, int rank, int columns, int row, int column);

/* Connects the process groups. Every rank must call this. */
bool mesh_start(Mesh *mesh, Device *device, Arena *arena, Error *err);

/* Holds later work on `s` until the work queued on `other` is done. */
void mesh_wait_stream(Mesh *mesh, Stream *s, Stream *other);

/* Queues a collective on the device's `communicate` stream. With no device, only counts it. */
void mesh_collective(Mesh *mesh, Device *device, const ProcessGroup *group, Collective what,
                     const CommBuffer *buffers, int64_t count);

/* Queues a collective as if on `s`: after the earlier work on that stream, and before the later. */
void mesh_collective_now(Mesh *mesh, Stream *s, const ProcessGroup *group, Collective what,
                         const CommBuffer *buffers, int64_t count);

/* The bytes that this rank sends in a collective. No algorithm can do with fewer. */
int64_t collective_bytes(const ProcessGroup *group, Collective what, const CommBuffer *buffers,
                         int64_t count);
