/* The training loop: steps, and what happens between them. train/step.c is one step. */
#include "train/run.h"

#include <inttypes.h>
#include <signal.h>

#include "base/machine.h"
#include "train/checkpoint.h"
#include "train/checkpoints.h"
#include "train/generate.h"
#include "train/inputs.h"
#include "train/leader.h"
#include "train/metrics.h"
#include "train/progress.h"
#include "train/score.h"
#include "train/stop.h"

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
static bool decide_ending(Ending *ending, const Run *run, Error *err) {
    const Config *config = &run->config;
    double seconds = machine_seconds() - run->started_at;
    int signal_number;
    if (!stop_poll(&signal_number, err) || (config->time_limit > 0 && !ranks_max(&seconds, 1, err)))
        return false;
    if (signal_number)
        *ending = signal_ending(signal_number);
    else if (run->step == run->schedule.steps)
        *ending = (Ending){REASON_FINISHED};
    else if (run->step == config->stop_after)
        *ending = (Ending){"stop-after"};
    else if (config->time_limit > 0 && seconds >= config->time_limit)
        *ending = (Ending){"time-limit", EXIT_RESUMABLE};
    return true;
}

/* Step s takes places (s - 1) * G to s * G - 1 in an endless sequence of epochs, and the ranks take
 * equal runs of those in their order. */
static bool feed_next_step(Run *run, Error *err) {
    const Config *c = &run->config;
    int64_t count = config_rank_batch(c),
            first = run->step * config_global_batch(c) + ranks()->rank * count;
    Draw draw = {.first = first,
                 .count = count,
                 .shuffles = c->shuffle,
                 .crops = c->augment != AUGMENT_NONE,
                 .mirrors = c->augment == AUGMENT_CROP_FLIP,
                 .seed = c->seed,
                 .is_part = true};
    return run->step == run->schedule.steps ||
           feed_draw(&run->trainer.ahead, run->trainer.device, &run->data, draw, err);
}

/* While the device works on this step, the host reads and uploads the next one's samples. */
static bool take_step(Run *run, StepResult *result, Error *err) {
    Trainer *t = &run->trainer;
    double began = machine_seconds(), lr = schedule_rate(&run->schedule, ++run->step);
    Feed used = t->feed;
    t->feed = t->ahead;
    t->ahead = used;
    trainer_begin_step(t, run->step, lr);
    if (!feed_next_step(run, err) || !trainer_finish_step(t, result, err)) return false;
    if (result->skipped)
        notice("step %" PRId64 " skipped: %s", run->step,
               result->tokens > 0 ? "its gradient is not finite" : "nothing in it is scored");
    if (result->skipped_units)
        notice("step %" PRId64 " skipped %" PRId64 " of its units: their gradients are not finite",
               run->step, result->skipped_units);
    return metrics_step(run->metrics, t, run->step, result, lr, machine_seconds() - began, err);
}

/* A signal cuts it short, since whoever sent it may not wait long for the checkpoint. */
static bool validate(Run *run, Error *err) {
    Score score;
    if (dataset_samples(&run->validation) == 0) return true;
    if (!score_dataset(&score, &run->trainer, &run->validation, err)) return false;
    if (score.samples < dataset_samples(&run->validation)) return true;
    if (score.tokens == 0) return notice("warning: no validation image could be read"), true;
    Quality quality = score_quality(&score, &run->validation);
    notice("step %" PRId64 ": validation loss %.4f, %s %.*f", run->step, score.loss, quality.name,
           quality.decimals, quality.value);
    run->validation_loss = score.loss;
    return metrics_eval(run->metrics, run->step, score.loss, quality, err);
}

/* Failing to show a sample is no reason to lose the run. */
static void show_sample(Run *run) {
    Error problem;
    notice("step %" PRId64 ": a sample", run->step);
    /* Other ranks' standard output goes nowhere. */
    if (!generate(&run->trainer, &run->card, is_leader() ? stderr : stdout, &problem))
        notice("warning: %s", problem.message);
}

/* Weights that give no usable gradient must not push out a better checkpoint. */
static bool prune(const Run *run, Error *err) {
    return !is_leader() || run->config.keep == 0 || run->skipped_in_a_row > 0 ||
           checkpoints_prune(run->config.out, run->config.keep, err);
}

static bool save(Run *run, Error *err) {
    run->card.step = run->step;
    if (!run->config.save || run->saved_step == run->step) return true;
    /* A resume keeps the metrics up to its checkpoint, so they must reach the disk first. */
    if ((run->metrics && !writer_sync(run->metrics, err)) ||
        !checkpoint_save(&run->trainer, &run->card, &run->data, &run->validation, err))
        return fail(err, "%s; the earlier checkpoints are untouched, so mend that and --resume",
                    err->message);
    run->saved_step = run->step;
    /* After the last step, `finish` prunes, once it has seen that the weights are sound. */
    return run->step == run->schedule.steps || prune(run, err);
}

static bool is_due(const Run *run, int64_t every) {
    return every > 0 && run->step % every == 0;
}

static bool between_steps(Run *run, Error *err) {
    const Config *config = &run->config;
    if (is_due(run, config->eval_every) && run->step < run->schedule.steps && !validate(run, err))
        return false;
    if (is_due(run, config->sample_every)) show_sample(run);
    return !is_due(run, config->save_every) || save(run, err);
}

/* Saves nothing: these weights give no usable gradient. */
static bool give_up(Run *run, Error *err) {
    return metrics_end(run->metrics, &run->trainer, run->step, REASON_NON_FINITE, err) &&
           fail(err,
                "the gradient was not finite in %d steps in a row, up to step %" PRId64
                "; lower --lr, or check the weights with `nibble inspect`",
                run->skipped_in_a_row, run->step);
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
    Path model;
    int signal_number;
    if (!validate(run, err) || !stop_poll(&signal_number, err)) return false;
    if (signal_number) *ending = signal_ending(signal_number);
    if (signal_number) return true;
    /* No gradient follows the last update, so only this can show that it ruined the weights. */
    if (!isfinite(run->validation_loss))
        return metrics_end(run->metrics, &run->trainer, run->step, REASON_NON_FINITE, err) &&
               fail(err,
                    "the final validation loss is not finite, so no model is written; lower --lr");
    if (run->trainer.optimizer.updates == 0)
        notice("warning: every step was skipped, so nothing was learnt");
    if (!run->config.save) return true;
    if (!prune(run, err) || !path_join(&model, run->config.out, MODEL_FOLDER, err) ||
        !model_export(&run->trainer, &run->card, model.text, err))
        return false;
    notice("the model is in %s", model.text);
    return true;
}

bool run_loop(Run *run, int *exit_status, Error *err) {
    Progress progress = progress_start("step", run->step, run->schedule.steps, false);
    progress.least_seconds = trainer_least_seconds(&run->trainer);
    if (run->data.images) progress.counts = "images";
    if (!feed_next_step(run, err)) return false;
    Ending ending = {run->step == run->schedule.steps ? REASON_FINISHED : NULL};
    while (!ending.reason) {
        StepResult result;
        if (!take_step(run, &result, err) || !check_data_is_there(run, err)) return false;
        if (result.tokens > 0) {
            progress_update(&progress, run->step, result.tokens, result.loss);
            run->skipped_in_a_row =
                result.skipped || result.skipped_units ? run->skipped_in_a_row + 1 : 0;
        }
        if (run->skipped_in_a_row == size_min(MOST_SKIPPED_IN_A_ROW, run->schedule.steps))
            return give_up(run, err);
        if (!between_steps(run, err) || !decide_ending(&ending, run, err)) return false;
    }

    if (!save(run, err)) return false;
    if (text_is(ending.reason, REASON_FINISHED) && !finish(run, &ending, err)) return false;
    notice("%s at step %" PRId64 " after %s%s", ending.reason, run->step,
           show_duration(machine_seconds() - run->started_at).text,
           text_is(ending.reason, REASON_FINISHED) || !run->config.save
               ? ""
               : ": saved; go on with --resume");
    *exit_status = ending.exit_status;
    return metrics_end(run->metrics, &run->trainer, run->step, ending.reason, err);
}
