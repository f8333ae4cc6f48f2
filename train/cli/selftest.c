/* `nibble selftest`: this device against the reference kernels, a line for each check. */
#include "train/cli/commands.h"

#include <stdlib.h>

#include "base/machine.h"
#include "kernels/comm/ranks.h"
#include "kernels/cuda/cuda.h"
#include "kernels/selftest/selftest.h"

/* Flushed, so that the last line is there to see if the next check crashes. */
static void print_check(void *listener, const char *check, const char *problem) {
    if (problem)
        printf("FAIL  %s: %s\n", check, problem);
    else
        printf("ok    %s\n", check);
    fflush(stdout);
}

static Device *reopen(void *listener, Arena *arena, Error *err) {
    Config config = *(const Config *)listener;
    if (text_is(config.device, "auto")) config.device = "cuda"; /* never the CPU in its place */
    return open_device(&config, arena, err);
}

/* A lone GPU has a process group of one, which shows that NCCL loads, starts and accepts each call.
 */
static void check_nccl(Selftest *test) {
    Arena arena = {0};
    Error err;
    Device *gpu = test->runs[0] = reopen(test->listener, &arena, &err);
    if (gpu && !cuda_connect(gpu, &arena, &err))
        printf("skip  collectives: %s\n", err.message);
    else if (!gpu || !selftest_collectives(test, &arena, &err))
        selftest_record(test, "collectives", err.message);
    test->runs[0] = NULL;
    arena_free(&arena);
}

/* A fault such as a bad address ends a process's use of the GPU, and every later check with it.
 * NIBBLE_CHECKS, a glob, runs some of the kernels' checks in a process of their own. Several ranks
 * check their collectives, and nothing else. */
bool command_selftest(Invocation *call, Error *err) {
    Device *device = open_device(&call->config, call->arena, err);
    if (!device) return false;
    const char *only = machine_setting("NIBBLE_CHECKS");
    bool is_fast = !device->is_host && !strstr(device->description, "Emulated");
    Selftest test = {.runs = {device, device},
                     .only = only,
                     .full_size = is_fast || only,
                     .report = print_check,
                     .listener = &call->config,
                     .reopen = reopen};

    printf("%s\n", device->description);
    bool together = ranks()->count > 1, checks_gpu = !device->is_host && !only && !together;
    if (checks_gpu) cuda_check_wrappers(device, selftest_record, &test);
    if (together ? !selftest_collectives(&test, call->arena, err) : !selftest_kernels(&test, err))
        return false;
    if (checks_gpu) check_nccl(&test);
    if (test.checked == 0)
        return fail_usage(err, "NIBBLE_CHECKS=%s names no check; unset it", only);
    printf("%d of %d checks passed\n", test.checked - test.failed, test.checked);
    return test.failed == 0 ||
           fail(err, "%d of the checks failed on %s; do not train there, and report the FAIL lines",
                test.failed, device->description);
}
