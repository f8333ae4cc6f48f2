/* train/cli/report/page.h: the HTML page of a report, which needs no script and no other file. */
#pragma once

#include "train/cli/report/plots.h"

bool page_write(FILE *out, Plot plot, const Study *study, Arena *arena, Error *err);
