#include "tests/support/kernel_checks.h"

#include <stdlib.h>

typedef struct {
    const char *kernels;
    int run, failed;
} Tally;

static void count_check(void *listener, const char *check, const char *problem) {
    Tally *tally = listener;
    tally->run++;
    tally->failed += problem != NULL;
    if (problem) print_error("%s: %s: %s\n", tally->kernels, check, problem);
}

void expect_sound_kernels(Selftest test) {
    Tally tally = {test.runs[0]->compute.run->name};
    if (getenv("NIBBLE_CHECKS")) test.only = getenv("NIBBLE_CHECKS");
    test.report = count_check;
    test.listener = &tally;
    expect_ok(selftest_kernels(&test, &test_error));
    expect(tally.run > 0 && tally.failed == 0, "%d of %d checks failed", tally.failed, tally.run);
}
