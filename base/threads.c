/* The caller of a loop is thread 0. The pool's other threads start when first needed, and stay.
 *
 *  1. Thread 0 describes the loop, opens it, and wakes those who sleep.
 *  2. Each thread that notices enters, and claims tasks until none is left.
 *  3. Thread 0 closes the loop, and waits only for the threads that are inside it. */
#include "base/threads.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "base/machine.h"
#include "base/sizes.h"

/* A waiting thread first spins. It then offers its core to other programs, which costs nothing if
 * there are none. It sleeps only at last, since waking it would cost a step several percent. */
static const double SPIN_SECONDS = 30e-6, AWAKE_SECONDS = 2e-3;

enum { CLAIMS_PER_SHARE = 16, CACHE_LINE = 64 };

typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} Share;

typedef struct Loop {
    LoopBody *body;
    const void *args;
    int share_count;
    int64_t claim;  /* tasks at a time */
    int64_t ticket; /* its number times MAX_THREADS, plus its last thread */
} Loop;

typedef struct {
    _Alignas(CACHE_LINE) atomic_bool is_asleep;
    sem_t alarm;
} Sleeper;

static struct {
    atomic_flag in_use;
    int started; /* threads, with thread 0 */
    int64_t loops;
    Loop loop;
    _Alignas(CACHE_LINE) _Atomic int64_t ticket; /* the open loop's, or 0 */
    _Alignas(CACHE_LINE) atomic_int inside;
} pool = {ATOMIC_FLAG_INIT};
static Share shares[MAX_THREADS];
static Sleeper sleepers[MAX_THREADS];

bool worker_claim(Worker *w) {
    const Loop *loop = w->loop;
    for (; w->emptied < loop->share_count; w->emptied++) {
        Share *share = &shares[(w->thread + w->emptied) % loop->share_count];
        if (share->next >= share->end) continue; /* a read leaves the line in its owner's cache */
        w->next = atomic_fetch_add(&share->next, loop->claim);
        w->end = size_min(w->next + loop->claim, share->end);
        if (w->next < w->end) return true;
    }
    return false;
}

typedef bool Condition(int thread, int64_t done);

/* `done` is the ticket of the last loop that the thread worked in. */
static bool is_invited(int thread, int64_t done) {
    int64_t ticket = pool.ticket;
    return ticket != done && thread <= ticket % MAX_THREADS;
}

static bool all_have_left(int thread, int64_t done) {
    return pool.inside == 0;
}

/* A thread says that it sleeps and then looks once more. Whoever changes the condition does so and
 * then looks for sleepers. So one of the two sees the other. A needless alarm does no harm. */
static void wait_until(Condition *holds, int thread, int64_t done) {
    Sleeper *self = &sleepers[thread];
    for (double began = machine_seconds(); !holds(thread, done);) {
#ifdef __x86_64__
        __builtin_ia32_pause(); /* for the core's other hardware thread */
#endif
        double waited = machine_seconds() - began;
        if (waited > SPIN_SECONDS) sched_yield();
        if (waited < AWAKE_SECONDS) continue;
        self->is_asleep = true;
        if (!holds(thread, done) && sem_wait(&self->alarm) == 0) began = machine_seconds();
        self->is_asleep = false;
    }
}

static void wake(int thread) {
    Sleeper *sleeper = &sleepers[thread];
    if (sleeper->is_asleep && atomic_exchange(&sleeper->is_asleep, false))
        sem_post(&sleeper->alarm);
}

static void *serve(void *sleeper) {
    int thread = (int)((Sleeper *)sleeper - sleepers);
    for (int64_t done = 0;;) {
        wait_until(is_invited, thread, done);
        pool.inside++;
        if (is_invited(thread, done)) { /* the loop may have closed meanwhile */
            done = pool.loop.ticket;
            pool.loop.body(&(Worker){.thread = thread, .loop = &pool.loop}, pool.loop.args);
        }
        if (--pool.inside == 0) wake(0);
    }
    return NULL;
}

/* Returns how many threads there are, up to `wanted`. No result depends on that number, so a loop
 * makes do if the system will not give more. */
static int start_threads(int wanted) {
    for (pthread_t id; pool.started < wanted; pool.started++) {
        Sleeper *sleeper = &sleepers[pool.started];
        if (sem_init(&sleeper->alarm, 0, 0) != 0) break;
        if (pool.started > 0 && pthread_create(&id, NULL, serve, sleeper) != 0) break;
    }
    return (int)size_max(size_min(pool.started, wanted), 1);
}

static void run_loop(int threads, int64_t tasks, bool in_order, LoopBody *body, const void *args) {
    threads = (int)size_min(size_min(threads, MAX_THREADS), tasks);
    if (threads <= 1 || atomic_flag_test_and_set(&pool.in_use)) {
        body(&(Worker){.end = tasks, .loop = &(Loop){0}}, args);
        return;
    }
    threads = start_threads(threads);
    int count = in_order ? 1 : threads;
    int64_t claim = in_order ? 1 : ceil_div(tasks, (int64_t)count * CLAIMS_PER_SHARE);
    pool.loop = (Loop){body, args, count, claim, ++pool.loops * MAX_THREADS + threads - 1};
    for (int i = 0; i < count; i++) {
        atomic_store_explicit(&shares[i].next, tasks * i / count, memory_order_relaxed);
        shares[i].end = tasks * (i + 1) / count;
    }

    pool.ticket = pool.loop.ticket;
    for (int thread = 1; thread < threads; thread++) wake(thread);
    body(&(Worker){.loop = &pool.loop}, args);
    pool.ticket = 0;
    wait_until(all_have_left, 0, 0);
    atomic_flag_clear(&pool.in_use);
}

void parallel_for(int threads, int64_t tasks, LoopBody *body, const void *args) {
    run_loop(threads, tasks, false, body, args);
}

void parallel_for_in_order(int threads, int64_t tasks, LoopBody *body, const void *args) {
    run_loop(threads, tasks, true, body, args);
}

static pthread_mutex_t results = PTHREAD_MUTEX_INITIALIZER;

void workers_lock(void) {
    pthread_mutex_lock(&results);
}

void workers_unlock(void) {
    pthread_mutex_unlock(&results);
}
