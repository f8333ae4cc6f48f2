/* train/checkpoint/best.h: DIR/best, the weights of the lowest validation loss so far.
 *
 * A resume takes back every step after its checkpoint, and with them any best that they found. So a
 * best that is beaten stays, as DIR/.best-FROM-UNTIL, while a checkpoint between those steps does.
 * All ranks make these calls. */
#pragma once

#include "train/run.h"

/* Makes run->validations and DIR/best what they were at run->step. The metrics must be open. */
bool best_rewind(Run *run, Error *err);

/* Takes note of a validation of the present weights. The final ones are kept as DIR/model alone. */
bool best_consider(Run *run, double loss, Error *err);

/* Deletes the earlier bests that no checkpoint needs. */
bool best_prune(const Run *run, Error *err);

/* For a run's last lines, if some other weights than the present ones are the best. */
void best_announce(const Run *run);
