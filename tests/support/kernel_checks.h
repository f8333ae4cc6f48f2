/* tests/support/kernel_checks.h: kernels/selftest/ as a cmocka test. */
#pragma once

#include "tests/support/check.h"

#include "kernels/selftest/selftest.h"

/* Prints every check that fails, and then fails. NIBBLE_CHECKS, if set, is a glob that chooses
 * among them, as in 'attention*'. */
void expect_sound_kernels(Selftest test);
