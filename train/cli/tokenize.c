/* `nibble tokenize`: writes the tokens that training would read from --data, as a token file. */
#include "train/cli/commands.h"

#include <sys/stat.h>

#include "data/file_kinds.h"
#include "train/load/load.h"
#include "train/signals.h"

/* PyTorch's weights end in .bin, as token files do. */
static bool is_model_file(const char *path, const char *model) {
    Path inside;
    Error too_long;
    const char *name = path_base_name(path);
    return path_is_same(path, model) ||
           ((starts_with(name, "pytorch_model") || starts_with(name, "training_args")) &&
            path_join(&inside, model, name, &too_long) && path_is_same(path, inside.text));
}

static bool check_out(const Config *config, Error *err) {
    const char *out = config->out;
    if (!out) return fail_usage(err, "--out is missing; name a token file, such as train.bin");
    bool is_models = config->model && is_model_file(out, config->model);
    if (is_models || is_model_file(out, config->tokenizer))
        return fail_usage(err, "--out %s belongs to --%s; write somewhere else", out,
                          is_models ? "model" : "tokenizer");
    if (!is_token_file(out))
        return fail_usage(err, "--out %s would be read as text; end its name in .bin", out);
    return !path_is_folder(out) || fail_usage(err, "--out %s is a folder; name a file", out);
}

static bool check_is_no_input(const char *out, const Strings *files, Error *err) {
    struct stat target, input;
    if (stat(out, &target) != 0) return true;
    for (int64_t i = 0; i < files->count; i++)
        if (stat(files->items[i], &input) == 0 && input.st_dev == target.st_dev &&
            input.st_ino == target.st_ino)
            return fail_usage(err,
                              "--out %s is also read by --data, as %s; remove it, or write "
                              "somewhere else",
                              out, files->items[i]);
    return true;
}

static bool write_tokens(void *writer, const Tokens *tokens, Error *err) {
    if (tokens->kind != TOKENS_SAMPLE)
        return token_writer_add(writer, tokens->ids, tokens->count, err);
    return fail(
        err,
        "%s holds samples or chats, and a token file cannot say which of their tokens are scored; "
        "train on it as it is",
        tokens->path);
}

bool command_tokenize(Invocation *call, Error *err) {
    const Config *config = &call->config;
    DataFiles found;
    const Strings *files = &found.training;
    ModelMetadata meta;
    Path folder;
    TextRules rules;
    TokenWriter writer;
    if (!signals_catch(err) || !check_out(config, err) ||
        !find_data(&found, config, call->arena, err) ||
        !check_is_no_input(config->out, files, err) ||
        !open_model(&meta, config, call->arena, err) ||
        !text_rules_for(&rules, files, config, &meta, call->arena, err) ||
        !path_parent(&folder, config->out, err) || !folder_create(folder.text, err) ||
        !token_writer_open(&writer, config->out, meta.shape.vocab, call->arena, err) ||
        !tokens_visit(files, &rules, write_tokens, &writer, err))
        return false;
    if (writer.count == 0) return fail(err, "%s holds no text; give some", config->data.items[0]);
    announce_files(&found, false);
    writer.vocabulary_checksum = *rules.vocabulary_checksum;
    if (!token_writer_publish(&writer, err)) return false;
    notice("wrote %s tokens of %d bits to %s", show_count(writer.count).text,
           8 * writer.token_bytes, config->out);
    return true;
}
