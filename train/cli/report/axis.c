#include "train/cli/report/axis.h"

#include <math.h>
#include <stdio.h>

enum { WANTED_TICKS = 8 };

/* 3e-4, where printf gives 3e-04. */
static Shown show_scientific(double x) {
    int exponent = (int)floor(log10(fabs(x)) + 1e-9);
    Shown shown;
    snprintf(shown.text, sizeof shown.text, "%.5ge%d", x / pow(10, exponent), exponent);
    return shown;
}

/* The ticks of one axis share a form, which follows from the largest and from their spacing. */
static Shown show_tick(double x, double largest, double spacing) {
    Shown shown = {"0"};
    if (x == 0) return shown;
    if (largest >= 1e9 || spacing < 1e-4) return show_scientific(x);
    if (largest >= 1e4)
        snprintf(shown.text, sizeof shown.text, "%g%c", x / (largest >= 1e6 ? 1e6 : 1e3),
                 largest >= 1e6 ? 'M' : 'k');
    else
        snprintf(shown.text, sizeof shown.text, "%.*f", (int)fmax(0, ceil(-log10(spacing) - 1e-9)),
                 x);
    return shown;
}

static void add_tick(Axis *axis, double value, Shown name) {
    double share = axis_share(axis, value);
    if (share < -1e-9 || share > 1 + 1e-9 || axis->count == MOST_TICKS) return;
    axis->ticks[axis->count] = value;
    axis->names[axis->count++] = name;
}

Axis axis_linear(double low, double high, double finest) {
    double largest = fmax(fabs(low), fabs(high)), narrowest = largest > 1e-60 ? largest / 200 : 1;
    if (high - low < narrowest) high += narrowest / 2, low -= low == 0 ? 0 : narrowest / 2;
    double least = fmax((high - low) / WANTED_TICKS, finest), power = pow(10, floor(log10(least)));
    double spacing = power * (least <= power       ? 1
                              : least <= 2 * power ? 2
                              : least <= 5 * power ? 5
                                                   : 10);
    Axis axis = {low, high};
    for (int i = 0; i < MOST_TICKS; i++) {
        double value = (floor(low / spacing) + i) * spacing;
        add_tick(&axis, value, show_tick(value, largest, spacing));
    }
    return axis;
}

/* Ticks at 1, 2 and 5 in each decade; over a wider range, at some powers of ten. */
Axis axis_log(double low, double high) {
    low = fmax(low, 1e-60), high = fmax(high, low);
    double widening = sqrt(fmax(10 * low / high, 1));
    Axis axis = {low / widening, high * widening, .is_log = true};
    double decades = log10(axis.high / axis.low);
    int every = (int)ceil(decades / (WANTED_TICKS + 2));
    bool is_plain = axis.low > 5e-4 && axis.high < 1e4;
    for (int power = (int)floor(log10(axis.low)); power <= log10(axis.high) + 1e-9; power++)
        for (int i = 0; i < (decades < 3 ? 3 : 1) && power % every == 0; i++) {
            double value = (i == 2 ? 5 : i + 1) * pow(10, power);
            add_tick(&axis, value,
                     is_plain ? show_tick(value, value, value) : show_scientific(value));
        }
    return axis;
}

double axis_share(const Axis *axis, double value) {
    return axis->is_log ? log(fmax(value, 1e-99) / axis->low) / log(axis->high / axis->low)
                        : (value - axis->low) / (axis->high - axis->low);
}
