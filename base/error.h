/* base/error.h: how failures and remarks reach the user.
 *
 * A function that can fail returns false (or NULL) after writing the cause and the remedy into
 * `err`. Callers pass that upward untouched, and only `main` prints it. `assert` is for
 * our bugs. */
#pragma once

#include <stdbool.h>

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
#define COUNT(array) ((int64_t)(sizeof(array) / sizeof((array)[0])))

typedef enum {
    ERROR_FAILURE, /* the request was sound but could not be met */
    ERROR_SYSTEM,  /* the same, and errno says why */
    ERROR_REFUSED, /* a file may be sound, but nibble will not open it */
    ERROR_USAGE,   /* the command line or a config file is wrong */
} ErrorKind;

typedef struct {
    ErrorKind kind;
    char message[2048];
} Error;

/* The arguments may quote err->message, which is how a caller adds context. */
PRINTF_LIKE(3) void error_set(Error *err, ErrorKind kind, const char *format, ...);

/* Macros, so that compilers and analysers see that `return fail(...)` returns false. */
#define fail(err, ...) (error_set(err, ERROR_FAILURE, __VA_ARGS__), false)
#define fail_system(err, ...) (error_set(err, ERROR_SYSTEM, __VA_ARGS__), false)
#define fail_refused(err, ...) (error_set(err, ERROR_REFUSED, __VA_ARGS__), false)
#define fail_usage(err, ...) (error_set(err, ERROR_USAGE, __VA_ARGS__), false)

/* One line on standard error, in place of any progress bar. Control codes, which a file's or a
 * tensor's name may hold, are shown as '?'. Of several ranks, only the first is heard. */
PRINTF_LIKE(1) void notice(const char *format, ...);

/* For what only this rank can know. Any rank is heard, and all but the first give their number. */
PRINTF_LIKE(1) void notice_own(const char *format, ...);

/* From now on errors and notices show `name` in place of `path`, which the user would not know. */
void messages_rename(const char *path, const char *name);

void notice_set_rank(int rank);

/* Whether `notice` is heard. Whatever else writes to standard error asks this first. */
bool notice_is_heard(void);
