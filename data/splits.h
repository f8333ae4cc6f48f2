/* data/splits.h: which files are to train on, and which are held out. Text, records, tokens and
 * images all follow this one rule:
 *
 *     A file or a folder whose name has one of the words val, valid, validation, dev, eval, test or
 *     testing is held out, if one beside it has the word train or training. */
#pragma once

#include "base/arena.h"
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
