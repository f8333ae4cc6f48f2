#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/error.h"

Shown show_count(int64_t count) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRId64, count);
    Shown shown = {""};
    for (int i = 0, at = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0 && digits[i - 1] != '-') shown.text[at++] = ',';
        shown.text[at++] = digits[i];
    }
    return shown;
}

Shown show_bytes(int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT(units); unit++) amount /= 1024;
    Shown shown;
    int decimals = unit == 0 ? 0 : amount < 10 ? 2 : 1;
    snprintf(shown.text, sizeof shown.text, "%.*f %s", decimals, amount, units[unit]);
    return shown;
}

Shown show_duration(double seconds) {
    int whole = (int)fmin(seconds + 0.5, 2e9);
    Shown shown;
    if (whole >= 3600)
        snprintf(shown.text, sizeof shown.text, "%dh%02dm", whole / 3600, whole / 60 % 60);
    else if (whole >= 60)
        snprintf(shown.text, sizeof shown.text, "%dm%02ds", whole / 60, whole % 60);
    else
        snprintf(shown.text, sizeof shown.text, "%ds", whole);
    return shown;
}
