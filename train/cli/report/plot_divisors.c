/* Figure 3 of "Memory Efficient Optimizers with 4-bit States" (arXiv 2309.01507): an outline for
 * each arm, over the elements of all its runs. */
#include "train/cli/report/divisors.h"
#include "train/cli/report/plots.h"

#define VISIBLE_PERCENT 0.01

static double percent_in(const Histogram *h, int bin) {
    return 100 * (double)h->counts[bin] / (double)size_max(h->total, 1);
}

static void draw_outline(Chart *c, const Histogram *h, int64_t series, int first, int last) {
    int peak = first;
    path_begin(c, "line", series);
    path_move(c, chart_place(c, divisors_value(first - 0.5), 0));
    for (int i = first; i <= last; i++) {
        if (h->counts[i] == 0 && h->counts[i - 1] == 0) continue;
        if (h->counts[i - 1] == 0) path_move(c, chart_place(c, divisors_value(i - 0.5), 0));
        path_line(c, chart_place(c, divisors_value(i - 0.5), percent_in(h, i)));
        path_line(c, chart_place(c, divisors_value(i + 0.5), percent_in(h, i)));
        if (h->counts[i] > h->counts[peak]) peak = i;
    }
    path_end(c);
    path_begin(c, "mark", series);
    path_mark(c, chart_place(c, divisors_value(peak), percent_in(h, peak)), series);
    path_end(c);
}

bool draw_divisors(Chart *c, const Study *study, Arena *arena, Error *err) {
    Histogram *all = arena_array(arena, study->arm_count, sizeof *all, err);
    if (!all) return false;
    Strings left_out = {0};
    int first = DIVISOR_BINS, last = 0;
    double highest = 0;
    for (int64_t a = 0; a < study->arm_count; a++) {
        for (int64_t i = 0; i < study->arms[a].count; i++) {
            const RunRecord *run = study->arms[a].runs[i];
            Error why;
            if (divisors_add(&all[a], run, &why)) continue;
            notice("warning: the plot leaves out %s: %s", run->path, why.message);
            if (!strings_add(&left_out, run->name, arena, err)) return false;
        }
        if (all[a].total > 0) chart_key(c, KEY_LINE, a, study->arms[a].label);
        for (int i = 3; i < DIVISOR_BINS - 2; i++) {
            if (percent_in(&all[a], i) < VISIBLE_PERCENT) continue;
            first = (int)size_min(first, i - 2), last = (int)size_max(last, i + 2);
            highest = fmax(highest, percent_in(&all[a], i));
        }
    }
    if (highest > 0)
        chart_panel(c, &(Panel){"Share of the elements (%), in bins of an eighth of a decade",
                                "1 / (sqrt(v) + eps)",
                                axis_log(divisors_value(first - 0.5), divisors_value(last + 0.5)),
                                axis_linear(0, 1.05 * highest, 0), 300});
    for (int64_t a = 0; highest > 0 && a < study->arm_count; a++)
        if (all[a].total > 0) draw_outline(c, &all[a], a, first, last);
    for (int64_t i = 0; i < left_out.count; i++)
        chart_note(c, "No saved v that can be decoded:", left_out.items[i]);
    return true;
}
