/* optim/muon.h: Muon, as in torch.optim.Muon. For each matrix:
 *
 *  1. Update the momentum, and take Nesterov's look-ahead as the direction (muon_look_ahead).
 *  2. Replace the direction by the nearest orthogonal matrix (muon.c). The weights then move as
 *     far along the direction's weak singular vectors as along its strong ones.
 *  3. Decay the weights, and subtract the result (muon_descend).
 *
 * Steps 1 and 3 are kernels that work on a local shard, and master_grad carries the direction
 * between them. Step 2 needs the whole matrix on one device, which muon_rounds.c arranges. */
#pragma once

#include "optim/tensor_stats.h"

/* Scratch on the device for the largest matrix, in the compute dtype. */
typedef struct {
    Tensor x, next_x;                 /* flat, with space for every rank's padded shard */
    Tensor gram, polynomial, product; /* square, of the matrix's shorter side */
    double *squares;
    bool uses_gram_form; /* see muon.c */
} MuonScratch;

/* Queues step 2 for p, from muon->x to muon->next_x. Multiply the result by muon_step_scale. */
void muon_orthogonalise(const MuonScratch *muon, Stream *s, const Param *p);
float muon_step_scale(const Param *p);

typedef struct {
    const Param *param;
    const AdamTensor *state;
} MuonMatrix;

typedef struct {
    MuonScratch scratch;
    MuonMatrix *matrices; /* in the order of the rounds */
    int64_t count;
    const Unit *last_unit; /* that has such a matrix, and so the first to be updated */
    void *staging;         /* for params_read_gradient and params_write_gradient */
    CommBuffer *buffers;
    int64_t traffic; /* the bytes that this rank sends in one step */
} MuonRounds;

/* Muon is made for the matrices between hidden layers: not embeddings, the head, or vectors. */
bool muon_takes(const Param *p);
bool muon_plan(MuonRounds *muon, const Params *params, TensorList all, Memory *memory, Error *err);

/* Updates one unit's matrices. Call it for each unit that has any, from the last to the first. */
bool muon_update(const MuonRounds *muon, Params *params, const TensorStats *stats, TensorList list,
                 const AdamStep *step, Error *err);
