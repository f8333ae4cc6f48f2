/* model/rope.h: the angles of rotary positions. */
#pragma once

#include "model/model.h"

/* Fills model->angles, if the model has them. */
void rope_fill_table(Model *model);
