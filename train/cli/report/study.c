#include "train/cli/report/study.h"

#include <inttypes.h>
#include <stdlib.h>

#include "data/json.h"
#include "model/arch/shape.h"
#include "train/cli/report/markup.h"

/* A hash table from text to a number, which keeps a report's work linear in its runs. */
typedef json_t Lookup;

static Lookup *lookup_open(Arena *arena, Error *err) {
    return json_in_arena(json_object(), arena, err);
}

/* Sets *number to the number stored for `key`, or stores *number if the key is new. A NULL key
 * means that making the key has failed and set err. */
static bool lookup_or_add(int64_t *number, Lookup *lookup, const char *key, Error *err) {
    if (!key) return false;
    const json_t *found = json_object_get(lookup, key);
    if (found) *number = json_integer_value(found);
    /* "nocheck", because a path need not be UTF-8. */
    return found || json_object_set_new_nocheck(lookup, key, json_integer(*number)) == 0 ||
           fail(err, "out of memory while sorting the runs");
}

/* Joins lists of strings into a key. Each string follows its length, so keys are unambiguous. */
static const char *key_of(const Strings *lists, int64_t count, Arena *arena, Error *err) {
    Arena scratch = {0};
    Draft *draft = draft_open(&scratch, err);
    for (const Strings *list = lists; draft && list < lists + count; list++) {
        for (int64_t i = 0; i < list->count; i++)
            fprintf(draft->out, "%zu:%s", strlen(list->items[i]), list->items[i]);
        fputc(';', draft->out);
    }
    Bytes text;
    const char *key =
        draft && draft_finish(&text, draft, err) ? arena_format(arena, err, "%s", text.data) : NULL;
    arena_free(&scratch);
    return key;
}

/* ---- Grouping runs into arms, and labelling the arms */

/* A run that has not started may yet do so on any number of ranks. */
static bool ranks_agree(const RunRecord *run, const Arm *arm) {
    return arm->count == 0 || run->ranks == arm->runs[0]->ranks || run->starts == 0 ||
           arm->runs[0]->starts == 0;
}

static bool add_run(Study *study, RunRecord *run, Lookup *by_settings, Arena *arena, Error *err) {
    Strings settings[MAX_OPTIONS];
    int64_t count = 0, place = study->arm_count;
    for (const Option *o = OPTIONS; o->name; o++)
        if (!text_is(o->name, "seed") && !text_is(o->name, "out"))
            settings[count++] = run->settings[o - OPTIONS];
    if (!lookup_or_add(&place, by_settings, key_of(settings, count, arena, err), err)) return false;
    Arm *arm = &study->arms[place];
    for (; !ranks_agree(run, arm); arm = &study->arms[arm->next])
        if (arm->next == 0) arm->next = study->arm_count;
    if (!(arm->runs = arena_grow(arena, arm->runs, arm->count, sizeof(RunRecord *), err)))
        return false;
    if (arm->count == 0) arm->series = study->arm_count++;
    study->runs[study->run_count++] = arm->runs[arm->count++] = run;
    return true;
}

/* A run's name is its path without the folders that all the paths start with. */
static void name_runs(Study *study) {
    const char *first = study->runs[0]->path;
    size_t common = strlen(first);
    for (int64_t i = 0; i < study->run_count; i++)
        while (common > 0 &&
               (first[common - 1] != '/' || strncmp(first, study->runs[i]->path, common) != 0))
            common--;
    for (int64_t i = 0; i < study->run_count; i++) study->runs[i]->name += common;
}

/* Whether `part` is a component of every run's path. */
static bool share_part(RunRecord *const *runs, int64_t count, const char *part) {
    size_t length = strlen(part);
    for (int64_t i = 0; i < count; i++) {
        const char *at = runs[i]->path;
        while (strcspn(at, "/") != length || strncmp(at, part, length) != 0) {
            if (!(at = strchr(at, '/'))) return false;
            at++;
        }
    }
    return true;
}

/* An arm's label is made of the path components that all its runs have and some other arm lacks,
 * without `seed-N`: runs/tiny/fp8/seed-0 gives "fp8". If the study has only one arm, the label is
 * the last component that its runs share. `common` caches whether every run has a component. */
static const char *label_from_paths(const Study *study, const Arm *arm, Lookup *common,
                                    Arena *arena, Error *err) {
    char *rest = arena_format(arena, err, "%s", arm->runs[0]->path), seed[32];
    snprintf(seed, sizeof seed, "seed-%" PRId64, arm->runs[0]->config.seed);
    const char *label = rest ? "" : NULL;
    for (const char *part; label && (part = strsep(&rest, "/"));) {
        if (!*part || text_is(part, seed) || !share_part(arm->runs, arm->count, part)) continue;
        int64_t is_common = 0;
        if (!json_object_get(common, part))
            is_common = share_part(study->runs, study->run_count, part);
        if (!lookup_or_add(&is_common, common, part, err)) return NULL;
        if (study->arm_count == 1) label = part;
        if (!is_common) label = arena_format(arena, err, "%s%s%s", label, *label ? "/" : "", part);
    }
    return label;
}

/* If the paths give no label, or one that is taken, the arm is named after its first run. */
static bool label_arms(const Study *study, Arena *arena, Error *err) {
    Lookup *common = lookup_open(arena, err), *taken = lookup_open(arena, err);
    if (!common || !taken) return false;
    for (int64_t a = 0; a < study->arm_count; a++) {
        Arm *arm = &study->arms[a];
        if (!(arm->label = label_from_paths(study, arm, common, arena, err))) return false;
        if (!*arm->label || json_object_get(taken, arm->label))
            arm->label = arm->count == 1 ? arm->runs[0]->name
                                         : arena_format(arena, err, "%s and %" PRId64 " more",
                                                        arm->runs[0]->name, arm->count - 1);
        if (!lookup_or_add(&(int64_t){a}, taken, arm->label, err)) return false;
    }
    return true;
}

bool study_read(Study *study, const Strings *folders, Arena *arena, Error *err) {
    *study = (Study){.arms = arena_array(arena, folders->count, sizeof(Arm), err),
                     .runs = arena_array(arena, folders->count, sizeof(RunRecord *), err)};
    Lookup *seen = lookup_open(arena, err), *by_settings = lookup_open(arena, err);
    if (!study->arms || !study->runs || !seen || !by_settings) return false;
    for (int64_t i = 0; i < folders->count; i++) {
        Path real;
        if (!realpath(folders->items[i], real.text))
            return fail_system(err, "cannot open %s", folders->items[i]);
        int64_t first_named = i;
        if (!lookup_or_add(&first_named, seen, real.text, err)) return false;
        if (first_named < i) continue;
        /* Show the path as given, without trailing slashes, unless it is only "." or "..". */
        const char *given = folders->items[i];
        if (!given[strspn(given, "./")]) given = real.text;
        int length = (int)strlen(given);
        while (length > 1 && given[length - 1] == '/') length--;
        const char *path = arena_format(arena, err, "%.*s", length, given);
        RunRecord *run = path ? record_read(path, arena, err) : NULL;
        if (!run || !add_run(study, run, by_settings, arena, err)) return false;
    }
    name_runs(study);
    return label_arms(study, arena, err);
}

bool study_varies(const Study *study, const Option *option) {
    Strings first = study->runs[0]->settings[option - OPTIONS];
    for (int64_t i = 1; i < study->run_count; i++) {
        Strings other = study->runs[i]->settings[option - OPTIONS];
        if (other.count != first.count) return true;
        for (int64_t j = 0; j < first.count; j++)
            if (!text_is(first.items[j], other.items[j])) return true;
    }
    return false;
}

bool study_has(const Study *study, Metric metric) {
    for (int64_t i = 0; i < study->run_count; i++)
        if (study->runs[i]->curves[metric].last_step > 0) return true;
    return false;
}

/* ---- Grouping arms into comparisons */

/* The data and the tokenizer that an arm's metric was measured with. */
typedef struct {
    const RunRecord *run;         /* the arm's first run that has a result, or NULL */
    const char *data, *tokenizer; /* as keys */
    int64_t first;                /* the first arm with the same data */
    bool tokens_differ;           /* set in that first arm, if tokenizers differ on its data */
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

/* Without --val, the validation split also depends on --val-fraction and --data-rules. */
static const char *data_key(const Config *config, Metric metric, Arena *arena, Error *err) {
    if (metric != METRIC_LOSS && !is_validated(metric)) return "";
    Strings paths = scored_paths(config, metric);
    const char *key = key_of(&paths, 1, arena, err);
    if (!key || !is_validated(metric) || config->val.count > 0) return key;
    return arena_format(arena, err, "%s%.9g %d", key, config->val_fraction,
                        config_has_first_data_rules(config));
}

/* Runs that get the same name here have the same tokenizer. */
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

/* Two models with different names may have the same tokenizer. Their runs then show the same number
 * of tokens per byte, to within the digits that the metrics keep. */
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
        for (int64_t i = 0; i < study->arms[a].count && !basis->run; i++) {
            const RunRecord *run = study->arms[a].runs[i];
            /* Divergence counts as a result, even before the first validation. */
            bool diverged = is_loss(metric) && isinf(record_final_loss(run, metric));
            if (run->curves[metric].count > 0 || diverged) basis->run = run;
        }
        if (!basis->run) continue;
        const Config *config = &basis->run->config;
        bool is_per_token = is_loss(metric) && !basis->run->sees_images;
        basis->data = data_key(config, metric, arena, err);
        basis->tokenizer = is_per_token ? name_tokenizer(config, arena, err) : "";
        basis->first = a;
        if (!basis->tokenizer || !lookup_or_add(&basis->first, by_data, basis->data, err))
            return false;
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
