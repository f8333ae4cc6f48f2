/* train/cli/report/callouts.h: finds places for the labels of crowded points. */
#pragma once

#include "train/cli/report/chart.h"

typedef struct {
    Point point;
    Box figure;   /* what is drawn at the point, and must stay in view */
    double width; /* of the label */

    Point tip; /* the result: where the line from the point meets the label */
    Box label; /* these two serve the search */
    bool is_placed;
} Callout;

enum { MOST_SCATTERED_CALLOUTS = 32 };

/* Puts each label inside `area`, clear of the other labels and figures, and near to its point. The
 * labels of more points than that stand in a column: `area` must then have a line for each, and no
 * point in its right half. */
bool callouts_place(Callout *all, int64_t count, Box area, Arena *arena, Error *err);
