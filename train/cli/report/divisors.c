/* Figure 3 of "Memory Efficient Optimizers with 4-bit States" (arXiv 2309.01507): a histogram for
 * each arm, over the elements of all its runs. */
#include "train/cli/report/divisors.h"

#include <stdlib.h>

#include "data/safetensors.h"
#include "kernels/math/adafactor.h"
#include "kernels/reference/reference.h"
#include "train/checkpoint/retention.h"
#include "train/cli/report/plots.h"

enum { PIECE = 16384 }; /* elements that are decoded at once */

typedef struct {
    Histogram histogram;
    const Config *config;
    Safetensors state;
    Arena scratch; /* for one weight */
} Census;

double divisors_value(double i) {
    return pow(10, i / BINS_PER_DECADE - DIVISOR_DECADES / 2.0);
}

static void count_element(Census *census, double v) {
    double decades = DIVISOR_DECADES / 2.0 - log10(sqrt(v) + census->config->eps);
    double bin = fmin(fmax(round(decades * BINS_PER_DECADE), 0), DIVISOR_BINS - 1);
    census->histogram.counts[(int)bin]++;
    census->histogram.total++;
}

/* The v of one weight. Its tensors are called NAME.v.PART. */
typedef struct {
    const StoredTensor *weight;
    int64_t rows, cols;  /* set if v has row and column statistics */
    const float *floats; /* those statistics, or its scales */
} SavedMoment;

static const StoredTensor *find_part(const Census *census, const SavedMoment *v, const char *part) {
    char name[512];
    snprintf(name, sizeof name, "%s.v.%s", v->weight->name, part);
    return safetensors_find(&census->state, name);
}

static bool read_floats(SavedMoment *v, const StoredTensor *tensor, int64_t count, Census *census,
                        Error *err) {
    if (!tensor || tensor->dtype != DTYPE_F32 || tensor->count != count)
        return fail(err, "the v of %s is scaled in a way that cannot be decoded", v->weight->name);
    float *floats = arena_array(&census->scratch, count, sizeof *floats, err);
    return (v->floats = floats) &&
           reader_read(census->state.reader, tensor->offset, floats, tensor->bytes, err);
}

/* A weight with more than two axes is viewed as a matrix. Finds the split with this rows + cols. */
static void find_sides(SavedMoment *v, int64_t rows_and_cols) {
    v->rows = 1, v->cols = v->weight->count;
    for (int i = 0; i < v->weight->rank && v->rows + v->cols != rows_and_cols; i++)
        v->rows *= v->weight->shape[i], v->cols /= v->weight->shape[i];
}

static bool count_factored(Census *census, SavedMoment *v, const StoredTensor *factored,
                           Error *err) {
    find_sides(v, factored->count - 1);
    if (!read_floats(v, factored, v->rows + v->cols + 1, census, err)) return false;
    const float *columns = v->floats + v->rows;
    for (int64_t i = 0; i < v->rows; i++)
        for (int64_t j = 0; j < v->cols; j++)
            count_element(census, factored_row_share(v->floats[i], columns[v->cols]) * columns[j]);
    return true;
}

/* Sets v->cols only for rank-1 scales. A per-tensor scale is treated as one long block. */
static bool read_scales(Census *census, SavedMoment *v, int64_t *block, Error *err) {
    const StoredTensor *rank1 = find_part(census, v, "rank1_scales");
    const StoredTensor *per_tensor = find_part(census, v, "tensor_scale");
    if (rank1) {
        find_sides(v, rank1->count);
        return read_floats(v, rank1, v->rows + v->cols, census, err);
    }
    if (per_tensor) *block = v->weight->count;
    return read_floats(v, per_tensor ? per_tensor : find_part(census, v, "scales"),
                       ceil_div(v->weight->count, *block), census, err);
}

static float scale_at(const SavedMoment *v, int64_t block, int64_t i) {
    TensorScaledMoment moment = {.moment.scales.data = (void *)v->floats, .cols = v->cols};
    return !v->floats ? 1 : v->cols > 0 ? tensor_scale_at(&moment, i) : v->floats[i / block];
}

/* Decodes each piece as one block with a scale of 1, and then applies the saved scales. */
static bool count_elements(Census *census, SavedMoment *v, const StoredTensor *values,
                           StateFormat format, Error *err) {
    const StateTraits *traits = &STATE_FORMATS[format];
    int64_t count = v->weight->count, chosen = census->config->block_size;
    int64_t block = traits->block_size > 0 && chosen != AUTO ? chosen : traits->block_size;
    if (values->bytes != ceil_div(count * traits->bits, 8))
        return fail(err, "%s does not have the size of its weight", values->name);
    if (block > 0 && !read_scales(census, v, &block, err)) return false;
    float codes[PIECE], decoded[PIECE], one = 1;
    Moment moment = {format, block > 0 ? PIECE : 0,
                     .values = tensor_make(codes, traits->storage, 1, PIECE),
                     .scales = tensor_make(&one, DTYPE_F32, 1, 1)};
    for (int64_t first = 0; first < count; first += PIECE) {
        int64_t n = size_min(PIECE, count - first);
        if (!reader_read(census->state.reader, values->offset + first * traits->bits / 8, codes,
                         ceil_div(n * traits->bits, 8), err))
            return false;
        reference_decode(decoded, &moment, 0, n);
        for (int64_t i = 0; i < n; i++)
            count_element(census, decoded[i] * scale_at(v, block, first + i));
    }
    return true;
}

static int by_prefix(const void *prefix, const void *tensor) {
    return strncmp(prefix, ((const StoredTensor *)tensor)->name, strlen(prefix));
}

/* A weight that is frozen, or that Muon updates, has no v at all. */
static bool count_weight(Census *census, const StoredTensor *weight, Error *err) {
    SavedMoment v = {weight};
    /* The shape has been checked against the file's size only if the dtype is known. */
    if (weight->dtype == DTYPE_COUNT) return fail(err, "%s has an unknown dtype", weight->name);
    for (StateFormat format = 0; format < STATE_FORMAT_COUNT && weight->count > 0; format++) {
        const StoredTensor *values = find_part(census, &v, STATE_FORMATS[format].name);
        if (values)
            return format == STATE_FACTORED ? count_factored(census, &v, values, err)
                                            : count_elements(census, &v, values, format, err);
    }
    const char *prefix = arena_format(&census->scratch, err, "%s.v.", weight->name);
    return prefix && (!bsearch(prefix, census->state.tensors, (size_t)census->state.count,
                               sizeof *weight, by_prefix) ||
                      fail(err, "the v of %s is in a format that cannot be decoded", weight->name));
}

static bool count_run(Census *census, const char *run, Arena *arena, Error *err) {
    Manifest manifest;
    Safetensors weights;
    Path path;
    if (!checkpoints_newest(&manifest, run, VERIFY_ALL, arena, err)) return false;
    if (!manifest.folder) return fail(err, "it has no checkpoint");
    if (!path_join(&path, manifest.folder, OPTIMIZER_FILE, err) ||
        !safetensors_open(&census->state, path.text, arena, err) ||
        !path_join(&path, manifest.folder, WEIGHTS_FILE, err) ||
        !safetensors_open(&weights, path.text, arena, err))
        return false;
    for (int64_t i = 0; i < weights.count; i++) {
        bool ok = count_weight(census, &weights.tensors[i], err);
        arena_free(&census->scratch);
        if (!ok) return false;
    }
    return census->histogram.total > 0 || fail(err, "its optimizer keeps no second moment");
}

bool divisors_add(Histogram *histogram, const RunRecord *run, Error *err) {
    Arena arena = {0};
    Census census = {.config = &run->config};
    bool ok = count_run(&census, run->path, &arena, err);
    arena_free(&arena);
    if (!ok) return false;
    for (int i = 0; i < DIVISOR_BINS; i++) histogram->counts[i] += census.histogram.counts[i];
    histogram->total += census.histogram.total;
    return true;
}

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
