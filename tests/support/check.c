#include "tests/support/check.h"

#include <stdlib.h>

Error test_error;

void fail_test(const char *file, int line, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vprint_error(format, args);
    va_end(args);
    print_error("\n");
    _fail(file, line); /* jumps back to cmocka's runner */
    abort();
}
