#include "params/mesh.h"

Mesh mesh_plan(int ranks, int rank, int columns, int row, int column) {
    assert(ranks % columns == 0);
    return (Mesh){
        .all = {rank, ranks}, .shards = {column, columns}, .replicas = {row, ranks / columns}};
}

/* Ranks of one `colour` form a group. A group of every rank reuses the communicator of `all`. */
static bool join(ProcessGroup *group, const ProcessGroup *all, int colour, Device *device,
                 Arena *arena, Error *err) {
    ProcessGroup joined = *all;
    if (group->size == 1) return true;
    if ((!all->handle || group->size < all->size) &&
        !device->collectives->join(&joined, device, colour, arena, err))
        return false;
    assert(joined.size == group->size);
    *group = joined;
    return true;
}

bool mesh_start(Mesh *mesh, Device *device, Arena *arena, Error *err) {
    if (mesh->all.size <= 1) return true;
    int row = mesh->replicas.rank, column = mesh->shards.rank;
    if (!(mesh->event = device->create_event(device, arena, err)) ||
        !join(&mesh->all, &mesh->all, 0, device, arena, err) ||
        !join(&mesh->shards, &mesh->all, row, device, arena, err) ||
        !join(&mesh->replicas, &mesh->all, column, device, arena, err))
        return false;
    assert(mesh->shards.rank == column);
    return true;
}

void mesh_wait_stream(Mesh *mesh, Stream *s, Stream *other) {
    s->device->record(other, mesh->event);
    s->device->wait(s, mesh->event);
}

/* In an all-gather or a reduce-scatter, a rank sends every shard but one. An all-reduce is one of
 * each, on a buffer cut into shards. A broadcast counts at its root, though a ring would spread
 * the sending. */
int64_t collective_bytes(const ProcessGroup *group, Collective what, const CommBuffer *buffers,
                         int64_t count) {
    int64_t bytes = 0, as_root = 0, peers = group->size - 1;
    for (const CommBuffer *b = buffers; b < buffers + count; b++) {
        bytes += b->count * elements_size(b->elements);
        if (b->root == group->rank) as_root += b->count * elements_size(b->elements);
    }
    if (what == GATHER) return bytes - as_root;
    if (collective_has_root(what)) return peers * as_root;
    if (what == ALL_GATHER || what == REDUCE_SCATTER) return peers * bytes;
    return peers * 2 * ceil_div(bytes, group->size);
}

void mesh_collective(Mesh *mesh, Device *device, const ProcessGroup *group, Collective what,
                     const CommBuffer *buffers, int64_t count) {
    if (group->size <= 1 || count == 0) return;
    if (device) device->collectives->run(&device->communicate, group, what, buffers, count);
    mesh->bytes_sent += collective_bytes(group, what, buffers, count);
}

void mesh_collective_now(Mesh *mesh, Stream *s, const ProcessGroup *group, Collective what,
                         const CommBuffer *buffers, int64_t count) {
    Device *d = s->device;
    if (group->size <= 1 || count == 0) return;
    mesh_wait_stream(mesh, &d->communicate, s);
    mesh_collective(mesh, d, group, what, buffers, count);
    d->record(&d->communicate, mesh->event);
    d->collectives->wait(s, mesh->event);
}
