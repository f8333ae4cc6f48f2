#include "train/cli/report/record.h"

#include <stdlib.h>
#include <unistd.h>

#include "data/own_files.h"
#include "train/checkpoint/manifest.h"
#include "train/checkpoint/run_folder.h"
#include "train/metrics.h"

/* ---- Curves */

static Bin joined(Bin a, Bin b) {
    if (a.count == 0) a.low = b.low, a.high = b.high;
    if (b.count == 0) b.low = a.low, b.high = a.high;
    return (Bin){a.count + b.count, a.nulls + b.nulls,  a.step_sum + b.step_sum,
                 a.sum + b.sum,     fmin(a.low, b.low), fmax(a.high, b.high)};
}

/* Step 0 is before the first update. */
static void curve_add(Curve *c, int64_t step, double value) {
    for (; step >> c->shift >= CURVE_BINS; c->shift++)
        for (int64_t i = 0; i < CURVE_BINS; i++)
            c->bins[i] = 2 * i < CURVE_BINS ? joined(c->bins[2 * i], c->bins[2 * i + 1]) : (Bin){0};
    Bin *bin = &c->bins[step >> c->shift];
    *bin = joined(*bin, isfinite(value) ? (Bin){1, 0, (double)step, value, value, value}
                                        : (Bin){0, 1, (double)step});
    if (c->count++ == 0) c->first_step = step, c->first = value;
    if (step >= c->last_step) c->last_step = step, c->last = value;
}

int64_t curve_bins(Bin out[CURVE_BINS], const Curve *curve, int64_t most) {
    int64_t count = 0;
    for (const Bin *bin = curve->bins; bin < curve->bins + CURVE_BINS; bin++)
        if (bin->count + bin->nulls > 0) out[count++] = *bin;
    int64_t group = size_max(ceil_div(count, most), 1);
    for (int64_t i = 0; i < count; i++)
        out[i / group] = i % group == 0 ? out[i] : joined(out[i / group], out[i]);
    return ceil_div(count, group);
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double lower_median(double *values, int64_t count) {
    if (count == 0) return 0;
    qsort(values, (size_t)count, sizeof *values, ascending);
    return values[(count - 1) / 2];
}

/* ---- Reading a run's folder */

enum { LONGEST_LINE = 1 << 16 }; /* a longer line of metrics counts as garbled */

static bool read_settings(RunRecord *run, Arena *arena, Error *err) {
    Path path;
    Bytes text;
    if (!path_join(&path, run->path, SETTINGS_FILE, err) ||
        !own_file_read(&text, path.text, LARGEST_CONFIG, arena, err) ||
        !config_start(&run->config, TRAIN, arena, err))
        return false;
    if (!config_read_text(&run->config, text, path.text, arena, err))
        return fail(err, "%s (if a newer nibble wrote this run, report with that)", err->message);
    if (run->config.data_rules == AUTO)
        run->config.data_rules = 1; /* the run predates the option */
    /* A resumed run may save the same batch size under other options, and must stay in its arm. */
    config_fold_batch(&run->config);
    for (const Option *o = OPTIONS; o->name; o++)
        if (o->commands & TRAIN && !o->unsaved &&
            !option_values(&run->settings[o - OPTIONS], o, &run->config, arena, err))
            return false;
    return true;
}

/* Returns NaN for a null, and for a value beyond fp32's range, so that sums stay finite. */
static double number(const json_t *event, const char *key) {
    const json_t *value = json_object_get(event, key);
    return json_is_number(value) && fabs(json_number_value(value)) < 1e39 ? json_number_value(value)
                                                                          : NAN;
}

static int64_t amount(const json_t *object, const char *key) {
    return size_max(json_get_integer(object, key, 0), 0);
}

static void take_start(RunRecord *run, const json_t *event) {
    run->starts++;
    run->reason = (Shown){""};
    run->params = amount(event, "params");
    run->ranks = amount(event, "ranks");
    for (Place place = 0; place < PLACE_COUNT; place++)
        for (Use use = 0; use < USE_COUNT; use++)
            run->bytes[place][use] =
                amount(json_get(json_get(event, "bytes"), PLACE_NAMES[place]), USE_NAMES[use]);
}

static void take_step(RunRecord *run, const json_t *event, int64_t step) {
    bool images = json_get(event, "images");
    double items = number(event, images ? "images" : "tokens"), seconds = number(event, "seconds");
    double loss = number(event, "loss");
    run->sees_images |= images;
    run->skipped += json_is_true(json_get(event, "skipped"));
    run->partly_skipped += amount(event, "skipped_units") > 0 && !json_get(event, "skipped");
    curve_add(&run->curves[METRIC_LR], step, number(event, "lr"));
    if (seconds > 1e-9 && items >= 0) {
        run->seconds += seconds, run->items += items;
        curve_add(&run->curves[images ? METRIC_IMAGE_RATE : METRIC_TOKEN_RATE], step,
                  items / seconds);
    }
    if (items == 0) return; /* nothing was scored, so there is no loss and no gradient */
    curve_add(&run->curves[METRIC_LOSS], step, loss);
    curve_add(&run->curves[METRIC_GRAD_NORM], step, number(event, "grad_norm"));
    if (isfinite(loss)) run->recent[run->losses++ % RECENT_LOSSES] = loss;
}

static void take_eval(RunRecord *run, const json_t *event, int64_t step) {
    double loss = number(event, "loss"), bits = number(event, "bits_per_byte");
    Curve *bits_curve = &run->curves[METRIC_BITS_PER_BYTE];
    curve_add(&run->curves[METRIC_VALIDATION], step, loss);
    if (isfinite(bits) || (isnan(loss) && bits_curve->count > 0)) curve_add(bits_curve, step, bits);
    if (loss > 0 && bits > 0) run->bits_per_nat = bits / loss;
    run->sees_images |= json_get(event, "accuracy") != NULL;
    if (json_get(event, "accuracy"))
        curve_add(&run->curves[METRIC_ACCURACY], step, 100 * number(event, "accuracy"));
}

static void take_line(RunRecord *run, const char *line, size_t length) {
    json_t *event = json_loadb(line, length, 0, NULL);
    const char *kind = json_get_text(event, "event", "");
    int64_t step = json_get_integer(event, "step", -1);
    if (text_is(kind, "step") && step > 0) take_step(run, event, step);
    if (text_is(kind, "eval") && step >= 0) take_eval(run, event, step);
    if (text_is(kind, "start")) take_start(run, event);
    if (text_is(kind, "end")) {
        snprintf(run->reason.text, sizeof run->reason.text, "%s",
                 json_get_text(event, "reason", ""));
        run->peak_bytes = size_max(run->peak_bytes, amount(event, "peak_bytes"));
    }
    run->garbled_lines += !*kind;
    json_decref(event);
}

/* The file is read, not mapped, because a resuming run may truncate it meanwhile. A last line
 * without a newline is still being written, and is ignored. */
static bool take_lines(RunRecord *run, const Reader *file, Error *err) {
    char piece[1 << 16], line[LONGEST_LINE];
    size_t length = 0;
    for (ssize_t got; (got = read(file->descriptor, piece, sizeof piece)) != 0;) {
        if (got < 0) return fail_system(err, "cannot read %s", file->path);
        for (const char *c = piece; c < piece + got; c++) {
            if (length < sizeof line) line[length++] = *c;
            if (*c != '\n') continue;
            take_line(run, line, line[length - 1] == '\n' ? length : 0);
            length = 0;
        }
    }
    return true;
}

static bool read_metrics(RunRecord *run, Error *err) {
    Path path;
    if (!path_join(&path, run->path, METRICS_FILE, err)) return false;
    if (!path_exists(path.text)) return true;
    Arena arena = {0};
    const Reader *file = own_file_open(path.text, &arena, err);
    bool ok = file && take_lines(run, file, err);
    arena_free(&arena);
    if (run->garbled_lines > 0)
        notice("warning: left out %s garbled line%s of %s", show_count(run->garbled_lines).text,
               run->garbled_lines == 1 ? "" : "s", path.text);
    return ok;
}

RunRecord *record_read(const char *path, Arena *arena, Error *err) {
    RunRecord *run = NULL;
    if (is_checkpoint(path))
        error_set(err, ERROR_FAILURE, "%s is a checkpoint; name the folder of its run", path);
    else if (!folder_holds_run(path))
        error_set(err, ERROR_FAILURE,
                  "%s holds no run; name folders that were the --out of `nibble train`", path);
    else
        run = arena_array(arena, 1, sizeof *run, err);
    if (!run) return NULL;
    run->path = run->name = path;
    return read_settings(run, arena, err) && read_metrics(run, err) ? run : NULL;
}

double record_final_loss(const RunRecord *run, Metric metric) {
    const Curve *curve = &run->curves[metric];
    if (text_is(run->reason.text, REASON_NON_FINITE)) return INFINITY;
    if (curve->last_step == 0) return NAN;
    if (metric != METRIC_LOSS || run->losses == 0)
        return isnan(curve->last) ? INFINITY : curve->last;
    int64_t count = size_min(ceil_div(run->losses, 10), RECENT_LOSSES);
    double sum = 0;
    for (int64_t i = run->losses - count; i < run->losses; i++)
        sum += run->recent[i % RECENT_LOSSES];
    return sum / (double)count;
}

double record_bytes_per_param(const RunRecord *run) {
    double bytes = 0;
    for (Place place = 0; place < PLACE_COUNT; place++)
        for (Use use = USE_WEIGHTS; use <= USE_OPTIMIZER; use++)
            bytes += (double)run->bytes[place][use];
    return run->params > 0 ? bytes / (double)run->params : NAN;
}
