#include "train/checkpoint/best.h"

#include <inttypes.h>
#include <stdlib.h>

#include "train/checkpoint/checkpoint.h"
#include "train/checkpoint/retention.h"
#include "train/checkpoint/saved_folder.h"
#include "train/load/rank0.h"

typedef struct {
    Path path;
    int64_t from, until;
} EarlierBest;

/* What rank 0 finds in the run's folder. */
typedef struct {
    const char *run;
    Path path;
    int64_t step; /* of DIR/best, or -1 if nibble has none there */
    EarlierBest *earlier;
    int64_t count;
} Bests;

static bool add_earlier(void *context, const char *name, int type, Arena *arena, Error *err) {
    Bests *bests = context;
    if (!starts_with(name, EARLIER_BEST_PREFIX)) return true;
    char *rest = NULL;
    int64_t from = strtoll(name + strlen(EARLIER_BEST_PREFIX), &rest, 10);
    int64_t until = *rest == '-' ? strtoll(rest + 1, &rest, 10) : -1;
    if (*rest || until < 0) return true;
    bests->earlier = arena_grow(arena, bests->earlier, bests->count, sizeof *bests->earlier, err);
    if (!bests->earlier) return false;
    EarlierBest *added = &bests->earlier[bests->count++];
    *added = (EarlierBest){.from = from, .until = until};
    return path_join(&added->path, bests->run, name, err);
}

static bool find_bests(Bests *bests, const Run *run, Arena *arena, Error *err) {
    *bests = (Bests){run->folder.path};
    return run_folder_check_exists(&run->folder, err) &&
           path_join(&bests->path, bests->run, BEST_FOLDER, err) &&
           saved_folder_step(&bests->step, bests->path.text, arena, err) &&
           folder_visit(bests->run, add_earlier, bests, arena, err);
}

/* The checkpoint of step `from` has these weights itself. */
static bool serves(const EarlierBest *best, int64_t step) {
    return best->from < step && step < best->until;
}

static bool prune(const Run *run, Arena *arena, Error *err) {
    Bests bests;
    Checkpoints list;
    if (!find_bests(&bests, run, arena, err) || !checkpoints_list(&list, bests.run, arena, err))
        return false;
    for (int64_t i = 0; i < bests.count; i++) {
        const EarlierBest *best = &bests.earlier[i];
        bool is_needed = false;
        for (int64_t k = 0; k < list.count; k++) is_needed |= serves(best, list.steps[k]);
        /* On NFS a reader can hold a deletion up, which is no reason to end a run. */
        Error problem;
        if (!is_needed && !saved_folder_delete(best->path.text, bests.path.text, &problem))
            notice("warning: %s; it will be tried again", problem.message);
    }
    return true;
}

bool best_prune(const Run *run, Error *err) {
    Arena arena = {0};
    bool ok = !is_rank0() || prune(run, &arena, err);
    arena_free(&arena);
    return ok;
}

static bool restore(Run *run, Arena *arena, Error *err) {
    Bests bests;
    Path path;
    if (!path_join(&path, run->folder.path, BEST_FOLDER, err) ||
        !saved_folder_recover(path.text, err) || !find_bests(&bests, run, arena, err))
        return false;
    const char *earlier = NULL;
    for (int64_t i = 0; i < bests.count; i++)
        if (serves(&bests.earlier[i], run->step)) earlier = bests.earlier[i].path.text;
    bool is_abandoned = bests.step > run->step || (bests.step == 0 && run->step == 0);
    bool restores = earlier && config_keeps_best(&run->config);
    return (!(restores || is_abandoned) || saved_folder_replace(path.text, earlier, NULL, err)) &&
           saved_folder_step(&run->validations.kept_step, path.text, arena, err) &&
           prune(run, arena, err);
}

/* The present weights take the place of the best, which is set aside. */
static bool replace(Run *run, Error *err) {
    Validations *v = &run->validations;
    Path path, earlier;
    if (!path_join(&path, run->folder.path, BEST_FOLDER, err) ||
        !path_format(&earlier, err, "%s/" EARLIER_BEST_PREFIX "%" PRId64 "-%" PRId64,
                     run->folder.path, v->kept_step, run->step))
        return false;
    const char *aside = v->kept_step >= 0 ? earlier.text : NULL;
    bool writes = config_keeps_best(&run->config) && run->step < run->schedule.steps;
    v->kept_step = writes ? run->step : -1;
    if (writes) return model_export(run, BEST_FOLDER, aside, err) && best_prune(run, err);
    return !aside || !is_rank0() ||
           (saved_folder_replace(path.text, NULL, aside, err) && best_prune(run, err));
}

bool best_rewind(Run *run, Error *err) {
    Validations *v = &run->validations;
    bool changes_weights = run->config.save || run->config.overwrite;
    Arena arena = {0};
    bool ok = !is_rank0() || (metrics_validations(v, run->folder.path, err) &&
                              (!changes_weights || restore(run, &arena, err)));
    arena_free(&arena);
    if (!await_rank0(ok, err) || !ranks_broadcast(v, sizeof *v, 0, err)) return false;
    return !run->config.save || v->lowest_step != run->step || v->kept_step == run->step ||
           replace(run, err);
}

bool best_consider(Run *run, double loss, Error *err) {
    return !validations_add(&run->validations, run->step, loss) || !run->config.save ||
           replace(run, err);
}

void best_announce(const Run *run) {
    const Validations *v = &run->validations;
    if (v->lowest_step < 0 || v->lowest_step == run->step || !run->config.save) return;
    bool is_kept = v->kept_step == v->lowest_step;
    notice("the lowest validation loss was %.4f, at step %" PRId64 "; those weights %s%s",
           v->lowest_loss, v->lowest_step, is_kept ? "are in " : "were not kept",
           is_kept ? run_folder_show(&run->folder, BEST_FOLDER).text : "");
}
