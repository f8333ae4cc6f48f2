/* The checks of kernels/selftest/ on the GPU, each case twice. */
#include "tests/support/kernel_checks.h"

#include "kernels/cuda/cuda.h"

static void the_kernels_match_the_reference(void **state) {
    Pool pool = {0};
    Device *device = cuda_open(0, &pool, &test_error);
    expect_ok(device);
    expect_sound_kernels((Selftest){{device, device}});
    pool_free(&pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_kernels_match_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
