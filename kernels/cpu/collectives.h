/* kernels/cpu/collectives.h: the CPU's collectives. Like all its work, they run at once. */
#pragma once

#include "kernels/comm/collectives.h"

extern const Collectives CPU_COLLECTIVES;
