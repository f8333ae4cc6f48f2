/* `nibble predict`: the likeliest labels of each image. */
#include "train/cli/commands.h"

#include <math.h>

#include "data/images/images.h"

enum { MOST_GUESSES = 5 };

typedef struct {
    const char *label;
    double probability;
} Guess;

typedef struct {
    Guess best[MOST_GUESSES]; /* likeliest first; of equals, the earlier label */
    int64_t count;
} Guesses;

/* Fails if a logit is not finite. */
static bool top_labels(Guesses *guesses, const float *logits, const Strings *labels) {
    double largest = -INFINITY, total = 0;
    for (int64_t c = 0; c < labels->count; c++) {
        if (!isfinite(logits[c])) return false;
        largest = fmax(largest, logits[c]);
    }
    for (int64_t c = 0; c < labels->count; c++) total += exp(logits[c] - largest);
    *guesses = (Guesses){0};
    for (int64_t c = 0; c < labels->count; c++) {
        Guess guess = {labels->items[c], exp(logits[c] - largest) / total};
        int64_t place = guesses->count;
        for (; place > 0 && guess.probability > guesses->best[place - 1].probability; place--)
            if (place < MOST_GUESSES) guesses->best[place] = guesses->best[place - 1];
        if (place < MOST_GUESSES) guesses->best[place] = guess;
        guesses->count = size_min(guesses->count + 1, MOST_GUESSES);
    }
    return true;
}

static void print_line(const char *text) {
    Path line;
    snprintf(line.text, sizeof line.text, "%s", text);
    hide_control_codes(line.text);
    puts(line.text);
}

static void print_guesses(const char *path, const Guesses *guesses) {
    print_line(path);
    for (int64_t i = 0; i < guesses->count; i++) {
        printf("  %5.1f%%  ", 100 * guesses->best[i].probability);
        print_line(guesses->best[i].label);
    }
}

/* JSON is UTF-8 and a file's name need not be: then all but ASCII is shown as '?'. */
static json_t *name_to_json(const char *text) {
    json_t *value = json_string(text);
    if (value) return value;
    Path ascii;
    snprintf(ascii.text, sizeof ascii.text, "%s", text);
    for (char *c = ascii.text; *c; c++)
        if (*c & 0x80) *c = '?';
    return json_string(ascii.text);
}

static json_t *guesses_to_json(const Guesses *guesses) {
    json_t *array = json_array();
    for (const Guess *guess = guesses->best; guess < guesses->best + guesses->count; guess++)
        json_append_or_drop(&array, json_pack("{s:s, s:f}", "label", guess->label, "probability",
                                              guess->probability));
    return array;
}

static void add_result(json_t **results, const char *path, const char *key, json_t *value) {
    json_append_or_drop(results, json_pack("{s:o, s:o}", "path", name_to_json(path), key, value));
}

/* A bad file is reported and counted. Only a failure of the model ends the command. */
static bool classify_all(json_t **results, int64_t *bad, Trainer *t, const ModelMetadata *meta,
                         Invocation *call, Error *err) {
    const Config *config = &call->config;
    const ImageRecipe *recipe = &t->spec.data.recipe;
    int64_t values = recipe->channels * recipe->side * recipe->side;
    float *pixels = arena_array(call->arena, values, sizeof *pixels, err);
    if (!pixels) return false;
    for (int64_t i = 0; i < config->operands.count; i++) {
        const char *path = config->operands.items[i];
        Error problem;
        Guesses guesses;
        if (path_is_folder(path) ? fail(&problem, "%s is a folder; name the images in it", path)
                                 : image_file_read(path, recipe, pixels, &problem)) {
            batch_put_image(&t->loader.current, &meta->shape, 0, pixels);
            dataloader_upload(&t->loader, &t->loader.current, 1, t->spec.data.seq_len, 0);
            Batch batch = dataloader_micro_batch(&t->loader, 0, 1);
            if (!trainer_predict(t, &batch, err)) return false;
            if (!top_labels(&guesses, t->host_logits, &meta->labels))
                return fail(err, "%s gives scores that are not finite; use earlier weights",
                            config->model);
            if (config->json)
                add_result(results, path, "labels", guesses_to_json(&guesses));
            else
                print_guesses(path, &guesses);
        } else {
            ++*bad;
            notice("%s", problem.message);
            if (config->json) add_result(results, path, "error", name_to_json(problem.message));
        }
    }
    return true;
}

bool command_predict(Invocation *call, Error *err) {
    const Config *config = &call->config;
    if (config->operands.count == 0)
        return fail_usage(err,
                          "give one or more images, as in `nibble predict --model run cat.jpg`");
    ModelMetadata meta;
    Device *device;
    Trainer t;
    if (!open_model_and_device(&meta, &device, call, err) ||
        !plan_trainer(&t, &meta, device, call, err) || !trainer_start(&t, err))
        return false;
    if (text_is(config->device, "auto")) announce_device(config, &t);
    json_t *results = json_array();
    int64_t bad = 0;
    bool ok = classify_all(&results, &bad, &t, &meta, call, err);
    if (ok && config->json)
        ok = print_json(json_pack("{s:o}", "images", results), call->arena, err);
    else
        json_decref(results);
    return ok && (bad == 0 || fail(err, "images that could not be read: %s of %s",
                                   show_count(bad).text, show_count(config->operands.count).text));
}
