/* train/checkpoint/rank0.h: rank 0 reads the model's and the run's folders for all ranks, and tells
 * the others. So they cannot come to different answers, and need not see its disk. */
#pragma once

#include "base/file.h"
#include "kernels/comm/ranks.h"

static inline bool is_rank0(void) {
    return ranks()->rank == 0;
}

/* Ends work of any length that rank 0 does alone: `await_rank0(!is_rank0() || work(), err)`.
 * The others sleep here meanwhile, and wake to help with rank0_checksum. */
bool await_rank0(bool ok, Error *err);

/* For use in such work. Each rank that can see the file reads a part of it. */
bool rank0_checksum(Checksum *sum, const char *path, Error *err);

/* Each broadcasts rank 0's value, which may be NULL. */
bool share_bytes(Bytes *bytes, Arena *arena, Error *err);
bool share_text(const char **text, Arena *arena, Error *err);
bool share_strings(Strings *list, Arena *arena, Error *err);
