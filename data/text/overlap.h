/* data/text/overlap.h: finds held-out data among the training files by its contents. */
#pragma once

#include "base/file.h"

/* Whether two files have the same bytes. Files that differ early cost little. */
bool files_are_equal(bool *equal, const char *a, const char *b, Error *err);

/* Whether a stretch from the middle of `part` occurs in `whole`, as if the one had been cut from
 * the other. */
bool file_seems_cut_from(bool *is_cut, const char *part, const char *whole, Error *err);
