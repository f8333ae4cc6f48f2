#include "train/cli/bench/report.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/machine.h"
#include "train/cli/commands.h"

static const char *const RESOURCE_NAMES[RESOURCE_COUNT] = {"arithmetic", "reading", "rewriting"};

/* Per second, over all ranks. */
typedef struct {
    double tokens, flops, updated;
    double mfu, of_ceiling; /* FLOP/s over a GPU's peak, and over the roofline; NAN if unknown */
} Speeds;

static Speeds speeds_of(const Timings *timings, const Trainer *t) {
    const Config *c = timings->config;
    Speeds s = {.tokens = (double)(config_global_batch(c) * c->seq_len) / timings->step};
    s.flops = s.tokens * model_flops_per_token(&t->model.shape, c->seq_len);
    for (int64_t i = 0; i < t->optimizer.count; i++)
        s.updated += (double)t->optimizer.owners[i]->count / timings->update;
    double own = s.flops / (double)c->ranks;
    double peak = t->device->peak_flops[t->params.precision.compute];
    s.mfu = peak > 0 ? own / peak : NAN;
    s.of_ceiling = c->profile ? own / timings->of_device.of[ARITHMETIC] : NAN;
    return s;
}

/* Operations, the slowest first. */
typedef struct {
    OpTime rows[MAX_OP_TIMES];
    int64_t count;
} Table;

static int longest_first(const void *a, const void *b) {
    double x = ((const OpTime *)a)->seconds, y = ((const OpTime *)b)->seconds;
    return (x < y) - (x > y);
}

/* A row for each operation, or else a row for each shape of matmul. */
static Table table_of(const Profile *profile, bool by_shape) {
    Table table = {0};
    for (int64_t i = 0; i < profile->count; i++) {
        OpTime entry = profile->ops[i];
        if (!by_shape) entry.m = entry.n = entry.k = 0;
        if (!by_shape || entry.k > 0) table.count = op_times_add(table.rows, table.count, entry);
    }
    qsort(table.rows, (size_t)table.count, sizeof(OpTime), longest_first);
    return table;
}

static double share_of_ceiling(const Timings *timings, const OpTime *entry) {
    const Ceilings *ceilings = entry->offloaded ? &timings->of_host : &timings->of_device;
    return entry->work / entry->seconds / ceilings->of[entry->resource];
}

static json_t *ceilings_as_json(const Ceilings *ceilings) {
    json_t *object = json_object();
    for (Resource r = 0; r < RESOURCE_COUNT; r++)
        json_set_or_drop(&object, RESOURCE_NAMES[r], json_float(ceilings->of[r]));
    return object;
}

static json_t *table_as_json(const Timings *timings, bool by_shape) {
    Table table = table_of(&timings->profile, by_shape);
    double steps = (double)timings->profiled_steps;
    json_t *rows = json_array();
    for (const OpTime *entry = table.rows; entry < table.rows + table.count; entry++) {
        json_t *row = json_pack(
            "{s:s, s:b, s:I, s:o, s:o, s:s, s:o, s:o}", "name", entry->name, "offloaded",
            entry->offloaded, "calls", (json_int_t)(entry->calls / timings->profiled_steps),
            "seconds", json_float(entry->seconds / steps), "share_of_step",
            json_float(entry->seconds / timings->profiled_seconds), "bound_by",
            RESOURCE_NAMES[entry->resource], "work", json_float(entry->work / steps),
            "share_of_ceiling", json_float(share_of_ceiling(timings, entry)));
        if (by_shape)
            json_set_or_drop(&row, "shape",
                             json_pack("[III]", (json_int_t)entry->m, (json_int_t)entry->n,
                                       (json_int_t)entry->k));
        json_append_or_drop(&rows, row);
    }
    return rows;
}

static json_t *as_json(const Timings *timings, const Trainer *t) {
    const Config *c = timings->config;
    Speeds speeds = speeds_of(timings, t);
    json_t *all = json_pack("{s:s}", "device", t->device->description);
    json_set_or_drop(&all, "matmul", json_string(c->matmul == MATMUL_INT16 ? "int16" : "float"));
    json_set_or_drop(&all, "params", json_integer(params_elements(&t->params)));
    json_set_or_drop(&all, "global_batch", json_integer(config_global_batch(c)));
    json_set_or_drop(&all, "seq_len", json_integer(c->seq_len));
    json_set_or_drop(&all, "steps", json_integer(c->steps));
    json_set_or_drop(&all, "seconds_per_step", json_float(timings->step));
    json_set_or_drop(&all, "tokens_per_second", json_float(speeds.tokens));
    json_set_or_drop(&all, "flops_per_second", json_float(speeds.flops));
    json_set_or_drop(&all, "share_of_peak", json_float(speeds.mfu));
    json_set_or_drop(&all, "update_params_per_second", json_float(speeds.updated));
    json_set_or_drop(&all, "peak_bytes", json_integer(machine_peak_memory()));
    if (!c->profile) return all;
    json_set_or_drop(&all, "share_of_ceiling", json_float(speeds.of_ceiling));
    json_set_or_drop(&all, "ceilings", ceilings_as_json(&timings->of_device));
    if (t->params.offload)
        json_set_or_drop(&all, "host_ceilings", ceilings_as_json(&timings->of_host));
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
    printf("%-9s", title);
    for (Resource r = 0; r < RESOURCE_COUNT; r++)
        printf("%s %s%s", RESOURCE_NAMES[r], show_rate(ceilings->of[r], r).text,
               r + 1 < RESOURCE_COUNT ? ", " : "\n");
}

static void print_table(const Timings *timings, bool by_shape) {
    Table table = table_of(&timings->profile, by_shape);
    double steps = (double)timings->profiled_steps, whole = timings->profiled_seconds;
    printf("\n%-44s %6s %9s %6s %14s %11s\n", by_shape ? "matmul, M x N x K" : "kernel", "calls",
           "seconds", "share", "rate", "of roofline");
    for (const OpTime *entry = table.rows; entry < table.rows + table.count; entry++) {
        Words detail = {""};
        if (entry->offloaded) detail = (Words){"on the host"};
        if (by_shape)
            snprintf(detail.text, sizeof detail.text, "%" PRId64 " x %" PRId64 " x %" PRId64,
                     entry->m, entry->n, entry->k);
        printf("%-23s %-20s %6" PRId64 " %9.5f %5.1f%% %14s", entry->name, detail.text,
               entry->calls / timings->profiled_steps, entry->seconds / steps,
               100 * entry->seconds / whole,
               show_rate(entry->work / entry->seconds, entry->resource).text);
        double share = share_of_ceiling(timings, entry);
        if (!isnan(share)) printf(" %10.0f%%", 100 * share);
        putchar('\n');
    }
    double rest = whole; /* copies, collectives, and the host's own work */
    for (int64_t i = 0; i < timings->profile.count; i++) rest -= timings->profile.ops[i].seconds;
    if (!by_shape)
        printf("%-51s %9.5f %5.1f%%\n", "between kernels", rest / steps, 100 * rest / whole);
}

static void print_text(const Timings *timings, const Trainer *t) {
    const Config *c = timings->config;
    Speeds speeds = speeds_of(timings, t);
    printf("%s\n", t->device->description);
    if (c->profile) print_ceilings("roofline", &timings->of_device);
    if (c->profile && t->params.offload) print_ceilings("host", &timings->of_host);
    printf("step     %.4g s for %" PRId64 " x %" PRId64 " tokens, the median of %" PRId64 "\n",
           timings->step, config_global_batch(c), c->seq_len, c->steps);
    printf("speed    %s tokens/s, %s", show_count(llround(speeds.tokens)).text,
           show_rate(speeds.flops, ARITHMETIC).text);
    if (!isnan(speeds.mfu))
        printf(", MFU %.1f%% of the %s peak", 100 * speeds.mfu,
               DTYPES[t->params.precision.compute].name);
    else if (!isnan(speeds.of_ceiling))
        printf(", %.1f%% of the roofline", 100 * speeds.of_ceiling);
    putchar('\n');
    if (!isnan(timings->update))
        printf("update   %.4g s, %s parameters/s\n", timings->update,
               show_count(llround(speeds.updated)).text);
    if (!c->profile) return;
    print_table(timings, false);
    print_table(timings, true);
}

bool report_timings(const Timings *timings, const Trainer *t, Arena *arena, Error *err) {
    if (timings->config->json) return print_json(as_json(timings, t), arena, err);
    print_text(timings, t);
    return true;
}
