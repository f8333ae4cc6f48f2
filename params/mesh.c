#include "params/mesh.h"

Mesh mesh_plan(int ranks, int rank, int group_size, int group, int place) {
    assert(ranks % group_size == 0);
    return (Mesh){.all = {rank, ranks},
                  .shards = {place, group_size},
                  .replicas = {group, ranks / group_size}};
}

/* A team that has everyone shares the connection of `all`. */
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
    int group = mesh->replicas.rank, place = mesh->shards.rank;
    if (!(mesh->handed_over = device->create_event(device, arena, err)) ||
        !join(&mesh->all, &mesh->all, 0, device, arena, err) ||
        !join(&mesh->shards, &mesh->all, group, device, arena, err) ||
        !join(&mesh->replicas, &mesh->all, place, device, arena, err))
        return false;
    assert(mesh->shards.rank == place);
    return true;
}

void mesh_hand_over(Mesh *mesh, Stream *before, Stream *s) {
    s->device->record(before, mesh->handed_over);
    s->device->wait(s, mesh->handed_over);
}

/* A broadcast is counted at its root, though a ring shares the sending out. */
static int64_t rooted_bytes(const ProcessGroup *group, Collective what, const CommBuffer *p) {
    int64_t bytes = p->count * elements_size(p->elements);
    if (what == GATHER) return p->root == group->rank ? 0 : bytes;
    return p->root == group->rank ? (group->size - 1) * bytes : 0;
}

/* In an all-gather or a reduce-scatter, a rank passes on every part but one. An all-reduce is both,
 * of parts that are that much smaller. */
int64_t collective_bytes(const ProcessGroup *group, Collective what, const CommBuffer *buffers,
                         int64_t count) {
    int64_t bytes = 0;
    for (const CommBuffer *p = buffers; p < buffers + count; p++)
        bytes += collective_has_root(what) ? rooted_bytes(group, what, p)
                                           : p->count * elements_size(p->elements);
    if (collective_has_root(what)) return bytes;
    bool has_whole = what == ALL_GATHER || what == REDUCE_SCATTER;
    return (group->size - 1) * (has_whole ? bytes : 2 * ceil_div(bytes, group->size));
}

void mesh_collective(Mesh *mesh, Device *device, const ProcessGroup *group, Collective what,
                     const CommBuffer *buffers, int64_t count) {
    if (group->size <= 1 || count == 0) return;
    device->collectives->run(&device->communicate, group, what, buffers, count);
    mesh->bytes_sent += collective_bytes(group, what, buffers, count);
}

void mesh_collective_now(Mesh *mesh, Stream *s, const ProcessGroup *group, Collective what,
                         const CommBuffer *buffers, int64_t count) {
    Device *d = s->device;
    if (group->size <= 1 || count == 0) return;
    mesh_hand_over(mesh, s, &d->communicate);
    mesh_collective(mesh, d, group, what, buffers, count);
    d->record(&d->communicate, mesh->handed_over);
    d->collectives->wait(s, mesh->handed_over);
}
