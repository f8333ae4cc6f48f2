/* train/config/devices.h: what --device refers to. This is the one place that chooses a back end.
 */
#pragma once

#include "train/config/config.h"

/* If `auto` falls back to the CPU, the device's description says why. For `plan`, the GPU may be
 * an imagined one. */
Device *open_device(const Config *config, Arena *arena, Error *err);

/* The CPU, whatever --device says. */
Device *open_host(const Config *config, Arena *arena, Error *err);

/* Says which device a command runs on and what it takes there, with any option that is idle
 * on it. */
void announce_device(const Config *config, const Memory *memory);
