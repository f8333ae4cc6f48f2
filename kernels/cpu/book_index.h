/* kernels/cpu/book_index.h: finds a value's code in a book with one look-up in place of a search.
 *
 * Floats that share their upper 16 bits form a bucket, and neighbouring entries of our books lie
 * further apart than a bucket is wide. So the code rises at most once within a bucket, and
 *
 *     code = (index[bucket] + position in the bucket) >> 16
 *
 * where index[bucket] holds the lower code in its upper half, and in its lower half whatever makes
 * the addition carry at the right place. The index is derived from book_nearest, and so agrees with
 * it on every float. */
#pragma once

#include "kernels/formats.h"

enum {
    LOWEST_BUCKET = 0x3380,  /* 2^-24: every smaller magnitude has the same code */
    HIGHEST_BUCKET = 0x3f80, /* 1 */
    BUCKETS_PER_SIGN = HIGHEST_BUCKET - LOWEST_BUCKET + 1,
};

/* The buckets of positive values, then those of negative ones. Positions ascend with the value, so
 * for a negative float they are its lower 16 bits inverted. NULL if the format has no book. */
const int32_t *book_index(StateFormat format);
