#include "optim/muon_rounds.h"

#include <stdlib.h>

bool muon_rounds_add(MuonRounds *rounds, const Params *params, MuonMatrix matrix, Error *err) {
    rounds->matrices =
        arena_grow(params->arena, rounds->matrices, rounds->count, sizeof matrix, err);
    if (!rounds->matrices) return false;
    rounds->matrices[rounds->count++] = matrix;
    muon_plan_scratch(&rounds->scratch, params, matrix.param);
    if (params->offload) rounds->landing.cols = size_max(rounds->landing.cols, matrix.param->share);
    return true;
}

/* A round lasts as long as its costliest matrix, so matrices of like cost go together. */
static int compare_costs(const void *left, const void *right) {
    const MuonMatrix *a = left, *b = right;
    if (a->param->replicated != b->param->replicated) return a->param->replicated ? 1 : -1;
    if (muon_cost(a->param) != muon_cost(b->param))
        return muon_cost(a->param) < muon_cost(b->param) ? 1 : -1;
    return (a->state > b->state) - (a->state < b->state); /* every rank must find one order */
}

static int compare_units(const void *left, const void *right) {
    const Unit *a = ((const MuonMatrix *)left)->param->unit;
    const Unit *b = ((const MuonMatrix *)right)->param->unit;
    return a == b ? compare_costs(left, right) : a->number < b->number ? -1 : 1;
}

bool muon_rounds_reserve(MuonRounds *rounds, const Params *params, Memory *memory, Error *err) {
    if (rounds->count == 0) return true;
    qsort(rounds->matrices, (size_t)rounds->count, sizeof *rounds->matrices,
          muon_rounds_mix_units(params) ? compare_costs : compare_units);
    muon_reserve(&rounds->scratch, params, memory);
    memory_tensor(memory, &rounds->landing, "Muon's products", PLACE_DEVICE, USE_OTHER,
                  params->precision.gradient, 1, rounds->landing.cols);
    return (rounds->buffers = arena_array(params->arena, rounds->count, sizeof(CommBuffer), err));
}

MuonRound muon_next_round(const MuonRounds *rounds, const Params *params, MuonRound previous) {
    if (rounds->count == 0) return (MuonRound){0};
    MuonRound round = {previous.count ? previous.matrices + previous.count : rounds->matrices};
    int64_t left = rounds->count - (round.matrices - rounds->matrices);
    for (; round.count < size_min(left, params->mesh.all.size); round.count++) {
        const Param *first = round.matrices[0].param, *p = round.matrices[round.count].param;
        if (p->replicated != first->replicated) break;
        if (p->unit != first->unit && !muon_rounds_mix_units(params)) break;
    }
    return round;
}

/* The ranks that have a matrix's other shards, and those that have the same one. */
typedef struct {
    const ProcessGroup *shards, *replicas;
} Holders;

static Holders holders_of(const Mesh *mesh, MuonRound round) {
    static const ProcessGroup ALONE = {.size = 1};
    return round.matrices[0].param->replicated ? (Holders){&ALONE, &mesh->all}
                                               : (Holders){&mesh->shards, &mesh->replicas};
}

/* One group's part of a round. Its matrix number i belongs to the rank at place i. */
static MuonRound hand_of(MuonRound round, Holders holders, int group) {
    int64_t first = size_min((int64_t)group * holders.shards->size, round.count);
    return (MuonRound){round.matrices + first, size_min(holders.shards->size, round.count - first)};
}

/* Lists a hand's matrices as parcels. This rank's shards of them lie one after another in `shards`,
 * which has room since a hand has at most as many matrices as a matrix has shards. */
static CommBuffer *list_hand(const MuonRounds *rounds, MuonRound hand, Tensor shards,
                             Tensor whole) {
    for (int64_t i = 0, at = 0; i < hand.count; at += hand.matrices[i++].param->share)
        rounds->buffers[i] =
            (CommBuffer){shards.data ? tensor_at(shards, 0, at) : NULL, whole.data,
                         hand.matrices[i].param->share, elements_of(shards.dtype), .root = (int)i};
    return rounds->buffers;
}

/* The same for a broadcast from `group`. */
static CommBuffer *list_results(const MuonRounds *rounds, MuonRound hand, Tensor shards,
                                int group) {
    CommBuffer *buffers = list_hand(rounds, hand, shards, (Tensor){0});
    for (int64_t i = 0; i < hand.count; i++) buffers[i].root = group;
    return buffers;
}

static Tensor on_device(const MuonRounds *rounds, const Params *params, const Param *p) {
    return params->offload ? tensor_cols(rounds->landing, 0, p->master.cols) : p->master_grad;
}

static void load_direction(const MuonRounds *rounds, const Params *params, const Param *p,
                           void *to) {
    Stream *s = params->stream;
    Tensor direction = on_device(rounds, params, p);
    if (p->master.cols == 0) return;
    if (params->offload)
        s->device->copy(s, direction.data, p->master_grad.data, tensor_bytes(p->master_grad));
    s->run->convert(s, tensor_make(to, params->precision.compute, 1, p->master.cols), direction);
}

static void store_step(const MuonRounds *rounds, const Params *params, const Param *p, void *from) {
    Stream *s = params->stream;
    Tensor step = on_device(rounds, params, p);
    if (p->master.cols == 0) return;
    s->run->scale(s, step, tensor_make(from, params->precision.compute, 1, p->master.cols),
                  muon_step_scale(p), NULL);
    if (params->offload)
        s->device->copy(s, p->master_grad.data, step.data, tensor_bytes(p->master_grad));
}

/* The iteration goes from x to next_x. Whichever of the two it is not using holds the shards. */
void muon_play_round(const MuonRounds *rounds, Params *params, MuonRound round) {
    Stream *s = params->stream;
    Mesh *mesh = &params->mesh;
    Holders holders = holders_of(mesh, round);
    MuonRound hand = hand_of(round, holders, holders.replicas->rank);
    Tensor x = rounds->scratch.x, next_x = rounds->scratch.next_x;
    bool is_cut = holders.shards->size > 1;

    CommBuffer *buffers = list_hand(rounds, hand, is_cut ? next_x : x, x);
    for (int64_t i = 0; i < hand.count; i++)
        load_direction(rounds, params, hand.matrices[i].param, buffers[i].own);
    mesh_collective_now(mesh, s, holders.shards, GATHER, buffers, hand.count);
    if (holders.shards->rank < hand.count)
        muon_orthogonalise(&rounds->scratch, s, hand.matrices[holders.shards->rank].param);
    Tensor results = is_cut ? x : next_x, spare = is_cut ? next_x : x;
    buffers = list_hand(rounds, hand, results, next_x);
    mesh_collective_now(mesh, s, holders.shards, SCATTER, buffers, hand.count);

    for (int group = 0; group < holders.replicas->size; group++) {
        hand = hand_of(round, holders, group);
        buffers =
            list_results(rounds, hand, group == holders.replicas->rank ? results : spare, group);
        mesh_collective_now(mesh, s, holders.replicas, BROADCAST, buffers, hand.count);
        for (int64_t i = 0; i < hand.count; i++)
            store_step(rounds, params, hand.matrices[i].param, buffers[i].own);
    }
}

int64_t muon_traffic(const MuonRounds *rounds, const Params *params) {
    int64_t bytes = 0;
    Tensor x = rounds->scratch.x;
    for (MuonRound round = {0}; (round = muon_next_round(rounds, params, round)).count > 0;) {
        Holders holders = holders_of(&params->mesh, round);
        MuonRound hand = hand_of(round, holders, holders.replicas->rank);
        CommBuffer *buffers = list_hand(rounds, hand, x, x);
        bytes += collective_bytes(holders.shards, GATHER, buffers, hand.count) +
                 collective_bytes(holders.shards, SCATTER, buffers, hand.count);
        buffers = list_results(rounds, hand, x, holders.replicas->rank);
        bytes += collective_bytes(holders.replicas, BROADCAST, buffers, hand.count);
    }
    return bytes;
}
