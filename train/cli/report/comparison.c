#include "train/cli/report/comparison.h"

#include <inttypes.h>

#include "model/arch/shape.h"
#include "train/cli/report/lookup.h"

/* What an arm's metric was measured on and in. */
typedef struct {
    const RunRecord *run;         /* the first that has a result, or NULL */
    const char *data, *tokenizer; /* as keys */
    int64_t first;                /* the first arm with the same data */
    bool tokens_differ;           /* of a first arm: among those arms */
} Basis;

static bool is_loss(Metric metric) {
    return metric == METRIC_LOSS || metric == METRIC_VALIDATION;
}

static bool is_validated(Metric metric) {
    return metric == METRIC_VALIDATION || metric == METRIC_ACCURACY;
}

static Strings scored_paths(const Config *config, Metric metric) {
    return is_validated(metric) && config->val.count > 0 ? config->val : config->data;
}

/* Without --val, what is held out also follows from the share and from the data rules. */
static const char *data_key(const Config *config, Metric metric, Arena *arena, Error *err) {
    if (metric != METRIC_LOSS && !is_validated(metric)) return "";
    Strings paths = scored_paths(config, metric);
    const char *key = key_of(&paths, 1, arena, err);
    if (!key || !is_validated(metric) || config->val.count > 0) return key;
    return arena_format(arena, err, "%s%.9g %d", key, config->val_fraction,
                        config_has_first_data_rules(config));
}

/* Runs whose settings give the same words here have the same tokenizer. */
static const char *name_tokenizer(const Config *config, Arena *arena, Error *err) {
    if (config->vocab_size != AUTO) {
        const char *data = key_of(&config->data, 1, arena, err);
        Checksum sum = {0};
        if (!data) return NULL;
        checksum_add(&sum, data, (int64_t)strlen(data));
        return arena_format(arena, err, "%" PRId64 " tokens, learnt (%08x)", config->vocab_size,
                            (unsigned)sum.crc32);
    }
    if (config->tokenizer && !text_is(config->tokenizer, "auto")) return config->tokenizer;
    const Preset *preset = config->model ? preset_find(config->model) : NULL;
    if (!preset) return config->model ? config->model : "";
    return preset->vocab == BYTE_TOKENS
               ? "bytes"
               : arena_format(arena, err, "%" PRId64 " tokens", preset->vocab);
}

/* To have diverged is a result too, even before the first validation. */
static bool has_result(const RunRecord *run, Metric metric) {
    return run->curves[metric].count > 0 ||
           (is_loss(metric) && isinf(record_final_loss(run, metric)));
}

static bool find_basis(Basis *basis, const Arm *arm, Metric metric, Arena *arena, Error *err) {
    for (int64_t i = 0; i < arm->count && !basis->run; i++)
        if (has_result(arm->runs[i], metric)) basis->run = arm->runs[i];
    if (!basis->run) return true;
    const Config *config = &basis->run->config;
    bool is_per_token = is_loss(metric) && !basis->run->sees_images;
    basis->data = data_key(config, metric, arena, err);
    basis->tokenizer = is_per_token ? name_tokenizer(config, arena, err) : "";
    return basis->data && basis->tokenizer;
}

/* Two models may well bring the same tokenizer. It then cuts their text into as many tokens, to
 * within the digits that the metrics keep. */
static bool have_same_tokens(const Basis *a, const Basis *b) {
    return text_is(a->tokenizer, b->tokenizer) ||
           fabs(a->run->bits_per_nat - b->run->bits_per_nat) < 1e-6 * a->run->bits_per_nat;
}

static bool has_bits_per_byte(const Arm *arm) {
    for (int64_t i = 0; i < arm->count; i++) {
        const Curve *curves = arm->runs[i]->curves;
        if (curves[METRIC_VALIDATION].count > 0 && curves[METRIC_BITS_PER_BYTE].count == 0)
            return false;
    }
    return true;
}

static bool add_arm(Study *study, const Arm *arm, Arena *arena, Error *err) {
    if (!(study->arms = arena_grow(arena, study->arms, study->arm_count, sizeof *arm, err)))
        return false;
    study->arms[study->arm_count++] = *arm;
    for (int64_t i = 0; i < arm->count; i++) {
        study->runs = arena_grow(arena, study->runs, study->run_count, sizeof(RunRecord *), err);
        if (!study->runs) return false;
        study->runs[study->run_count++] = arm->runs[i];
    }
    return true;
}

static bool find_bases(Basis *bases, const Study *study, Metric metric, Arena *arena, Error *err) {
    Lookup *by_data = lookup_open(arena, err);
    if (!by_data) return false;
    for (int64_t a = 0; a < study->arm_count; a++) {
        Basis *basis = &bases[a];
        if (!find_basis(basis, &study->arms[a], metric, arena, err)) return false;
        if (!basis->run) continue;
        basis->first = a;
        if (!lookup_or_add(&basis->first, by_data, basis->data, err)) return false;
        bases[basis->first].tokens_differ |= !have_same_tokens(basis, &bases[basis->first]);
    }
    return true;
}

bool comparisons_find(Comparisons *all, const Study *study, Metric metric, Arena *arena,
                      Error *err) {
    *all = (Comparisons){arena_array(arena, study->arm_count, sizeof(Comparison), err)};
    Basis *bases = arena_array(arena, study->arm_count, sizeof *bases, err);
    Lookup *by_basis = lookup_open(arena, err);
    if (!all->items || !bases || !by_basis || !find_bases(bases, study, metric, arena, err))
        return false;
    for (int64_t a = 0; a < study->arm_count; a++) {
        const Basis *basis = &bases[a];
        if (!basis->run) continue;
        Strings paths = scored_paths(&basis->run->config, metric);
        Comparison own = {.metric = metric, .data = paths.count > 0 ? paths.items[0] : ""};
        if (bases[basis->first].tokens_differ) {
            if (metric == METRIC_VALIDATION && has_bits_per_byte(&study->arms[a]))
                own.metric = METRIC_BITS_PER_BYTE;
            else
                own.tokenizer = basis->tokenizer;
        }
        int64_t place = all->count;
        const char *key = arena_format(arena, err, "%" PRId64 " %d %s", basis->first,
                                       (int)own.metric, own.tokenizer ? own.tokenizer : "");
        if (!lookup_or_add(&place, by_basis, key, err)) return false;
        if (place == all->count) all->items[all->count++] = own;
        if (!add_arm(&all->items[place].study, &study->arms[a], arena, err)) return false;
    }
    return true;
}
