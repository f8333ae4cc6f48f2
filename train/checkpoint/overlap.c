#include "train/checkpoint/overlap.h"

#include "train/checkpoint/manifest.h"
#include "train/checkpoint/run_folder.h"

static bool check_outside(const char *option, const char *path, const char *out, Error *err) {
    if (!path || !is_part_of_run(path, out)) return true;
    return fail_usage(err, "--%s %s is %s; choose another --out", option, path,
                      path_is_same(path, out) ? "also the folder that the run would write to"
                                              : "among what the run would replace or delete");
}

bool check_run_spares_inputs(const Config *config, bool has_checkpoint, Error *err) {
    const char *out = config->out;
    if (has_checkpoint && config_has_first_data_rules(config)) return true;
    for (int64_t i = 0; i < config->data.count; i++)
        if (!check_outside("data", config->data.items[i], out, err)) return false;
    for (int64_t i = 0; i < config->val.count; i++)
        if (!check_outside("val", config->val.items[i], out, err)) return false;
    if (has_checkpoint) return true;
    /* A run may start again from its own settings, which it writes back. */
    Path own;
    if (!path_join(&own, out, SETTINGS_FILE, err)) return false;
    bool is_own = config->config_file && path_is_same(config->config_file, own.text);
    bool is_keyword = text_is(config->tokenizer, "auto") || text_is(config->tokenizer, "bytes");
    return check_outside("model", config->model, out, err) &&
           (is_keyword || check_outside("tokenizer", config->tokenizer, out, err)) &&
           (is_own || check_outside("config", config->config_file, out, err));
}

/* PyTorch's weights end in .bin, as token files do. */
static bool is_model_file(const char *path, const char *model) {
    Path inside;
    Error too_long;
    const char *name = path_base_name(path);
    return path_is_same(path, model) ||
           ((starts_with(name, "pytorch_model") || starts_with(name, "training_args")) &&
            path_join(&inside, model, name, &too_long) && path_is_same(path, inside.text));
}

/* `tokenize` compares its data itself, once it has found the files. `report` reads nothing that
 * has the name of a page or a plot. */
bool check_file_spares_inputs(const Config *config, Error *err) {
    const char *out = config->out;
    const char *option = !out                                                 ? NULL
                         : config->model && is_model_file(out, config->model) ? "model"
                         : is_model_file(out, config->tokenizer)              ? "tokenizer"
                                                                              : NULL;
    return !option ||
           fail_usage(err, "--out %s belongs to --%s; write somewhere else", out, option);
}
