/* tests/support/check.h: cmocka, and assertions that say what went wrong. Include it first. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* the name is base/error.h's */

#include "base/error.h"

_Noreturn PRINTF_LIKE(3) void fail_test(const char *file, int line, const char *format, ...);

#define expect(condition, ...) ((condition) ? (void)0 : fail_test(__FILE__, __LINE__, __VA_ARGS__))

/* For a call that reports to `&test_error`. */
extern Error test_error;
#define expect_ok(call) expect(call, "%s: %s", #call, test_error.message)
