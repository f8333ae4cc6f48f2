/* train/cli/report/record.h: a run's settings and metrics, read from its folder. The run may still
 * be training. */
#pragma once

#include "train/config/config.h"

/* A curve holds one metric over any number of steps in a fixed amount of memory. Steps fall into
 * bins of equal width, and the width doubles whenever a step lies beyond the last bin. A bin keeps
 * its extremes as well as its mean, so that no spike is lost. */
enum { CURVE_BINS = 512 };

typedef struct {
    int64_t count, nulls; /* finite values, and values that the log has as null */
    double step_sum;      /* over both kinds */
    double sum, low, high;
} Bin;

typedef struct {
    Bin bins[CURVE_BINS];
    int shift; /* a bin holds 2^shift steps */
    int64_t count, first_step, last_step;
    double first, last; /* NaN for a null */
} Curve;

/* Merges the bins that are not empty into at most `most`, in order. Returns how many. */
int64_t curve_bins(Bin out[CURVE_BINS], const Curve *curve, int64_t most);

static inline double bin_mean(Bin bin) {
    return bin.sum / (double)bin.count;
}

static inline double bin_step(Bin bin) {
    return bin.step_sum / (double)(bin.count + bin.nulls);
}

/* Sorts the values in place. An even count gives the lower middle value, and an empty list 0. */
double lower_median(double *values, int64_t count);

typedef enum {
    METRIC_LOSS,
    METRIC_VALIDATION,
    METRIC_BITS_PER_BYTE, /* the same loss, in a unit that no tokenizer changes */
    METRIC_ACCURACY,      /* in percent */
    METRIC_GRAD_NORM,
    METRIC_LR,
    METRIC_TOKEN_RATE,
    METRIC_IMAGE_RATE,
    METRIC_COUNT
} Metric;

enum { RECENT_LOSSES = 100 };

typedef struct {
    const char *path;
    const char *name; /* the part of the path that tells it from the other runs */
    Config config;
    Strings settings[MAX_OPTIONS]; /* the config as text, for each row of OPTIONS */

    int64_t starts, params, ranks; /* from the last start event; 0 before the first */
    int64_t bytes[PLACE_COUNT][USE_COUNT];

    Curve curves[METRIC_COUNT];
    double recent[RECENT_LOSSES]; /* a ring of the last finite training losses */
    int64_t losses, skipped, partly_skipped, garbled_lines;
    double seconds, items; /* of all steps; items are tokens or images */
    bool sees_images;
    double bits_per_nat; /* bits per byte over loss per token, on the validation text; or 0 */

    Shown reason; /* why the run ended, or empty */
    int64_t peak_bytes;
} RunRecord;

RunRecord *record_read(const char *path, Arena *arena, Error *err);

/* The last validation loss after an update, or the mean training loss of the last tenth of the
 * steps, up to RECENT_LOSSES of them. NaN if there is none, and infinite if the run has diverged.
 */
double record_final_loss(const RunRecord *run, Metric metric);

/* Weights, gradients and optimizer state, in all of one rank's memory. NaN before the start. */
double record_bytes_per_param(const RunRecord *run);
