#include "train/load/load.h"

#include <inttypes.h>

#include "data/hub/hub.h"
#include "data/own_files.h"
#include "model/hf/config.h"
#include "model/hf/weights.h"
#include "train/checkpoint/retention.h"
#include "train/checkpoint/run_folder.h"
#include "train/load/rank0.h"
#include "train/load/tokenizer.h"

static bool refuse_model(const char *name, Error *err) {
    char names[256] = "";
    for (const Preset *p = PRESETS; p->name; p++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", *names ? ", " : "",
                 p->name);
    return fail(err,
                "--model %s is neither a folder nor a preset (%s), nor a name on the hub such as "
                "openai-community/gpt2",
                name, names);
}

static int64_t chosen_or(int64_t chosen, int64_t usual) {
    return chosen == AUTO ? usual : chosen;
}

static bool open_preset(ModelMetadata *meta, const Preset *p, const Config *config, Error *err) {
    int64_t width = chosen_or(config->width, p->width), heads = chosen_or(config->heads, p->heads);
    bool rotary = FAMILIES[p->family].rotary;
    if (width % (rotary ? 2 * heads : heads) != 0)
        return fail_usage(err, "--width %" PRId64 " must be a multiple of %s--heads %" PRId64,
                          width, rotary ? "twice " : "", heads);
    ModelShape shape = preset_shape(p, chosen_or(config->layers, p->layers), width, heads);
    if (!sees_images(&shape)) shape.max_seq_len = size_max(shape.max_seq_len, config->seq_len);
    *meta = metadata_for_shape(shape);
    return true;
}

/* The final model, unless the run has gone on since it was written. */
static bool open_run(ModelMetadata *meta, const char *run, Verify verify, Arena *arena,
                     Error *err) {
    Path exported;
    Checkpoints list;
    Manifest newest = {0};
    if (!path_join(&exported, run, MODEL_FOLDER, err) || !checkpoints_list(&list, run, arena, err))
        return false;
    bool has_export = folder_has(exported.text, "config.json");
    if (has_export && (!check_stays_in(run, exported.text, err) ||
                       !metadata_read(meta, exported.text, arena, err)))
        return false;
    if (has_export && verify == VERIFY_MODEL && list.count > 0 && list.steps[0] < meta->step)
        return fail(err,
                    "the checkpoints of %s go back to before its final model; give --model %s, or "
                    "one of them",
                    run, exported.text);
    if (has_export && (list.count == 0 || list.steps[0] <= meta->step)) return true;
    if (!checkpoints_newest(&newest, run, verify, arena, err)) return false;
    if (newest.folder) return metadata_read(meta, newest.folder, arena, err);
    return fail(err,
                "%s holds no config.json, and no model or checkpoint of a run; give --model a "
                "Hugging Face folder, or a run that has saved",
                run);
}

static bool open_folder(ModelMetadata *meta, const char *path, Verify verify, Arena *arena,
                        Error *err) {
    Manifest manifest;
    if (is_checkpoint(path) && !manifest_read(&manifest, path, verify, arena, err)) return false;
    return folder_names(path, "config.json") ? metadata_read(meta, path, arena, err)
                                             : open_run(meta, path, verify, arena, err);
}

bool find_model_folder(const char **folder, const char *name, Arena *arena, Error *err) {
    ModelMetadata meta;
    *folder = name;
    if (!path_exists(name))
        return hub_is_name(name)
                   ? hub_find(folder, name, false, arena, err)
                   : fail(err,
                          "--tokenizer %s is neither a file nor a folder, nor a name on the hub "
                          "such as openai-community/gpt2; presets have no tokenizer",
                          name);
    if (folder_has(name, "tokenizer.json") || !folder_holds_run(name)) return true;
    if (!open_run(&meta, name, VERIFY_MANIFEST, arena, err)) return false;
    *folder = meta.folder;
    return true;
}

static bool needs_weights(const Config *config) {
    return !config->from_scratch && !(config->command & (PLAN | TOKENIZE));
}

/* From the hub, only the small files so far: the model may yet be refused. */
static bool find_gpu(ModelMetadata *meta, const Config *config, Arena *arena, Error *err) {
    const char *name = config->model, *folder = name;
    bool is_path = path_exists(name);
    if (!is_path && preset_find(name)) return open_preset(meta, preset_find(name), config, err);
    if (!is_path && !hub_is_name(name)) return refuse_model(name, err);
    if (is_path && !path_is_folder(name))
        return fail(err, "--model %s is a file; give the folder that holds config.json", name);
    if (config->layers != AUTO || config->width != AUTO || config->heads != AUTO)
        return fail_usage(err, "--layers, --width and --heads resize only presets, and %s is %s",
                          name, is_path ? "a folder" : "a model on the hub");
    return (is_path || hub_find(&folder, name, false, arena, err)) &&
           open_folder(meta, folder, needs_weights(config) ? VERIFY_MODEL : VERIFY_MANIFEST, arena,
                       err);
}

static bool settle_image_model(ModelMetadata *meta, const Config *config, Error *err) {
    if (config->command & (SAMPLE | TOKENIZE) || !text_is(config->tokenizer, "auto") ||
        config->vocab_size != AUTO)
        return fail_usage(
            err, "%s classifies images, and has no tokenizer or text; see `nibble predict`",
            config->model);
    if (config->stable_embedding)
        return fail_usage(
            err, "--stable-embedding is for tokens, and %s classifies images; leave it out",
            config->model);
    if (config->image_size == AUTO) return true;
    if (config->image_size % meta->shape.patch_size != 0)
        return fail_usage(err,
                          "--image-size must be a multiple of the model's patch size, %" PRId64,
                          meta->shape.patch_size);
    shape_set_image_size(&meta->shape, config->image_size);
    image_recipe_resize(&meta->recipe, config->image_size);
    meta->trained_length = meta->shape.max_seq_len;
    return true;
}

/* A run's final model has the norm folded into its table, so only a checkpoint still has it. */
static bool open_stable_checkpoint(ModelMetadata *meta, const Config *config, Arena *arena,
                                   Error *err) {
    Manifest newest = {0};
    if (folder_holds_run(config->model) &&
        (!checkpoints_newest(&newest, config->model, VERIFY_MODEL, arena, err) ||
         (newest.folder && !metadata_read(meta, newest.folder, arena, err))))
        return false;
    return meta->shape.stable_embedding ||
           fail_usage(err,
                      "%s has no norm for --stable-embedding; leave it out, add --from-scratch, "
                      "or give a run that was trained with it",
                      config->model);
}

static bool settle_text_model(ModelMetadata *meta, const Config *config, Arena *arena, Error *err) {
    if (config->command == PREDICT || config->image_size != AUTO)
        return fail_usage(err, "%s is a language model, and %s is for images", config->model,
                          config->command == PREDICT ? "`predict`" : "--image-size");
    if (config->stable_embedding && meta->folder && !meta->shape.stable_embedding &&
        !open_stable_checkpoint(meta, config, arena, err))
        return false;
    meta->shape.stable_embedding |= config->stable_embedding;
    return settle_tokenizer(meta, config, arena, err);
}

static bool settle_metadata(ModelMetadata *meta, const Config *config, Arena *arena, Error *err) {
    if (!config->model)
        return fail_usage(err, "--model is missing; give a folder, or a preset such as gpt2-tiny");
    if (!find_gpu(meta, config, arena, err)) return false;
    if (meta->folder && !hf_config_check_inference(&meta->shape, meta->original, meta->folder, err))
        return false;
    if (config->from_scratch) meta->folder = NULL;
    if (!(sees_images(&meta->shape) ? settle_image_model(meta, config, err)
                                    : settle_text_model(meta, config, arena, err)))
        return false;
    bool on_hub = meta->folder && !path_exists(config->model);
    if (on_hub && needs_weights(config) &&
        !hub_find(&meta->folder, config->model, true, arena, err))
        return false;
    bool classifies = sees_images(&meta->shape) && config->command & (EVAL | PREDICT);
    if (classifies && (!meta->folder || weights_file_lacks_head(meta, arena)))
        return fail_usage(
            err, "%s has %s, and knows no labels; train it first, and give --model the run",
            config->model, meta->folder ? "no classifier" : "random weights");
    return true;
}

/* The others get all but what is only passed on to saved files. */
static bool share_metadata(ModelMetadata *meta, Arena *arena, Error *err) {
    if (!ranks_broadcast(meta, sizeof *meta, 0, err) || !share_text(&meta->folder, arena, err) ||
        !share_strings(&meta->labels, arena, err))
        return false;
    for (int i = 0; i < TOKENIZER_FILES; i++)
        if (!share_bytes(&meta->tokenizer.files[i], arena, err)) return false;
    if (is_rank0()) return true;
    meta->shards = (Shards){0};
    meta->original = NULL;
    meta->generation = (Bytes){0};
    return tokenizer_adopt(&meta->tokenizer, arena, err);
}

bool open_model(ModelMetadata *meta, const Config *config, Arena *arena, Error *err) {
    return await_rank0(!is_rank0() || settle_metadata(meta, config, arena, err), err) &&
           share_metadata(meta, arena, err);
}

bool open_saved_model(ModelMetadata *meta, const Config *config, const char *checkpoint,
                      Arena *arena, Error *err) {
    bool ok = !is_rank0() ||
              (metadata_read(meta, checkpoint, arena, err) &&
               (sees_images(&meta->shape) || settle_saved_tokenizer(meta, config, arena, err)));
    return ok && share_metadata(meta, arena, err);
}

void announce_model(const ModelMetadata *meta, int64_t parameters) {
    const ModelShape *s = &meta->shape;
    notice("model      %s, %s parameters (%" PRId64 " layers, width %" PRId64 ", %" PRId64
           " heads, %s %s), %s%s%s",
           family_of(s)->title, show_count(parameters).text, s->layers, s->d_model, s->heads,
           show_count(s->vocab).text, sees_images(s) ? "classes" : "tokens",
           meta->folder ? "from " : "random weights", meta->folder ? meta->folder : "",
           meta->folder && meta->has_new_head ? ", with a new head" : "");
}
