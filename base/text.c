#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

static const struct ByteOrderMark {
    const char *bytes, *encoding;
} MARKS[] = {
    {"\xff\xfe", "UTF-16LE"}, {"\xfe\xff", "UTF-16BE"}, {"\xef\xbb\xbf", "UTF-8"}, {"", "UTF-8"}};

static const struct ByteOrderMark *find_mark(Bytes text) {
    const struct ByteOrderMark *mark = MARKS;
    while (*mark->bytes && !bytes_start_with(text, mark->bytes)) mark++;
    return mark;
}

const char *text_encoding(Bytes text) {
    return find_mark(text)->encoding;
}

Bytes without_mark(Bytes text) {
    int64_t size = (int64_t)strlen(find_mark(text)->bytes);
    return size > 0 ? slice(text, size, text.size) : text;
}

int64_t utf8_prefix(Bytes text) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    int64_t at = 0;
    for (int64_t size; at < text.size; at += size) {
        int32_t point;
        size = bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, text.size - at, &point);
        if (size < 0) break;
    }
    return at;
}

void hide_control_codes(char *text) {
    char *to = text;
    for (const char *end = text + strlen(text); text < end;) {
        int32_t point;
        int64_t size = utf8proc_iterate((const uint8_t *)text, end - text, &point);
        if (size < 0) size = 1, point = (uint8_t)*text;
        if (utf8proc_category(point) == UTF8PROC_CATEGORY_CC)
            *to++ = '?';
        else
            for (int64_t i = 0; i < size; i++) *to++ = text[i];
        text += size;
    }
    *to = '\0';
}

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
    for (; amount >= 1024; unit++) amount /= 1024; /* an int64_t holds at most 8 EiB */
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
