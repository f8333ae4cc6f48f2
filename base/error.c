#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

static struct { char path[32], name[1024]; } alias;

void messages_rename(const char *path, const char *name) {
    snprintf(alias.path, sizeof alias.path, "%s", path);
    snprintf(alias.name, sizeof alias.name, "%s", name);
}

static void apply_alias(char *text, size_t size) {
    char rest[4096];
    for (char *at = text; *alias.path && (at = strstr(at, alias.path));) {
        snprintf(rest, sizeof rest, "%s", at + strlen(alias.path));
        snprintf(at, size - (size_t)(at - text), "%s%s", alias.name, rest);
        at += strnlen(at, strlen(alias.name));
    }
}

void error_set(Error *err, ErrorKind kind, const char *format, ...) {
    int cause = errno;
    Error fresh = {.kind = kind};
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    apply_alias(fresh.message, sizeof fresh.message);
    if (kind == ERROR_SYSTEM) {
        size_t used = strlen(fresh.message);
        snprintf(fresh.message + used, sizeof fresh.message - used, ": %s", strerror(cause));
    }
    *err = fresh;
}

static int own_rank;

void notice_set_rank(int rank) {
    own_rank = rank;
}

bool notice_is_heard(void) {
    return own_rank == 0;
}

static void print_line(const char *format, va_list args) {
    char line[4096];
    int used = own_rank > 0 ? snprintf(line, sizeof line, "rank %d: ", own_rank) : 0;
    vsnprintf(line + used, sizeof line - (size_t)used, format, args);
    apply_alias(line, sizeof line);
    hide_control_codes(line);
    fprintf(stderr, "%s%s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", line);
}

void notice(const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (notice_is_heard()) print_line(format, args);
    va_end(args);
}

void notice_own(const char *format, ...) {
    va_list args;
    va_start(args, format);
    print_line(format, args);
    va_end(args);
}
