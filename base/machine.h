/* base/machine.h: what the operating system tells us about this machine and this process. */
#pragma once

#include "base/arena.h"

/* Seconds since some fixed moment; never goes back. */
double machine_seconds(void);

/* The next two read /proc and /sys under a `root`, which is this but in tests. */
#define THIS_MACHINE ""

/* The main memory that this process may use: the machine's, or its container's or job's limit. */
int64_t machine_memory(const char *root);

/* OMP_NUM_THREADS; or else the cores that this process may run on, but no more than its share of a
 * container's or job's quota of processor time, which that many `processes` divide. */
int machine_threads(const char *root, int processes);

/* The most main memory that this process has occupied so far. */
int64_t machine_peak_memory(void);

/* Zeroed pages of main memory, owned by the pool. */
void *machine_pages(int64_t bytes, Arena *arena, Error *err);

/* Makes such pages resident, from several threads if they are many. A page comes from the memory
 * nearest to the core that first touches it, so they spread over a machine's sockets. */
void machine_touch_pages(void *data, int64_t bytes);

/* An environment variable, or NULL if it is unset or empty. */
const char *machine_setting(const char *name);

/* Sets the function pointer at `slot` from a library that dlopen gave. False if it has no such
 * name. */
bool machine_function(void *slot, void *library, const char *name);
