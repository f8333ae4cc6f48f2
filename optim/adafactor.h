/* optim/adafactor.h: the sums that a factored second moment needs before its update, which are of
 * the whole matrix. kernels/math/adafactor.h has the mathematics. */
#pragma once

#include "params/params.h"

/* Some of the optimizer's tensors, such as a unit's, and the parameters that they belong to. */
typedef struct {
    AdamTensor *tensors;
    const Param **owners;
    int64_t count;
} Trained;

/* For the Margins of one unit's tensors, one after another. */
typedef struct {
    int64_t count;
    double *sums, *sums_on_device; /* the second, if they must leave the host to be exchanged */
    float *previous;
} AdafactorScratch;

void adafactor_plan_scratch(AdafactorScratch *room, Trained unit); /* for each, and then: */
void adafactor_reserve(AdafactorScratch *room, const Params *params, Memory *memory);

/* Gives each factored tensor its place in the room, and fills in its sums. */
bool adafactor_find(const AdafactorScratch *room, Params *params, Trained unit,
                    const AdamStep *step, Error *err);

int64_t adafactor_traffic(const Params *params, Trained unit);
