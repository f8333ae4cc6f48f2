/* kernels/cuda/cuda.h: an NVIDIA GPU as a Device.
 * This needs no CUDA header. In a build without CUDA, absent.c answers. */
#pragma once

#include "kernels/device.h"

/* For --version, as in "13.0 for sm_80 sm_90"; NULL in a build without CUDA. */
const char *cuda_version(void);

/* The same for NCCL, as in "2.28". */
const char *cuda_nccl_version(void);

/* Opens GPU number `index`. If that fails, `err` says what is missing, with no remedy: only the
 * caller knows which options there are. */
Device *cuda_open(int index, Arena *arena, Error *err);

/* The same for all ranks at once, each of which gets a GPU of its own, with `collectives`. Those
 * of a host take its GPUs from number `first` on. If any rank fails, all do, with its reason. */
Device *cuda_open_together(int first, Arena *arena, Error *err);

/* Gives `collectives` to a GPU that cuda_open has opened. It needs nothing of other ranks. */
bool cuda_connect(Device *device, Arena *arena, Error *err);

/* A GPU that need not exist, with which memory can be planned and nothing else. */
Device *cuda_imagine(int64_t capacity, Arena *arena, Error *err);

/* Tries each wrapper of hardware.cuh on an open GPU, against what it is defined to do, and
 * reports on each: `problem` is NULL if it works. */
typedef void WrapperReport(void *listener, const char *wrapper, const char *problem);
void cuda_check_wrappers(Device *device, WrapperReport *report, void *listener);
