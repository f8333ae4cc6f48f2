/* data/spread.h: chooses some items of a list at even steps, with no table.
 *
 * The list is cut into as many equal runs as there are items to choose, and each run gives one. Its
 * place in the run is random, since a fixed one could keep step with a pattern in the data. */
#pragma once

#include "base/random.h"

typedef struct {
    int64_t items, chosen; /* the second is less than the first, and may be 0 */
} Spread;

static inline int64_t spread_run_start(Spread s, int64_t run) {
    return run * (s.items / s.chosen) + run * (s.items % s.chosen) / s.chosen;
}

/* The place in the list of chosen item number `k`. */
static inline int64_t spread_chosen(Spread s, int64_t k) {
    int64_t start = spread_run_start(s, k), length = spread_run_start(s, k + 1) - start;
    return start + random_bits(random_key(0, RANDOM_DATA_ORDER), (uint64_t)k) % length;
}

/* The place of item number `k` among the others: k, and one more for each chosen item before it. */
static inline int64_t spread_other(Spread s, int64_t k) {
    int64_t low = 0, high = s.chosen;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (spread_chosen(s, middle) - middle <= k)
            low = middle + 1;
        else
            high = middle;
    }
    return k + low;
}
