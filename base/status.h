/* base/status.h: a line on standard error that says how far a long job is.
 * On a terminal it has a bar and redraws itself; a log gets a plain line now and then. Of several
 * ranks, only the first is heard. */
#pragma once

#include "base/error.h"

/* Whether it is time for another line, if the last was shown so long ago. */
bool status_is_due(double seconds);

/* `share` of the job is done, from 0 to 1. */
PRINTF_LIKE(2) void status_show(double fraction, const char *format, ...);

/* Takes the line off the screen. */
void status_clear(void);
