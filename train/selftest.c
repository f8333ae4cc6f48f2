/* `nibble selftest`: this device against the reference kernels, a line for each check. */
#include "train/commands.h"

#include <stdlib.h>

#include "base/machine.h"
#include "kernels/cuda/cuda.h"
#include "kernels/selftest/selftest.h"
#include "train/devices.h"

typedef struct {
    const Config *config;
    int run, failed;
} Tally;

/* Flushed, so that the last line is there to see if the next check crashes. */
static void print_check(void *listener, const char *check, const char *problem) {
    Tally *tally = listener;
    tally->run++;
    tally->failed += problem != NULL;
    if (problem)
        printf("FAIL  %s: %s\n", check, problem);
    else
        printf("ok    %s\n", check);
    fflush(stdout);
}

static Device *reopen(void *listener, Pool *pool, Error *err) {
    Config config = *((const Tally *)listener)->config;
    if (text_is(config.device, "auto")) config.device = "cuda"; /* never the CPU in its place */
    return open_device(&config, pool, err);
}

/* A fault such as a bad address ends a process's use of the card, and every later check with it.
 * NIBBLE_CHECKS, a glob, runs some of the kernels' checks in a process of their own. */
bool command_selftest(Invocation *call, Error *err) {
    Device *device = open_device(&call->config, call->pool, err);
    if (!device) return false;
    const char *only = machine_setting("NIBBLE_CHECKS");
    bool is_fast = !device->is_host && !strstr(device->description, "Emulated");
    Tally tally = {&call->config};
    Selftest test = {.runs = {device, device},
                     .only = only,
                     .full_size = is_fast || only,
                     .report = print_check,
                     .listener = &tally,
                     .reopen = reopen};

    printf("%s\n", device->description);
    if (!device->is_host && !only) cuda_check_wrappers(device, print_check, &tally);
    if (!selftest_kernels(&test, err)) return false;
    if (tally.run == 0) return fail_usage(err, "NIBBLE_CHECKS=%s names no check; unset it", only);
    printf("%d of %d checks passed\n", tally.run - tally.failed, tally.run);
    return tally.failed == 0 ||
           fail(err, "%d of the checks failed on %s; do not train there, and report the FAIL lines",
                tally.failed, device->description);
}
