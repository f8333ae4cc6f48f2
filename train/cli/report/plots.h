/* train/cli/report/plots.h: the figures. Each has a file, and the curves share one. */
#pragma once

#include "train/cli/report/chart.h"
#include "train/cli/report/comparison.h"

/* In the order of --plot's choices. */
typedef enum {
    PLOT_ALL, /* but the divisor, which reads the checkpoints */
    PLOT_LOSS,
    PLOT_GRAD_NORM,
    PLOT_LR,
    PLOT_SPEED,
    PLOT_MEMORY,
    PLOT_BYTES,
    PLOT_DIVISOR,
    PLOT_COUNT
} Plot;

/* Writes one <svg> element. */
bool plot_write(FILE *out, Plot plot, bool stands_alone, const Study *study, Arena *arena,
                Error *err);

/* Where there are several comparisons, says below the newest panel what sets its own apart. */
void note_comparison(Chart *chart, const Comparisons *all, int64_t which);

/* A panel for each comparison of each of these metrics. */
bool draw_curves(Chart *chart, const Study *study, Metric first, Metric last, Arena *arena,
                 Error *err);
void draw_memory(Chart *chart, const Study *study);
bool draw_loss_against_bytes(Chart *chart, const Study *study, Arena *arena, Error *err);
bool draw_divisors(Chart *chart, const Study *study, Arena *arena, Error *err);
