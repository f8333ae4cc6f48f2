#include "train/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#include "kernels/comm/ranks.h"

/* A handler may run on any thread. */
static atomic_bool deferring;
static atomic_int noted;
static atomic_long noted_second;

int signal_exit_status(int signal_number) {
    return signal_number == SIGINT ? EXIT_INTERRUPTED : EXIT_RESUMABLE;
}

static void on_signal(int signal_number) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    /* Wrappers such as `timeout` deliver one Ctrl-C twice, so an echo does not count as
     * a second. */
    bool insists = signal_number == SIGINT && noted == SIGINT && now.tv_sec > noted_second + 1;
    if (!deferring || insists) _exit(signal_exit_status(signal_number));
    if (noted) return;
    noted_second = now.tv_sec;
    noted = signal_number;
}

bool signals_catch(Error *err) {
    static const int signals[] = {SIGINT, SIGTERM, SIGUSR1, SIGHUP};
    const struct sigaction catch = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    const struct sigaction ignore = {.sa_handler = SIG_IGN};
    struct sigaction hangup;
    /* A closed log pipe must not kill the run, and a file size limit should be an error. */
    bool ok = sigaction(SIGPIPE, &ignore, NULL) == 0 && sigaction(SIGXFSZ, &ignore, NULL) == 0 &&
              sigaction(SIGHUP, NULL, &hangup) == 0;
    for (int64_t i = 0; ok && i < COUNT(signals); i++) {
        bool under_nohup = signals[i] == SIGHUP && hangup.sa_handler == SIG_IGN;
        ok = under_nohup || sigaction(signals[i], &catch, NULL) == 0;
    }
    return ok || fail_system(err, "cannot catch signals");
}

void signals_defer(void) {
    deferring = true;
}

int signal_received(void) {
    return noted;
}

bool signals_poll(int *signal_number, Error *err) {
    double highest = noted;
    if (!ranks_max(&highest, 1, err)) return false;
    *signal_number = (int)highest;
    return true;
}
