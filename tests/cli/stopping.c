/* Runs that are stopped from outside. They are endless, so no test depends on the machine's speed:
 * each looks at where its run did stop. */
#include "tests/support/cli_files.h"

#include <signal.h>

#define ENDLESS TRAIN_SMALL "--optim adamw4bit --steps 1e9 --warmup 3 "

static int64_t steps_logged(void) {
    return (int64_t)json_array_size(events("run", "step"));
}

static void expect_saved_and_ended(const char *reason) {
    assert_string_equal(text_at(last_event("run", "end"), "reason"), reason);
    assert_int_equal(integer_at(last_event("run", "end"), "step"), steps_logged());
    assert_int_equal(integer_at(json_from("inspect run"), "step"), steps_logged());
    assert_false(path_exists("run/model"));
}

static void expect_to_resume_exactly(void) {
    int last = (int)steps_logged() + 2;
    succeeds("train --out run --resume --time-limit 0 --stop-after %d", last);
    succeeds(ENDLESS "--out straight --stop-after %d", last);
    expect_same_run("straight", "run", last);
}

static void a_signal_finishes_the_step_and_saves(void **state) {
    static const struct {
        int number, status;
        const char *reason;
    } cases[] = {{SIGTERM, 75, "signal"},
                 {SIGUSR1, 75, "signal"},
                 {SIGHUP, 75, "signal"},
                 {SIGINT, 130, "interrupt"}};
    for (int64_t i = 0; i < COUNT(cases); i++) {
        Child *child = child_start(ENDLESS "--out run --resume", (Surroundings){0});
        child_await_step(child, "run", 7 + (i ? steps_logged() : 0));
        child_signal(child, cases[i].number);
        Outcome o = child_finish(child);
        expect_status(o, cases[i].status);
        expect_phrases(o.err, "--resume");
        expect_saved_and_ended(cases[i].reason);
    }
    expect_to_resume_exactly();
}

/* 67 million tokens, in a sparse file, take many minutes to score. */
static void a_signal_cuts_the_last_validation_short(void **state) {
    put_bytes("long.bin", "", 0);
    cut_file("long.bin", INT64_C(1) << 27);
    Child *child = child_start(TRAIN_SMALL "--steps 2 --val long.bin --eval-every 0 --out run",
                               (Surroundings){0});
    child_await_step(child, "run", 2);
    child_signal(child, SIGTERM);
    expect_status(child_finish(child), 75);
    expect_saved_and_ended("signal");
    assert_int_equal(json_array_size(events("run", "eval")), 0);
}

/* No step is quick enough for this limit, and a run always takes one. */
static void the_time_limit_saves(void **state) {
    expect_status(nibble(ENDLESS "--out run --time-limit 1e-6s"), 75);
    expect_status(nibble("train --out run --resume"), 75);
    assert_int_equal(steps_logged(), 2);
    expect_saved_and_ended("time-limit");
    expect_to_resume_exactly();
}

static void a_run_that_ends_in_time_is_finished(void **state) {
    succeeds(TRAIN_SMALL "--steps 3 --time-limit 3h50m --out long");
    expect_phrases(contents("long/config").data, "time-limit = 13800s");
    succeeds(TRAIN_SMALL "--steps 1 --time-limit 1e-6s --out short");
    assert_string_equal(text_at(last_event("short", "end"), "reason"), "finished");
}

static void stop_after_saves_and_succeeds(void **state) {
    succeeds(ENDLESS "--out run --stop-after 7");
    expect_steps("run", 7);
    expect_saved_and_ended("stop-after");
}

/* A save follows each step's line at once and takes longer than a step, so most kills land
 * in one. */
static void a_killed_run_resumes_exactly(void **state) {
    for (int round = 0; round < 8; round++) {
        Child *child =
            child_start(ENDLESS "--save-every 1 --keep 1 --out run --resume", (Surroundings){0});
        child_await_step(child, "run", 2 + (round ? steps_logged() : 0));
        child_signal(child, SIGKILL);
        expect_status(child_finish(child), -SIGKILL);
        assert_in_range(integer_at(json_from("inspect run"), "step"), steps_logged() - 1,
                        steps_logged());
    }
    expect_to_resume_exactly();
    assert_string_equal(listing("run/checkpoints"), formatted("step-%d", (int)steps_logged()));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(a_signal_finishes_the_step_and_saves),
        cli_test(a_signal_cuts_the_last_validation_short),
        cli_test(the_time_limit_saves),
        cli_test(a_run_that_ends_in_time_is_finished),
        cli_test(stop_after_saves_and_succeeds),
        cli_test(a_killed_run_resumes_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
