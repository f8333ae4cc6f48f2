/* optim/muon_rounds.h: deals Muon's matrices out among the ranks, so that each is orthogonalised
 * once in the whole job. In a round every rank owns one matrix, and they work at the same time:
 *
 *     gather      each owner collects its matrix from the shards of its own group
 *     iterate     Newton-Schulz
 *     scatter     each owner returns the result to those shards
 *     broadcast   each group in turn shows its results to the other groups
 *
 * Full sharding has one group, and so no broadcast. Data parallelism has groups of one rank, and so
 * no gather or scatter. A lone process only iterates. The owner computes what any rank would, so
 * the bits do not depend on the deal. */
#pragma once

#include "optim/muon.h"

typedef struct {
    const Param *param;
    const AdamTensor *state;
} MuonMatrix;

/* At most one matrix for each rank. Either all of them are replicated, or none is. */
typedef struct {
    const MuonMatrix *matrices;
    int64_t count;
} MuonRound;

typedef struct {
    Muon scratch;
    MuonMatrix *matrices; /* in the order of the rounds */
    int64_t count;
    Tensor landing; /* under offload: a shard on the device, in the gradient's dtype */
    CommBuffer *buffers;
} MuonRounds;

/* A unit has too few matrices to keep many ranks busy, so rounds mix the units where they can. */
static inline bool muon_rounds_mix_units(const Params *params) {
    return params->mesh.all.size > 1 && !params->update_in_backward;
}

/* Set-up: add each matrix, and then reserve. */
bool muon_rounds_add(MuonRounds *rounds, const Params *params, MuonMatrix matrix, Error *err);
bool muon_rounds_reserve(MuonRounds *rounds, const Params *params, Memory *memory, Error *err);

/* The round that follows `previous`, or the first if that is empty. An empty round ends them. */
MuonRound muon_next_round(const MuonRounds *rounds, const Params *params, MuonRound previous);

/* Queues the work that replaces the direction in each matrix's master_grad by its step. */
void muon_play_round(const MuonRounds *rounds, Params *params, MuonRound round);

/* What this rank sends in all the rounds of an update. */
int64_t muon_traffic(const MuonRounds *rounds, const Params *params);
