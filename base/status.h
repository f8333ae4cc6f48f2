/* base/status.h: a progress line on standard error. On a terminal the line has a bar and is
 * redrawn; a log gets a plain line every few seconds. Only rank 0 prints. */
#pragma once

#include "base/error.h"

/* Whether another line is due, `seconds` after the last one. */
bool status_is_due(double seconds);

/* `fraction` is how much of the job is done, from 0 to 1. */
PRINTF_LIKE(2) void status_show(double fraction, const char *format, ...);

/* Takes the line off the screen. */
void status_clear(void);
