/* DIR/best, the weights of the lowest validation loss so far.
 *
 * A resume takes back every step after its checkpoint, and with them any best that they found. So a
 * best that is beaten stays, as DIR/.best-FROM-UNTIL, while a checkpoint between those steps does.
 * All ranks make these calls. */
#include "train/checkpoint/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>

#include "train/checkpoint/rank0.h"
#include "train/checkpoint/retention.h"
#include "train/checkpoint/saved_folder.h"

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

/* Losses are compared as the file holds them, so that a resumed run comes to the same best. */
bool validations_add(Validations *v, int64_t step, double loss) {
    char written[32];
    snprintf(written, sizeof written, "%.9g", loss);
    v->last_step = step;
    v->last_loss = strtod(written, NULL);
    if (!isfinite(loss) || v->last_loss > v->lowest_loss) return false;
    v->lowest_step = step;
    v->lowest_loss = v->last_loss;
    return true;
}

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

static bool find_bests(Bests *bests, const RunFolder *folder, Arena *arena, Error *err) {
    *bests = (Bests){folder->path};
    return run_folder_check_exists(folder, err) &&
           path_join(&bests->path, bests->run, BEST_FOLDER, err) &&
           saved_folder_step(&bests->step, bests->path.text, arena, err) &&
           folder_visit(bests->run, add_earlier, bests, arena, err);
}

/* Whether a resume from `step` needs this best. The checkpoint of step `from` has the same weights.
 */
static bool serves(const EarlierBest *best, int64_t step) {
    return best->from < step && step < best->until;
}

static bool prune(const RunFolder *folder, Arena *arena, Error *err) {
    Bests bests;
    Checkpoints list;
    if (!find_bests(&bests, folder, arena, err) || !checkpoints_list(&list, bests.run, arena, err))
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

bool best_prune(const RunFolder *folder, Error *err) {
    Arena arena = {0};
    bool ok = !is_rank0() || prune(folder, &arena, err);
    arena_free(&arena);
    return ok;
}

static bool restore(Validations *v, const TrainingState *state, Arena *arena, Error *err) {
    Bests bests;
    Path path;
    if (!path_join(&path, state->folder->path, BEST_FOLDER, err) ||
        !saved_folder_recover(path.text, err) || !find_bests(&bests, state->folder, arena, err))
        return false;
    const char *earlier = NULL;
    for (int64_t i = 0; i < bests.count; i++)
        if (serves(&bests.earlier[i], state->step)) earlier = bests.earlier[i].path.text;
    bool is_abandoned = bests.step > state->step || (bests.step == 0 && state->step == 0);
    bool restores = earlier && config_keeps_best(state->config);
    return (!(restores || is_abandoned) || saved_folder_replace(path.text, earlier, NULL, err)) &&
           saved_folder_step(&v->kept_step, path.text, arena, err) &&
           prune(state->folder, arena, err);
}

/* The present weights take the place of the best, which is set aside. */
static bool replace(Validations *v, const TrainingState *state, Error *err) {
    Path path, earlier;
    if (!path_join(&path, state->folder->path, BEST_FOLDER, err) ||
        !path_format(&earlier, err, "%s/" EARLIER_BEST_PREFIX "%" PRId64 "-%" PRId64,
                     state->folder->path, v->kept_step, state->step))
        return false;
    const char *aside = v->kept_step >= 0 ? earlier.text : NULL;
    bool writes = config_keeps_best(state->config) && state->step < state->schedule->steps;
    v->kept_step = writes ? state->step : -1;
    if (writes)
        return model_export(state, BEST_FOLDER, aside, err) && best_prune(state->folder, err);
    return !aside || !is_rank0() ||
           (saved_folder_replace(path.text, NULL, aside, err) && best_prune(state->folder, err));
}

bool best_rewind(Validations *v, const TrainingState *state, Error *err) {
    bool changes_weights = state->config->save || state->config->overwrite;
    Arena arena = {0};
    bool ok = !is_rank0() || !changes_weights || restore(v, state, &arena, err);
    arena_free(&arena);
    if (!await_rank0(ok, err) || !ranks_broadcast(v, sizeof *v, 0, err)) return false;
    return !state->config->save || v->lowest_step != state->step || v->kept_step == state->step ||
           replace(v, state, err);
}

bool best_consider(Validations *v, const TrainingState *state, double loss, Error *err) {
    return !validations_add(v, state->step, loss) || !state->config->save || replace(v, state, err);
}

void best_announce(const Validations *v, const TrainingState *state) {
    if (v->lowest_step < 0 || v->lowest_step == state->step || !state->config->save) return;
    bool is_kept = v->kept_step == v->lowest_step;
    notice("the lowest validation loss was %.4f, at step %" PRId64 "; those weights %s%s",
           v->lowest_loss, v->lowest_step, is_kept ? "are in " : "were not kept",
           is_kept ? run_folder_show(state->folder, BEST_FOLDER).text : "");
}
