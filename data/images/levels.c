#include "data/images/levels.h"

#include "base/sizes.h"

enum { BLACK = 0, WHITE = 255, OPAQUE = 255 };
enum { FAINT = 32 }; /* a picture that differs from its background by fewer levels is lost in it */

/* Porter and Duff's "over", to the nearest level. */
static int over(int level, int alpha, int background) {
    return (level * alpha + background * (OPAQUE - alpha) + OPAQUE / 2) / OPAQUE;
}

static int choose_background(const uint8_t *levels, int64_t pixels, int lanes) {
    int64_t contrast_on_white = 0, contrast_on_black = 0;
    for (const uint8_t *pixel = levels; pixel < levels + pixels * lanes; pixel += lanes) {
        for (int lane = 0; lane < lanes - 1; lane++) {
            int level = pixel[lane], alpha = pixel[lanes - 1];
            contrast_on_white = size_max(contrast_on_white, WHITE - over(level, alpha, WHITE));
            contrast_on_black = size_max(contrast_on_black, over(level, alpha, BLACK));
        }
        if (contrast_on_white >= FAINT) return WHITE;
    }
    return contrast_on_black >= FAINT ? BLACK : WHITE;
}

void levels_composite(uint8_t *levels, int64_t pixels, int lanes) {
    int background = choose_background(levels, pixels, lanes), kept = lanes == 2 ? 1 : lanes;
    for (int64_t i = 0; i < pixels; i++) {
        int alpha = levels[i * lanes + lanes - 1];
        for (int lane = 0; lane < lanes - 1; lane++)
            levels[i * kept + lane] = (uint8_t)over(levels[i * lanes + lane], alpha, background);
    }
}
