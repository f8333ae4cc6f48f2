/* train/signals.h: signals that ask a run to stop. */
#pragma once

#include "base/error.h"

enum { EXIT_USAGE = 2, EXIT_RESUMABLE = 75, EXIT_INTERRUPTED = 130 };

/* From now on SIGTERM, SIGUSR1, SIGHUP and Ctrl-C end the process with their exit status. */
bool stop_listen(Error *err);

/* From now on there is work to lose, so they are only noted. A second Ctrl-C still ends it. */
void stop_defer(void);

/* The first signal noted, or 0. */
int stop_signal(void);

/* The same, of any rank. Every rank asks at the same point, and gets the same answer. */
bool stop_poll(int *signal_number, Error *err);

int stop_exit_status(int signal_number);
