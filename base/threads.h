/* base/threads.h: loops whose tasks are spread over a pool of threads.
 *
 *     static void add_rows(Worker *w, const void *args) {
 *         const Sum *sum = args;
 *         EACH_TASK(n, w) add_row(sum, n);
 *     }
 *     parallel_for(threads, rows, add_rows, &sum);
 *
 * Threads claim tasks as they go, and a loop ends when its tasks are done, not when every thread
 * has reported. So a thread that has lost its core to another program delays only the tasks that it
 * holds. OpenMP's barriers would wait for it at every loop. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int thread;  /* below `threads`, and different for all workers of a loop: an index of scratch */
    int emptied; /* how many threads' shares it has found empty */
    int64_t next, end; /* the tasks that it holds */
    struct Loop *loop;
} Worker;

/* Runs once on each thread that takes part, and must take tasks until there are none. */
typedef void LoopBody(Worker *w, const void *args);

/* Each thread starts on its own contiguous share of the tasks, which it may still have in its cache
 * from the previous loop, and then helps with the others' shares. */
void parallel_for(int threads, int64_t tasks, LoopBody *body, const void *args);

/* For tasks of unequal length: they are started in order, one at a time. */
void parallel_for_in_order(int threads, int64_t tasks, LoopBody *body, const void *args);

bool worker_claim(Worker *w);

#define EACH_TASK(n, w)                                                                            \
    for (int64_t n; ((w)->next < (w)->end || worker_claim(w)) && ((n) = (w)->next++, true);)

/* One lock for the whole process, around the few lines in which workers merge their results. */
void workers_lock(void);
void workers_unlock(void);
