#include "train/cli/report/study.h"

#include <inttypes.h>
#include <stdlib.h>

#include "train/cli/report/lookup.h"

static bool agree(const RunRecord *a, const RunRecord *b, const Option *option) {
    Strings ours = a->settings[option - OPTIONS], theirs = b->settings[option - OPTIONS];
    for (int64_t i = 0; i < ours.count && i < theirs.count; i++)
        if (!text_is(ours.items[i], theirs.items[i])) return false;
    return ours.count == theirs.count;
}

static const char *settings_key(const RunRecord *run, Arena *arena, Error *err) {
    Strings settings[MAX_OPTIONS];
    int64_t count = 0;
    for (const Option *o = OPTIONS; o->name; o++)
        if (!text_is(o->name, "seed") && !text_is(o->name, "out"))
            settings[count++] = run->settings[o - OPTIONS];
    return key_of(settings, count, arena, err);
}

/* A run that has not started may yet do so on any number of ranks. */
static bool ranks_agree(const RunRecord *run, const Arm *arm) {
    return arm->count == 0 || run->ranks == arm->runs[0]->ranks || run->starts == 0 ||
           arm->runs[0]->starts == 0;
}

static bool add_run(Study *study, RunRecord *run, Lookup *by_settings, Arena *arena, Error *err) {
    int64_t place = study->arm_count;
    if (!lookup_or_add(&place, by_settings, settings_key(run, arena, err), err)) return false;
    Arm *arm = &study->arms[place];
    for (; !ranks_agree(run, arm); arm = &study->arms[arm->next])
        if (arm->next == 0) arm->next = study->arm_count;
    if (!(arm->runs = arena_grow(arena, arm->runs, arm->count, sizeof(RunRecord *), err)))
        return false;
    if (arm->count == 0) arm->series = study->arm_count++;
    study->runs[study->run_count++] = arm->runs[arm->count++] = run;
    return true;
}

/* Drops the folders that all paths start with. */
static void name_runs(Study *study) {
    const char *first = study->runs[0]->path;
    size_t common = strlen(first);
    for (int64_t i = 0; i < study->run_count; i++)
        while (common > 0 &&
               (first[common - 1] != '/' || strncmp(first, study->runs[i]->path, common) != 0))
            common--;
    for (int64_t i = 0; i < study->run_count; i++) study->runs[i]->name += common;
}

/* Whether each of the runs has this between two slashes of its path. */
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

typedef struct {
    const Study *study;
    Lookup *is_common; /* of each part of a path that has come up, whether all runs have it */
    Lookup *taken;     /* labels, and their arms */
} Labelling;

static bool find_if_common(int64_t *is_common, const Labelling *l, const char *part, Error *err) {
    if (!lookup_has(l->is_common, part))
        *is_common = share_part(l->study->runs, l->study->run_count, part);
    return lookup_or_add(is_common, l->is_common, part, err);
}

/* The parts of its runs' paths that they share and some other arm lacks, without any `seed-N`: of
 * runs/tiny/fp8/seed-0, "fp8". An only arm takes the last part that its runs share. */
static const char *label_from_parts(const Labelling *l, const Arm *arm, Arena *arena, Error *err) {
    char *rest = arena_format(arena, err, "%s", arm->runs[0]->path), seed[32];
    snprintf(seed, sizeof seed, "seed-%" PRId64, arm->runs[0]->config.seed);
    const char *label = rest ? "" : NULL;
    for (const char *part; label && (part = strsep(&rest, "/"));) {
        if (!*part || text_is(part, seed) || !share_part(arm->runs, arm->count, part)) continue;
        int64_t is_common = 0;
        if (!find_if_common(&is_common, l, part, err)) return NULL;
        if (l->study->arm_count == 1) label = part;
        if (!is_common) label = arena_format(arena, err, "%s%s%s", label, *label ? "/" : "", part);
    }
    return label;
}

/* Where the parts give no label, or one that is taken, an arm is called after its first run. */
static bool label_arm(const Labelling *l, Arm *arm, Arena *arena, Error *err) {
    if (!(arm->label = label_from_parts(l, arm, arena, err))) return false;
    if (!*arm->label || lookup_has(l->taken, arm->label))
        arm->label = arm->count == 1 ? arm->runs[0]->name
                                     : arena_format(arena, err, "%s and %" PRId64 " more",
                                                    arm->runs[0]->name, arm->count - 1);
    int64_t owner = arm->series;
    return lookup_or_add(&owner, l->taken, arm->label, err);
}

static bool label_arms(const Study *study, Arena *arena, Error *err) {
    Labelling labelling = {study, lookup_open(arena, err), lookup_open(arena, err)};
    bool ok = labelling.is_common && labelling.taken;
    for (int64_t i = 0; ok && i < study->arm_count; i++)
        ok = label_arm(&labelling, &study->arms[i], arena, err);
    return ok;
}

/* As it was given, without slashes at the end, unless that says nothing: "." or "..". */
static const char *telling_path(const char *given, const char *real, Arena *arena, Error *err) {
    int length = (int)strlen(given);
    while (length > 1 && given[length - 1] == '/') length--;
    return given[strspn(given, "./")] ? arena_format(arena, err, "%.*s", length, given)
                                      : arena_format(arena, err, "%s", real);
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
        const char *path = telling_path(folders->items[i], real.text, arena, err);
        RunRecord *run = path ? record_read(path, arena, err) : NULL;
        if (!run || !add_run(study, run, by_settings, arena, err)) return false;
    }
    name_runs(study);
    return label_arms(study, arena, err);
}

bool study_varies(const Study *study, const Option *option) {
    for (int64_t i = 1; i < study->run_count; i++)
        if (!agree(study->runs[0], study->runs[i], option)) return true;
    return false;
}

bool study_has(const Study *study, Metric metric) {
    for (int64_t i = 0; i < study->run_count; i++)
        if (study->runs[i]->curves[metric].last_step > 0) return true;
    return false;
}
