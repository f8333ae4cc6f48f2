/* train/config/option.h: one option, as a row of data, and its values as text.
 * The same row parses a flag or a config line, prints the help, and writes the saved settings. */
#pragma once

#include <stdio.h>

#include "base/arena.h"

typedef enum {
    OPT_SWITCH,   /* bool */
    OPT_INT,      /* int64_t in [min, max] */
    OPT_REAL,     /* double in [min, max], or [min, max) if `below_max` */
    OPT_CHOICE,   /* int: the value of one of `choices` */
    OPT_TEXT,     /* const char * */
    OPT_LIST,     /* Strings */
    OPT_STEPS,    /* StepCount: 100 or 5% */
    OPT_DURATION, /* double, in seconds: 3h50m */
    OPT_BYTES,    /* int64_t: 24GiB */
} OptionType;

/* The value of a number or a choice that is `auto`. */
enum { AUTO = -1 };

typedef struct {
    const char *name;
    int value;
} Choice;

typedef struct {
    double amount;
    bool is_percent;
} StepCount;

typedef struct {
    const char *name;
    OptionType type;
    size_t offset;
    const char *initial; /* the default, as a user would type it; NULL for none */
    const char *help;
    const char *shows;     /* the placeholder in the help, such as PATH */
    const Choice *choices; /* ends with a row that has no name */
    double min, max;
    bool below_max;
    bool may_be_empty;
    bool is_path;         /* a leading ~ is the home folder */
    unsigned commands;    /* a bit for each command that takes the option */
    const char *heading;  /* starts a section of the help */
    const char *excludes; /* another option that sets the same thing */
    bool fixed;           /* a resumed run cannot change the option */
    bool unsaved;         /* the option belongs to one invocation, and is not saved with the run */
} Option;

/* Parses into the option's field of `settings`. A list gets one more item. */
bool option_parse(const Option *option, void *settings, const char *text, Arena *arena, Error *err);

/* What stands for the option's value in the help: N, PATH, a|b|c. */
typedef struct {
    char text[256];
} Placeholder;

Placeholder option_placeholder(const Option *option);

/* Gives the field its default. */
bool option_reset(const Option *option, void *settings, Arena *arena, Error *err);

/* The field's values, as texts that parse back to the same: none, one, or a list's several. */
bool option_values(Strings *values, const Option *option, const void *settings, Arena *arena,
                   Error *err);

/* The same values as one text, for a message. */
const char *option_shown(const Option *option, const void *settings, Arena *arena, Error *err);
