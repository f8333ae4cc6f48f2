/* train/cli/report/record.h: what a run's folder says about it, whether or not the run has ended.
 */
#pragma once

#include "train/cli/report/curve.h"
#include "train/config/config.h"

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
    Strings settings[MAX_OPTIONS]; /* the same as text, for each row of OPTIONS */

    int64_t starts, params, ranks; /* the last start counts; all are 0 before the first */
    int64_t bytes[PLACE_COUNT][USE_COUNT];

    Curve curves[METRIC_COUNT];
    double recent[RECENT_LOSSES]; /* a ring of the last finite training losses */
    int64_t losses, skipped, partly_skipped, garbled_lines;
    double seconds, items; /* of all steps; items are tokens or images */
    bool sees_images;
    double bits_per_nat; /* bits per byte over loss per token, on the validation text; or 0 */

    Shown reason; /* why it ended, or empty */
    int64_t peak_bytes;
} RunRecord;

RunRecord *record_read(const char *path, Arena *arena, Error *err);

/* The last validation loss after an update, or the mean training loss of the last tenth of the
 * steps, up to RECENT_LOSSES of them. NaN if there is none, and infinite if the run has diverged.
 */
double record_final_loss(const RunRecord *run, Metric metric);

/* Of weights, gradients and optimizer state in all places, on one rank. NaN before the start. */
double record_bytes_per_param(const RunRecord *run);
