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

static bool open_preset(ModelCard *card, const Preset *p, const Config *config, Error *err) {
    int64_t width = chosen_or(config->width, p->width), heads = chosen_or(config->heads, p->heads);
    bool rotary = FAMILIES[p->family].rotary;
    if (width % (rotary ? 2 * heads : heads) != 0)
        return fail_usage(err, "--width %" PRId64 " must be a multiple of %s--heads %" PRId64,
                          width, rotary ? "twice " : "", heads);
    ModelShape shape = preset_shape(p, chosen_or(config->layers, p->layers), width, heads);
    if (!sees_images(&shape)) shape.context = size_max(shape.context, config->seq_len);
    *card = card_for_shape(shape);
    return true;
}

/* The final model, unless the run has gone on since it was written. */
static bool open_run(ModelCard *card, const char *run, Verify verify, Pool *pool, Error *err) {
    Path exported;
    Checkpoints list;
    Manifest newest = {0};
    if (!path_join(&exported, run, MODEL_FOLDER, err) || !checkpoints_list(&list, run, pool, err))
        return false;
    bool has_export = folder_has(exported.text, "config.json");
    if (has_export &&
        (!check_stays_in(run, exported.text, err) || !card_read(card, exported.text, pool, err)))
        return false;
    if (has_export && verify == VERIFY_MODEL && list.count > 0 && list.steps[0] < card->step)
        return fail(err,
                    "the checkpoints of %s go back to before its final model; give --model %s, or "
                    "one of them",
                    run, exported.text);
    if (has_export && (list.count == 0 || list.steps[0] <= card->step)) return true;
    if (!checkpoints_newest(&newest, run, verify, pool, err)) return false;
    if (newest.folder) return card_read(card, newest.folder, pool, err);
    return fail(err,
                "%s holds no config.json, and no model or checkpoint of a run; give --model a "
                "Hugging Face folder, or a run that has saved",
                run);
}

static bool open_folder(ModelCard *card, const char *path, Verify verify, Pool *pool, Error *err) {
    Manifest manifest;
    if (is_checkpoint(path) && !manifest_read(&manifest, path, verify, pool, err)) return false;
    return folder_names(path, "config.json") ? card_read(card, path, pool, err)
                                             : open_run(card, path, verify, pool, err);
}

bool find_model_folder(const char **folder, const char *name, Pool *pool, Error *err) {
    ModelCard card;
    *folder = name;
    if (!path_exists(name))
        return hub_is_name(name)
                   ? hub_find(folder, name, false, pool, err)
                   : fail(err,
                          "--tokenizer %s is neither a file nor a folder, nor a name on the hub "
                          "such as openai-community/gpt2; presets have no tokenizer",
                          name);
    if (folder_has(name, "tokenizer.json") || !folder_holds_run(name)) return true;
    if (!open_run(&card, name, VERIFY_MANIFEST, pool, err)) return false;
    *folder = card.folder;
    return true;
}

static bool needs_weights(const Config *config) {
    return !config->from_scratch && !(config->command & (PLAN | TOKENIZE));
}

/* From the hub, only the small files so far: the model may yet be refused. */
static bool find_card(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    const char *name = config->model, *folder = name;
    bool is_path = path_exists(name);
    if (!is_path && preset_find(name)) return open_preset(card, preset_find(name), config, err);
    if (!is_path && !hub_is_name(name)) return refuse_model(name, err);
    if (is_path && !path_is_folder(name))
        return fail(err, "--model %s is a file; give the folder that holds config.json", name);
    if (config->layers != AUTO || config->width != AUTO || config->heads != AUTO)
        return fail_usage(err, "--layers, --width and --heads resize only presets, and %s is %s",
                          name, is_path ? "a folder" : "a model on the hub");
    return (is_path || hub_find(&folder, name, false, pool, err)) &&
           open_folder(card, folder, needs_weights(config) ? VERIFY_MODEL : VERIFY_MANIFEST, pool,
                       err);
}

static bool settle_image_model(ModelCard *card, const Config *config, Error *err) {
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
    if (config->image_size % card->shape.patch_size != 0)
        return fail_usage(err,
                          "--image-size must be a multiple of the model's patch size, %" PRId64,
                          card->shape.patch_size);
    shape_set_image_size(&card->shape, config->image_size);
    image_recipe_resize(&card->recipe, config->image_size);
    card->trained_length = card->shape.context;
    return true;
}

/* A run's final model has the norm folded into its table, so only a checkpoint still has it. */
static bool open_stable_checkpoint(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    Manifest newest = {0};
    if (folder_holds_run(config->model) &&
        (!checkpoints_newest(&newest, config->model, VERIFY_MODEL, pool, err) ||
         (newest.folder && !card_read(card, newest.folder, pool, err))))
        return false;
    return card->shape.stable_embedding ||
           fail_usage(err,
                      "%s has no norm for --stable-embedding; leave it out, add --from-scratch, "
                      "or give a run that was trained with it",
                      config->model);
}

static bool settle_text_model(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    if (config->command == PREDICT || config->image_size != AUTO)
        return fail_usage(err, "%s is a language model, and %s is for images", config->model,
                          config->command == PREDICT ? "`predict`" : "--image-size");
    if (config->stable_embedding && card->folder && !card->shape.stable_embedding &&
        !open_stable_checkpoint(card, config, pool, err))
        return false;
    card->shape.stable_embedding |= config->stable_embedding;
    return settle_tokenizer(card, config, pool, err);
}

static bool settle_card(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    if (!config->model)
        return fail_usage(err, "--model is missing; give a folder, or a preset such as gpt2-tiny");
    if (!find_card(card, config, pool, err)) return false;
    if (card->folder && !hf_config_check_inference(&card->shape, card->original, card->folder, err))
        return false;
    if (config->from_scratch) card->folder = NULL;
    if (!(sees_images(&card->shape) ? settle_image_model(card, config, err)
                                    : settle_text_model(card, config, pool, err)))
        return false;
    bool on_hub = card->folder && !path_exists(config->model);
    if (on_hub && needs_weights(config) && !hub_find(&card->folder, config->model, true, pool, err))
        return false;
    bool classifies = sees_images(&card->shape) && config->command & (EVAL | PREDICT);
    if (classifies && (!card->folder || weights_file_lacks_head(card, pool)))
        return fail_usage(
            err, "%s has %s, and knows no labels; train it first, and give --model the run",
            config->model, card->folder ? "no classifier" : "random weights");
    return true;
}

/* The others get all but what is only passed on to saved files. */
static bool share_card(ModelCard *card, Pool *pool, Error *err) {
    if (!ranks_broadcast(card, sizeof *card, 0, err) || !share_text(&card->folder, pool, err) ||
        !share_strings(&card->labels, pool, err))
        return false;
    for (int i = 0; i < TOKENIZER_FILES; i++)
        if (!share_bytes(&card->tokenizer.files[i], pool, err)) return false;
    if (is_leader()) return true;
    card->shards = (Shards){0};
    card->original = NULL;
    card->generation = (Bytes){0};
    return tokenizer_adopt(&card->tokenizer, pool, err);
}

bool open_model(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    return await_leader(!is_leader() || settle_card(card, config, pool, err), err) &&
           share_card(card, pool, err);
}

bool open_saved_model(ModelCard *card, const Config *config, const char *checkpoint, Pool *pool,
                      Error *err) {
    bool ok = !is_leader() ||
              (card_read(card, checkpoint, pool, err) &&
               (sees_images(&card->shape) || settle_saved_tokenizer(card, config, pool, err)));
    return ok && share_card(card, pool, err);
}

void announce_model(const ModelCard *card, int64_t parameters) {
    const ModelShape *s = &card->shape;
    notice("model      %s, %s parameters (%" PRId64 " layers, width %" PRId64 ", %" PRId64
           " heads, %s %s), %s%s%s",
           family_of(s)->title, show_count(parameters).text, s->layers, s->width, s->heads,
           show_count(s->vocab).text, sees_images(s) ? "classes" : "tokens",
           card->folder ? "from " : "random weights", card->folder ? card->folder : "",
           card->folder && card->has_new_head ? ", with a new head" : "");
}
