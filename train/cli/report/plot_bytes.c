/* Final loss against bytes a parameter: a labelled point for each arm, at the mean of its runs,
 * with a bar from the best to the worst. Only arms that can be compared share a panel. */
#include "train/cli/report/callouts.h"
#include "train/cli/report/plots.h"
#include "train/metrics.h"

typedef struct {
    const char *label;
    int64_t series, runs; /* the second counts those that have a loss */
    double bytes, loss, low, high;
    bool is_unfinished;
} Outcome;

static Outcome outcome_of(const Arm *arm, Metric metric) {
    Outcome o = {arm->label, arm->series, .low = INFINITY, .high = -INFINITY};
    for (int64_t i = 0; i < arm->count; i++) {
        const RunRecord *run = arm->runs[i];
        double loss = record_final_loss(run, metric), bytes = record_bytes_per_param(run);
        o.is_unfinished |= !text_is(run->reason.text, REASON_FINISHED) && !isinf(loss);
        if (isnan(loss) || isnan(bytes)) continue;
        o.runs++, o.bytes += bytes, o.loss += loss;
        o.low = fmin(o.low, loss), o.high = fmax(o.high, loss);
    }
    if (o.runs > 0) o.bytes /= (double)o.runs, o.loss /= (double)o.runs;
    return o;
}

/* An arm at more than twice the median loss would flatten the others, so it is left above. */
static Axis choose_scale(const Outcome *all, int64_t count, double *losses) {
    int64_t finite = 0;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(all[i].loss)) losses[finite++] = all[i].loss;
    double median = lower_median(losses, finite), low = median, high = median;
    for (const Outcome *o = all; o < all + count; o++)
        if (o->loss <= 2 * median) low = fmin(low, o->low), high = fmax(high, o->high);
    return axis_linear(low - (high - low) / 10, high + (high - low) / 10, 0);
}

static bool prepare_callout(Callout *callout, Outcome *o, const Chart *c, Arena *arena,
                            Error *err) {
    if (isinf(o->loss))
        o->label = arena_format(arena, err, "%s (diverged)", o->label);
    else if (o->loss > c->y.high)
        o->label = arena_format(arena, err, "%s (%.3g)", o->label, o->loss);
    if (!o->label) return false;
    Point at = chart_place(c, o->bytes, o->loss);
    Box figure = {at.x - 5, fmin(chart_place(c, 0, o->high).y, at.y - 5), at.x + 5,
                  fmax(chart_place(c, 0, o->low).y, at.y + 5)};
    *callout = (Callout){at, figure, label_of(o->label).width + 3};
    return true;
}

static void draw_outcome(Chart *c, const Outcome *o, const Callout *callout) {
    Point at = callout->point, tip = callout->tip;
    if (o->low < o->high) {
        Point ends[] = {chart_place(c, o->bytes, o->low), chart_place(c, o->bytes, o->high)};
        path_begin(c, "range", o->series);
        path_move(c, ends[0]), path_line(c, ends[1]);
        for (int i = 0; i < 2; i++)
            path_move(c, (Point){at.x - 3, ends[i].y}), path_line(c, (Point){at.x + 3, ends[i].y});
        path_end(c);
    }
    path_begin(c, "leader", o->series), path_move(c, at), path_line(c, tip), path_end(c);
    path_begin(c, o->is_unfinished ? "hollow" : "mark", o->series);
    path_mark(c, at, o->series), path_end(c);
    bool is_right = tip.x > at.x;
    chart_text(c, (Point){tip.x + (is_right ? 3 : -3), tip.y}, is_right ? ANCHOR_START : ANCHOR_END,
               o->label);
}

static void add_notes(Chart *c, const Study *study, Metric metric) {
    bool has_bars = false, has_hollow = false, has_ranks = false;
    for (int64_t a = 0; a < study->arm_count; a++) {
        Outcome o = outcome_of(&study->arms[a], metric);
        has_bars |= o.runs > 1, has_hollow |= o.runs > 0 && o.is_unfinished;
        has_ranks |= study->arms[a].runs[0]->ranks > 1;
        if (o.runs == 0) chart_note(c, "Has no such loss yet:", o.label);
    }
    if (has_bars) chart_note(c, "A point is the mean over seeds, and its bar their range.", NULL);
    if (has_hollow) chart_note(c, "A hollow point has a run that is not finished.", NULL);
    if (has_ranks) chart_note(c, "With several ranks, the bytes are those of one.", NULL);
}

static bool draw_comparison(Chart *c, const Comparisons *comparisons, int64_t which, Arena *arena,
                            Error *err) {
    static const char *const TITLES[METRIC_COUNT] = {
        [METRIC_LOSS] = "Final training loss (nats)",
        [METRIC_VALIDATION] = "Final validation loss (nats)",
        [METRIC_BITS_PER_BYTE] = "Final validation loss (bits per byte)",
    };
    const Study *study = &comparisons->items[which].study;
    Metric metric = comparisons->items[which].metric;
    Outcome *all = arena_array(arena, study->arm_count, sizeof *all, err);
    Callout *callouts = arena_array(arena, study->arm_count, sizeof *callouts, err);
    double *scratch = arena_array(arena, study->arm_count, sizeof *scratch, err), most_bytes = 0;
    if (!all || !callouts || !scratch) return false;
    int64_t count = 0;
    for (int64_t a = 0; a < study->arm_count; a++) {
        all[count] = outcome_of(&study->arms[a], metric);
        if (all[count].runs > 0) most_bytes = fmax(most_bytes, all[count++].bytes);
    }
    if (count == 0) return true;
    chart_panel(
        c, &(Panel){TITLES[metric], "bytes a parameter, of weights, gradients and optimizer state",
                    axis_linear(0, (count > MOST_SCATTERED_CALLOUTS ? 2 : 1.125) * most_bytes, 0),
                    choose_scale(all, count, scratch), fmax(360, (double)(LINE_HEIGHT * count))});
    for (int64_t i = 0; i < count; i++)
        if (!prepare_callout(&callouts[i], &all[i], c, arena, err)) return false;
    if (!callouts_place(callouts, count, c->panel, arena, err)) return false;
    for (int64_t i = 0; i < count; i++) draw_outcome(c, &all[i], &callouts[i]);
    note_comparison(c, comparisons, which);
    return true;
}

bool draw_loss_against_bytes(Chart *c, const Study *study, Arena *arena, Error *err) {
    Metric metric = study_has(study, METRIC_VALIDATION) ? METRIC_VALIDATION : METRIC_LOSS;
    Comparisons all;
    if (!comparisons_find(&all, study, metric, arena, err)) return false;
    for (int64_t i = 0; i < all.count; i++)
        if (!draw_comparison(c, &all, i, arena, err)) return false;
    if (c->panel.right > 0) add_notes(c, study, metric);
    return true;
}
