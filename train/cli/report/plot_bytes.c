/* Final loss against bytes per parameter: a labelled point for each arm, at the mean of its runs,
 * with a bar from the best run to the worst. Only arms that can be compared share a panel. */
#include "train/cli/report/plots.h"

#include <stdlib.h>

#include "train/metrics.h"

/* ---- Placing the labels
 *
 * Each label in turn takes the cheapest position that the others leave, and later rounds let the
 * early labels move aside. Costs are in pixels of distance from the point. This search grows faster
 * than the square of the number of labels, so a large number of them is listed in a column. */

typedef struct {
    Point point;
    Box figure;   /* the marker and its bar, which no label may hide */
    double width; /* of the label */
    Point tip;    /* the result: where the line from the point meets the label */
    Box label;
    bool is_placed;
} Callout;

enum { MOST_SCATTERED_CALLOUTS = 32 };
enum { ROUNDS = 4, LABEL_HEIGHT = 15, NEAREST = 12, RISE = 4 };
enum {
    COST_OF_CROSSING = 25,
    COST_OF_STRIKING = 200,
    COST_OF_HIDING = 2000,
    COST_OF_OVERLAP = 100000
};

static bool overlap(Box a, Box b) {
    return a.left < b.right + 3 && b.left < a.right + 3 && a.top < b.bottom && b.top < a.bottom;
}

/* Positive on one side of the line through a and b, and negative on the other. */
static double side(Point a, Point b, Point p) {
    return (b.x - a.x) * (p.y - a.y) - (b.y - a.y) * (p.x - a.x);
}

static bool crosses(const Callout *c, Point a, Point b) {
    return side(c->point, c->tip, a) * side(c->point, c->tip, b) < 0 &&
           side(a, b, c->point) * side(a, b, c->tip) < 0;
}

/* Whether a callout's line passes through a box: it then crosses one of the box's diagonals. */
static bool strikes(const Callout *c, Box b) {
    return crosses(c, (Point){b.left, b.top}, (Point){b.right, b.bottom}) ||
           crosses(c, (Point){b.left, b.bottom}, (Point){b.right, b.top});
}

static double cost_beside(const Callout *c, const Callout *other) {
    double cost = COST_OF_HIDING * overlap(c->label, other->figure) +
                  COST_OF_CROSSING * strikes(c, other->figure);
    if (!other->is_placed) return cost;
    return cost + COST_OF_OVERLAP * overlap(c->label, other->label) +
           COST_OF_STRIKING * (strikes(c, other->label) + strikes(other, c->label)) +
           COST_OF_CROSSING * crosses(c, other->point, other->tip);
}

static void place(Callout *c, const Callout *all, int64_t count, Box area) {
    static const double reaches[] = {NEAREST, 20, 32, 50, 80, 120, 180, 260};
    double least = INFINITY;
    Callout trial = *c;
    trial.is_placed = true;
    for (int64_t r = 0; r < 2 * COUNT(reaches); r++)
        for (int64_t k = 0; k * RISE < 2 * (int64_t)(area.bottom - area.top); k++) {
            double dx = r % 2 ? -reaches[r / 2] : reaches[r / 2];
            double dy = (double)(k % 2 ? -k - 1 : k) * RISE / 2, cost = hypot(dx, dy);
            if (cost >= least) break;
            Point tip = trial.tip = (Point){c->point.x + dx, c->point.y + dy};
            double left = dx > 0 ? tip.x : tip.x - c->width;
            Box box = {left, tip.y - LABEL_HEIGHT / 2.0, left + c->width,
                       tip.y + LABEL_HEIGHT / 2.0};
            trial.label = box;
            if (box.top < area.top || box.bottom > area.bottom) continue;
            cost += COST_OF_HIDING * (box.left < area.left || box.right > area.right);
            for (const Callout *other = all; other < all + count && cost < least; other++)
                if (other != c) cost += cost_beside(&trial, other);
            if (cost < least) least = cost, *c = trial;
        }
}

static int from_the_top(const void *left, const void *right) {
    const Callout *a = *(Callout *const *)left, *b = *(Callout *const *)right;
    return a->point.y != b->point.y ? (a->point.y > b->point.y) - (a->point.y < b->point.y)
                                    : (a > b) - (a < b);
}

/* Sets each callout's tip. Where the labels form a column, `area` must have a line for each of
 * them, and no point in its right half. */
static bool place_labels(Callout *all, int64_t count, Box area, Arena *arena, Error *err) {
    if (count <= MOST_SCATTERED_CALLOUTS) {
        for (int64_t i = 0; i < ROUNDS * count; i++) place(&all[i % count], all, count, area);
        return true;
    }
    Callout **order = arena_array(arena, count, sizeof(Callout *), err);
    if (!order) return false;
    for (int64_t i = 0; i < count; i++) order[i] = &all[i];
    qsort((void *)order, (size_t)count, sizeof(Callout *), from_the_top);
    double x = (area.left + area.right) / 2 + 2 * NEAREST;
    double line = (area.bottom - area.top) / (double)count;
    for (int64_t i = 0; i < count; i++)
        order[i]->tip = (Point){x, area.top + ((double)i + 0.5) * line};
    return true;
}

/* ---- The plot */

typedef struct {
    const char *label;
    int64_t series, runs; /* runs: how many have a loss */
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

/* An arm at more than twice the median loss would flatten the others, so it is drawn above the
 * scale. */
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
        c,
        &(Panel){TITLES[metric], "bytes per parameter, of weights, gradients and optimizer state",
                 axis_linear(0, (count > MOST_SCATTERED_CALLOUTS ? 2 : 1.125) * most_bytes, 0),
                 choose_scale(all, count, scratch), fmax(360, (double)(LINE_HEIGHT * count))});
    for (int64_t i = 0; i < count; i++)
        if (!prepare_callout(&callouts[i], &all[i], c, arena, err)) return false;
    if (!place_labels(callouts, count, c->panel, arena, err)) return false;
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
