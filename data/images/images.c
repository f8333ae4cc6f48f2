/* The parts of data/images/images.h that work on an open set. */
#include "data/images/images.h"

#include <math.h>

#include "base/sizes.h"
#include "data/splits.h"

static bool read_file(const char *path, const ImageRecipe *recipe, const Augmentation *augmentation,
                      float *pixels, Error *err) {
    Arena arena = {0};
    Picture picture;
    bool ok = image_file_decode_for(&picture, path, recipe, &arena, err) &&
              picture_prepare(pixels, &picture, recipe, augmentation, err);
    arena_free(&arena);
    return ok;
}

bool image_file_read(const char *path, const ImageRecipe *recipe, float *pixels, Error *err) {
    return read_file(path, recipe, NULL, pixels, err);
}

bool images_read(const ImageSet *set, int64_t sample, const ImageRecipe *recipe,
                 const Augmentation *augmentation, float *pixels, int32_t *label, Error *err) {
    const ImageSample *image = &set->samples[sample];
    *label = image->label;
    if (!image->grey) return read_file(image->path, recipe, augmentation, pixels, err);
    Picture picture = picture_view(image->grey, image->columns, image->rows, 1, 1);
    return picture_prepare(pixels, &picture, recipe, augmentation, err);
}

static int32_t place_among(const Strings *labels, const char *name) {
    for (int32_t i = 0; i < labels->count; i++)
        if (text_is(labels->items[i], name)) return i;
    return -1;
}

const char *images_unknown_class(const ImageSet *set, const Strings *labels) {
    for (int64_t c = 0; c < set->classes.count; c++)
        if (place_among(labels, set->classes.items[c]) < 0) return set->classes.items[c];
    return NULL;
}

void images_relabel(ImageSet *set, const Strings *labels) {
    bool by_name = !images_unknown_class(set, labels);
    int32_t from = -1, to = -1; /* one search serves a run of samples of one class */
    for (int64_t i = 0; by_name && i < set->count; i++) {
        int32_t *label = &set->samples[i].label;
        if (*label != from) from = *label, to = place_among(labels, set->classes.items[from]);
        *label = to;
    }
    set->classes = *labels;
}

typedef struct {
    Spread spread;
    int64_t seen, held; /* counts of the class's images so far */
} ClassQuota;

bool images_hold_out(ImageSet *set, ImageSet *held, double fraction, int64_t fewest,
                     bool by_first_rules, Arena *arena, Error *err) {
    *held =
        (ImageSet){.classes = set->classes, .numbered = set->numbered, .checksum = set->checksum};
    ClassQuota *quotas = arena_array(arena, set->classes.count, sizeof *quotas, err);
    if (!quotas) return false;
    for (int64_t i = 0; i < set->count; i++) quotas[set->samples[i].label].spread.items++;
    int64_t to_hold = 0;
    for (int64_t c = 0; c < set->classes.count; c++) {
        Spread *s = &quotas[c].spread;
        s->chosen = size_min(size_max(llround((double)s->items * fraction), fewest),
                             size_max(s->items - 1, 0));
        to_hold += s->chosen;
    }
    if (!(held->samples = arena_array(arena, to_hold, sizeof *held->samples, err))) return false;
    int64_t kept = 0;
    for (int64_t i = 0; i < set->count; i++) {
        ImageSample sample = set->samples[i];
        ClassQuota *quota = &quotas[sample.label];
        Spread s = quota->spread;
        int64_t place = quota->seen++;
        if (quota->held < s.chosen && place == (by_first_rules ? s.items - s.chosen + quota->held
                                                               : spread_chosen(s, quota->held)))
            held->samples[held->count++] = sample, quota->held++;
        else
            set->samples[kept++] = sample;
    }
    set->count = kept;
    return true;
}
