/* Metrics against the step: a line for each run, through the means of its bins. */
#include "train/cli/report/plots.h"

/* The runs of a panel share a budget of points, which bounds the file's size. */
enum { POINTS_ALONE = 2000, POINTS_IN_A_KEY = 30, POINTS_IN_PAGE = 10000, MOST_POINTS = 300 };
enum { FEW_POINTS = 12, FEW_RUNS = 3, MANY_ARMS = 14 };

static const struct {
    const char *title;
    double headroom; /* the y axis ends at most this many times a typical value; 0: no limit */
    bool is_log, from_zero, is_validation;
} METRICS[METRIC_COUNT] = {
    [METRIC_LOSS] = {"Training loss (nats)", .headroom = 2},
    [METRIC_VALIDATION] = {"Validation loss (nats)", .headroom = 2, .is_validation = true},
    [METRIC_BITS_PER_BYTE] = {"Validation loss (bits per byte)", .headroom = 2,
                              .is_validation = true},
    [METRIC_ACCURACY] = {"Validation accuracy (%)", .is_validation = true},
    [METRIC_GRAD_NORM] = {"Gradient norm, before clipping", .headroom = 100, .is_log = true},
    [METRIC_LR] = {"Learning rate", .from_zero = true},
    [METRIC_TOKEN_RATE] = {"Speed (tokens per second)", .from_zero = true},
    [METRIC_IMAGE_RATE] = {"Speed (images per second)", .from_zero = true},
};

void note_comparison(Chart *c, const Comparisons *all, int64_t which) {
    const Comparison *own = &all->items[which];
    if (own->metric == METRIC_BITS_PER_BYTE)
        chart_note(c, "The tokenizers differ, so losses per token cannot be compared.", NULL);
    if (all->count == 1) return;
    chart_note(c, "Cannot be compared with the other panels. Scored on:", own->data);
    if (own->tokenizer) chart_note(c, "Tokenizer:", own->tokenizer);
}

static double median_of(const Curve *curve) {
    Bin bins[CURVE_BINS];
    double means[CURVE_BINS];
    int64_t count = 0;
    for (int64_t i = 0, n = curve_bins(bins, curve, CURVE_BINS); i < n; i++)
        if (bins[i].count > 0) means[count++] = bin_mean(bins[i]);
    return lower_median(means, count);
}

/* A run that was not validated before its first update has only its training loss to go by. */
static double value_at_start(const RunRecord *run, Metric metric) {
    const Curve *curve = &run->curves[metric];
    if (!METRICS[metric].is_validation || (curve->count > 0 && curve->first_step == 0))
        return curve->first;
    return run->curves[METRIC_LOSS].first *
           (metric == METRIC_BITS_PER_BYTE ? run->bits_per_nat : 1);
}

/* The limit of the y axis, so that a diverged run does not flatten the others. A typical value is
 * the larger of the runs' first values and the median of their medians. */
static double find_ceiling(const Study *study, Metric metric, double *medians) {
    if (METRICS[metric].headroom == 0) return INFINITY;
    double start = 0;
    int64_t count = 0;
    for (int64_t i = 0; i < study->run_count; i++) {
        const Curve *curves = study->runs[i]->curves;
        start = fmax(start, value_at_start(study->runs[i], metric));
        if (curves[metric].count > 0) medians[count++] = median_of(&curves[metric]);
    }
    return METRICS[metric].headroom * fmax(start, lower_median(medians, count));
}

/* Ignores values above the ceiling, and the whole climb of a run that ends above it. */
static Axis choose_scale(const Study *study, Metric metric, double ceiling) {
    double low = INFINITY, high = -INFINITY, least_peak = INFINITY;
    for (int64_t i = 0; i < study->run_count; i++) {
        const Curve *curve = &study->runs[i]->curves[metric];
        double limit = curve->last <= ceiling ? ceiling : fmin(curve->first, ceiling), peak = 0;
        for (const Bin *b = curve->bins; b < curve->bins + CURVE_BINS; b++) {
            if (b->count == 0 || b->low > limit || (METRICS[metric].is_log && b->low <= 0))
                continue;
            low = fmin(low, b->low);
            peak = fmax(peak, b->high <= limit ? b->high : b->low);
        }
        if (peak > 0) high = fmax(high, peak), least_peak = fmin(least_peak, peak);
    }
    if (low > high) low = METRICS[metric].is_log, high = 1;
    if (METRICS[metric].is_log) return axis_log(fmax(low, high * 1e-9) / 1.2, high * 1.2);
    if (METRICS[metric].from_zero && high > 30 * least_peak)
        return axis_log(fmax(low, least_peak / 100) / 1.2, high * 1.2);
    double margin = (high - low) / 20;
    return METRICS[metric].from_zero
               ? axis_linear(0, high * 1.05, 0)
               : axis_linear(fmax(low - margin, fmin(low, 0)), high + margin, 0);
}

/* A curve, as it is drawn. */
typedef struct {
    const Curve *curve;
    int64_t series, count;
    Bin bins[CURVE_BINS];
} Trace;

static Point place_mean(const Chart *c, Bin bin) {
    return chart_place(c, bin_step(bin), bin_mean(bin));
}

static Point place_extreme(const Chart *c, Bin bin, bool high) {
    return chart_place(c, bin_step(bin), high ? bin.high : bin.low);
}

static void draw_band(Chart *c, const Trace *t) {
    bool started = false;
    path_begin(c, "band", t->series);
    for (int64_t i = 0; i < 2 * t->count; i++) {
        Bin bin = t->bins[i < t->count ? i : 2 * t->count - 1 - i];
        if (bin.count == 0) continue;
        (started ? path_line : path_move)(c, place_extreme(c, bin, i < t->count));
        started = true;
    }
    path_end(c);
}

/* The line starts at the very first value, and has a gap where a bin has only nulls. */
static void draw_line(Chart *c, const Trace *t) {
    bool pen_is_down = isfinite(t->curve->first);
    path_begin(c, "line", t->series);
    if (pen_is_down) path_move(c, chart_place(c, (double)t->curve->first_step, t->curve->first));
    for (const Bin *bin = t->bins; bin < t->bins + t->count; bin++) {
        if (bin->count > 0) (pen_is_down ? path_line : path_move)(c, place_mean(c, *bin));
        pen_is_down = bin->count > 0;
    }
    path_end(c);
}

/* Draws a stroke to each bin's extreme that is unusually far from the line for this curve. */
static void add_spikes(Chart *c, const Trace *t, bool high) {
    double reaches[CURVE_BINS], sign = high ? 1 : -1;
    int64_t count = 0;
    for (const Bin *bin = t->bins; bin < t->bins + t->count; bin++)
        if (bin->count > 0)
            reaches[count++] = fabs(place_mean(c, *bin).y - place_extreme(c, *bin, high).y);
    double least = 3 * lower_median(reaches, count) + 3;
    for (int64_t i = 0; i < t->count; i++) {
        if (t->bins[i].count == 0) continue;
        Point tip = place_extreme(c, t->bins[i], high);
        double reach = i > 0 ? INFINITY : sign * (chart_place(c, 0, t->curve->first).y - tip.y);
        for (int64_t j = size_max(i - 1, 0); j <= i + 1 && j < t->count; j++)
            if (t->bins[j].count > 0)
                reach = fmin(reach, sign * (place_mean(c, t->bins[j]).y - tip.y));
        if (reach > least) path_move(c, place_mean(c, t->bins[i])), path_line(c, tip);
    }
}

static void add_nulls(Chart *c, const Trace *t) {
    double free_from = 0;
    for (const Bin *bin = t->bins; bin < t->bins + t->count; bin++) {
        Point at = chart_place(c, bin_step(*bin), INFINITY);
        if (bin->nulls > 0 && at.x >= free_from) path_cross(c, at), free_from = at.x + 20;
    }
}

/* A short curve gets a marker on every point. A long one gets a few, staggered between series. */
static void draw_marks(Chart *c, const Trace *t, const Study *study) {
    bool marks_all = t->count <= FEW_POINTS && study->arm_count <= FEW_RUNS;
    int64_t every = marks_all ? 1 : ceil_div(t->count, study->arm_count > MANY_ARMS ? 1 : 3);
    int64_t offset = (int64_t)((double)every * fmod(0.3 + 0.618 * (double)t->series, 1));
    path_begin(c, "mark", t->series);
    for (int64_t i = offset; i < t->count; i += every)
        if (t->bins[i].count > 0) path_mark(c, place_mean(c, t->bins[i]), t->series);
    path_end(c);
}

static void draw_trace(Chart *c, const Trace *t, const Study *study) {
    if (t->count < t->curve->count && study->run_count <= FEW_RUNS) draw_band(c, t);
    draw_line(c, t);
    path_begin(c, "spikes", t->series);
    add_spikes(c, t, true), add_spikes(c, t, false), add_nulls(c, t);
    path_end(c);
}

/* Markers are drawn last, so that no line hides them. Only an arm's first run gets markers, and any
 * run with a single point, which has no line. */
static void draw_panel(Chart *c, const Study *study, Metric metric) {
    int64_t shared =
        c->stands_alone ? POINTS_ALONE - POINTS_IN_A_KEY * study->arm_count : POINTS_IN_PAGE;
    int64_t points = shared / study->run_count / (METRICS[metric].is_validation ? 4 : 1);
    points = size_min(size_max(points, FEW_POINTS), MOST_POINTS);
    for (int marks = 0; marks < 2; marks++)
        for (int64_t a = 0; a < study->arm_count; a++)
            for (int64_t i = 0; i < study->arms[a].count; i++) {
                Trace t = {&study->arms[a].runs[i]->curves[metric], study->arms[a].series};
                if ((t.count = curve_bins(t.bins, t.curve, points)) == 0) continue;
                if (!marks) draw_trace(c, &t, study);
                if (marks && (i == 0 || t.count == 1)) draw_marks(c, &t, study);
            }
}

static void note_what_is_missing(Chart *c, const Study *study, Metric metric) {
    for (int nulls = 0; nulls < 2; nulls++)
        for (int64_t i = 0; i < study->run_count; i++) {
            const Bin *bins = study->runs[i]->curves[metric].bins;
            bool found = false;
            for (const Bin *bin = bins; bin < bins + CURVE_BINS; bin++)
                found |= nulls ? bin->nulls > 0 : bin->count > 0 && bin->high > c->y.high;
            if (found)
                chart_note(c, nulls ? "Not finite at a cross:" : "Goes above the scale:",
                           study->runs[i]->name);
        }
}

static bool has_points(const Study *study, Metric metric) {
    for (int64_t i = 0; i < study->run_count; i++)
        if (study->runs[i]->curves[metric].count > 0) return true;
    return false;
}

bool draw_curves(Chart *c, const Study *study, Metric first, Metric last, Arena *arena,
                 Error *err) {
    double *scratch = arena_array(arena, study->run_count, sizeof *scratch, err), steps = 1;
    if (!scratch) return false;
    for (int64_t i = 0; i < study->run_count; i++)
        steps = fmax(steps, (double)study->runs[i]->curves[METRIC_LR].last_step);
    for (Metric asked = first; asked <= last; asked++) {
        Comparisons all = {0};
        /* Bits per byte get no panel of their own: they replace validation loss where needed. */
        if (asked != METRIC_BITS_PER_BYTE && !comparisons_find(&all, study, asked, arena, err))
            return false;
        for (int64_t i = 0; i < all.count; i++) {
            const Study *part = &all.items[i].study;
            Metric metric = all.items[i].metric;
            if (!has_points(part, metric)) continue;
            for (int64_t a = 0; c->panel.right == 0 && a < study->arm_count; a++)
                chart_key(c, KEY_LINE, a, study->arms[a].label);
            Axis y = choose_scale(part, metric, find_ceiling(part, metric, scratch));
            chart_panel(c,
                        &(Panel){METRICS[metric].title, "step", axis_linear(0, steps, 1), y, 250});
            draw_panel(c, part, metric);
            note_comparison(c, &all, i);
            note_what_is_missing(c, part, metric);
        }
    }
    return true;
}
