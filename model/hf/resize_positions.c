/* Bicubic interpolation, as in transformers' interpolate_pos_encoding: cells are matched by their
 * centres, and the edge is repeated outward. */
#include "model/hf/resize_positions.h"

#include <math.h>
#include <string.h>

#include "base/sizes.h"

enum { TAPS = 4 };

typedef struct {
    int64_t cells[TAPS];
    float weights[TAPS];
} Taps;

/* Keys' cubic (1981), with PyTorch's slope of -3/4 at distance 1. */
static double cubic(double x) {
    const double a = -0.75;
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
}

static Taps taps_for(int64_t cell, int64_t to_side, int64_t from_side) {
    double centre = ((double)cell + 0.5) * (double)from_side / (double)to_side - 0.5;
    Taps taps;
    for (int k = 0; k < TAPS; k++) {
        int64_t near = (int64_t)floor(centre) - 1 + k;
        taps.cells[k] = size_min(size_max(near, 0), from_side - 1);
        taps.weights[k] = (float)cubic(fabs((double)near - centre));
    }
    return taps;
}

void regrid_positions(float *to, int64_t to_side, const float *from, int64_t from_side,
                      int64_t width) {
    memcpy(to, from, (size_t)width * sizeof *to);
    for (int64_t cell = 0; cell < to_side * to_side; cell++) {
        Taps down = taps_for(cell / to_side, to_side, from_side);
        Taps across = taps_for(cell % to_side, to_side, from_side);
        float *row = memset(to + (1 + cell) * width, 0, (size_t)width * sizeof *to);
        for (int k = 0; k < TAPS * TAPS; k++) {
            const float *source =
                from + (1 + down.cells[k / TAPS] * from_side + across.cells[k % TAPS]) * width;
            float weight = down.weights[k / TAPS] * across.weights[k % TAPS];
            for (int64_t c = 0; c < width; c++) row[c] += weight * source[c];
        }
    }
}
