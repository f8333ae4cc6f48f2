#include "train/cli/bench/report.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/machine.h"
#include "train/cli/commands.h"

static const char *const RESOURCE_NAMES[RESOURCE_COUNT] = {"arithmetic", "reading", "rewriting"};

/* Rates of the whole job. */
typedef struct {
    double tokens, flops, updated;
    double of_peak, of_ceiling; /* NAN where unknown */
} Speeds;

static Speeds speeds_of(const Timings *timings, const Trainer *t) {
    const Config *c = t->config;
    Speeds s = {.tokens = (double)(config_global_batch(c) * c->seq_len) / timings->step};
    s.flops = s.tokens * model_flops_per_token(&t->model.shape, c->seq_len);
    for (int64_t i = 0; i < t->optimizer.count; i++)
        s.updated += (double)t->optimizer.owners[i]->count / timings->update;
    double own = s.flops / (double)c->ranks;
    double peak = t->device->peak_flops[t->params.precision.compute];
    s.of_peak = peak > 0 ? own / peak : NAN;
    s.of_ceiling = c->profile ? own / timings->of_device.of[ARITHMETIC] : NAN;
    return s;
}

/* Laps, the longest first. */
typedef struct {
    Lap rows[MOST_LAPS];
    int64_t count;
} Table;

static int longest_first(const void *a, const void *b) {
    double x = ((const Lap *)a)->seconds, y = ((const Lap *)b)->seconds;
    return (x < y) - (x > y);
}

/* Every operation, or else the matrix products by shape. */
static Table table_of(const Profile *profile, bool products) {
    Table table = {0};
    for (int64_t i = 0; i < profile->count; i++) {
        Lap lap = profile->laps[i];
        if (!products) lap.m = lap.n = lap.k = 0;
        if (!products || lap.k > 0) table.count = laps_add(table.rows, table.count, lap);
    }
    qsort(table.rows, (size_t)table.count, sizeof(Lap), longest_first);
    return table;
}

static double share_of_ceiling(const Timings *timings, const Lap *lap) {
    const Ceilings *ceilings = lap->at_home ? &timings->of_home : &timings->of_device;
    return lap->work / lap->seconds / ceilings->of[lap->resource];
}

/* Copies, exchanges between ranks, and the host's own work. */
static double seconds_between_kernels(const Timings *timings) {
    double seconds = timings->profiled_seconds;
    for (int64_t i = 0; i < timings->profile.count; i++)
        seconds -= timings->profile.laps[i].seconds;
    return seconds;
}

static json_t *ceilings_as_json(const Ceilings *ceilings) {
    json_t *object = json_object();
    for (Resource r = 0; r < RESOURCE_COUNT; r++)
        json_set_or_drop(&object, RESOURCE_NAMES[r], json_float(ceilings->of[r]));
    return object;
}

static json_t *table_as_json(const Timings *timings, bool products) {
    Table table = table_of(&timings->profile, products);
    double steps = (double)timings->profiled_steps;
    json_t *rows = json_array();
    for (const Lap *lap = table.rows; lap < table.rows + table.count; lap++) {
        json_t *row =
            json_pack("{s:s, s:b, s:I, s:o, s:o, s:s, s:o, s:o}", "name", lap->name, "offloaded",
                      lap->at_home, "calls", (json_int_t)(lap->calls / timings->profiled_steps),
                      "seconds", json_float(lap->seconds / steps), "share_of_step",
                      json_float(lap->seconds / timings->profiled_seconds), "bound_by",
                      RESOURCE_NAMES[lap->resource], "work", json_float(lap->work / steps),
                      "share_of_ceiling", json_float(share_of_ceiling(timings, lap)));
        if (products)
            json_set_or_drop(
                &row, "shape",
                json_pack("[III]", (json_int_t)lap->m, (json_int_t)lap->n, (json_int_t)lap->k));
        json_append_or_drop(&rows, row);
    }
    return rows;
}

static json_t *as_json(const Timings *timings, const Trainer *t) {
    const Config *c = t->config;
    Speeds speeds = speeds_of(timings, t);
    json_t *all = json_pack("{s:s}", "device", t->device->description);
    json_set_or_drop(&all, "params", json_integer(params_elements(&t->params)));
    json_set_or_drop(&all, "global_batch", json_integer(config_global_batch(c)));
    json_set_or_drop(&all, "seq_len", json_integer(c->seq_len));
    json_set_or_drop(&all, "steps", json_integer(c->steps));
    json_set_or_drop(&all, "seconds_per_step", json_float(timings->step));
    json_set_or_drop(&all, "tokens_per_second", json_float(speeds.tokens));
    json_set_or_drop(&all, "flops_per_second", json_float(speeds.flops));
    json_set_or_drop(&all, "share_of_peak", json_float(speeds.of_peak));
    json_set_or_drop(&all, "update_params_per_second", json_float(speeds.updated));
    json_set_or_drop(&all, "peak_bytes", json_integer(machine_peak_memory()));
    if (!c->profile) return all;
    json_set_or_drop(&all, "share_of_ceiling", json_float(speeds.of_ceiling));
    json_set_or_drop(&all, "ceilings", ceilings_as_json(&timings->of_device));
    if (t->params.offload)
        json_set_or_drop(&all, "host_ceilings", ceilings_as_json(&timings->of_home));
    json_set_or_drop(&all, "kernels", table_as_json(timings, false));
    json_set_or_drop(&all, "products", table_as_json(timings, true));
    return all;
}

typedef struct {
    char text[40];
} Words;

static Words show_rate(double rate, Resource resource) {
    Words words = {"unknown"};
    if (isnan(rate)) return words;
    snprintf(words.text, sizeof words.text, "%.1f %c%s/s", rate / (rate < 1e12 ? 1e9 : 1e12),
             rate < 1e12 ? 'G' : 'T', resource == ARITHMETIC ? "FLOP" : "B");
    return words;
}

static void print_ceilings(const char *title, const Ceilings *ceilings) {
    printf("%-8s", title);
    for (Resource r = 0; r < RESOURCE_COUNT; r++)
        printf("%s %s%s", RESOURCE_NAMES[r], show_rate(ceilings->of[r], r).text,
               r + 1 < RESOURCE_COUNT ? ", " : "\n");
}

static void print_table(const Timings *timings, bool products) {
    Table table = table_of(&timings->profile, products);
    double steps = (double)timings->profiled_steps, whole = timings->profiled_seconds;
    printf("\n%-44s %6s %9s %6s %14s %11s\n", products ? "product, M x N x K" : "kernel", "calls",
           "seconds", "share", "rate", "of ceiling");
    for (const Lap *lap = table.rows; lap < table.rows + table.count; lap++) {
        Words detail = {""};
        if (lap->at_home) detail = (Words){"on the host"};
        if (products)
            snprintf(detail.text, sizeof detail.text, "%" PRId64 " x %" PRId64 " x %" PRId64,
                     lap->m, lap->n, lap->k);
        printf("%-23s %-20s %6" PRId64 " %9.5f %5.1f%% %14s", lap->name, detail.text,
               lap->calls / timings->profiled_steps, lap->seconds / steps,
               100 * lap->seconds / whole, show_rate(lap->work / lap->seconds, lap->resource).text);
        double share = share_of_ceiling(timings, lap);
        if (!isnan(share)) printf(" %10.0f%%", 100 * share);
        putchar('\n');
    }
    double rest = seconds_between_kernels(timings);
    if (!products)
        printf("%-51s %9.5f %5.1f%%\n", "between kernels", rest / steps, 100 * rest / whole);
}

static void print_text(const Timings *timings, const Trainer *t) {
    const Config *c = t->config;
    Speeds speeds = speeds_of(timings, t);
    printf("%s\n", t->device->description);
    if (c->profile) print_ceilings("ceiling", &timings->of_device);
    if (c->profile && t->params.offload) print_ceilings("host", &timings->of_home);
    printf("step    %.4g s for %" PRId64 " x %" PRId64 " tokens, the median of %" PRId64 "\n",
           timings->step, config_global_batch(c), c->seq_len, c->steps);
    printf("speed   %s tokens/s, %s", show_count(llround(speeds.tokens)).text,
           show_rate(speeds.flops, ARITHMETIC).text);
    if (!isnan(speeds.of_peak))
        printf(", %.1f%% of the %s peak", 100 * speeds.of_peak,
               DTYPES[t->params.precision.compute].name);
    else if (!isnan(speeds.of_ceiling))
        printf(", %.1f%% of the ceiling", 100 * speeds.of_ceiling);
    putchar('\n');
    if (!isnan(timings->update))
        printf("update  %.4g s, %s parameters/s\n", timings->update,
               show_count(llround(speeds.updated)).text);
    if (!c->profile) return;
    print_table(timings, false);
    print_table(timings, true);
}

bool report_timings(const Timings *timings, const Trainer *t, Arena *arena, Error *err) {
    if (t->config->json) return print_json(as_json(timings, t), arena, err);
    print_text(timings, t);
    return true;
}
