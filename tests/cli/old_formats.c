/* What an earlier release stored must go on as it would have then. Never regenerate these files:
 * when the format changes, add a folder beside them. */
#include "tests/support/cli_files.h"

#define FORMAT_1 NIBBLE_SOURCE "/tests/fixtures/format-1"

/* The fixture is step 3 of a shuffled run of 8 steps, with dropout, AMSGrad, a 4-bit m and an 8-bit
 * v. The losses are those of the build that wrote it. They depend on every part of the checkpoint,
 * and on the random streams; another processor may flip a code, which is worth up to 1e-4. */
static void format_1_resumes(void **state) {
    static const double losses[] = {5.35531664, 5.27602482, 5.24883652, 5.2066288, 5.20699596};
    copy_folder(FORMAT_1 "/step-3", "run/checkpoints/step-3");
    succeeds("train --out run --resume --data '%s'", FORMAT_1 "/text.txt");
    const json_t *steps = events("run", "step");
    assert_int_equal(json_array_size(steps), COUNT(losses));
    for (int i = 0; i < COUNT(losses); i++)
        expect_near(number_at(steps, formatted("%d/loss", i)), losses[i], 1e-4);
}

int main(void) {
    const struct CMUnitTest tests[] = {cli_test(format_1_resumes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
