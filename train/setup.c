/* Prepares a training run:
 *
 * 1. Lock the run's folder. Under --resume, find its newest checkpoint and its saved settings.
 * 2. Open the device and the model's metadata, and resolve the options.
 * 3. Open the data, and plan the memory.
 * 4. Allocate, and load the weights and any optimizer state.
 * 5. Only now change the folder: save the settings, and open the metrics.
 *
 * run_set_up is at the end of the file. */
#include "train/run.h"

#include <inttypes.h>
#include <stdlib.h>

#include "train/checkpoint/rank0.h"
#include "train/checkpoint/resume.h"
#include "train/checkpoint/retention.h"
#include "train/load/load.h"
#include "train/signals.h"

/* `checkpoint->folder` stays NULL unless the run resumes from one. */
static bool claim_folder(Run *run, Manifest *checkpoint, Arguments arguments, Arena *arena,
                         Error *err) {
    Config *config = &run->config;
    run->folder = (RunFolder){config->out, config->out};
    if (!config->out) return fail_usage(err, "--out is missing; name a folder for the run");
    if (config->resume && config->overwrite)
        return fail_usage(err, "give --resume or --overwrite, not both");
    if (!await_rank0(!is_rank0() || run_folder_claim(&run->folder, config, arena, err), err))
        return false;
    if (config->resume && (!resume_find_checkpoint(checkpoint, config->out, arena, err) ||
                           !resume_settings(config, arguments, checkpoint, arena, err)))
        return false;
    if (is_rank0() && !check_run_spares_inputs(config, checkpoint->folder, err)) return false;
    ranks_set_deadline(config->rank_timeout);
    shared_files_trust_disk(config->shared_disk);

    Trainer *t = &run->trainer;
    run->state = (TrainingState){.step = checkpoint->step,
                                 .config = config,
                                 .folder = &run->folder,
                                 .meta = &run->meta,
                                 .model = &t->model,
                                 .optimizer = &t->optimizer,
                                 .staging = &t->staging,
                                 .data = &run->data,
                                 .validation = &run->validation,
                                 .schedule = &run->spec.schedule,
                                 .first_model = checkpoint->first_model};
    run->saved_step = checkpoint->step;
    run->sound_step = checkpoint->step - 1;
    return true;
}

/* Saved settings must mean the same from any working directory. */
static bool anchor_paths(Config *config, Arena *arena, Error *err) {
    Strings *lists[] = {&config->data, &config->val};
    for (int64_t i = 0; i < COUNT(lists); i++)
        for (int64_t j = 0; j < lists[i]->count; j++)
            if (!(lists[i]->items[j] = path_absolute(lists[i]->items[j], arena, err))) return false;
    const char **folders[] = {&config->model, &config->tokenizer, &config->chat_template};
    for (int64_t i = 0; i < COUNT(folders); i++) {
        Path real;
        bool is_keyword = i > 0 && (text_is(*folders[i], "auto") ||
                                    text_is(*folders[i], i == 1 ? "bytes" : "none"));
        if (!*folders[i] || is_keyword || !realpath(*folders[i], real.text)) continue;
        if (!(*folders[i] = arena_format(arena, err, "%s", real.text))) return false;
    }
    return true;
}

static bool resolve_options(Run *run, const Device *device, const Manifest *checkpoint,
                            Arena *arena, Error *err) {
    Config *config = &run->config;
    ModelMetadata *meta = &run->meta;
    if (!(checkpoint->folder ? open_saved_model(meta, config, checkpoint->folder, arena, err)
                             : open_model(meta, config, arena, err)) ||
        !config_settle(config, meta, device, err) || !anchor_paths(config, arena, err) ||
        (checkpoint->folder && !resume_check_settings(config, checkpoint, arena, err)))
        return false;
    meta->trained_length = size_max(meta->folder ? meta->trained_length : 0, config->seq_len);
    if (config->sample_every == 0) return true;
    return task_of(meta) == &TEXT_TASK
               ? check_reads_text(meta, "what --sample-every prints", err)
               : fail_usage(err, "--sample-every needs a language model; leave it out");
}

static bool plan_memory(Run *run, Device *device, Arena *arena, Error *err) {
    Spec spec;
    if (!trainer_choose_fit(&run->config, &run->meta, device, arena, err) ||
        !spec_resolve(&spec, &run->config, &run->meta, device, arena, err) ||
        !trainer_plan(&run->trainer, &spec, arena, err))
        return false;
    /* The plan may have lowered this. It decides the order of a sum, so a resume must keep it. */
    run->config.head_rows = run->trainer.model.workload.head_rows;
    return trainer_check_fit(&run->trainer, err);
}

/* Text may take long to tokenise, so a run that cannot fit is refused first. Its samples may then
 * call for a longer --seq-len or a smaller batch, and so for a second plan. */
static bool open_data_and_plan(Run *run, Device *device, const Manifest *checkpoint, Arena *arena,
                               Error *err) {
    Config *config = &run->config;
    const Task *task = task_of(&run->meta);
    int64_t planned_length = task->data_shapes_model ? 0 : config->seq_len;
    int64_t planned_batch = config_global_batch(config);
    if ((planned_length > 0 && !plan_memory(run, device, arena, err)) ||
        !task->open_training(&run->data, &run->validation, config, &run->meta, arena, err) ||
        ((config->seq_len != planned_length || config_global_batch(config) != planned_batch) &&
         !plan_memory(run, device, arena, err)) ||
        (checkpoint->folder &&
         !resume_check_data(&run->data, &run->validation, checkpoint, arena, err)) ||
        !run_spec_resolve(&run->spec, config, &run->data, &run->validation, err))
        return false;
    run->trainer.loader.data = &run->data;
    run->trainer.loader.last_step = run->spec.schedule.steps;
    return run->spec.schedule.steps >= checkpoint->step ||
           fail_usage(err,
                      "--steps or --epochs ends the run at step %" PRId64
                      ", but it has reached step %" PRId64,
                      run->spec.schedule.steps, checkpoint->step);
}

/* A resumed run may have nothing left to do. A run that had finished goes back if its later
 * checkpoints have been taken away, but not if they are only damaged: its model is still good. */
static bool find_work(Run *run, Arena *arena, Error *err) {
    const Config *config = &run->config;
    int64_t step = run->state.step, steps = run->spec.schedule.steps, finished_at = 0;
    Checkpoints list = {0};
    if (config->resume && (!metrics_finished_at(&finished_at, config->out, arena, err) ||
                           !checkpoints_list(&list, config->out, arena, err)))
        return false;
    bool exported = folder_has(config->out, MODEL_FOLDER "/config.json");
    bool exports_again = step == finished_at && !model_is_exported(&run->state, arena);
    run->has_work = config->save && list.count > 0 && list.steps[0] < finished_at;
    if (run->has_work) return true;
    if (finished_at == steps && ((exported && !exports_again) || !config->save))
        notice("%s has finished its %" PRId64 " steps; raise --steps to train on", config->out,
               finished_at);
    else if (config->stop_after > 0 && config->stop_after <= step && step < steps)
        notice("%s has reached step %" PRId64 " already", config->out, step);
    else if (config->resume && step == 0 && exported)
        return fail(err,
                    "%s has a final model but no checkpoint to resume from; start a new run with "
                    "--model %s and another --out",
                    config->out, config->out);
    else
        run->has_work = true;
    return true;
}

/* Rank 0 alone keeps the run's folder. */
static bool prepare_folder(Run *run, Arena *arena, Error *err) {
    TrainingState *state = &run->state;
    if ((!state->first_model &&
         !fingerprint_weights(&state->first_model, run->meta.folder, arena, err)) ||
        !run_folder_prepare(&run->folder, &run->config, state->step, arena, err))
        return false;
    const char *folder = run->folder.path;
    run->metrics = metrics_open(folder, state->step, run->spec.schedule.steps, arena, err);
    return run->metrics && metrics_start(run->metrics, &run->trainer, err) &&
           metrics_validations(&run->validations, folder, err);
}

bool run_set_up(Run *run, Arguments arguments, Arena *arena, Error *err) {
    Manifest checkpoint = {0};
    if (!claim_folder(run, &checkpoint, arguments, arena, err)) return false;

    Device *device = open_device(&run->config, arena, err);
    if (!device || !resolve_options(run, device, &checkpoint, arena, err)) return false;

    if (!open_data_and_plan(run, device, &checkpoint, arena, err)) return false;
    if (is_rank0() && !find_work(run, arena, err)) return false;
    if (!ranks_broadcast(&run->has_work, sizeof run->has_work, 0, err)) return false;
    if (!run->has_work) return true;

    if (!trainer_start(&run->trainer, err)) return false;
    if (checkpoint.folder && !checkpoint_load_optimizer(&run->state, &checkpoint, arena, err))
        return false;

    signals_defer();
    return await_rank0(!is_rank0() || prepare_folder(run, arena, err), err) &&
           best_rewind(&run->validations, &run->state, err);
}
