/* What --data and --val refer to for a model that classifies images. */
#include "train/load/load.h"

#include <inttypes.h>
#include <stdio.h>

#include "data/images/folders.h"
#include "data/images/idx.h"
#include "data/images/images.h"
#include "model/hf/weights.h"
#include "train/checkpoint/rank0.h"

#define USUAL_HELD_OUT 0.05
enum { MOST_CLASSES_SHOWN = 12, MOST_PROBLEMS_SHOWN = 20, FEWEST_IN_A_CLASS = 5 };

bool holds_images(const char *path) {
    if (!path_is_folder(path)) return is_idx_images_file(path) || is_image_file(path);
    Arena arena = {0};
    Strings names;
    Error unreadable;
    bool has_idx = false;
    if (folder_list(&names, path, &arena, &unreadable))
        for (int64_t i = 0; i < names.count; i++) has_idx |= is_idx_images_file(names.items[i]);
    arena_free(&arena);
    return has_idx || folder_is_mostly_images(path);
}

static void report_left_out(const ImageSet *set, const char *what) {
    for (int64_t i = 0; i < size_min(set->problems.count, MOST_PROBLEMS_SHOWN); i++)
        notice("warning: skipped: %s", set->problems.items[i]);
    if (set->problems.count > 0)
        notice("warning: %s: bad images skipped: %s%s", what, show_count(set->problems.count).text,
               set->problems.count > MOST_PROBLEMS_SHOWN ? "; `nibble inspect` lists them all"
                                                         : "");
    if (set->ignored > 0)
        notice("%s: entries ignored for not being images of a class: %s", what,
               show_count(set->ignored).text);
}

static void report_classes(const Strings *classes) {
    char line[MOST_CLASSES_SHOWN * 64] = "";
    bool abridged = classes->count > MOST_CLASSES_SHOWN;
    for (int64_t c = 0; c < size_min(classes->count, MOST_CLASSES_SHOWN); c++) {
        bool skips = abridged && c == MOST_CLASSES_SHOWN - 1;
        size_t used = strlen(line);
        snprintf(line + used, sizeof line - used, "%s%.56s",
                 skips   ? ", ..., "
                 : c > 0 ? ", "
                         : "",
                 classes->items[skips ? classes->count - 1 : c]);
    }
    notice("%s classes: %s", show_count(classes->count).text, line);
}

static bool fail_empty(const char *folder, Error *err) {
    return fail(
        err,
        "%s has no images to use; give the folder that has in it a folder of JPEG, PNG or BMP "
        "files for each class, or IDX files such as train-images-idx3-ubyte",
        folder);
}

static ImageSet *open_part(const Strings *folders, ImagePart part, const ImageSet *excluded,
                           const Config *config, Arena *arena, Error *err) {
    ImageSet *set = arena_array(arena, 1, sizeof *set, err);
    ImageSearch search = {part, CHECK_ENDS, config_has_first_data_rules(config), excluded};
    if (!set || !images_open(set, folders, search, arena, err)) return NULL;
    const char *what = arena_format(arena, err, "%s%s", folders->items[0],
                                    part == PART_VALIDATION ? " (validation)" : "");
    if (!what) return NULL;
    report_left_out(set, what);
    if (set->count == 0 && excluded && excluded->count > 0 && set->problems.count == 0)
        error_set(err, ERROR_FAILURE,
                  "all of --data %s is held out for validation, which leaves nothing to train on; "
                  "give other images to --val, or --val-fraction in its place",
                  what);
    else if (set->count == 0 && part != PART_VALIDATION)
        fail_empty(what, err);
    else if (set->ruined_class && !search.by_first_rules)
        error_set(err, ERROR_FAILURE,
                  "%s: most images of the class '%s' cannot be read, as is said above; convert or "
                  "remove them",
                  what, set->ruined_class);
    else
        return set;
    return NULL;
}

static bool check_given(const Config *config, Error *err) {
    return config->data.count > 0 || fail_usage(err, "--data is missing; give a folder of images");
}

static Dataset as_dataset(const ImageSet *set) {
    return (Dataset){.images = set, .samples = set->count, .checksum = set->checksum};
}

/* `among` says what the labels are. IDX files' classes need only be few enough. */
static bool match_labels(ImageSet *set, const Strings *labels, const char *folder,
                         const char *among, Error *err) {
    const char *unknown = images_unknown_class(set, labels);
    if (unknown && !set->numbered)
        return fail(err,
                    "%s has the class '%s', which is not among %s; rename or remove its folder",
                    folder, unknown, among);
    if (unknown && set->classes.count > labels->count)
        return fail(
            err, "%s has the label %" PRId64 ", but %s end at %" PRId64 "; is it the right data?",
            folder, set->classes.count - 1, among, labels->count - 1);
    images_relabel(set, labels);
    return true;
}

/* By default each class gives an image at least, unless the classes are tiny. */
static bool hold_out(ImageSet *training, ImageSet *held, const Config *config, Arena *arena,
                     Error *err) {
    double fraction = config->val_fraction;
    bool by_first_rules = config_has_first_data_rules(config);
    int64_t fewest = fraction == AUTO && !by_first_rules &&
                     training->count >= FEWEST_IN_A_CLASS * training->classes.count;
    if (!images_hold_out(training, held, fraction == AUTO ? USUAL_HELD_OUT : fraction, fewest,
                         by_first_rules, arena, err))
        return false;
    if (held->count == 0 && fraction == AUTO)
        notice(
            "the data is too small to hold any out; give --val or --val-fraction for a validation");
    return held->count > 0 || fraction == AUTO || fraction == 0 ||
           fail(err, "--val-fraction %g holds out no image of %s; raise it, or give 0", fraction,
                config->data.items[0]);
}

/* As when train/ and test/ hold their images loose, with the labels somewhere else. */
static bool are_splits(const Strings *classes) {
    bool has_training = false;
    for (int64_t c = 0; c < classes->count; c++) {
        Split split = split_of_name(literal(classes->items[c]));
        if (split == SPLIT_UNNAMED) return false;
        has_training |= split == SPLIT_TRAIN;
    }
    return has_training;
}

static void announce_split(const char *label, const ImageSet *set) {
    const char *path = set->samples[0].path;
    notice("%-10s %s and %s more images", label, path, show_count(set->count - 1).text);
}

/* If the classes are the model's labels, in any order, the images are renumbered by those, and the
 * model keeps its head. Otherwise it gets a new head for these classes. */
static bool choose_head(ModelMetadata *meta, ImageSet *training, ImageSet *held, Arena *arena,
                        Error *err) {
    bool lacks_head = is_rank0() && weights_file_lacks_head(meta, arena);
    if (!ranks_broadcast(&lacks_head, sizeof lacks_head, 0, err)) return false;
    if (!meta->folder || lacks_head || training->classes.count != meta->labels.count ||
        images_unknown_class(training, &meta->labels))
        return metadata_set_labels(meta, training->classes), true;
    images_relabel(training, &meta->labels);
    images_relabel(held, &meta->labels);
    return true;
}

bool open_split_images(Dataset *data, Dataset *validation, Config *config, ModelMetadata *meta,
                       Arena *arena, Error *err) {
    if (!check_given(config, err)) return false;
    const char *folder = config->data.items[0];
    bool is_named = config->val.count > 0;
    const Strings *held_folders = is_named ? &config->val : &config->data;
    ImageSet *held =
        open_part(held_folders, is_named ? PART_SCORED : PART_VALIDATION, NULL, config, arena, err);
    ImageSet *training =
        held ? open_part(&config->data, PART_TRAINING, held, config, arena, err) : NULL;
    if (!training) return false;
    if (are_splits(&training->classes) && !config_has_first_data_rules(config))
        return fail(err,
                    "the folders in %s are named as splits, but hold no folder for each class; "
                    "sort their images into such folders",
                    folder);
    if (training->classes.count < 2)
        return fail(err,
                    "%s has only the class '%s'; give a folder that has one for each of two or "
                    "more classes",
                    folder, training->classes.items[0]);
    if (held->count > 0 && !check_no_fraction_given(config, held->samples[0].path, err))
        return false;
    if (held->count > 0) announce_split("train on", training), announce_split("validate", held);
    if (held->count > 0 ? !match_labels(held, &training->classes, held_folders->items[0],
                                        "the classes to train on", err)
                        : !hold_out(training, held, config, arena, err))
        return false;
    *data = as_dataset(training), *validation = as_dataset(held);
    if (!agree_on_data(data, validation, arena, err)) return false;
    if (!config_is_set(config, "batch-size") && config->grad_accum == 1)
        config->batch_size = size_min(config->batch_size, training->count);
    if (training->count < config_global_batch(config))
        return fail(err,
                    "%s gives %" PRId64 " images to train on, but one step needs %" PRId64
                    "; lower --batch-size or --grad-accum, or give more images",
                    folder, training->count, config_global_batch(config));
    report_classes(&training->classes);
    return choose_head(meta, training, held, arena, err);
}

bool open_scored_images(Dataset *data, Config *config, ModelMetadata *meta, Arena *arena,
                        Error *err) {
    if (!check_given(config, err)) return false;
    ImageSet *set = open_part(&config->data, PART_SCORED, NULL, config, arena, err);
    if (!set || !match_labels(set, &meta->labels, config->data.items[0], "the model's labels", err))
        return false;
    *data = as_dataset(set);
    return agree_on_data(data, NULL, arena, err);
}

static bool describe_one_image(json_t **facts, const char *path, Arena *arena, Error *err) {
    Picture picture;
    if (!image_file_decode(&picture, path, arena, err)) return false;
    json_set_or_drop(facts, "images", json_integer(1));
    json_set_or_drop(facts, "width", json_integer(picture.width));
    json_set_or_drop(facts, "height", json_integer(picture.height));
    return true;
}

static json_t *count_classes(const ImageSet *parts, int64_t count) {
    json_t *classes = json_object();
    for (const ImageSet *set = parts; set < parts + count; set++) {
        const char **names = set->classes.items;
        for (int64_t c = 0; c < set->classes.count; c++) /* first, so that they are in order */
            json_set_or_drop(&classes, names[c],
                             json_integer(json_get_integer(classes, names[c], 0)));
        for (int64_t i = 0; i < set->count; i++) {
            json_t *images = json_object_get(classes, names[set->samples[i].label]);
            json_integer_set(images, json_integer_value(images) + 1);
        }
    }
    return classes;
}

bool describe_images(json_t **facts, const char *path, Arena *arena, Error *err) {
    if (!path_is_folder(path) && !is_idx_images_file(path))
        return describe_one_image(facts, path, arena, err);
    const Strings folders = {&path, 1};
    ImageSet parts[2], *training = &parts[0], *held = &parts[1];
    if (!images_open(training, &folders, (ImageSearch){PART_TRAINING, CHECK_PIXELS}, arena, err) ||
        !images_open(held, &folders, (ImageSearch){PART_VALIDATION, CHECK_PIXELS}, arena, err))
        return false;
    for (const ImageSet *set = parts; set < parts + COUNT(parts); set++)
        for (int64_t i = 0; i < set->problems.count; i++) notice("%s", set->problems.items[i]);
    int64_t good = training->count + held->count;
    int64_t bad = training->problems.count + held->problems.count;
    if (bad > 0)
        return fail(err, "%s: bad images, which are listed above: %s of %s; replace or remove them",
                    path, show_count(bad).text, show_count(good + bad).text);
    if (good == 0) return fail_empty(path, err);
    json_set_or_drop(facts, "images", json_integer(good));
    json_set_or_drop(facts, "validation", json_integer(held->count));
    json_set_or_drop(facts, "ignored", json_integer(training->ignored + held->ignored));
    json_set_or_drop(facts, "classes", count_classes(parts, COUNT(parts)));
    return true;
}
