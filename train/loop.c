/* The training loop: steps, and what happens between them. train/step.c is one step. */
#include "train/run.h"

#include <inttypes.h>
#include <signal.h>

#include "base/machine.h"
#include "train/checkpoint/best.h"
#include "train/checkpoint/checkpoint.h"
#include "train/checkpoint/retention.h"
#include "train/evaluate.h"
#include "train/generate.h"
#include "train/load/load.h"
#include "train/load/rank0.h"
#include "train/metrics.h"
#include "train/progress.h"
#include "train/signals.h"

enum { MOST_SKIPPED_IN_A_ROW = 5, MOST_UNREADABLE_IN_A_ROW = 16 };

typedef struct {
    const char *reason; /* NULL while the run goes on */
    int exit_status;
} Ending;

static Ending signal_ending(int signal_number) {
    return (Ending){signal_number == SIGINT ? "interrupt" : "signal",
                    stop_exit_status(signal_number)};
}

/* One rank's signal, or its clock, ends the run on all. */
static bool decide_ending(Ending *ending, const Run *run, bool heeds_clock, Error *err) {
    const Config *config = &run->config;
    double seconds = machine_seconds() - run->started_at;
    int signal_number;
    if (!stop_poll(&signal_number, err) || (config->time_limit > 0 && !ranks_max(&seconds, 1, err)))
        return false;
    if (signal_number)
        *ending = signal_ending(signal_number);
    else if (run->step == run->schedule.steps)
        *ending = (Ending){REASON_FINISHED};
    else if (config->stop_after > 0 && run->step >= config->stop_after)
        *ending = (Ending){"stop-after"};
    else if (heeds_clock && config->time_limit > 0 && seconds >= config->time_limit)
        *ending = (Ending){"time-limit", EXIT_RESUMABLE};
    return true;
}

/* Step s takes places (s - 1) * G to s * G - 1 in an endless sequence of epochs, and the ranks take
 * equal runs of those in their order. */
static bool feed_next_step(Run *run, Error *err) {
    const Config *c = &run->config;
    int64_t count = config_rank_batch(c),
            first = run->step * config_global_batch(c) + ranks()->rank * count;
    BatchRequest draw = {.first = first,
                         .count = count,
                         .shuffles = c->shuffle,
                         .crops = c->augment != AUGMENT_NONE,
                         .mirrors = c->augment == AUGMENT_CROP_FLIP,
                         .seed = c->seed,
                         .is_part = true};
    return run->step == run->schedule.steps ||
           dataloader_next_batch(&run->trainer.ahead, run->trainer.device, &run->data, draw, err);
}

/* While the device works on this step, the host reads and uploads the next one's samples. */
static bool take_step(Run *run, StepResult *result, Error *err) {
    Trainer *t = &run->trainer;
    double began = machine_seconds(), lr = schedule_lr(&run->schedule, ++run->step);
    DataLoader used = t->feed;
    t->feed = t->ahead;
    t->ahead = used;
    trainer_begin_step(t, run->step, lr);
    /* If the next step's data has changed, this step is still sound, and is seen through. */
    bool is_fed = feed_next_step(run, err);
    if (!is_fed && !t->ahead.has_lost_data) return false;
    if (!trainer_finish_step(t, result, err)) return t->ahead.has_lost_data = false;
    if (result->skipped)
        notice("step %" PRId64 " skipped: %s", run->step,
               result->tokens > 0 ? "its gradient is not finite" : "nothing in it is scored");
    if (result->skipped_units)
        notice("step %" PRId64 " skipped %" PRId64 " of its units: their gradients are not finite",
               run->step, result->skipped_units);
    return metrics_step(run->metrics, t, run->step, result, lr, machine_seconds() - began, err) &&
           is_fed;
}

/* A signal cuts it short, since whoever sent it may not wait long for the checkpoint. */
static bool validate(Run *run, Error *err) {
    Score score;
    if (dataset_samples(&run->validation) == 0) return true;
    if (!score_dataset(&score, &run->trainer, &run->validation, run->score_tokenizer, err))
        return false;
    if (score.samples < dataset_samples(&run->validation)) return true;
    if (score.tokens == 0) return notice("warning: no validation image could be read"), true;
    notice("step %" PRId64 ": validation %s", run->step,
           describe_score(&score, &run->validation).text);
    return metrics_eval(run->metrics, run->step, &score, &run->validation, err) &&
           best_consider(run, score.loss, err);
}

/* Failing to show a sample is no reason to lose the run. */
static void show_sample(Run *run) {
    Error problem;
    notice("step %" PRId64 ": a sample", run->step);
    /* Other ranks' standard output goes nowhere. */
    if (!generate(&run->trainer, &run->meta, is_rank0() ? stderr : stdout, &problem))
        notice("warning: %s", problem.message);
}

/* Weights must not push out a checkpoint before they have shown that they are sound. */
static bool prune(const Run *run, Error *err) {
    const Config *c = &run->config;
    bool is_in_doubt = run->skipped_in_a_row > 0 || run->has_huge_loss;
    if (!is_rank0() || !c->save || c->keep == 0 || is_in_doubt) return true;
    return checkpoints_prune(run->folder.path, c->keep, err) && best_prune(run, err);
}

/* No gradient has followed the last update yet, so one micro-batch is scored. Too high a rate may
 * also leave a loss that is finite, though its perplexity and its gradients are not. */
static bool check_for_ruin(bool *is_ruined, Run *run, Error *err) {
    Score score = {0};
    if (!trainer_score_batch(&run->trainer, &run->data, &score, err)) return false;
    run->has_huge_loss = !isfinite(exp(score.loss));
    *is_ruined = !isfinite(score.loss) || (run->has_huge_loss && run->skipped_in_a_row > 0);
    return true;
}

/* Saves nothing, and sets aside any checkpoint that has ruined weights, so that a resume starts
 * from sound ones. */
static bool give_up(Run *run, bool is_ruined, const char *cause, Error *err) {
    Arena arena = {0};
    bool ok = !is_ruined || !is_rank0() || !run->config.save ||
              checkpoints_tidy(run->folder.path, run->sound_step, &arena, err);
    arena_free(&arena);
    best_announce(run);
    return ok && metrics_end(run->metrics, &run->trainer, run->step, REASON_NON_FINITE, err) &&
           fail(err, "%s at step %" PRId64 "; %s", cause, run->step,
                "--resume with a lower --lr, or check the weights with `nibble inspect`");
}

static bool has_lost_data(const Run *run) {
    return run->trainer.feed.has_lost_data || run->trainer.ahead.has_lost_data;
}

static bool save(Run *run, Error *err) {
    bool is_ruined = false;
    if (!run->config.save || run->saved_step == run->step) return true;
    if (!has_lost_data(run) && !check_for_ruin(&is_ruined, run, err)) return false;
    if (is_ruined)
        return give_up(run, true, "the weights have diverged: the loss is not finite", err);
    if (is_rank0() && !run_folder_check_exists(&run->folder, err)) return false;
    /* A resume keeps the metrics up to its checkpoint, so they must reach the disk first. */
    if ((run->metrics && !writer_sync(run->metrics, err)) || !checkpoint_save(run, err))
        return fail(err, "%s; the earlier checkpoints are untouched, so mend that and --resume",
                    err->message);
    run->saved_step = run->step;
    return true;
}

/* Keeps count of the steps whose gradient was not finite, and ends the run after too many. */
static bool judge_gradient(Run *run, const StepResult *result, Error *err) {
    bool is_ruined;
    run->skipped_in_a_row =
        result->skipped || result->skipped_units ? run->skipped_in_a_row + 1 : 0;
    if (run->skipped_in_a_row == 0) {
        bool proves_checkpoint = run->sound_step < run->saved_step;
        run->sound_step = run->step - 1;
        return !proves_checkpoint || prune(run, err);
    }
    if (run->skipped_in_a_row < size_min(MOST_SKIPPED_IN_A_ROW, run->schedule.steps)) return true;
    char cause[64];
    snprintf(cause, sizeof cause, "the gradient was not finite in %d steps in a row",
             run->skipped_in_a_row);
    return check_for_ruin(&is_ruined, run, err) && give_up(run, is_ruined, cause, err);
}

static bool is_due(const Run *run, int64_t every) {
    return every > 0 && run->step % every == 0;
}

/* `finish` makes the last. A resumed run makes up for one that a signal cut short. */
static bool validate_if_due(Run *run, Error *err) {
    bool is_wanted = run->step == 0 ? run->config.eval_every == AUTO : is_due(run, run->eval_every);
    return !is_wanted || run->step == run->schedule.steps ||
           run->step == run->validations.last_step || validate(run, err);
}

static bool between_steps(Run *run, Error *err) {
    const Config *config = &run->config;
    if (!validate_if_due(run, err)) return false;
    if (is_due(run, config->sample_every)) show_sample(run);
    return !is_due(run, config->save_every) || save(run, err);
}

/* One bad file costs a sample. When a rank can read nothing, its data has gone, and the run must
 * stop while it can still be resumed. */
static bool check_data_is_there(Run *run, Error *err) {
    if (!run->data.images) return true;
    bool all_failed = run->trainer.feed.own_scored == 0;
    run->unreadable_in_a_row =
        all_failed ? run->unreadable_in_a_row + config_rank_batch(&run->config) : 0;
    double most = (double)run->unreadable_in_a_row;
    if (!ranks_max(&most, 1, err)) return false;
    if (most < MOST_UNREADABLE_IN_A_ROW) return true;
    return save(run, err) &&
           metrics_end(run->metrics, &run->trainer, run->step, "unreadable", err) &&
           fail(err, "%s last %.0f images of %s could not be read; restore them, and --resume",
                ranks()->count > 1 ? "one rank's" : "the", most, run->config.data.items[0]);
}

static bool finish(Run *run, Ending *ending, Error *err) {
    const Validations *v = &run->validations;
    int signal_number;
    if (!validate(run, err) || !stop_poll(&signal_number, err)) return false;
    if (signal_number) *ending = signal_ending(signal_number);
    if (signal_number) return true;
    if (v->last_step == run->step && !isfinite(v->last_loss))
        return give_up(run, true, "no model is written, since the validation loss is not finite",
                       err);
    if (run->trainer.optimizer.updates == 0)
        return fail(err, "every step was skipped, so nothing was learnt and no model is written; "
                         "raise --steps, or give data with scored tokens");
    if (!run->config.save) return true;
    if (!prune(run, err) || !model_export(run, MODEL_FOLDER, NULL, err)) return false;
    notice("the model is in %s", run_folder_show(&run->folder, MODEL_FOLDER).text);
    return true;
}

static bool train_to_an_ending(Run *run, int *exit_status, Error *err) {
    Ending ending = {0};
    /* However short its time, a process takes one step. */
    if (!validate_if_due(run, err) || !decide_ending(&ending, run, false, err) ||
        !feed_next_step(run, err))
        return false;
    Progress progress = progress_start("step", run->step, run->schedule.steps, false);
    progress.least_seconds = trainer_least_seconds(&run->trainer);
    if (run->data.images) progress.counts = "images";
    while (!ending.reason) {
        StepResult result;
        if (!take_step(run, &result, err) || !check_data_is_there(run, err)) return false;
        if (result.tokens > 0) {
            progress_update(&progress, run->step, result.tokens, result.loss);
            if (!judge_gradient(run, &result, err)) return false;
        }
        if (!between_steps(run, err) || !decide_ending(&ending, run, true, err)) return false;
    }

    if (!save(run, err) ||
        !(text_is(ending.reason, REASON_FINISHED) ? finish(run, &ending, err) : prune(run, err)))
        return false;
    best_announce(run);
    notice("%s at step %" PRId64 " after %s%s", ending.reason, run->step,
           show_duration(machine_seconds() - run->started_at).text,
           text_is(ending.reason, REASON_FINISHED) || !run->config.save
               ? ""
               : ": saved; go on with --resume");
    *exit_status = ending.exit_status;
    return metrics_end(run->metrics, &run->trainer, run->step, ending.reason, err);
}

/* Wherever a changed file is met, the weights are those of a whole step, and are worth saving. */
bool run_loop(Run *run, int *exit_status, Error *err) {
    if (train_to_an_ending(run, exit_status, err)) return true;
    if (!has_lost_data(run)) return false;
    Error cause = *err;
    return save(run, err) &&
           metrics_end(run->metrics, &run->trainer, run->step, "unreadable", err) &&
           fail(err, "%s; restore it, and --resume", cause.message);
}
