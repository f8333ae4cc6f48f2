/* data/splits.h: which files are to train on, and which are held out. Text, records, tokens and
 * images all follow this one rule:
 *
 *     A file or a folder whose name has one of the words val, valid, validation, dev, eval, test or
 *     testing is held out, if one beside it has the word train or training. */
#pragma once

#include "base/arena.h"
#include "base/random.h"
#include "base/text.h"

typedef enum { SPLIT_UNNAMED, SPLIT_TRAIN, SPLIT_VALIDATION, SPLIT_TEST } Split;

static inline bool is_held_out(Split split) {
    return split >= SPLIT_VALIDATION;
}

/* By the last such word of one name, in any case. A word ends at anything but a letter, and before
 * a capital that follows a small letter. */
Split split_of_name(Bytes name);

/* The split of each path, which may follow from the name of any folder on the way to it. Only the
 * paths of the list count as lying beside one another. */
Split *splits_of_paths(const Strings *paths, Arena *arena, Error *err);

/* The split that is validated on: the test split serves only if there is no other. */
Split scored_split(const Split *splits, int64_t count);

/* For each path, whether an earlier one is the same file, under any name. */
bool *find_repeats(const Strings *paths, Arena *arena, Error *err);

/* Chooses some items of a list at even steps, with no table.
 *
 * The list is cut into as many equal runs as there are items to choose, and each run gives one. Its
 * place in the run is random, since a fixed one could keep step with a pattern in the data. */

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
