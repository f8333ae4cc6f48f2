/* The pool of base/threads.h. */
#include "tests/support/check.h"

#include <stdatomic.h>
#include <unistd.h>

#include "base/threads.h"

enum { MOST_TASKS = 300, MOST_THREADS = 9 };

static atomic_int times_done[MOST_TASKS], inside[MOST_THREADS], faults;

static void count_tasks(Worker *w, const void *threads) {
    if (w->thread >= *(const int *)threads || inside[w->thread]++ != 0) faults++;
    EACH_TASK(n, w) times_done[n]++;
    inside[w->thread]--;
}

/* Loops follow one another at once, so threads often arrive at one that has closed. */
static void every_task_is_done_once(void **state) {
    for (int round = 0; round < 20000; round++) {
        int threads = 1 + round % MOST_THREADS, tasks = round * 7 % MOST_TASKS;
        (round % 2 ? parallel_for : parallel_for_in_order)(threads, tasks, count_tasks, &threads);
        for (int n = 0; n < MOST_TASKS; n++)
            assert_int_equal(atomic_exchange(&times_done[n], 0), n < tasks);
    }
    assert_int_equal(faults, 0);
}

static atomic_int done, done_by_the_stalled;

/* The thread that gets task 0 stalls until the others have done all that they can. */
static void stall_once(Worker *w, const void *args) {
    bool has_stalled = false;
    EACH_TASK(n, w) {
        has_stalled |= n == 0;
        while (n == 0 && done < MOST_TASKS - (w->end - n)) usleep(100);
        done++;
        done_by_the_stalled += has_stalled;
    }
}

static void the_others_take_over_from_a_stalled_thread(void **state) {
    for (int round = 0; round < 3; round++) {
        usleep(2000); /* the pool falls asleep */
        done = done_by_the_stalled = 0;
        parallel_for(2, MOST_TASKS, stall_once, NULL);
        assert_int_equal(done, MOST_TASKS);
        assert_in_range(done_by_the_stalled, 1, MOST_TASKS / 10);
    }
}

static void count(Worker *w, const void *args) {
    EACH_TASK(n, w) done += (int)n;
}

static void count_in_inner_loops(Worker *w, const void *args) {
    EACH_TASK(n, w) parallel_for(3, n, count, NULL);
}

static void a_loop_may_hold_another(void **state) {
    done = 0;
    parallel_for(3, 10, count_in_inner_loops, NULL);
    assert_int_equal(done, 10 * 9 * 8 / 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_is_done_once),
        cmocka_unit_test(the_others_take_over_from_a_stalled_thread),
        cmocka_unit_test(a_loop_may_hold_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
