/* train/dataloader.h: brings samples from the data set to the device.
 *
 * 1. The step's number alone decides which samples are due, so a resumed run needs no loader state.
 * 2. The task reads those samples into pinned host memory.
 * 3. Records are packed, which takes out their padding (packing.h).
 * 4. An upload copies them to the device, on a stream of its own.
 *
 * There are two sets of buffers. While the device computes with `current`, the host prefetches the
 * next step into `next`. A set may be refilled once the host has waited for the work that read it.
 */
#pragma once

#include "train/task.h"

typedef struct {
    const Spec *spec;
    const Task *task;
    RankBatch current, next; /* evaluation and generation use only `current` */

    const Dataset *data; /* what is prefetched, up to and including `last_step` */
    int64_t last_step;
    bool has_refused_packing; /* and has said why */

    /* Data may vanish during a run. All ranks agree on these. */
    bool has_lost_data; /* that is why the last call failed */
    bool is_next_lost;  /* a prefetch has failed, which dataloader_check will report */
    Error prefetch_error;
    int64_t unreadable_in_a_row; /* this rank's samples, in steps that could read none */
} DataLoader;

/* Plans the buffers; and once the memory exists, starts the loader. */
void dataloader_reserve(DataLoader *loader, const Spec *spec, Memory *memory);
bool dataloader_start(DataLoader *loader, Arena *arena, Error *err);

/* Reads and uploads this rank's samples for a step, counted from 1, if the run has that step. */
bool dataloader_prefetch(DataLoader *loader, int64_t step, Error *err);

/* Makes the prefetched samples the current ones. */
const RankBatch *dataloader_advance(DataLoader *loader);

/* Call this between steps. It fails, with has_lost_data set, if the data has gone. */
bool dataloader_check(DataLoader *loader, Error *err);

/* Reads and uploads any samples as the current ones. All ranks call this together. */
bool dataloader_read(DataLoader *loader, BatchRequest request, Error *err);

/* Uploads `rows` samples of `length` tokens that are in the host's buffers already. Their positions
 * count from `first_position`. */
void dataloader_upload(const DataLoader *loader, RankBatch *samples, int64_t rows, int64_t length,
                       int64_t first_position);

/* The model's view of `rows` current samples, from number `first` on. */
Batch dataloader_micro_batch(const DataLoader *loader, int64_t first, int64_t rows);
