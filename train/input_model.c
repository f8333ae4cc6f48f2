#include "train/inputs.h"

#include <inttypes.h>

#include "train/manifest.h"

static bool open_preset(ModelCard *card, const Config *config, Error *err) {
    const Preset *found = preset_find(config->model);
    if (!found) {
        char names[256] = "";
        for (const Preset *p = PRESETS; p->name; p++)
            snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s",
                     *names ? ", " : "", p->name);
        return fail(err,
                    "--model %s is neither a folder nor a preset (%s); a model on the hub must be "
                    "downloaded first",
                    config->model, names);
    }
    Preset preset = *found;
    if (config->layers != AUTO) preset.layers = config->layers;
    if (config->width != AUTO) preset.width = config->width;
    if (config->heads != AUTO) preset.heads = config->heads;
    preset.context = size_max(preset.context, config->seq_len);
    if (preset.width % preset.heads != 0)
        return fail_usage(err, "--width %" PRId64 " must be a multiple of --heads %" PRId64,
                          preset.width, preset.heads);
    *card = card_for_shape(preset_shape(&preset));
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
    if (has_export && !card_read(card, exported.text, pool, err)) return false;
    if (has_export && (list.count == 0 || list.steps[0] <= card->step)) return true;
    if (!checkpoints_newest(&newest, run, verify, pool, err)) return false;
    if (newest.folder) return card_read(card, newest.folder, pool, err);
    return fail(err,
                "%s holds no config.json, and no model or checkpoint of a run; give --model a "
                "Hugging Face folder, or a run that has saved",
                run);
}

static bool open_folder(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    const char *path = config->model;
    if (!path_is_folder(path))
        return fail(err, "--model %s is a file; give the folder that holds config.json", path);
    if (config->layers != AUTO || config->width != AUTO || config->heads != AUTO)
        return fail_usage(
            err, "--layers, --width and --heads resize only presets, and %s is a folder", path);
    Verify verify =
        config->command == PLAN || config->from_scratch ? VERIFY_MANIFEST : VERIFY_MODEL;
    Manifest manifest;
    if (is_checkpoint(path) && !manifest_read(&manifest, path, verify, pool, err)) return false;
    return folder_has(path, "config.json") ? card_read(card, path, pool, err)
                                           : open_run(card, path, verify, pool, err);
}

bool open_model(ModelCard *card, const Config *config, Pool *pool, Error *err) {
    if (!config->model)
        return fail_usage(err, "--model is missing; give a folder, or a preset such as gpt2-tiny");
    if (!(path_exists(config->model) ? open_folder(card, config, pool, err)
                                     : open_preset(card, config, err)))
        return false;
    if (config->from_scratch) card->folder = NULL;
    if (!text_is(config->tokenizer, "bytes")) return true;
    card->tokenizer = (Tokenizer){TOKENIZER_BYTES};
    return card->shape.vocab >= BYTE_TOKENS ||
           fail_usage(err, "--tokenizer bytes needs a model of at least 256 tokens, not %" PRId64,
                      card->shape.vocab);
}

bool check_reads_text(const ModelCard *card, const char *what, Error *err) {
    if (card->tokenizer.kind == TOKENIZER_BYTES) return true;
    return fail(err,
                "%s is text, but this model of %s tokens has %s; work with token files (.bin), or "
                "read text as bytes with --tokenizer bytes",
                what, show_count(card->shape.vocab).text,
                card->tokenizer.kind == TOKENIZER_NONE ? "no tokenizer"
                                                       : "a tokenizer that nibble cannot run yet");
}

void announce_model(const ModelCard *card, int64_t parameters) {
    const ModelShape *s = &card->shape;
    notice("model      GPT-2, %s parameters (%" PRId64 " layers, width %" PRId64 ", %" PRId64
           " heads, %s tokens), %s%s",
           show_count(parameters).text, s->layers, s->width, s->heads, show_count(s->vocab).text,
           card->folder ? "from " : "random weights", card->folder ? card->folder : "");
}
