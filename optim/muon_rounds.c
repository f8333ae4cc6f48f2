/* Divides Muon's matrices among the ranks, so that each matrix is orthogonalised once in the whole
 * job. In a round, every rank owns one matrix, and all ranks work at the same time:
 *
 *  1. gather: each owner collects its matrix from the shards in its row of the mesh.
 *  2. Each owner runs the Newton-Schulz iteration.
 *  3. scatter: each owner returns the result to those shards.
 *  4. broadcast: each row of the mesh sends its results to the replicas in the other rows.
 *
 * FSDP has one row, and so no broadcast. DDP has one column, and so no gather or scatter. One
 * process does only step 2. Any rank would compute the same bits, so ownership changes nothing. */
#include "optim/muon.h"

#include <stdlib.h>

/* At most one matrix for each rank. Either all of the matrices are replicated, or none is. */
typedef struct {
    const MuonMatrix *matrices;
    int64_t count;
} Round;

/* A unit has too few matrices to keep many ranks busy, so rounds mix the units where they can. */
static bool rounds_mix_units(const Params *params) {
    return params->mesh.all.size > 1 && !params->update_in_backward;
}

bool muon_takes(const Param *p) {
    return p->unit->role == ROLE_BLOCK && p->axes.count > 1;
}

/* The multiply-adds of one iteration: two matmuls with X, and one of G with itself. */
static double cost(const Param *p) {
    double side = (double)size_min(param_rows(p), param_cols(p));
    return side * (2 * (double)p->count + side * side);
}

/* A round lasts as long as its costliest matrix, so matrices of similar cost go together. */
static int compare_costs(const void *left, const void *right) {
    const MuonMatrix *a = left, *b = right;
    if (a->param->replicated != b->param->replicated) return a->param->replicated ? 1 : -1;
    if (cost(a->param) != cost(b->param)) return cost(a->param) < cost(b->param) ? 1 : -1;
    return (a->state > b->state) - (a->state < b->state); /* every rank must find the same order */
}

static int compare_units(const void *left, const void *right) {
    const Unit *a = ((const MuonMatrix *)left)->param->unit;
    const Unit *b = ((const MuonMatrix *)right)->param->unit;
    return a == b ? compare_costs(left, right) : a->number < b->number ? -1 : 1;
}

/* The round that starts with matrix number `first`. */
static Round round_at(const MuonRounds *muon, const Params *params, int64_t first) {
    Round round = {muon->matrices + first};
    for (; round.count < size_min(muon->count - first, params->mesh.all.size); round.count++) {
        const Param *a = round.matrices[0].param, *b = round.matrices[round.count].param;
        if (a->replicated != b->replicated) break;
        if (a->unit != b->unit && !rounds_mix_units(params)) break;
    }
    return round;
}

/* The process groups that hold a matrix's other shards, and the replicas of this rank's shard. */
typedef struct {
    const ProcessGroup *shards, *replicas;
} Holders;

static Holders holders_of(const Mesh *mesh, Round round) {
    static const ProcessGroup ALONE = {.size = 1};
    return round.matrices[0].param->replicated ? (Holders){&ALONE, &mesh->all}
                                               : (Holders){&mesh->shards, &mesh->replicas};
}

/* The matrices of a round that one row of the mesh owns. The rank in column i owns number i. */
static Round part_of(Round round, Holders holders, int row) {
    int64_t first = size_min((int64_t)row * holders.shards->size, round.count);
    return (Round){round.matrices + first, size_min(holders.shards->size, round.count - first)};
}

/* Lists a part's matrices for a gather or a scatter. This rank's shards lie one after another in
 * `shards`. They fit, since a part has at most as many matrices as a matrix has shards. */
static CommBuffer *list_part(const MuonRounds *muon, Round part, Tensor shards, Tensor whole) {
    for (int64_t i = 0, offset = 0; i < part.count; i++) {
        int64_t size = part.matrices[i].param->shard_size;
        muon->buffers[i] =
            (CommBuffer){shards.data ? tensor_at(shards, 0, offset) : NULL, whole.data, size,
                         elements_of(shards.dtype), .root = (int)i};
        offset += size;
    }
    return muon->buffers;
}

static CommBuffer *list_broadcast(const MuonRounds *muon, Round part, Tensor shards, int row) {
    CommBuffer *buffers = list_part(muon, part, shards, (Tensor){0});
    for (int64_t i = 0; i < part.count; i++) buffers[i].root = row;
    return buffers;
}

/* Queues the work that orthogonalises each matrix's master_grad. The iteration reads x and writes
 * next_x, and the shards are kept in whichever of the two is free. */
static void run_round(const MuonRounds *muon, Params *params, Round round) {
    Stream *s = params->stream;
    Mesh *mesh = &params->mesh;
    Holders holders = holders_of(mesh, round);
    Round part = part_of(round, holders, holders.replicas->rank);
    Tensor x = muon->scratch.x, next_x = muon->scratch.next_x;
    bool is_sharded = holders.shards->size > 1;

    CommBuffer *buffers = list_part(muon, part, is_sharded ? next_x : x, x);
    for (int64_t i = 0; i < part.count; i++)
        params_read_gradient(params, part.matrices[i].param, buffers[i].own, muon->staging);
    mesh_collective_now(mesh, s, holders.shards, GATHER, buffers, part.count);
    if (holders.shards->rank < part.count)
        muon_orthogonalise(&muon->scratch, s, part.matrices[holders.shards->rank].param);
    Tensor results = is_sharded ? x : next_x, spare = is_sharded ? next_x : x;
    buffers = list_part(muon, part, results, next_x);
    mesh_collective_now(mesh, s, holders.shards, SCATTER, buffers, part.count);

    for (int row = 0; row < holders.replicas->size; row++) {
        part = part_of(round, holders, row);
        buffers = list_broadcast(muon, part, row == holders.replicas->rank ? results : spare, row);
        mesh_collective_now(mesh, s, holders.replicas, BROADCAST, buffers, part.count);
        for (int64_t i = 0; i < part.count; i++) {
            const Param *p = part.matrices[i].param;
            params_write_gradient(params, p, buffers[i].own, muon_step_scale(p), muon->staging);
        }
    }
}

static void look_ahead(Stream *s, const AdamTensor *tensors, int64_t count, const AdamStep *step) {
    for (int64_t i = 0; i < count; i++) s->run->muon_look_ahead(s, &tensors[i], step);
}

/* If rounds mix the units, the first unit to be updated runs them all. The matmuls are always the
 * device's, so an optimizer on the host goes on to the next round's momentum meanwhile. */
bool muon_update(const MuonRounds *muon, Params *params, const TensorStats *stats, TensorList list,
                 const AdamStep *step, Error *err) {
    Stream *s = params->master_stream;
    const Unit *unit = list.owners[0]->unit;
    bool mixes = rounds_mix_units(params), has_rounds = !mixes || unit == muon->last_unit;
    Round round;
    for (int64_t first = 0; first < muon->count && has_rounds; first += round.count) {
        round = round_at(muon, params, first);
        if (!mixes && round.matrices[0].param->unit != unit) continue;
        for (int64_t i = 0; i < round.count; i++) {
            const Param *p = round.matrices[i].param;
            AdamTensor t = *round.matrices[i].state;
            TensorList one = {&t, &p, 1};
            if (p->unit != unit && !params_await_gradient(params, p->unit, err)) return false;
            if (!tensor_stats_update(stats, params, &one, look_ahead, step, err)) return false;
            look_ahead(s, one.tensors, one.count, step);
        }
        run_round(muon, params, round);
    }
    if (has_rounds && !params_await_device(params, err)) return false;
    for (int64_t i = 0; i < list.count; i++) s->run->muon_descend(s, &list.tensors[i], step);
    return true;
}

bool muon_plan(MuonRounds *muon, const Params *params, TensorList all, Memory *memory, Error *err) {
    muon->matrices = arena_array(params->arena, all.count, sizeof(MuonMatrix), err);
    muon->buffers = arena_array(params->arena, all.count, sizeof(CommBuffer), err);
    if (!muon->matrices || !muon->buffers) return false;
    int64_t shard = 0, whole = 0, square = 0; /* the most elements that each has */
    for (int64_t i = 0; i < all.count; i++) {
        const Param *p = all.owners[i];
        if (!muon_takes(p)) continue;
        muon->matrices[muon->count++] = (MuonMatrix){p, &all.tensors[i]};
        muon->last_unit = p->unit;
        int64_t shards = p->replicated ? 1 : params->mesh.shards.size;
        int64_t side = size_min(param_rows(p), param_cols(p));
        shard = size_max(shard, p->shard_size);
        whole = size_max(whole, size_mul(p->shard_size, shards));
        square = size_max(square, size_mul(side, side));
    }
    if (muon->count == 0) return true;
    qsort(muon->matrices, (size_t)muon->count, sizeof *muon->matrices,
          rounds_mix_units(params) ? compare_costs : compare_units);

    const char *name = "Muon's scratch";
    DType dtype = params->precision.compute;
    MuonScratch *scratch = &muon->scratch;
    memory_tensor(memory, &scratch->x, name, PLACE_DEVICE, USE_OTHER, dtype, 1, whole);
    memory_tensor(memory, &scratch->next_x, name, PLACE_DEVICE, USE_OTHER, dtype, 1, whole);
    memory_tensor(memory, &scratch->gram, name, PLACE_DEVICE, USE_OTHER, dtype, 1, square);
    memory_tensor(memory, &scratch->product, name, PLACE_DEVICE, USE_OTHER, dtype, 1, square);
    memory_tensor(memory, &scratch->polynomial, name, PLACE_DEVICE, USE_OTHER, dtype, 1, square);
    memory_reserve(memory, &scratch->squares, name, PLACE_DEVICE, USE_OTHER, sizeof(double));
    int64_t bytes = size_mul(shard, DTYPES[params->precision.gradient].size);
    memory_reserve(memory, &muon->staging, name, PLACE_DEVICE, USE_OTHER,
                   params_staging_bytes(params, bytes));

    Round round;
    for (int64_t first = 0; first < muon->count; first += round.count) {
        round = round_at(muon, params, first);
        Holders holders = holders_of(&params->mesh, round);
        Round part = part_of(round, holders, holders.replicas->rank);
        CommBuffer *buffers = list_part(muon, part, scratch->x, scratch->x);
        muon->traffic += collective_bytes(holders.shards, GATHER, buffers, part.count) +
                         collective_bytes(holders.shards, SCATTER, buffers, part.count);
        buffers = list_broadcast(muon, part, scratch->x, holders.replicas->rank);
        muon->traffic += collective_bytes(holders.replicas, BROADCAST, buffers, part.count);
    }
    return true;
}
