/* kernels/selftest/stock.h: a bench's devices and memory, which bench.c keeps and twins.c uses.
 *
 * The host touches the reference's memory alone. All else crosses through pinned mirrors. */
#pragma once

#include "kernels/selftest/pairs.h"

enum { GUARD_BYTE = 0xff /* NaN in both dtypes */, ALIGNMENT = 256 };

/* The bytes of one twin and its guards, on each side. */
typedef struct Block {
    char *data[MOST_SIDES], *mirror[MOST_SIDES];
    int64_t bytes;
    bool changed;  /* the other sides have yet to get the reference's bytes */
    bool uploaded; /* they have had them before */
} Block;

/* Filled with guard bytes, aligned, and valid until the case ends. */
Block *bench_block(Bench *b, int64_t bytes);

/* Brings every side's bytes to its mirror. */
void bench_download(Bench *b, const Block *block);
