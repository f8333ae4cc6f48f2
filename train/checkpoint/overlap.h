/* train/checkpoint/overlap.h: what a command writes to --out must not be what it reads. */
#pragma once

#include "train/config/config.h"

/* For `train`. A run that resumes from a checkpoint reads no model and no tokenizer but that's. */
bool check_run_spares_inputs(const Config *config, bool has_checkpoint, Error *err);

/* For the commands whose --out is a file. */
bool check_file_spares_inputs(const Config *config, Error *err);
