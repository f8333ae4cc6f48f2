/* train/cli/report/plots.h: the figures of a report. See plot_*.c and divisors.c. */
#pragma once

#include "train/cli/report/chart.h"
#include "train/cli/report/study.h"

/* If there are several comparisons, notes the data and tokenizer of this one below its panel. */
void note_comparison(Chart *chart, const Comparisons *all, int64_t which);

/* A panel for each comparison of each of these metrics. */
bool draw_curves(Chart *chart, const Study *study, Metric first, Metric last, Arena *arena,
                 Error *err);
void draw_memory(Chart *chart, const Study *study);
bool draw_loss_against_bytes(Chart *chart, const Study *study, Arena *arena, Error *err);
bool draw_divisors(Chart *chart, const Study *study, Arena *arena, Error *err);
