/* A container's limits, read from made-up trees of /proc and /sys. */
#include "tests/support/cli_files.h"

#include <sched.h>
#include <stdlib.h>

#include "base/machine.h"

#define GROUPS "proc/self/cgroup"
#define MOUNT "sys/fs/cgroup/"

static int forget_thread_setting(void **state) {
    return unsetenv("OMP_NUM_THREADS");
}

static void without_a_quota_every_core_is_used(void **state) {
    cpu_set_t usable;
    assert_int_equal(sched_getaffinity(0, sizeof usable, &usable), 0);
    int cores = CPU_COUNT(&usable);
    assert_int_equal(machine_threads(".", 1), cores);
    put_text(GROUPS, "1:cpu:/job\n0::/job\n");
    put_text(MOUNT "job/cpu.max", "max 100000\n");
    put_text(MOUNT "cpu/job/cpu.cfs_quota_us", "-1\n");
    put_text(MOUNT "cpu/job/cpu.cfs_period_us", "100000\n");
    assert_int_equal(machine_core_quota("."), INT64_MAX);
    assert_int_equal(machine_threads(".", 4), cores);
    put_text(MOUNT "job/cpu.max", "999900000 100000\n");
    assert_int_equal(machine_threads(".", 1), cores);
}

static void version_2_gives_the_least_limit_on_the_way_up(void **state) {
    put_text(GROUPS, "0::/pod/box\n");
    put_text(MOUNT "pod/box/cpu.max", "1200000 100000\n");
    assert_int_equal(machine_core_quota("."), 12);
    put_text(MOUNT "pod/cpu.max", "375000 50000\n");
    assert_int_equal(machine_core_quota("."), 8);
    assert_int_equal(machine_threads(".", 5), 1);
    assert_int_equal(machine_threads(".", 9), 1);
    put_text(MOUNT "pod/box/memory.max", "max\n");
    put_text(MOUNT "pod/memory.max", "4096\n");
    assert_int_equal(machine_memory("."), 4096);
}

/* Docker shows the host's name for the group, and mounts that group as the top. */
static void version_1_is_found_among_other_controllers(void **state) {
    put_text(MOUNT "cpu/cpu.cfs_quota_us", "300000\n");
    put_text(MOUNT "cpu/cpu.cfs_period_us", "100000\n");
    put_text(MOUNT "memory/memory.limit_in_bytes", "8192\n");
    put_text(GROUPS, "5:cpuset:/a,cpu\n4:cpuacct:/a\nnonsense\n");
    assert_int_equal(machine_core_quota("."), INT64_MAX);
    put_text(GROUPS, "6:memory:/docker/1f\n5:cpuacct,cpu:/docker/1f\n0::/\n");
    assert_int_equal(machine_core_quota("."), 3);
    assert_int_equal(machine_memory("."), 8192);

    setenv("OMP_NUM_THREADS", "64", 1);
    int asked_for = machine_threads(".", 1);
    unsetenv("OMP_NUM_THREADS");
    assert_int_equal(asked_for, 64);
}

static void a_process_on_one_core_takes_one_thread(void **state) {
    cpu_set_t before, one = {0};
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    Outcome outcome = nibble("bench " SMALL "--device cpu --batch-size 1 --steps 1 --no-profile");
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
    expect_phrases(outcome.out, "cpu, 1 thread,");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(without_a_quota_every_core_is_used),
        cli_test(version_2_gives_the_least_limit_on_the_way_up),
        cli_test(version_1_is_found_among_other_controllers),
        cli_test(a_process_on_one_core_takes_one_thread),
    };
    return cmocka_run_group_tests(tests, forget_thread_setting, NULL);
}
