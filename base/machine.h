/* base/machine.h: what the operating system tells us about this machine and this process. */
#pragma once

#include "base/arena.h"

/* Seconds since some fixed moment; never goes back. */
double machine_seconds(void);

/* The next three functions read /proc and /sys under `root`. Only tests pass another root. */
#define THIS_MACHINE ""

/* The main memory that this process may use: the machine's, or its container's or job's limit. */
int64_t machine_memory(const char *root);

/* The cores' worth of time that a container or job allows; INT64_MAX if there is no quota. */
int64_t machine_core_quota(const char *root);

enum { MAX_THREADS = 1024 };

/* OMP_NUM_THREADS if it is set, and otherwise the number of usable cores. The quota caps that
 * number, and is divided among `processes`. */
int machine_threads(const char *root, int processes);

/* The most main memory that this process has occupied so far. */
int64_t machine_peak_memory(void);

/* Zeroed pages of main memory, owned by the arena. */
void *machine_pages(int64_t bytes, Arena *arena, Error *err);

/* An environment variable, or NULL if it is unset or empty. */
const char *machine_setting(const char *name);

/* Sets the function pointer at `slot` by dlsym. Returns false if the library lacks the name. */
bool machine_function(void *slot, void *library, const char *name);
