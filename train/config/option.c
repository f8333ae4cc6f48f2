#include "train/config/option.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "base/file.h"

typedef struct {
    const char *name;
    double factor;
} Suffix;

/* A finite decimal number at the start of *text, which is moved past it. */
static bool take_number(const char **text, double *number) {
    char *end = NULL;
    if (!strchr("+-.0123456789", **text)) return false;
    *number = strtod(*text, &end);
    bool found = end != *text && isfinite(*number);
    *text = end;
    return found;
}

static bool parse_switch(bool *field, const Option *option, const char *text, Error *err) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (int64_t i = 0; i < COUNT(words); i++) {
        if (strcasecmp(text, words[i]) != 0) continue;
        *field = i % 2;
        return true;
    }
    return fail_usage(err, "--%s is true or false, not '%s'", option->name, text);
}

/* 1.000 is one to some people and a thousand to others. */
static bool may_be_grouped(const char *text) {
    const char *point = strchr(text, '.');
    return point && text_is(point, ".000");
}

/* Every range lies within 2^53, so a double holds any whole number exactly, and 1e6 is one too. */
static bool parse_int(int64_t *field, const Option *option, const char *text, Error *err) {
    const char *rest = text;
    double x = 0;
    if (!take_number(&rest, &x) || *rest || x != floor(x) || may_be_grouped(text) ||
        x < option->min || x > option->max)
        return fail_usage(err, "--%s takes a whole number from %.0f to %.0f, not '%s'",
                          option->name, option->min, option->max, text);
    *field = (int64_t)x;
    return true;
}

static bool parse_real(double *field, const Option *option, const char *text, Error *err) {
    const char *rest = text;
    if (take_number(&rest, field) && !*rest && *field >= option->min &&
        (option->below_max ? *field < option->max : *field <= option->max))
        return true;
    return fail_usage(err, "--%s takes a number from %g to %s%g, not '%s'", option->name,
                      option->min, option->below_max ? "below " : "", option->max, text);
}

Placeholder option_placeholder(const Option *option) {
    Placeholder p = {""};
    for (const Choice *choice = option->choices; choice && choice->name; choice++) {
        size_t used = strlen(p.text);
        snprintf(p.text + used, sizeof p.text - used, "%s%s", used ? "|" : "", choice->name);
    }
    const char *number = option->type == OPT_INT ? "N" : "F";
    if (!option->choices)
        snprintf(p.text, sizeof p.text, "%s", option->shows ? option->shows : number);
    return p;
}

static bool parse_choice(int *field, const Option *option, const char *text, Error *err) {
    int abbreviated = 0;
    for (const Choice *choice = option->choices; choice->name; choice++) {
        if (text_is(choice->name, text)) return *field = choice->value, true;
        abbreviated += starts_with(choice->name, text);
    }
    return fail_usage(err, "--%s '%s' is %s; choose one of %s", option->name, text,
                      abbreviated > 1 ? "ambiguous" : "not available",
                      option_placeholder(option).text);
}

static bool parse_steps(StepCount *field, const Option *option, const char *text, Error *err) {
    const char *rest = text;
    bool ok = take_number(&rest, &field->amount) && field->amount >= 0;
    field->is_percent = text_is(rest, "%");
    if (ok && (field->is_percent
                   ? field->amount <= 100
                   : !*rest && !may_be_grouped(text) && field->amount == floor(field->amount) &&
                         field->amount <= option->max))
        return true;
    return fail_usage(err, "--%s takes a number of steps or a share such as 5%%, not '%s'",
                      option->name, text);
}

/* A sum of numbers with suffixes, as in 3h50m. A number may go without one only if it
 * stands alone. */
static bool parse_quantity(double *total, const char *text, const Suffix *suffixes) {
    *total = 0;
    for (const char *rest = text; *rest;) {
        double amount = 0;
        bool first = rest == text;
        if (!take_number(&rest, &amount) || amount < 0) return false;
        rest += strspn(rest, " ");
        size_t length = 0;
        while (isalpha((unsigned char)rest[length])) length++;
        const Suffix *s = suffixes;
        while (s->name && (strlen(s->name) != length || strncasecmp(rest, s->name, length) != 0))
            s++;
        if (!s->name && (length > 0 || !first || *rest)) return false;
        *total += amount * (s->name ? s->factor : 1);
        rest += length + strspn(rest + length, " ");
    }
    return *text && *total < 0x1p62;
}

static bool parse_duration(double *field, const Option *option, const char *text, Error *err) {
    static const Suffix units[] = {{"d", 86400}, {"h", 3600}, {"m", 60}, {"s", 1}, {0}};
    return parse_quantity(field, text, units) ||
           fail_usage(err, "--%s takes a time such as 3h50m or 90s, not '%s'", option->name, text);
}

static bool parse_bytes(int64_t *field, const Option *option, const char *text, Error *err) {
    static const Suffix units[] = {
        {"B", 1},    {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40},
        {"kB", 1e3}, {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12},    {0}};
    double bytes = 0;
    if (!parse_quantity(&bytes, text, units))
        return fail_usage(err, "--%s takes a size such as 24GiB, not '%s'", option->name, text);
    /* Nothing here is as small as a mebibyte, so such a number was meant in some other unit. */
    if (bytes < 0x1p20 && !strpbrk(text, "bB"))
        return fail_usage(err, "--%s %s has no unit; give one, as in %sGiB or %sMiB", option->name,
                          text, text, text);
    *field = (int64_t)bytes;
    return true;
}

bool option_parse(const Option *option, void *settings, const char *text, Arena *arena,
                  Error *err) {
    void *field = (char *)settings + option->offset;
    if (!*text && !option->may_be_empty) return fail_usage(err, "--%s needs a value", option->name);
    if (option->is_path && !(text = path_expand_home(text, arena, err))) return false;
    bool is_number = option->type != OPT_CHOICE && option->type != OPT_TEXT;
    if (is_number && option->initial && text_is(option->initial, "auto") && text_is(text, "auto")) {
        if (option->type == OPT_REAL)
            *(double *)field = AUTO;
        else
            *(int64_t *)field = AUTO;
        return true;
    }
    switch (option->type) {
    case OPT_SWITCH: return parse_switch(field, option, text, err);
    case OPT_INT: return parse_int(field, option, text, err);
    case OPT_REAL: return parse_real(field, option, text, err);
    case OPT_CHOICE: return parse_choice(field, option, text, err);
    case OPT_STEPS: return parse_steps(field, option, text, err);
    case OPT_DURATION: return parse_duration(field, option, text, err);
    case OPT_BYTES: return parse_bytes(field, option, text, err);
    case OPT_LIST: return strings_add(field, text, arena, err);
    case OPT_TEXT: break;
    }
    *(const char **)field = arena_format(arena, err, "%s", text);
    return *(const char **)field != NULL;
}

bool option_reset(const Option *option, void *settings, Arena *arena, Error *err) {
    if (option->type == OPT_LIST) *(Strings *)((char *)settings + option->offset) = (Strings){0};
    return !option->initial || option_parse(option, settings, option->initial, arena, err);
}

/* With as few digits as read back to the same double. */
static Shown show_real(double x, const char *suffix) {
    Shown shown;
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(shown.text, sizeof shown.text, "%.*g%s", digits, x, suffix);
        if (strtod(shown.text, NULL) == x) break;
    }
    return shown;
}

static Shown show_number(double x) {
    return x == AUTO ? (Shown){"auto"} : show_real(x, "");
}

static Shown show_scalar(const Option *option, const void *field) {
    Shown shown = {""};
    switch (option->type) {
    case OPT_SWITCH: return *(const bool *)field ? (Shown){"true"} : (Shown){"false"};
    case OPT_INT:
    case OPT_BYTES: return show_number((double)*(const int64_t *)field);
    case OPT_REAL: return show_number(*(const double *)field);
    case OPT_DURATION: return show_real(*(const double *)field, "s");
    case OPT_STEPS: {
        const StepCount *steps = field;
        return show_real(steps->amount, steps->is_percent ? "%" : "");
    }
    default: {
        const Choice *choice = option->choices;
        while (choice->name && choice->value != *(const int *)field) choice++;
        assert(choice->name);
        snprintf(shown.text, sizeof shown.text, "%s", choice->name);
        return shown;
    }
    }
}

bool option_values(Strings *values, const Option *option, const void *settings, Arena *arena,
                   Error *err) {
    const void *field = (const char *)settings + option->offset;
    *values = option->type == OPT_LIST ? *(const Strings *)field : (Strings){0};
    if (option->type == OPT_LIST) return true;
    if (option->type != OPT_TEXT)
        return strings_add(values, show_scalar(option, field).text, arena, err);
    const char *text = *(const char *const *)field;
    return !text || strings_add(values, text, arena, err);
}

const char *option_shown(const Option *option, const void *settings, Arena *arena, Error *err) {
    Strings values;
    if (!option_values(&values, option, settings, arena, err)) return NULL;
    if (values.count == 0) return "unset";
    int64_t size = 0;
    for (int64_t i = 0; i < values.count; i++) size += (int64_t)strlen(values.items[i]) + 1;
    char *text = arena_array(arena, size, 1, err), *end = text;
    for (int64_t i = 0; text && i < values.count; i++)
        end = stpcpy(stpcpy(end, i > 0 ? " " : ""), values.items[i]);
    return text;
}
