/* The part of data/images/images.h that cuts a validation set from the training images. */
#include "data/images/images.h"

#include <math.h>

#include "base/sizes.h"
#include "data/spread.h"

typedef struct {
    Spread spread;
    int64_t seen, held; /* of its images so far */
} Share;

bool images_hold_out(ImageSet *set, ImageSet *held, double fraction, int64_t fewest,
                     bool by_first_rules, Arena *arena, Error *err) {
    *held =
        (ImageSet){.classes = set->classes, .numbered = set->numbered, .checksum = set->checksum};
    Share *shares = arena_array(arena, set->classes.count, sizeof *shares, err);
    if (!shares) return false;
    for (int64_t i = 0; i < set->count; i++) shares[set->samples[i].label].spread.items++;
    int64_t to_hold = 0;
    for (int64_t c = 0; c < set->classes.count; c++) {
        Spread *s = &shares[c].spread;
        s->chosen = size_min(size_max(llround((double)s->items * fraction), fewest),
                             size_max(s->items - 1, 0));
        to_hold += s->chosen;
    }
    if (!(held->samples = arena_array(arena, to_hold, sizeof *held->samples, err))) return false;
    int64_t kept = 0;
    for (int64_t i = 0; i < set->count; i++) {
        ImageSample sample = set->samples[i];
        Share *share = &shares[sample.label];
        Spread s = share->spread;
        int64_t place = share->seen++;
        if (share->held < s.chosen && place == (by_first_rules ? s.items - s.chosen + share->held
                                                               : spread_chosen(s, share->held)))
            held->samples[held->count++] = sample, share->held++;
        else
            set->samples[kept++] = sample;
    }
    set->count = kept;
    return true;
}
