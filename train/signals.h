/* train/signals.h: signals that ask a run to stop. */
#pragma once

#include "base/error.h"

enum { EXIT_USAGE = 2, EXIT_RESUMABLE = 75, EXIT_INTERRUPTED = 130 };

/* From now on SIGTERM, SIGUSR1, SIGHUP and Ctrl-C end the process with their exit status. */
bool signals_catch(Error *err);

/* From now on there is work to lose, so those signals are only noted, and the loop stops at the
 * end of its step. A second Ctrl-C still ends the process at once. */
void signals_defer(void);

/* The first signal noted, or 0. */
int signal_received(void);

/* The same, for any of the ranks. Every rank asks at the same point, and gets the same answer. */
bool signals_poll(int *signal_number, Error *err);

int signal_exit_status(int signal_number);
