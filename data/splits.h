/* data/splits.h: decides which files are for training, and which are held out. Text, records,
 * tokens and images all follow one rule:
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

/* The split that a name's last such word stands for, ignoring case. A word ends at any character
 * but a letter, and at a camelCase boundary. */
Split split_of_name(Bytes name);

/* The split of each path, from the file's name or from any folder above it. "Beside" considers
 * only the paths in the list. */
Split *splits_of_paths(const Strings *paths, Arena *arena, Error *err);

/* The split to validate on: the test split serves only if there is no validation split. */
Split scored_split(const Split *splits, int64_t count);

/* For each path, whether an earlier one is the same file, under any name. */
bool *find_repeats(const Strings *paths, Arena *arena, Error *err);

/* Stratified sampling without a table. The list is cut into `chosen` equal runs, and each run
 * gives one item. The item's offset in its run is pseudo-random, since a fixed offset could line
 * up with a pattern in the data. */

typedef struct {
    int64_t items, chosen; /* 0 <= chosen < items */
} Spread;

static inline int64_t spread_run_start(Spread s, int64_t run) {
    return run * (s.items / s.chosen) + run * (s.items % s.chosen) / s.chosen;
}

/* The index in the list of the k-th chosen item. */
static inline int64_t spread_chosen(Spread s, int64_t k) {
    int64_t start = spread_run_start(s, k), length = spread_run_start(s, k + 1) - start;
    return start + random_bits(random_key(0, RANDOM_DATA_ORDER), (uint64_t)k) % length;
}

/* The index of the k-th item that is not chosen: k plus the number of chosen items before it. */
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
