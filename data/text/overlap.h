/* data/text/overlap.h: finds held-out data among the training files by its contents. */
#pragma once

#include "base/file.h"

/* Marks each path after the first `held` that has the very bytes of one of those. */
bool mark_copies(bool *marks, const Strings *paths, int64_t held, Arena *arena, Error *err);

/* Whether a stretch from the middle of `part` occurs in `whole`, as if the one had been cut from
 * the other. */
bool file_seems_cut_from(bool *is_cut, const char *part, const char *whole, Error *err);
