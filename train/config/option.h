/* train/config/option.h: one option, as a row of data, and its values as text.
 * The same row parses a flag or a config line, prints the help, and writes the saved settings. */
#pragma once

#include <stdio.h>

#include "base/arena.h"

typedef enum {
    OPT_SWITCH,   /* bool */
    OPT_INT,      /* int64_t in [min, max] */
    OPT_REAL,     /* double in [min, max], or [min, max) if `below_max` */
    OPT_CHOICE,   /* int: the index in `choices` */
    OPT_TEXT,     /* const char * */
    OPT_LIST,     /* Strings */
    OPT_STEPS,    /* StepCount: 100 or 5% */
    OPT_DURATION, /* double, in seconds: 3h50m */
    OPT_BYTES,    /* int64_t: 24GiB */
} OptionType;

/* What a number holds when its row's `initial` is "auto" and nobody has chosen. */
enum { AUTO = -1 };

typedef struct {
    double amount;
    bool is_percent;
} StepCount;

typedef struct {
    const char *name;
    OptionType type;
    size_t offset;
    const char *initial; /* NULL for none */
    const char *help;
    const char *shows;   /* the value in the help: N, PATH */
    const char *choices; /* a|b|c */
    double min, max;
    bool below_max;
    bool may_be_empty;
    bool is_path;         /* a leading ~ is the home folder */
    unsigned commands;    /* a bit for each that takes it */
    const char *heading;  /* starts a section of the help */
    const char *excludes; /* another way to say the same thing */
    bool fixed;           /* a resumed run cannot change it */
    bool unsaved;         /* belongs to one invocation, not to the run */
} Option;

/* Parses into the option's field of `settings`. A list gets one more item. */
bool option_parse(const Option *option, void *settings, const char *text, Arena *arena, Error *err);

/* Back to `initial`. */
bool option_reset(const Option *option, void *settings, Arena *arena, Error *err);

/* The field's values, as texts that parse back to the same: none, one, or a list's several. */
bool option_values(Strings *values, const Option *option, const void *settings, Arena *arena,
                   Error *err);

/* The same in one text, for a message. */
const char *option_shown(const Option *option, const void *settings, Arena *arena, Error *err);
