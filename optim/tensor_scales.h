/* optim/tensor_scales.h: updates of moments whose scales belong to the whole tensor.
 *
 *     open: decode the shard to floats  ->  any update, which sees a plain moment  ->
 *     close: find the largest magnitudes over all the shards, and encode
 *
 * A maximum has no rounding, so no bit depends on how ranks share the tensor.
 * kernels/math/tensor_scales.h is the format. */
#pragma once

#include "params/params.h"

/* At home, for one tensor at a time. */
typedef struct {
    Tensor floats[MOMENTS];
    Tensor largest;
    float *largest_on_device; /* if they must leave the host to be exchanged */
} TensorScalesScratch;

bool has_tensor_scales(const AdamTensor *t);

void tensor_scales_plan_scratch(TensorScalesScratch *room, const AdamTensor *t,
                                const Param *p); /* for each, and then: */
void tensor_scales_reserve(TensorScalesScratch *room, const Params *params, Memory *memory);

/* The first gives t with plain moments in place of any wide ones. The second stores what has become
 * of those, unless the step is skipped. Every rank must call it. */
AdamTensor tensor_scales_decode(const TensorScalesScratch *room, Params *params,
                                const AdamTensor *t, const Param *p);
bool tensor_scales_encode(const TensorScalesScratch *room, Params *params, const AdamTensor *t,
                          const Param *p, const AdamStep *step, Error *err);

int64_t tensor_scales_traffic(const Params *params, const AdamTensor *t, const Param *p);
