#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

void error_set(Error *err, ErrorKind kind, const char *format, ...) {
    int cause = errno;
    Error fresh = {.kind = kind};
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    if (kind == ERROR_SYSTEM) {
        size_t used = strlen(fresh.message);
        snprintf(fresh.message + used, sizeof fresh.message - used, ": %s", strerror(cause));
    }
    *err = fresh;
}

void notice(const char *format, ...) {
    char line[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    for (char *c = line; *c; c++)
        if (is_control_code(*c)) *c = '?';
    fprintf(stderr, "%s%s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", line);
}
