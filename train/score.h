/* train/score.h: the loss over a whole data set. */
#pragma once

#include "train/trainer.h"

/* Shows its progress. Stops early, with fewer samples scored, once a signal has been noted. */
bool score_dataset(Score *score, Trainer *t, const Dataset *data, Error *err);
