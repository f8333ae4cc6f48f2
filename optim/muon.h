/* optim/muon.h: Muon's step for one matrix, as in torch.optim.Muon.
 *
 * Momentum's direction is replaced by the nearest orthogonal matrix, so that it moves the weights
 * as far along its faint singular vectors as along its strong ones. That needs the whole matrix on
 * one device. muon_rounds.h says which rank's. */
#pragma once

#include "params/params.h"

/* Scratch on the device for the largest matrix, in the compute dtype. */
typedef struct {
    Tensor x, next_x;                     /* flat, with room for every rank's shard */
    Tensor gram, scaled_gram, polynomial; /* square, of its shorter side */
    double *squares;
} Muon;

void muon_plan_scratch(Muon *muon, const Params *params, const Param *p); /* for each, and then: */
void muon_reserve(Muon *muon, const Params *params, Memory *memory);

/* Queues the orthogonalisation of p's direction, from muon->x to muon->next_x. The step is the
 * result times muon_step_scale. */
void muon_orthogonalise(const Muon *muon, Stream *s, const Param *p);
float muon_step_scale(const Param *p);

/* Proportional to the time that muon_orthogonalise takes. */
double muon_cost(const Param *p);
