#include "train/run.h"

#include <inttypes.h>
#include <stdlib.h>

#include "train/checkpoint/best.h"
#include "train/checkpoint/checkpoint.h"
#include "train/checkpoint/overlap.h"
#include "train/checkpoint/resume.h"
#include "train/checkpoint/retention.h"
#include "train/checkpoint/run_folder.h"
#include "train/config/agree.h"
#include "train/config/devices.h"
#include "train/config/sharding.h"
#include "train/float8.h"
#include "train/load/images.h"
#include "train/load/load.h"
#include "train/load/rank0.h"
#include "train/metrics.h"
#include "train/signals.h"

/* Saved settings must mean the same from any working directory. */
static bool anchor_paths(Config *config, Arena *arena, Error *err) {
    Strings *lists[] = {&config->data, &config->val};
    for (int64_t i = 0; i < COUNT(lists); i++)
        for (int64_t j = 0; j < lists[i]->count; j++)
            if (!(lists[i]->items[j] = path_absolute(lists[i]->items[j], arena, err))) return false;
    const char **folders[] = {&config->model, &config->tokenizer};
    for (int64_t i = 0; i < COUNT(folders); i++) {
        Path real;
        bool is_keyword = i == 1 && (text_is(*folders[i], "auto") || text_is(*folders[i], "bytes"));
        if (!*folders[i] || is_keyword || !realpath(*folders[i], real.text)) continue;
        if (!(*folders[i] = arena_format(arena, err, "%s", real.text))) return false;
    }
    return true;
}

static bool settle_model(Run *run, const Device *device, const Manifest *checkpoint, Arena *arena,
                         Error *err) {
    Config *config = &run->config;
    ModelMetadata *meta = &run->meta;
    if (!(checkpoint->folder ? open_saved_model(meta, config, checkpoint->folder, arena, err)
                             : open_model(meta, config, arena, err)) ||
        !config_settle(config, meta, device, err) || !anchor_paths(config, arena, err) ||
        (checkpoint->folder && !resume_check_settings(config, checkpoint, arena, err)))
        return false;
    if (sees_images(&meta->shape) && config->sample_every > 0)
        return fail_usage(err, "--sample-every needs a language model; leave it out");
    meta->trained_length = size_max(meta->folder ? meta->trained_length : 0, config->seq_len);
    return config->sample_every == 0 || check_reads_text(meta, "what --sample-every prints", err);
}

/* The classes decide the head, so images are opened before memory is planned. */
static bool open_images(Run *run, Arena *arena, Error *err) {
    Strings classes;
    bool lacks_head = is_rank0() && weights_file_lacks_head(&run->meta, arena);
    if (!ranks_broadcast(&lacks_head, sizeof lacks_head, 0, err) ||
        !open_split_images(&run->data, &run->validation, &classes, &run->config, arena, err))
        return false;
    if (!run->meta.folder || lacks_head ||
        !adopt_labels(&run->data, &run->validation, &run->meta.labels))
        metadata_set_labels(&run->meta, classes);
    return true;
}

static bool plan(Run *run, Device *device, Arena *arena, Error *err) {
    if (!trainer_plan(&run->trainer, &run->config, device, &run->meta, arena, err)) return false;
    /* It decides the order of a sum, so a resume must not choose again. */
    run->config.head_rows = run->trainer.model.workload.head_rows;
    return trainer_check_fit(&run->trainer, err);
}

/* Text may take long to tokenise, so a run that cannot fit is refused first. Its samples may then
 * call for a longer --seq-len. */
static bool plan_and_open_data(Run *run, Device *device, Arena *arena, Error *err) {
    if (sees_images(&run->meta.shape))
        return open_images(run, arena, err) && plan(run, device, arena, err);
    int64_t planned = run->config.seq_len;
    return plan(run, device, arena, err) &&
           open_split_data(&run->data, &run->validation, &run->config, &run->meta, arena, err) &&
           (run->config.seq_len == planned || plan(run, device, arena, err));
}

/* Decimals are inexact in binary: 1.1 epochs of 10 steps come to a hair more than 11. */
static double whole_steps(double steps) {
    return ceil(steps * (1 - 1e-14));
}

static bool settle_schedule(Run *run, Error *err) {
    const Config *c = &run->config;
    int64_t batch = config_global_batch(c);
    double epoch_steps = c->epochs * (double)dataset_samples(&run->data) / (double)batch;
    double steps = c->steps == AUTO ? whole_steps(epoch_steps) : (double)c->steps;
    if (steps > MAX_STEPS)
        return fail_usage(err, "--epochs comes to over %g steps; lower it", MAX_STEPS);
    double warmup =
        c->warmup.is_percent ? whole_steps(steps * c->warmup.amount / 100) : c->warmup.amount;
    run->schedule =
        (Schedule){(Curve)c->schedule, c->lr, c->min_lr, (int64_t)warmup, (int64_t)steps};
    return run->schedule.steps >= run->step ||
           fail_usage(
               err,
               "--steps or --epochs ends the run at step %.0f, but it has reached step %" PRId64,
               steps, run->step);
}

enum { USUAL_VALIDATIONS = 10, LONGEST_USUAL_INTERVAL = 250 };

/* Work is counted and not timed, so that a run validates at the same steps on every machine. A
 * backward pass takes twice the work of a forward pass, and validation may take one part in ten. */
static int64_t usual_interval(const Run *run) {
    const Dataset *data = &run->data, *held = &run->validation;
    double steps = (double)run->schedule.steps;
    double epochs =
        steps * (double)config_global_batch(&run->config) / (double)dataset_samples(data);
    double share = data->tokens > 0 && held->tokens > 0
                       ? (double)held->tokens / (double)data->tokens
                       : (double)dataset_samples(held) / (double)dataset_samples(data);
    double affordable = floor(3 * epochs / 9 / share) - 1; /* after the one at step 0 */
    double usual = fmin(ceil(steps / USUAL_VALIDATIONS), LONGEST_USUAL_INTERVAL);
    return (int64_t)fmax(usual, ceil(steps / fmax(affordable, 1)));
}

static bool asks_for_validation(const Config *c, const char *option) {
    return config_asks_for(c, option) && !config_overrides(c, "val-fraction", option);
}

static bool settle_validation(Run *run, Error *err) {
    const Config *c = &run->config;
    if (dataset_samples(&run->validation) > 0) {
        run->eval_every = c->eval_every == AUTO ? usual_interval(run) : c->eval_every;
        run->score_tokenizer = score_tokenizer(&run->meta);
        return true;
    }
    const char *idle = c->eval_every > 0 && asks_for_validation(c, "eval-every") ? "eval-every"
                       : c->keep_best && asks_for_validation(c, "keep-best")     ? "keep-best"
                                                                                 : NULL;
    return !idle || fail_usage(err,
                               "--%s has no effect here: nothing is held out for validation; give "
                               "--val or a --val-fraction above 0, or leave it out",
                               idle);
}

/* Whether the final model is there, in the dtype that is now asked for. */
static bool is_exported(const Config *config, Arena *arena) {
    Path path;
    Error unreadable;
    const json_t *exported =
        path_format(&path, &unreadable, "%s/" MODEL_FOLDER "/config.json", config->out)
            ? json_read_object(path.text, arena, &unreadable)
            : NULL;
    return text_is(json_get_text(exported, "dtype", ""),
                   DTYPES[config_export_dtype(config)].pytorch_name);
}

/* A resumed run may have nothing left to do. One that had finished goes back if its later
 * checkpoints have been taken away, but not if they are only damaged: its model is still good. */
static bool find_work(Run *run, Arena *arena, Error *err) {
    const Config *config = &run->config;
    int64_t finished_at = 0;
    Checkpoints list = {0};
    if (config->resume && (!metrics_finished_at(&finished_at, config->out, arena, err) ||
                           !checkpoints_list(&list, config->out, arena, err)))
        return false;
    bool exported = folder_has(config->out, MODEL_FOLDER "/config.json");
    bool exports_again = run->step == finished_at && !is_exported(config, arena);
    run->has_work = config->save && list.count > 0 && list.steps[0] < finished_at;
    if (run->has_work) return true;
    if (finished_at == run->schedule.steps && ((exported && !exports_again) || !config->save))
        notice("%s has finished its %" PRId64 " steps; raise --steps to train on", config->out,
               finished_at);
    else if (config->stop_after > 0 && config->stop_after <= run->step &&
             run->step < run->schedule.steps)
        notice("%s has reached step %" PRId64 " already", config->out, run->step);
    else if (config->resume && run->step == 0 && exported)
        return fail(err,
                    "%s has a final model but no checkpoint to resume from; start a new run with "
                    "--model %s and another --out",
                    config->out, config->out);
    else
        run->has_work = true;
    return true;
}

static void announce(const Run *run) {
    const Trainer *t = &run->trainer;
    const Config *c = &run->config;
    int64_t batch = config_global_batch(c);
    announce_model(&run->meta, params_elements(&t->params));
    const Dataset *data = &run->data, *held = &run->validation;
    bool in_samples = data->samples > 0;
    notice("data       %s %s to train on, %s to validate on",
           show_count(in_samples ? data->samples : data->tokens).text,
           data->images ? "images"
           : in_samples ? "samples"
                        : "tokens",
           show_count(in_samples ? dataset_samples(held) : held->tokens).text);
    char each[40] = "images";
    if (!data->images) snprintf(each, sizeof each, "x %" PRId64 " tokens", c->seq_len);
    notice("length     %s steps of %" PRId64 " %s (%.2f epochs), at a rate of up to %g",
           show_count(run->schedule.steps).text, batch, each,
           (double)run->schedule.steps * (double)batch / (double)dataset_samples(&run->data),
           c->lr);
    notice("state      %s", describe_state(&t->optimizer).text);
    announce_device(c, &t->memory);
    if (c->ranks > 1) notice("ranks      %s", describe_mesh(&t->params.mesh).text);
    float8_announce(t);
    if (run->step > 0) notice("resuming after step %" PRId64, run->step);
    if (run->step == 0 && c->resume) notice("%s has no checkpoint: starting afresh", c->out);
}

/* Rank 0 alone keeps the run's folder. The others have no metrics. */
static bool open_folder(Run *run, const Manifest *checkpoint, Arena *arena, Error *err) {
    run->first_model = checkpoint->first_model;
    if ((!checkpoint->folder &&
         !fingerprint_weights(&run->first_model, run->meta.folder, arena, err)) ||
        !run_folder_prepare(&run->folder, &run->config, run->step, arena, err))
        return false;
    run->metrics = metrics_open(run->folder.path, run->step, run->schedule.steps, arena, err);
    return run->metrics && metrics_start(run->metrics, &run->trainer, err);
}

bool run_set_up(Run *run, Arguments arguments, Arena *arena, Error *err) {
    Config *config = &run->config;
    Trainer *t = &run->trainer;
    Manifest checkpoint = {0};
    run->folder = (RunFolder){config->out, config->out};
    if (!config->out) return fail_usage(err, "--out is missing; name a folder for the run");
    if (config->resume && config->overwrite)
        return fail_usage(err, "give --resume or --overwrite, not both");
    if (!await_rank0(!is_rank0() || run_folder_claim(&run->folder, config, arena, err), err))
        return false;
    if (config->resume && (!resume_find_checkpoint(&checkpoint, config->out, arena, err) ||
                           !resume_settings(config, arguments, &checkpoint, arena, err)))
        return false;
    if (is_rank0() && !check_run_spares_inputs(config, checkpoint.folder, err)) return false;
    ranks_set_deadline(config->rank_timeout);
    shared_files_trust_disk(config->shared_disk);
    run->step = run->saved_step = checkpoint.step;
    run->sound_step = checkpoint.step - 1;

    Device *device = open_device(config, arena, err);
    if (!device || !settle_model(run, device, &checkpoint, arena, err) ||
        !plan_and_open_data(run, device, arena, err) ||
        (checkpoint.folder &&
         !resume_check_data(&run->data, &run->validation, &checkpoint, arena, err)) ||
        !settle_schedule(run, err) || !settle_validation(run, err) ||
        (is_rank0() && !find_work(run, arena, err)) ||
        !ranks_broadcast(&run->has_work, sizeof run->has_work, 0, err))
        return false;
    if (!run->has_work) return true;
    if (!trainer_start(t, err) ||
        (checkpoint.folder && !checkpoint_load_optimizer(t, &checkpoint, arena, err)))
        return false;

    stop_defer();
    if (!await_rank0(!is_rank0() || open_folder(run, &checkpoint, arena, err), err) ||
        !best_rewind(run, err))
        return false;
    announce(run);
    return true;
}
