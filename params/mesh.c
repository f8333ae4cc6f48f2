#include "params/mesh.h"

Mesh mesh_plan(int ranks, int rank, int group_size, int group, int place) {
    assert(ranks % group_size == 0);
    return (Mesh){.all = {rank, ranks},
                  .shards = {place, group_size},
                  .replicas = {group, ranks / group_size}};
}

/* A team that has everyone shares the connection of `all`. */
static bool join(Team *team, const Team *all, int colour, Device *device, Pool *pool, Error *err) {
    Team joined = *all;
    if (team->size == 1) return true;
    if ((!all->handle || team->size < all->size) &&
        !device->collectives->join(&joined, device, colour, pool, err))
        return false;
    assert(joined.size == team->size);
    *team = joined;
    return true;
}

bool mesh_start(Mesh *mesh, Device *device, Pool *pool, Error *err) {
    if (mesh->all.size <= 1) return true;
    int group = mesh->replicas.rank, place = mesh->shards.rank;
    if (!(mesh->handed_over = device->create_event(device, pool, err)) ||
        !join(&mesh->all, &mesh->all, 0, device, pool, err) ||
        !join(&mesh->shards, &mesh->all, group, device, pool, err) ||
        !join(&mesh->replicas, &mesh->all, place, device, pool, err))
        return false;
    assert(mesh->shards.rank == place);
    return true;
}

void mesh_hand_over(Mesh *mesh, Stream *before, Stream *s) {
    s->device->record(before, mesh->handed_over);
    s->device->wait(s, mesh->handed_over);
}

/* A broadcast is counted at its root, though a ring shares the sending out. */
static int64_t rooted_bytes(const Team *team, Exchange what, const Parcel *p) {
    int64_t bytes = p->count * elements_size(p->elements);
    if (what == GATHER) return p->root == team->rank ? 0 : bytes;
    return p->root == team->rank ? (team->size - 1) * bytes : 0;
}

/* In an all-gather or a reduce-scatter, a rank passes on every part but one. An all-reduce is both,
 * of parts that are that much smaller. */
int64_t exchange_bytes(const Team *team, Exchange what, const Parcel *parcels, int64_t count) {
    int64_t bytes = 0;
    for (const Parcel *p = parcels; p < parcels + count; p++)
        bytes += exchange_has_root(what) ? rooted_bytes(team, what, p)
                                         : p->count * elements_size(p->elements);
    if (exchange_has_root(what)) return bytes;
    bool has_whole = what == ALL_GATHER || what == REDUCE_SCATTER;
    return (team->size - 1) * (has_whole ? bytes : 2 * ceil_div(bytes, team->size));
}

void mesh_exchange(Mesh *mesh, Device *device, const Team *team, Exchange what,
                   const Parcel *parcels, int64_t count) {
    if (team->size <= 1 || count == 0) return;
    device->collectives->exchange(&device->communicate, team, what, parcels, count);
    mesh->bytes_sent += exchange_bytes(team, what, parcels, count);
}

void mesh_exchange_now(Mesh *mesh, Stream *s, const Team *team, Exchange what,
                       const Parcel *parcels, int64_t count) {
    Device *d = s->device;
    if (team->size <= 1 || count == 0) return;
    mesh_hand_over(mesh, s, &d->communicate);
    mesh_exchange(mesh, d, team, what, parcels, count);
    d->record(&d->communicate, mesh->handed_over);
    d->collectives->wait(s, mesh->handed_over);
}
