/* base/error.h: how errors and notices reach the user.
 *
 * A function that can fail writes the cause and the remedy into `err`, and returns false or
 * NULL:
 *
 *     if (count == 0) return fail(err, "%s is empty; give some text", path);
 *
 * Its callers return false in turn, and only `main` prints the message. `assert` is for our own
 * bugs, never for bad input. */
#pragma once

#include <stdbool.h>

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
#define COUNT(array) ((int64_t)(sizeof(array) / sizeof((array)[0])))

typedef enum {
    ERROR_FAILURE, /* the request was valid, but could not be met */
    ERROR_SYSTEM,  /* a system call failed; errno's text is appended */
    ERROR_REFUSED, /* a file may be valid, but is not safe to open */
    ERROR_USAGE,   /* the command line or a config file is wrong */
} ErrorKind;

typedef struct {
    ErrorKind kind;
    char message[2048];
} Error;

/* The arguments may include err->message, which is how a caller adds context. */
PRINTF_LIKE(3) void error_set(Error *err, ErrorKind kind, const char *format, ...);

/* Macros, so that compilers and analysers see that `return fail(...)` returns false. */
#define fail(err, ...) (error_set(err, ERROR_FAILURE, __VA_ARGS__), false)
#define fail_system(err, ...) (error_set(err, ERROR_SYSTEM, __VA_ARGS__), false)
#define fail_refused(err, ...) (error_set(err, ERROR_REFUSED, __VA_ARGS__), false)
#define fail_usage(err, ...) (error_set(err, ERROR_USAGE, __VA_ARGS__), false)

/* Prints one line on standard error, in place of any progress bar. Only rank 0 prints. Control
 * codes, which the name of a file or a tensor may contain, are shown as '?'. */
PRINTF_LIKE(1) void notice(const char *format, ...);

/* Like `notice`, but every rank prints. Ranks other than 0 prefix their number. */
PRINTF_LIKE(1) void notice_own(const char *format, ...);

/* Makes later messages show `name` in place of `path`, an internal path that the user would not
 * recognise. */
void messages_rename(const char *path, const char *name);

void notice_set_rank(int rank);

/* True on rank 0. Other code that writes to standard error checks this first. */
bool notice_is_heard(void);
