/* tests/support/cli.h: runs the binary as a user would, and reads what it reports.
 *
 * Each test starts in an empty temporary folder, so its paths are short and relative. Whatever
 * these functions return lives until the test ends. None returns an error: it fails the test. */
#pragma once

#include "tests/support/check.h"

#include <math.h>
#include <stdio.h>
#include <sys/types.h>

#include "base/sizes.h"
#include "data/json.h"

#define cli_test(function) cmocka_unit_test_setup_teardown(function, cli_enter, cli_leave)
int cli_enter(void **state);
int cli_leave(void **state);
extern Arena cli_arena;

/* A model that trains in milliseconds, yet whose matrices all have quantised state. Every test
 * finds TEXT_BYTES of text in text.txt. A later flag overrides an earlier one, or adds to
 * a list. */
#define SMALL "--model gpt2-tiny --layers 2 --width 64 --heads 2 --seq-len 16 "
#define TRAIN_SMALL "train " SMALL "--data text.txt --batch-size 4 --threads 1 "
enum { TEXT_BYTES = 1000 }; /* with 5% held out, 59 samples: an epoch ends inside step 15 */

PRINTF_LIKE(1) const char *formatted(const char *format, ...);

typedef struct {
    const char *command;
    int status; /* the exit status, or minus the signal that killed it */
    const char *out, *err;
} Outcome;

/* A command is split at spaces, except within single quotes. Leading NAME=value words go into the
 * environment. No shell is involved. */
PRINTF_LIKE(1) Outcome nibble(const char *format, ...);
PRINTF_LIKE(1) Outcome succeeds(const char *format, ...);
PRINTF_LIKE(1) json_t *json_from(const char *format, ...); /* adds --json */

/* A command that starts with one of these runs nibble-emulated. Under NIBBLE_TEST_CARD=1, ON_GPU
 * runs nibble on a real GPU instead. A test first calls the function that skips it if need be. */
#define ON_GPU "GPU=any "
#define ON_EMULATOR "GPU=emulated "
void needs_gpu(void);
void needs_emulator(void);
bool tests_use_gpu(void);

/* A leading RANKS=3 runs a command under mpirun, with an emulated GPU for each rank. A leading
 * PROGRAM=path runs that in place of nibble. */
void needs_ranks(void);
void needs_nccl(void); /* for ranks on the emulator */

/* Skips a test that reads `peak_bytes`, in a build that inflates it. */
void needs_true_peaks(void);

/* `phrases` is one or more, with | between them. All must be in `text`. */
void expect_phrases(const char *text, const char *phrases);
void expect_status(Outcome outcome, int status);

/* It ended with this status and one message, which has the phrases, and printed no result. */
void expect_error(Outcome outcome, int status, const char *phrases);

/* For commands that run in the background. One that is left running is killed with the test. */
typedef struct {
    int64_t largest_file; /* in bytes; 0 for no limit */
    bool on_terminal;     /* standard error is a terminal, of TERMINAL_COLUMNS */
} Surroundings;
enum { TERMINAL_COLUMNS = 72 };

typedef struct Child Child;
Child *child_start(const char *command, Surroundings surroundings);
void child_await_step(Child *child, const char *run, int64_t step); /* in its metrics */
void child_signal(const Child *child, int signal_number);
pid_t child_rank(const Child *child, int rank); /* its process, once it has started */
Outcome child_finish(Child *child);

/* The whole lines of a run's metrics that have this `event`, as an array; and the last of them. */
json_t *events(const char *run, const char *event);
json_t *last_event(const char *run, const char *event);

/* A member that must exist, by a path such as "bytes/device/weights" or "3/loss". */
json_t *member_at(const json_t *value, const char *path);
double number_at(const json_t *value, const char *path);
int64_t integer_at(const json_t *value, const char *path);
const char *text_at(const json_t *value, const char *path);

json_t *json_in_file(const char *path);

/* The total for one place, in a plan or a `start` line. */
int64_t planned_bytes(const json_t *plan, const char *place);

/* One field of one step's line. */
double step_metric(const char *run, int64_t step, const char *field);

/* The metrics hold steps 1 to `last`, each once and in order. */
void expect_steps(const char *run, int64_t last);

/* At `step`, two runs saved the same bits, and on the way they logged the same numbers. */
void expect_same_run(const char *a, const char *b, int64_t step);

#define expect_near(found, wanted, tolerance)                                                      \
    expect(fabs((found) - (wanted)) <= (tolerance), "%s is %.9g, not within %.3g of %.9g", #found, \
           (double)(found), (double)(tolerance), (double)(wanted))

/* Two orders of the same fp32 arithmetic, for a loss near ln 256 = 5.5. Its longest sums have 256
 * terms, whose rounding errors add up like a random walk: 5.5 * sqrt(256) * 2^-24 = 5.3e-6. */
#define LOSS_TOLERANCE 5.3e-6
