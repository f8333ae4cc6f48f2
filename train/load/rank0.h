/* train/load/rank0.h: rank 0 looks at the model's and the run's folders for all, and tells the
 * others. So they cannot come to different answers, and need not see its disk. */
#pragma once

#include "base/file.h"
#include "kernels/comm/ranks.h"

static inline bool is_leader(void) {
    return ranks()->rank == 0;
}

/* Ends work of any length that the leader does alone: `await_leader(!is_leader() || work(), err)`.
 * The others sleep here meanwhile, and wake to help with leader_checksum. */
bool await_leader(bool ok, Error *err);

/* For use in such work. Each rank that can see the file reads a part of it. */
bool leader_checksum(Checksum *sum, const char *path, Error *err);

/* Each gives the others a copy of the leader's, or NULL where that has none. */
bool share_bytes(Bytes *bytes, Pool *pool, Error *err);
bool share_text(const char **text, Pool *pool, Error *err);
bool share_strings(Strings *list, Pool *pool, Error *err);
