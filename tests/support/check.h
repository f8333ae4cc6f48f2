/* tests/support/check.h: cmocka, and assertions that say what went wrong. Include it first. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>
#undef fail /* the name is base/error.h's */

#include "tests/support/expect.h"

#if defined(__SANITIZE_ADDRESS__)
#define SANITIZED true
#elif defined(__has_feature)
#define SANITIZED __has_feature(address_sanitizer)
#else
#define SANITIZED false
#endif

/* The sanitizers make the kernels eight times as slow, so their checks then take the widest set. */
static inline bool is_sampled(void) {
    return SANITIZED && !getenv("NIBBLE_TEST_ALL");
}
