/* kernels/selftest/: every operation of a device, compared with kernels/reference/. The same checks
 * serve every back end, the unit tests and `nibble selftest`. */
#pragma once

#include "kernels/device.h"

enum { MOST_RUNS = 3 };

/* `problem` is the check's first failing case, or NULL if it passed. */
typedef void CheckReport(void *listener, const char *check, const char *problem);

typedef struct {
    /* Each case runs once on each, and all must give the same bits: name one device twice, or one
     * kernel set at several thread counts. NULL ends a shorter list. */
    Device *runs[MOST_RUNS];
    const char *only; /* a glob for the names of the checks; NULL for all */
    bool full_size;   /* adds matmuls of GPT-2's own sizes, which take a real GPU */
    bool ragged_only; /* halves the time: only a GPU has other paths for aligned rows */
    CheckReport *report;
    void *listener;
    /* Optional. A device that has reported a failure goes on reporting it, so the next check gets
     * this fresh one for all its runs. */
    Device *(*reopen)(void *listener, Arena *arena, Error *err);
    int checked, failed; /* so far */
} Selftest;

/* Counts a check and reports it. This is itself a CheckReport, whose listener is the Selftest. */
void selftest_record(void *selftest, const char *check, const char *problem);

/* Runs and reports every check, even after one has failed. Returns false only if it could not
 * start. Float8 is checked if the device has it. The devices are left without a workspace. */
bool selftest_kernels(Selftest *test, Error *err);

/* The same for the collectives of runs[0]. Every rank calls it, and gets the same reports. False if
 * a collective could not be made at all. */
bool selftest_collectives(Selftest *test, Arena *arena, Error *err);
