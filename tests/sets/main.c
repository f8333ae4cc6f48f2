/* The checks of kernels/selftest/ on one kernel set, as a program that needs no library of tests
 * and so can be cross-compiled: check-set SET GLOB. scripts/check-sets builds and runs it. */
#include <stdio.h>

#include "kernels/cpu/cpu.h"
#include "kernels/selftest/selftest.h"

static void print_failure(void *set, const char *check, const char *problem) {
    if (problem) fprintf(stderr, "%s: %s: %s\n", (const char *)set, check, problem);
}

int main(int argc, char **argv) {
    if (argc != 3) return fputs("usage: check-set SET GLOB\n", stderr), 2;
    Arena arena = {0};
    Error err;
    char *set = argv[1];
    Selftest test = {
        .only = argv[2], .ragged_only = true, .report = print_failure, .listener = set};
    bool ran = (test.runs[0] = cpu_open(set, 1, &arena, &err)) && selftest_kernels(&test, &err);
    if (ran)
        printf("%s, %s: %d of %d checks passed\n", set, test.only, test.checked - test.failed,
               test.checked);
    else
        fprintf(stderr, "%s\n", err.message);
    arena_free(&arena);
    return !ran || test.checked == 0 || test.failed > 0;
}
