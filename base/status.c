#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/sizes.h"

static const double BAR_SECONDS = 0.1, LINE_SECONDS = 5;

bool status_is_due(double seconds) {
    return seconds >= BAR_SECONDS && (seconds >= LINE_SECONDS || isatty(STDERR_FILENO));
}

void status_show(double fraction, const char *format, ...) {
    if (!notice_is_heard()) return;
    char text[200], bar[40] = "";
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (!isatty(STDERR_FILENO)) {
        fprintf(stderr, "%s\n", text);
        return;
    }
    /* Stay narrower than the terminal: a line that wraps cannot be redrawn. */
    struct winsize window = {0};
    int columns =
        ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
    int cells = (int)size_min(columns - 4 - (int)strlen(text), 30);
    if (cells >= 5) {
        snprintf(bar, sizeof bar, "[%*s] ", cells, "");
        memset(bar + 1, '=', (size_t)(fraction * cells));
    }
    fprintf(stderr, "\r%s%.*s\033[K", bar, columns - 1, text);
}

void status_clear(void) {
    if (notice_is_heard() && isatty(STDERR_FILENO)) fputs("\r\033[K", stderr);
}
