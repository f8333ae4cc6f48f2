/* data/text/choose.h: tells data from what lies beside it, such as a README, the script that made
 * it, or the text that its token files came from. */
#pragma once

#include "data/text/roles.h"

/* Sets `left_out` in the files of one folder, or in all the files that were named themselves, which
 * are sorted. `bytes_elsewhere` is the data that the latter come with, in folders. Fails where it
 * is not clear what was meant, or where the data cannot be read. */
bool choose_data(Candidate *files, int64_t count, int64_t bytes_elsewhere, Error *err);

/* The same under the first data rules, which take a folder's token files, or else all its text. */
bool choose_data_by_first_rules(Candidate *files, int64_t count, Error *err);
