/* train/config/agree.h: checks that the ranks are doing the same job. Each fails on all ranks, with
 * the first difference from rank 0. */
#pragma once

#include "train/trainer.h"

/* As given, before any is settled. Those that describe a host may differ. */
bool agree_on_settings(const char *command, const Config *config, Arena *arena, Error *err);

/* By contents, wherever they lie. First waits for every rank to open its own, however long that
 * takes. `validation` may be NULL. */
bool agree_on_data(const Dataset *data, const Dataset *validation, Arena *arena, Error *err);
