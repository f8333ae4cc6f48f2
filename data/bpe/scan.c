#include "data/bpe/scan.h"

#include <ctype.h>
#include <utf8proc.h>

static char peek(const Scanner *s) {
    if (s->at < s->text.size) return s->text.data[s->at];
    return 0;
}

static char next_visible(Scanner *s) {
    char c;
    while ((c = peek(s)) == ' ' || c == '\n' || c == '\r' || c == '\t') s->at++;
    return c;
}

static bool take(Scanner *s, char c) {
    if (peek(s) != c) return false;
    s->at++;
    return true;
}

bool scan_mark(Scanner *s, char mark) {
    next_visible(s);
    return take(s, mark);
}

/* The uXXXX of an escape, or -1. */
static int32_t take_utf16(Scanner *s) {
    if (!take(s, 'u')) return -1;
    int32_t unit = 0;
    for (int i = 0; i < 4; i++, s->at++) {
        int digit = tolower((uint8_t)peek(s));
        if (!isxdigit(digit)) return -1;
        unit = unit * 16 + (digit <= '9' ? digit - '0' : digit - 'a' + 10);
    }
    return unit;
}

/* What follows a backslash, as a code point, or -1. */
static int32_t take_escape(Scanner *s) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    for (int i = 0; letters[i]; i++)
        if (take(s, letters[i])) return meanings[i];
    int32_t high = take_utf16(s);
    if (high < 0xd800 || high > 0xdfff) return high;
    int32_t low = high < 0xdc00 && take(s, '\\') ? take_utf16(s) : -1;
    return low >= 0xdc00 && low <= 0xdfff ? 0x10000 + (high - 0xd800) * 0x400 + low - 0xdc00 : -1;
}

bool scan_string(Bytes *out, Scanner *s, char **store) {
    if (!scan_mark(s, '"')) return false;
    char *end = *store;
    for (char c; (c = peek(s)) != '"';) {
        if ((uint8_t)c < ' ') return false;
        s->at++;
        if (c != '\\') {
            *end++ = c;
            continue;
        }
        int32_t point = take_escape(s);
        if (point < 0) return false;
        end += utf8proc_encode_char(point, (uint8_t *)end);
    }
    *out = (Bytes){*store, end - *store};
    *store = end;
    return take(s, '"');
}

bool scan_index(int32_t *out, Scanner *s, int32_t limit) {
    if (!isdigit((uint8_t)next_visible(s))) return false;
    int64_t value = 0;
    for (; isdigit((uint8_t)peek(s)) && value < limit; s->at++) value = value * 10 + peek(s) - '0';
    *out = (int32_t)value;
    return value < limit;
}

static bool skip_string(Scanner *s) {
    if (!scan_mark(s, '"')) return false;
    for (char c; (c = peek(s)) && c != '"';)
        s->at = size_min(s->at + 1 + (c == '\\'), s->text.size);
    return take(s, '"');
}

bool scan_skip(Scanner *s) {
    int64_t depth = 0;
    for (char c; (c = next_visible(s));) {
        bool closes = c == '}' || c == ']';
        if (depth == 0 && (closes || c == ',')) return true;
        depth += (c == '{' || c == '[') - closes;
        if (c != '"')
            s->at++;
        else if (!skip_string(s))
            return false;
    }
    return false;
}

bool scan_to_member(Scanner *s, const char *key) {
    if (!scan_mark(s, '{')) return false;
    do {
        next_visible(s);
        int64_t start = s->at;
        if (!skip_string(s)) return false;
        Bytes name = slice(s->text, start + 1, s->at - 1);
        if (!scan_mark(s, ':')) return false;
        if (same_bytes(name, literal(key))) return true;
    } while (scan_skip(s) && scan_mark(s, ','));
    return false;
}

int64_t scan_line(const Scanner *s) {
    int64_t line = 1;
    for (int64_t i = 0; i < s->at; i++) line += s->text.data[i] == '\n';
    return line;
}
