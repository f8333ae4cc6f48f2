/* Keeps a run's checkpoints worth resuming from.
 *
 * A step whose gradient is not finite is skipped, and several in a row end the run. Weights are
 * scored before they are saved. An old checkpoint is deleted only after the newest one's weights
 * have given a finite gradient. So however a run diverges, it leaves a sound checkpoint behind. */
#include "train/run.h"

#include <inttypes.h>

#include "train/checkpoint/rank0.h"
#include "train/checkpoint/retention.h"

enum { MOST_SKIPPED_IN_A_ROW = 5 };

bool run_prune(const Run *run, Error *err) {
    bool is_in_doubt = run->skipped_in_a_row > 0 || run->has_huge_loss;
    if (!is_rank0() || !run->spec.saves || run->spec.keep == 0 || is_in_doubt) return true;
    return checkpoints_prune(run->folder.path, run->spec.keep, err) &&
           best_prune(&run->folder, err);
}

/* No gradient has followed the last update yet, so one micro-batch is scored. Too high a learning
 * rate may also leave a loss that is finite, though its perplexity and its gradients are not. */
static bool check_for_ruin(bool *is_ruined, Run *run, Error *err) {
    Score score = {0};
    if (!evaluate_batch(&score, &run->trainer, &run->data, err)) return false;
    run->has_huge_loss = !isfinite(exp(score.loss));
    *is_ruined = !isfinite(score.loss) || (run->has_huge_loss && run->skipped_in_a_row > 0);
    return true;
}

bool run_give_up(Run *run, bool is_ruined, const char *cause, Error *err) {
    Arena arena = {0};
    bool ok = !is_ruined || !is_rank0() || !run->spec.saves ||
              checkpoints_tidy(run->folder.path, run->sound_step, &arena, err);
    arena_free(&arena);
    best_announce(&run->validations, &run->state);
    return ok &&
           metrics_end(run->metrics, &run->trainer, run->state.step, REASON_NON_FINITE, err) &&
           fail(err, "%s at step %" PRId64 "; %s", cause, run->state.step,
                "--resume with a lower --lr, or check the weights with `nibble inspect`");
}

bool run_save(Run *run, Error *err) {
    bool is_ruined = false;
    if (!run->spec.saves || run->saved_step == run->state.step) return true;
    if (!run->trainer.loader.has_lost_data && !check_for_ruin(&is_ruined, run, err)) return false;
    if (is_ruined)
        return run_give_up(run, true, "the weights have diverged: the loss is not finite", err);
    if (is_rank0() && !run_folder_check_exists(&run->folder, err)) return false;
    /* A resume keeps the metrics up to its checkpoint, so they must reach the disk first. */
    if ((run->metrics && !writer_sync(run->metrics, err)) || !checkpoint_save(&run->state, err))
        return fail(err, "%s; the earlier checkpoints are untouched, so mend that and --resume",
                    err->message);
    run->saved_step = run->state.step;
    return true;
}

bool run_check_gradient(Run *run, const StepResult *result, Error *err) {
    int64_t step = run->state.step;
    if (result->scored == 0) return true; /* there was no gradient */
    if (!result->skipped && !result->skipped_units) {
        bool proves_checkpoint = run->sound_step < run->saved_step;
        run->skipped_in_a_row = 0;
        run->sound_step = step - 1;
        return !proves_checkpoint || run_prune(run, err);
    }
    if (++run->skipped_in_a_row < size_min(MOST_SKIPPED_IN_A_ROW, run->spec.schedule.steps))
        return true;
    char cause[64];
    snprintf(cause, sizeof cause, "the gradient was not finite in %d steps in a row",
             run->skipped_in_a_row);
    bool is_ruined;
    return check_for_ruin(&is_ruined, run, err) && run_give_up(run, is_ruined, cause, err);
}

bool run_rescue(Run *run, Error *err) {
    if (!run->trainer.loader.has_lost_data) return false;
    Error cause = *err;
    return run_save(run, err) &&
           metrics_end(run->metrics, &run->trainer, run->state.step, "unreadable", err) &&
           fail(err, "%s; restore the data, and --resume", cause.message);
}
