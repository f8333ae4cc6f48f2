#include "train/cli/report/record.h"

#include <unistd.h>

#include "data/own_files.h"
#include "train/checkpoint/manifest.h"
#include "train/checkpoint/run_folder.h"
#include "train/metrics.h"

enum { LONGEST_LINE = 1 << 16 }; /* of the metrics; a longer one counts as garbled */

static bool read_settings(RunRecord *run, Arena *arena, Error *err) {
    Path path;
    Bytes text;
    if (!path_join(&path, run->path, SETTINGS_FILE, err) ||
        !own_file_read(&text, path.text, LARGEST_CONFIG, arena, err) ||
        !config_start(&run->config, TRAIN, arena, err))
        return false;
    if (!config_read_text(&run->config, text, path.text, arena, err))
        return fail(err, "%s (if a newer nibble wrote this run, report with that)", err->message);
    if (run->config.data_rules == AUTO) run->config.data_rules = 1; /* it was saved without them */
    /* A resume saves the same batch in other words, which must not part a run from its arm. */
    config_fold_batch(&run->config);
    for (const Option *o = OPTIONS; o->name; o++)
        if (o->commands & TRAIN && !o->unsaved &&
            !option_values(&run->settings[o - OPTIONS], o, &run->config, arena, err))
            return false;
    return true;
}

/* NaN for a null, and for what no fp32 number can be, so that sums of these stay finite. */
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

static void take_end(RunRecord *run, const json_t *event) {
    snprintf(run->reason.text, sizeof run->reason.text, "%s", json_get_text(event, "reason", ""));
    run->peak_bytes = size_max(run->peak_bytes, amount(event, "peak_bytes"));
}

static void take_line(RunRecord *run, const char *line, size_t length) {
    json_t *event = json_loadb(line, length, 0, NULL);
    const char *kind = json_get_text(event, "event", "");
    int64_t step = json_get_integer(event, "step", -1);
    if (text_is(kind, "step") && step > 0) take_step(run, event, step);
    if (text_is(kind, "eval") && step >= 0) take_eval(run, event, step);
    if (text_is(kind, "start")) take_start(run, event);
    if (text_is(kind, "end")) take_end(run, event);
    run->garbled_lines += !*kind;
    json_decref(event);
}

/* Read rather than mapped, since a resume may shorten the file meanwhile. A last line without its
 * end is still being written. */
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

static bool check_is_run(const char *path, Error *err) {
    if (is_checkpoint(path))
        return fail(err, "%s is a checkpoint; name the folder of its run", path);
    return folder_holds_run(path) ||
           fail(err, "%s holds no run; name folders that were the --out of `nibble train`", path);
}

RunRecord *record_read(const char *path, Arena *arena, Error *err) {
    RunRecord *run = check_is_run(path, err) ? arena_array(arena, 1, sizeof *run, err) : NULL;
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
