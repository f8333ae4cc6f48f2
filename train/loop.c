/* The training loop. Each pass through it:
 *
 * 1. takes a step, at the learning rate that the schedule gives (step.c),
 * 2. logs the step, and checks that the gradient and the data are still sound,
 * 3. validates, prints a sample or saves a checkpoint, if one is due,
 * 4. decides whether to stop: at the last step, on a signal, or at a limit.
 *
 * run_loop is at the end of the file. */
#include "train/run.h"

#include <inttypes.h>
#include <signal.h>

#include "base/machine.h"
#include "train/checkpoint/rank0.h"
#include "train/generate.h"
#include "train/progress.h"
#include "train/signals.h"

static bool log_step(Run *run, Progress *progress, const StepResult *result, Error *err) {
    int64_t step = run->state.step;
    if (result->skipped)
        notice("step %" PRId64 " skipped: %s", step,
               result->scored > 0 ? "its gradient is not finite" : "nothing in it is scored");
    if (result->skipped_units)
        notice("step %" PRId64 " skipped %" PRId64 " of its units: their gradients are not finite",
               step, result->skipped_units);
    Work work = run->trainer.loader.current.work;
    if (result->scored > 0) progress_update(progress, step, work.units, work.flops, result->loss);
    return metrics_step(run->metrics, &run->trainer, step, result, err);
}

/* A signal cuts a validation short, since its sender may not wait long for the checkpoint. */
static bool validate(Run *run, Error *err) {
    const Task *task = run->trainer.task;
    Score score;
    if (dataset_samples(&run->validation) == 0) return true;
    trainer_allow_int16(&run->trainer, false);
    if (!evaluate(&score, &run->trainer, &run->validation, err)) return false;
    trainer_allow_int16(&run->trainer, true);
    if (score.samples < dataset_samples(&run->validation)) return true;
    if (score.scored == 0) return notice("warning: no validation image could be read"), true;
    notice("step %" PRId64 ": validation %s", run->state.step, describe_score(&score, task).text);
    return metrics_eval(run->metrics, run->state.step, &score, task, err) &&
           best_consider(&run->validations, &run->state, score.loss, err);
}

static bool is_due(const Run *run, int64_t every) {
    return every > 0 && run->state.step % every == 0;
}

/* The last step is validated by write_model. A resumed run makes up for a validation that a signal
 * cut short. */
static bool validate_if_due(Run *run, Error *err) {
    int64_t step = run->state.step;
    bool is_wanted = step == 0 ? run->spec.validates_first : is_due(run, run->spec.eval_every);
    return !is_wanted || step == run->spec.schedule.steps || step == run->validations.last_step ||
           validate(run, err);
}

/* Failing to print a sample is no reason to lose the run. */
static void sample_if_due(Run *run) {
    if (!is_due(run, run->spec.sample_every)) return;
    notice("step %" PRId64 ": a sample", run->state.step);
    Error problem;
    FILE *out = is_rank0() ? stderr : stdout; /* the other ranks' standard output is discarded */
    trainer_allow_int16(&run->trainer, false);
    if (!generate(&run->trainer, out, &problem)) notice("warning: %s", problem.message);
    trainer_allow_int16(&run->trainer, true);
}

/* A signal to any rank stops them all. */
static bool stop_on_signal(Run *run, Error *err) {
    int number;
    if (!signals_poll(&number, err)) return false;
    if (!number) return true;
    run->end_reason = number == SIGINT ? "interrupt" : "signal";
    run->exit_status = signal_exit_status(number);
    return true;
}

static bool decide_whether_to_stop(Run *run, double time_limit, Error *err) {
    double seconds = machine_seconds() - run->started_at;
    if (!stop_on_signal(run, err) || (time_limit > 0 && !ranks_max(&seconds, 1, err))) return false;
    if (run->end_reason) return true;
    if (run->state.step == run->spec.schedule.steps)
        run->end_reason = REASON_FINISHED;
    else if (run->spec.stop_after > 0 && run->state.step >= run->spec.stop_after)
        run->end_reason = "stop-after";
    else if (time_limit > 0 && seconds >= time_limit)
        run->end_reason = "time-limit", run->exit_status = EXIT_RESUMABLE;
    return true;
}

static bool has_finished(const Run *run) {
    return text_is(run->end_reason, REASON_FINISHED);
}

/* After the last step: the last validation, and then DIR/model. */
static bool write_model(Run *run, Error *err) {
    const Validations *v = &run->validations;
    if (!validate(run, err) || !stop_on_signal(run, err)) return false;
    if (!has_finished(run)) return true;
    if (v->last_step == run->state.step && !isfinite(v->last_loss))
        return run_give_up(run, true,
                           "no model is written, since the validation loss is not finite", err);
    if (run->trainer.optimizer.updates == 0)
        return fail(err, "every step was skipped, so nothing was learnt and no model is written; "
                         "raise --steps, or give data with scored tokens");
    if (!run->spec.saves) return true;
    if (!run_prune(run, err) || !model_export(&run->state, MODEL_FOLDER, NULL, err)) return false;
    notice("the model is in %s", run_folder_show(&run->folder, MODEL_FOLDER).text);
    return true;
}

static bool end_run(Run *run, Error *err) {
    if (!run_save(run, err) || !(has_finished(run) ? write_model(run, err) : run_prune(run, err)))
        return false;
    best_announce(&run->validations, &run->state);
    notice("%s at step %" PRId64 " after %s%s", run->end_reason, run->state.step,
           show_duration(machine_seconds() - run->started_at).text,
           has_finished(run) || !run->spec.saves ? "" : ": saved; go on with --resume");
    return metrics_end(run->metrics, &run->trainer, run->state.step, run->end_reason, err);
}

bool run_loop(Run *run, Error *err) {
    Trainer *t = &run->trainer;
    const RunSpec *spec = &run->spec;
    /* No time limit applies yet: however short its time, a process takes one step. */
    if (!validate_if_due(run, err) || !decide_whether_to_stop(run, 0, err) ||
        !dataloader_prefetch(&t->loader, run->state.step + 1, err) ||
        !dataloader_check(&t->loader, err))
        return false;
    Progress progress =
        progress_start("step", t->task->unit, run->state.step, spec->schedule.steps, false);
    progress.peak_flops = t->device->peak_flops[t->spec.model.precision.compute] * ranks()->count;

    while (!run->end_reason) {
        int64_t step = ++run->state.step;
        StepResult result;
        if (!train_step(t, step, schedule_lr(&spec->schedule, step), &result, err)) return false;

        if (!log_step(run, &progress, &result, err)) return false;
        if (!dataloader_check(&t->loader, err)) return false;
        if (!run_check_gradient(run, &result, err)) return false;

        if (!validate_if_due(run, err)) return false;
        sample_if_due(run);
        if (is_due(run, spec->save_every) && !run_save(run, err)) return false;

        if (!decide_whether_to_stop(run, spec->time_limit, err)) return false;
    }
    return end_run(run, err);
}
