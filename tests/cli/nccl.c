/* Several emulated GPUs: which GPU each rank takes, the collectives and their order, and how a job
 * ends. */
#include "tests/support/cli_files.h"

#include <signal.h>

#define SELFTEST "selftest --device cuda"
#define TRAIN_TINY                                                                                 \
    "train --model gpt2-tiny --layers 3 --width 32 --heads 1 --seq-len 16 --batch-size 1 "         \
    "--data text.txt --val-fraction 0.02 --device cuda --threads 1 --no-save --overwrite "

static void collectives_are_right_whatever_each_ranks_schedule(void **state) {
    needs_nccl();
    const char *text = succeeds(ON_EMULATOR "RANKS=4 NIBBLE_EMULATOR_STREAMS_1=eager "
                                            "NIBBLE_EMULATOR_STREAMS_2=communicate-first "
                                            "NIBBLE_EMULATOR_STREAMS_3=random "
                                            "NIBBLE_EMULATOR_REPORT=report " SELFTEST)
                           .out;
    expect_phrases(text, "ok    largest magnitude, among every other rank|42 of 42 checks passed");
    json_t *report = json_in_file("report.3");
    assert_int_equal(integer_at(report, "leaked_bytes") + integer_at(report, "leaked_handles"), 0);
    expect_phrases(succeeds(ON_EMULATOR "RANKS=3 " SELFTEST).out, "14 of 14 checks passed");
}

/* In a dry run nothing is exchanged. */
static void a_wrong_result_is_reported(void **state) {
    needs_nccl();
    Outcome outcome = nibble(ON_EMULATOR "RANKS=2 NIBBLE_EMULATOR_DRY=1 " SELFTEST);
    expect_status(outcome, 1);
    expect_phrases(outcome.out, "FAIL  sum of bf16, among all ranks: byte ");
}

static void each_rank_takes_a_gpu_of_its_own(void **state) {
    needs_nccl();
    Outcome shown_one = succeeds(ON_EMULATOR "RANKS=2 NIBBLE_EMULATOR_CARDS= selftest");
    assert_true(starts_with(shown_one.out, "cuda:0, Emulated"));
    Outcome offset = succeeds(ON_EMULATOR "RANKS=2 NIBBLE_EMULATOR_CARDS=4 " SELFTEST ":2");
    assert_true(starts_with(offset.out, "cuda:2, Emulated"));
    expect_error(nibble(ON_EMULATOR "RANKS=2 " SELFTEST ":1"), 1, "rank 1|the last here is cuda:1");
    expect_error(nibble(ON_EMULATOR "RANKS=3 NIBBLE_EMULATOR_CARDS=2 " SELFTEST), 1,
                 "ranks 0 and 2 would share a GPU|--device cpu");
}

static void what_one_rank_lacks_keeps_all_from_their_gpus(void **state) {
    needs_nccl();
    Outcome outcome = succeeds(ON_EMULATOR "RANKS=2 NIBBLE_EMULATOR_CARD_1=no-card selftest");
    assert_true(starts_with(outcome.out, "cpu, "));
    expect_phrases(outcome.out, "no GPU: rank 1|sees no GPU|14 of 14 checks passed");
    expect_error(nibble(ON_EMULATOR "RANKS=2 NIBBLE_EMULATOR_CARD_1=no-nccl " SELFTEST), 1,
                 "rank 1|need NCCL|LD_LIBRARY_PATH");
    expect_error(nibble(ON_EMULATOR "RANKS=2 NIBBLE_EMULATOR_CARD=old-nccl " SELFTEST), 1,
                 "older than NCCL 2.27");
}

/* `same` are options that must change no bit either. */
static void expect_one_result(const char *options, const char *same, const char *schedules) {
    const char *train = formatted(TRAIN_TINY "--steps 2 --grad-accum 2 %s", options);
    succeeds(ON_EMULATOR "RANKS=2 %s --out plain", train);
    for (int length; *schedules; schedules += length + (schedules[length] == ' ')) {
        length = (int)strcspn(schedules, " ");
        Outcome run = succeeds(ON_EMULATOR "RANKS=2 NIBBLE_EMULATOR_STREAMS=%.*s %s %s --out run",
                               length, schedules, train, same);
        bool agrees = json_equal(events("plain", "eval"), events("run", "eval"));
        for (int step = 1; step <= 2; step++)
            agrees &=
                step_metric("plain", step, "grad_norm") == step_metric("run", step, "grad_norm");
        expect(agrees, "`%s` has other numbers", run.command);
    }
}

/* A missing event shows only if the streams happen to run in the wrong order. Of three blocks, the
 * first and the last share every slot; without prefetching, all share those for weights. */
static void no_schedule_changes_a_bit(void **state) {
    needs_nccl();
    expect_one_result("--freeze *.1.mlp.*", "--offload weights",
                      "lazy compute-first upload-first download-first communicate-first");
    expect_one_result("--float8 tensorwise --freeze *.h.0.* *.w?e.* --replicate *ln_*",
                      "--float8-all-gather --offload weights --prefetch 0", "compute-first");
    expect_one_result("--reduce-every step", "--prefetch 0", "compute-first communicate-first");
}

/* The first three fall between joining the others and leaving them. The last calls only give things
 * back, and cost nothing when they fail. */
static void a_call_that_fails_on_one_rank_ends_all_with_its_cause(void **state) {
    needs_nccl();
    const char *train = TRAIN_TINY "--steps 1 --out run";
    succeeds(ON_EMULATOR "RANKS=2 NIBBLE_EMULATOR_REPORT=report %s", train);
    int64_t calls = integer_at(json_in_file("report.1"), "calls");
    for (int quarter = 1; quarter < 4; quarter++)
        expect_error(nibble(ON_EMULATOR "RANKS=2 NIBBLE_EMULATOR_FAIL_1=%ld %s",
                            (long)(calls * quarter / 4), train),
                     1, "rank 1| failed in ");
    succeeds(ON_EMULATOR "RANKS=2 NIBBLE_EMULATOR_FAIL_1=%ld %s", (long)calls - 1, train);
}

/* NCCL reports nothing here, and its abort waits for the stopped rank. */
static void expect_stall_named(const char *options) {
    Child *job = child_start(formatted(ON_EMULATOR "RANKS=2 " TRAIN_TINY "--steps 1000000 "
                                                   "--rank-timeout 3s --out run %s",
                                       options),
                             (Surroundings){0});
    child_await_step(job, "run", 1);
    assert_int_equal(kill(child_rank(job, 1), SIGSTOP), 0);
    expect_error(child_finish(job), 1, "waited 3 s (--rank-timeout)|no sign of life, first rank 1");
    remove_path("run");
}

/* Twelve blocks give Muon more operations than the driver's queue holds. */
static void a_rank_that_stalls_is_named_at_the_deadline(void **state) {
    needs_nccl();
    expect_stall_named("");
    expect_stall_named("--layers 12 --optim muon --shard none");
}

/* The emulator ends a program that fills a queue behind a collective, stalled or not. No collective
 * interrupts the update of moments with tensor-wide scales, of which each takes several launches.
 */
static void a_long_update_never_fills_the_queue(void **state) {
    needs_nccl();
    succeeds(ON_EMULATOR "RANKS=2 NIBBLE_EMULATOR_REPORT=report " TRAIN_TINY
                         "--layers 32 --width 64 --seq-len 2 --shard none --optim adamw8bit "
                         "--scales tensor --steps 1 --val-fraction 0 --out run");
    assert_true(integer_at(json_in_file("report"), "launches") > 1000);
}

/* Four ranks have gathers, scatters and broadcasts, a last round that is short, and some matrices
 * that are not cut. Offload must change no bit of that either. */
static void each_of_muons_matrices_is_orthogonalised_once(void **state) {
    needs_nccl();
    /* A block has one square matrix, and three that take the Gram form. */
    enum { SQUARE = 15, OBLONG = 17 };
    const char *strategies[] = {"full", "none", "hybrid --shard-group 2 --replicate *.1.attn.*"};
    for (int64_t i = 0; i < COUNT(strategies); i++) {
        const char *train =
            formatted(ON_EMULATOR "RANKS=4 NIBBLE_EMULATOR_REPORT=report " TRAIN_TINY
                                  "--val-fraction 0 --steps 1 --shard %s --save",
                      strategies[i]);
        int64_t more[4];
        succeeds("%s --optim adamw --out run", train);
        for (int rank = 0; rank < 4; rank++)
            more[rank] =
                -integer_at(json_in_file(rank ? formatted("report.%d", rank) : "report"), "gemms");
        succeeds("%s --optim muon --offload optimizer --out offloaded", train);
        for (int rank = 0; rank < 4; rank++) {
            more[rank] +=
                integer_at(json_in_file(rank ? formatted("report.%d", rank) : "report"), "gemms");
            assert_in_range(more[rank], 2 * SQUARE, 4 * OBLONG);
        }
        assert_int_equal(more[0] + more[1] + more[2] + more[3], 3 * (SQUARE + 3 * OBLONG));
        succeeds("NIBBLE_EMULATOR_STREAMS=communicate-first %s --optim muon --out run", train);
        expect_same_run("run", "offloaded", 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(collectives_are_right_whatever_each_ranks_schedule),
        cli_test(a_wrong_result_is_reported),
        cli_test(each_rank_takes_a_gpu_of_its_own),
        cli_test(what_one_rank_lacks_keeps_all_from_their_gpus),
        cli_test(no_schedule_changes_a_bit),
        cli_test(a_call_that_fails_on_one_rank_ends_all_with_its_cause),
        cli_test(a_rank_that_stalls_is_named_at_the_deadline),
        cli_test(a_long_update_never_fills_the_queue),
        cli_test(each_of_muons_matrices_is_orthogonalised_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
