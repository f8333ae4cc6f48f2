#include "data/images/recipe.h"

#include <math.h>

#include "data/json.h"
#include "data/own_files.h"

#define PROCESSOR_FILE "processor_config.json"

/* The largest ratio of the scaled picture's side to the crop's. Resizing a recipe keeps the
 * ratio. */
enum { MAX_ZOOM = 16 };

/* One of transformers' image processors, with its defaults. */
typedef struct {
    const char *name;
    ImageFilter filter;
    int64_t scaled, side; /* `side` is 0 if it does not crop */
    bool keeps_shape, has_clip_colours;
    bool reads_use_square_size;
} Processor;

static const Processor PROCESSORS[] = {
    {"ViT", FILTER_BILINEAR, .scaled = 224},
    {"DeiT", FILTER_BICUBIC, .scaled = 256, .side = 224},
    {"Bit", FILTER_BICUBIC, 224, 224, .keeps_shape = true, .has_clip_colours = true},
    {"CLIP", FILTER_BICUBIC, 224, 224, .keeps_shape = true, .has_clip_colours = true,
     .reads_use_square_size = true},
};
static const double CLIP_MEAN[3] = {0.48145466, 0.4578275, 0.40821073};
static const double CLIP_STD[3] = {0.26862954, 0.26130258, 0.27577711};

ImageRecipe image_recipe_default(int64_t side, int64_t channels) {
    return (ImageRecipe){.side = side,
                         .channels = channels,
                         .scaled = side,
                         .filter = FILTER_BILINEAR,
                         .rescale = 1. / 255,
                         .mean = {0.5, 0.5, 0.5},
                         .std = {0.5, 0.5, 0.5}};
}

void image_recipe_resize(ImageRecipe *recipe, int64_t side) {
    recipe->scaled = (recipe->scaled * side + recipe->side / 2) / recipe->side;
    recipe->side = side;
}

typedef struct {
    const json_t *root;
    const char *path;
    Error *err;
} Settings;

/* NULL if it is missing or null. */
static const json_t *setting(const Settings *file, const char *key) {
    return json_get(file->root, key);
}

static bool refuse(const Settings *file, const char *key, const char *wanted) {
    return fail(file->err, "%s: this %s is not supported; it must be %s", file->path, key, wanted);
}

/* In transformers a null turns a switch off, even one that is on by default. */
static bool read_switch(bool *on, const Settings *file, const char *key) {
    if (json_object_get(file->root, key)) *on = json_is_true(setting(file, key));
    const json_t *value = setting(file, key);
    return !value || json_is_boolean(value) || refuse(file, key, "true or false");
}

static const char *processor_type(const Settings *file) {
    const char *older = json_get_text(file->root, "feature_extractor_type", NULL);
    return json_get_text(file->root, "image_processor_type", older);
}

static bool find_processor(const Processor **found, const Settings *file) {
    static const char *const ENDINGS[] = {"ImageProcessor", "ImageProcessorFast",
                                          "ImageProcessorPil", "FeatureExtractor"};
    const json_t *own_code = setting(file, "auto_map");
    if (json_get(own_code, "AutoImageProcessor") || json_get(own_code, "AutoFeatureExtractor"))
        return refuse(file, "auto_map", "without an image processor, whose Python cannot be run");
    const char *type = processor_type(file) ? processor_type(file) : "ViTImageProcessor";
    for (*found = PROCESSORS; *found < PROCESSORS + COUNT(PROCESSORS); ++*found)
        for (int64_t i = 0; starts_with(type, (*found)->name) && i < COUNT(ENDINGS); i++)
            if (text_is(type + strlen((*found)->name), ENDINGS[i])) return true;
    return fail(file->err,
                "%s: the image processor %.80s is not supported; it must be ViT's, DeiT's, Bit's "
                "or CLIP's",
                file->path, type);
}

/* N, [N, N], {"height": N, "width": N} or {"shortest_edge": N}. A bare N leaves `keeps_shape`. */
static bool read_size(int64_t *side, bool *keeps_shape, int most, const Settings *file,
                      const char *key) {
    const json_t *value = setting(file, key), *height = value, *width = value;
    if (!value) return true;
    int64_t parts = (int64_t)json_array_size(value);
    const char *name;
    json_t *part;
    json_object_foreach((json_t *)value, name, part) parts += !json_is_null(part);
    if (json_is_array(value) && parts == 2)
        height = json_array_get(value, 0), width = json_array_get(value, 1);
    if (json_is_object(value) && parts == 2)
        height = json_object_get(value, "height"), width = json_object_get(value, "width");
    if (json_is_object(value) && parts == 1)
        height = width = json_object_get(value, "shortest_edge");
    if (parts > 0) *keeps_shape = parts == 1;
    *side = json_integer_value(height);
    return (*side >= 1 && *side <= most && *side == json_integer_value(width)) ||
           fail(file->err,
                "%s: this %s is not supported; it must be a square, or a shortest_edge, given as "
                "an integer from 1 to %d",
                file->path, key, most);
}

static bool read_geometry(ImageRecipe *recipe, const Processor *processor, const Settings *file) {
    bool resizes = true, crops = processor->side > 0, pads = false, crop_keeps_shape = false;
    if (!read_switch(&resizes, file, "do_resize") || !read_switch(&crops, file, "do_center_crop") ||
        !read_switch(&pads, file, "do_pad"))
        return false;
    if (pads) return refuse(file, "do_pad", "false");
    if (setting(file, "input_data_format")) return refuse(file, "input_data_format", "null");
    /* Such a model takes only pictures of its own size, which scaling leaves as they are. */
    if (!resizes) return !crops || refuse(file, "do_resize", "true if do_center_crop is");

    if (crops || processor->side > 0) recipe->scaled = processor->scaled;
    if (processor->side > 0) recipe->side = processor->side;
    recipe->keeps_shape = false;
    int largest = crops ? MAX_ZOOM * MAX_IMAGE_SIDE : MAX_IMAGE_SIDE;
    bool is_square = false, number_means_square = !processor->keeps_shape;
    if ((processor->reads_use_square_size && !read_switch(&is_square, file, "use_square_size")) ||
        !read_switch(&number_means_square, file, "default_to_square"))
        return false;
    if (!is_square) { /* or else the processor's own size overrides the file's */
        recipe->keeps_shape = setting(file, "size") ? !number_means_square : processor->keeps_shape;
        if (!read_size(&recipe->scaled, &recipe->keeps_shape, largest, file, "size")) return false;
    }
    if (!crops) {
        recipe->side = recipe->scaled;
        return !recipe->keeps_shape || refuse(file, "size", "a square unless do_center_crop is on");
    }
    if (!read_size(&recipe->side, &crop_keeps_shape, MAX_IMAGE_SIDE, file, "crop_size"))
        return false;
    return (!crop_keeps_shape && recipe->side <= recipe->scaled &&
            recipe->scaled <= MAX_ZOOM * recipe->side) ||
           refuse(file, "crop_size", "a square no larger than size, and at least a 16th of it");
}

/* Within these bounds no pixel can overflow. */
static bool is_moderate(const json_t *value, bool is_factor) {
    double x = json_number_value(value);
    return json_is_number(value) && fabs(x) <= 1e6 && (!is_factor || x >= 1e-6);
}

/* One number, or one for each channel. A grey model may repeat its number three times. */
static bool read_channels(double values[3], int64_t channels, bool is_factor, const Settings *file,
                          const char *key) {
    const json_t *value = setting(file, key);
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t c = 0; value && c < 3; c++) {
        const json_t *item =
            json_is_array(value) ? json_array_get(value, count > 1 ? c : 0) : value;
        values[c] = json_number_value(item);
        if (count > 3 || !is_moderate(item, is_factor) || (channels == 1 && values[c] != values[0]))
            return refuse(file, key,
                          is_factor ? "a positive number for each of the model's channels"
                                    : "a number for each of the model's channels");
    }
    return true;
}

static bool read_colours(ImageRecipe *recipe, const Processor *processor, const Settings *file) {
    bool rescales = true, normalises = true;
    if (!read_switch(&rescales, file, "do_rescale") ||
        !read_switch(&normalises, file, "do_normalize"))
        return false;
    const json_t *factor = rescales ? setting(file, "rescale_factor") : NULL;
    if (factor && !is_moderate(factor, true))
        return refuse(file, "rescale_factor", "a positive number");
    if (factor || !rescales) recipe->rescale = factor ? json_number_value(factor) : 1;

    for (int c = 0; c < 3; c++)
        if (!normalises)
            recipe->mean[c] = 0, recipe->std[c] = 1;
        else if (processor->has_clip_colours)
            recipe->mean[c] = CLIP_MEAN[c], recipe->std[c] = CLIP_STD[c];
    return !normalises ||
           (read_channels(recipe->mean, recipe->channels, false, file, "image_mean") &&
            read_channels(recipe->std, recipe->channels, true, file, "image_std"));
}

/* A missing file leaves `root` NULL. */
static bool open_settings(Settings *file, const char *folder, const char *name, Arena *arena,
                          Error *err) {
    Path path;
    *file = (Settings){.err = err};
    return !folder_names(folder, name) ||
           (path_join(&path, folder, name, err) &&
            (file->path = arena_format(arena, err, "%s", path.text)) &&
            (file->root = json_read_object(path.text, arena, err)));
}

bool image_recipe_read(ImageRecipe *recipe, const char *folder, Arena *arena, Error *err) {
    /* As in transformers, processor_config.json overrides preprocessor_config.json. */
    Settings file, model = {.err = err};
    if (!open_settings(&file, folder, PROCESSOR_FILE, arena, err)) return false;
    file.root = setting(&file, "image_processor");
    if (file.root && !json_is_object(file.root))
        return refuse(&file, "image_processor", "an object");
    if (!file.root && !open_settings(&file, folder, IMAGE_RECIPE_FILE, arena, err)) return false;
    if (!file.root) return true;
    /* If the settings name no processor, the model's config may. */
    bool names_one = processor_type(&file) || setting(&file, "auto_map");
    if (!names_one && !open_settings(&model, folder, "config.json", arena, err)) return false;
    const Processor *processor;
    if (!find_processor(&processor, names_one ? &file : &model) ||
        !read_geometry(recipe, processor, &file))
        return false;
    const json_t *resample = setting(&file, "resample");
    int64_t filter = resample ? json_integer_value(resample) : processor->filter;
    if (filter < FILTER_LANCZOS || filter > FILTER_BICUBIC)
        return refuse(&file, "resample", "1 (Lanczos), 2 (bilinear) or 3 (bicubic)");
    recipe->filter = (ImageFilter)filter;
    return read_colours(recipe, processor, &file);
}

static json_t *square_to_json(json_int_t side) {
    return json_pack("{s:I, s:I}", "height", side, "width", side);
}

static json_t *channels_to_json(const double *values, int64_t channels) {
    json_t *array = json_array();
    for (int64_t c = 0; c < channels; c++) json_append_or_drop(&array, json_real(values[c]));
    return array;
}

bool image_recipe_write(const ImageRecipe *recipe, const char *folder, Arena *arena, Error *err) {
    bool crops = recipe->keeps_shape || recipe->scaled > recipe->side;
    const char *type = recipe->keeps_shape ? "BitImageProcessor"
                       : crops             ? "DeiTImageProcessor"
                                           : "ViTImageProcessor";
    json_t *root = json_pack("{s:s, s:b, s:b, s:i, s:b, s:f, s:b}", "image_processor_type", type,
                             "do_convert_rgb", recipe->channels == 3, "do_resize", true, "resample",
                             (int)recipe->filter, "do_rescale", true, "rescale_factor",
                             recipe->rescale, "do_normalize", true);
    json_set_or_drop(&root, "image_mean", channels_to_json(recipe->mean, recipe->channels));
    json_set_or_drop(&root, "image_std", channels_to_json(recipe->std, recipe->channels));
    json_set_or_drop(&root, "size",
                     recipe->keeps_shape
                         ? json_pack("{s:I}", "shortest_edge", (json_int_t)recipe->scaled)
                         : square_to_json(recipe->scaled));
    if (crops) {
        json_set_or_drop(&root, "do_center_crop", json_true());
        json_set_or_drop(&root, "crop_size", square_to_json(recipe->side));
    }
    return json_in_arena(root, arena, err) && json_write_file(folder, IMAGE_RECIPE_FILE, root, err);
}
