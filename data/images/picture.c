/* Resizing follows Pillow, which prepared the models' training data: a separable filter that
 * widens as the picture shrinks (antialiasing), run along the rows and then down the columns,
 * with rounding to 8 bits after each pass. */
#include "data/images/picture.h"

#include <math.h>
#include <stdlib.h>

#include "base/sizes.h"

/* Each edge of a random crop keeps at least this fraction, so the area keeps 70%. */
#define MIN_CROP 0.837

Picture picture_view(const uint8_t *levels, int64_t width, int64_t height, int lanes,
                     int orientation) {
    Picture p = {levels, width, height, lanes, width * lanes, lanes};
    if (orientation >= 5) p = (Picture){levels, height, width, p.down, p.across, lanes};
    int mirrors = (orientation - 1) % 4; /* none, left to right, both ways, top to bottom */
    if (mirrors == 1 || mirrors == 2) p.origin += (p.width - 1) * p.across, p.across = -p.across;
    if (mirrors >= 2) p.origin += (p.height - 1) * p.down, p.down = -p.down;
    return p;
}

static double filter_radius(ImageFilter filter) {
    return filter == FILTER_BILINEAR ? 1 : filter == FILTER_BICUBIC ? 2 : 3;
}

static double filter_weight(ImageFilter filter, double x) {
    x = fabs(x);
    if (x >= filter_radius(filter)) return 0;
    if (filter == FILTER_BILINEAR) return 1 - x;
    if (filter == FILTER_BICUBIC) /* Keys's, with a = -1/2 */
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
    return x == 0 ? 1 : 3 * sin(M_PI * x) * sin(M_PI * x / 3) / (M_PI * x * M_PI * x);
}

/* One direction of the scaling. Output i is centred on start + (i + 1/2) * step, and is the sum
 * over t of weights[i][t] * input[first[i] + t]. */
typedef struct {
    int64_t inputs;
    double start, step;
    int64_t taps;
    int32_t *first; /* (side) */
    float *weights; /* (side, taps) */
} Axis;

static Axis axis_plan(int64_t inputs, int64_t other_edge, const ImageRecipe *recipe,
                      const Augmentation *augmentation, uint64_t index) {
    int64_t scaled = recipe->scaled;
    if (recipe->keeps_shape && inputs > other_edge) scaled = scaled * inputs / other_edge;
    int64_t margin = (scaled - recipe->side) / 2;
    Axis axis = {inputs, .step = (double)inputs / (double)scaled};
    axis.start = (double)margin * axis.step;
    if (augmentation) {
        double dropped = (1 - MIN_CROP) * random_uniform(augmentation->key, index);
        double before = dropped * random_uniform(augmentation->key, index + 1);
        axis.start += before * (double)recipe->side * axis.step;
        axis.step *= 1 - dropped;
    }
    double reach = filter_radius(recipe->filter) * fmax(axis.step, 1);
    axis.taps = size_min((int64_t)ceil(2 * reach), inputs);
    return axis;
}

/* At an edge of the picture the taps move inwards, and the weights that remain still sum to 1. */
static void axis_weigh(Axis *axis, const ImageRecipe *recipe, bool mirrored) {
    double stretch = fmax(axis->step, 1), reach = filter_radius(recipe->filter) * stretch;
    for (int64_t i = 0; i < recipe->side; i++) {
        double place = (double)(mirrored ? recipe->side - 1 - i : i) + 0.5;
        double centre = axis->start + place * axis->step, total = 0;
        int64_t first = size_max((int64_t)(centre - reach + 0.5), 0);
        first = size_min(first, axis->inputs - axis->taps);
        axis->first[i] = (int32_t)first;
        float *weights = axis->weights + i * axis->taps;
        for (int64_t t = 0; t < axis->taps; t++) {
            double distance = (double)(first + t) + 0.5 - centre;
            weights[t] = (float)filter_weight(recipe->filter, distance / stretch);
            total += weights[t];
        }
        for (int64_t t = 0; t < axis->taps; t++) weights[t] /= (float)total;
    }
}

static inline int32_t nearest_level(float x) {
    x = x < 0 ? 0 : x;
    return (int32_t)((x > 255 ? 255 : x) + 0.5f);
}

/* line: (width, lanes). Colour becomes grey by ITU-R 601's weights, in 16 bits as in Pillow. */
static void load_row(float *restrict line, int lanes, const Picture *picture, int64_t y) {
    const uint8_t *restrict level = picture->origin + y * picture->down;
    int64_t width = picture->width, across = picture->across;
    if (lanes < picture->lanes) {
        for (int64_t x = 0; x < width; x++, level += across)
            line[x] =
                (float)((19595 * level[0] + 38470 * level[1] + 7471 * level[2] + 32768) >> 16);
    } else if (across == lanes) {
        for (int64_t i = 0; i < width * lanes; i++) line[i] = level[i];
    } else {
        for (int64_t x = 0; x < width; x++, level += across)
            for (int lane = 0; lane < lanes; lane++) *line++ = level[lane];
    }
}

/* sums: (side, lanes). Inlined, so that `lanes` is a constant and a pixel is one vector. */
static inline void filter_row(float *restrict sums, const float *restrict line, int lanes,
                              const Axis *axis, int64_t side) {
    for (int64_t x = 0; x < side; x++) {
        const float *weights = axis->weights + x * axis->taps;
        const float *input = line + (int64_t)axis->first[x] * lanes;
        float sum[COLOUR_LANES] = {0};
        for (int64_t t = 0; t < axis->taps; t++, input += lanes) {
#pragma omp simd
            for (int lane = 0; lane < lanes; lane++) sum[lane] += weights[t] * input[lane];
        }
        for (int lane = 0; lane < lanes; lane++) *sums++ = sum[lane];
    }
}

typedef struct {
    const Picture *picture;
    const ImageRecipe *recipe;
    Axis across, down;
    int lanes;
    float *line;     /* (width, lanes): one row of the picture */
    float *sums;     /* (side, lanes): one row of either pass */
    uint8_t *narrow; /* (height, side, lanes): the picture between the passes */
} Scaling;

static void scale_rows(const Scaling *s) {
    int64_t side = s->recipe->side, count = side * s->lanes;
    for (int64_t y = s->down.first[0]; y < s->down.first[side - 1] + s->down.taps; y++) {
        float *restrict sums = s->sums;
        uint8_t *restrict row = s->narrow + y * count;
        load_row(s->line, s->lanes, s->picture, y);
        if (s->lanes == 1)
            filter_row(sums, s->line, 1, &s->across, side);
        else
            filter_row(sums, s->line, COLOUR_LANES, &s->across, side);
        for (int64_t i = 0; i < count; i++) row[i] = (uint8_t)nearest_level(sums[i]);
    }
}

/* In fp32, so that a recipe gives the same bits after it has been saved with fewer digits. */
static void normalise_row(float *restrict out, const float *restrict levels, int lanes,
                          const ImageRecipe *recipe, int64_t c) {
    float rescale = (float)recipe->rescale, mean = (float)recipe->mean[c];
    float std = (float)recipe->std[c];
    for (int64_t x = 0; x < recipe->side; x++)
        out[x] = ((lanes == 1 ? levels[x] : levels[x * COLOUR_LANES + c]) * rescale - mean) / std;
}

static void scale_columns(float *pixels, const Scaling *s) {
    int64_t side = s->recipe->side, count = side * s->lanes;
    float *restrict sums = s->sums;
    for (int64_t y = 0; y < side; y++) {
        for (int64_t i = 0; i < count; i++) sums[i] = 0;
        for (int64_t t = 0; t < s->down.taps; t++) {
            const uint8_t *restrict row = s->narrow + (s->down.first[y] + t) * count;
            float weight = s->down.weights[y * s->down.taps + t];
            for (int64_t i = 0; i < count; i++) sums[i] += weight * (float)row[i];
        }
        for (int64_t i = 0; i < count; i++) sums[i] = (float)nearest_level(sums[i]);
        for (int64_t c = 0; c < s->recipe->channels; c++)
            normalise_row(pixels + (c * side + y) * side, sums, s->lanes, s->recipe, c);
    }
}

/* Places the arrays one after another from `space`, which may be NULL. Returns their bytes. */
static int64_t lay_out(Scaling *s, char *space) {
    int64_t side = s->recipe->side, used = 0;
#define PLACE(array, count)                                                                        \
    ((array) = space ? (void *)(space + used) : NULL, used += (count) * (int64_t)sizeof *(array))
    PLACE(s->line, s->picture->width * s->lanes);
    PLACE(s->sums, side * s->lanes);
    PLACE(s->across.first, side);
    PLACE(s->across.weights, side * s->across.taps);
    PLACE(s->down.first, side);
    PLACE(s->down.weights, side * s->down.taps);
    PLACE(s->narrow, s->picture->height * side * s->lanes);
#undef PLACE
    return used;
}

bool picture_prepare(float *pixels, const Picture *picture, const ImageRecipe *recipe,
                     const Augmentation *augmentation, Error *err) {
    enum { RANDOM_ACROSS = 0, RANDOM_DOWN = 2, RANDOM_MIRROR = 4 };
    Scaling s = {picture, recipe,
                 axis_plan(picture->width, picture->height, recipe, augmentation, RANDOM_ACROSS),
                 axis_plan(picture->height, picture->width, recipe, augmentation, RANDOM_DOWN),
                 .lanes = recipe->channels == 1 ? 1 : picture->lanes};
    _Alignas(16) char small[1 << 15];
    size_t bytes = (size_t)lay_out(&s, NULL);
    char *large = bytes > sizeof small ? malloc(bytes) : NULL;
    if (bytes > sizeof small && !large) return fail(err, "out of memory while scaling an image");
    lay_out(&s, large ? large : small);
    bool may_mirror = augmentation && augmentation->mirrors;
    axis_weigh(&s.across, recipe, may_mirror && random_bits(augmentation->key, RANDOM_MIRROR) & 1);
    axis_weigh(&s.down, recipe, false);
    scale_rows(&s);
    scale_columns(pixels, &s);
    free(large);
    return true;
}
