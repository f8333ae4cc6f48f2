/* kernels/cpu/cpu.h: the processor as a Device. Work runs at once, on base/threads.h's pool. */
#pragma once

#include "kernels/device.h"

/* The kernel sets that this processor can run, fastest first and the reference last; NULL past the
 * end. All but the reference are kernels/cpu/kernels.c, compiled for some instruction set. */
const Kernels *cpu_kernel_set(int index);

extern const Collectives CPU_COLLECTIVES;

/* For bf16 operands alone, on a processor that has bf16 instructions. */
void bf16_matmul(Stream *s, const Matmul *op);

/* Switches the compute stream's matmul to int16 (kernels/math/int16.h), or back to its set's own.
 * int16 needs more workspace, so it must be on while memory is planned. */
void cpu_use_int16(Device *device, bool on);
enum { INT16_SCRATCH_BYTES = 4608 << 10 }; /* for each thread */

/* `kernel_set` is a set's name, or NULL for the fastest. 0 threads is this rank's share. */
Device *cpu_open(const char *kernel_set, int threads, Arena *arena, Error *err);
