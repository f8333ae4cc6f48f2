/* model/rope.h: the angles of rotary positions. */
#pragma once

#include "model/model.h"

/* Fills model->angles, if the model has them. */
void angles_fill(Model *model);
