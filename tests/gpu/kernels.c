/* The checks of kernels/selftest/ on the GPU, each case twice. */
#include "tests/support/kernel_checks.h"

#include "kernels/cuda/cuda.h"

enum { SKIPPED = 77 }; /* the exit status that tells CTest so */

static void the_kernels_match_the_reference(void **state) {
    expect_sound_kernels((Selftest){{*state, *state}});
}

static void expect_working(void *listener, const char *wrapper, const char *problem) {
    expect(!problem, "%s: %s", wrapper, problem);
}

static void the_wrappers_keep_to_their_definitions(void **state) {
    cuda_check_wrappers(*state, expect_working, NULL);
}

int main(void) {
    Arena arena = {0};
    Device *device = cuda_open(0, &arena, &test_error);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(the_kernels_match_the_reference, device),
        cmocka_unit_test_prestate(the_wrappers_keep_to_their_definitions, device),
    };
    int status = strstr(cuda_version(), "emulator") ? 1 : SKIPPED; /* that GPU is always there */
    if (device)
        status = cmocka_run_group_tests(tests, NULL, NULL);
    else
        print_error("%s\n", test_error.message);
    arena_free(&arena);
    return status;
}
