/* train/cli/bench/ceilings.h: the rates that no kernel can beat on a device. */
#pragma once

#include "kernels/device.h"

/* Operations a second, or bytes read plus bytes written; NAN where unknown. */
typedef struct {
    double of[RESOURCE_COUNT];
} Ceilings;

/* A GPU's follow from its attributes, for products in `dtype`. A processor's are measured, on the
 * device's threads and in fp32, with memory that is given back at once. */
bool ceilings_find(Ceilings *ceilings, Device *device, DType dtype, Error *err);
