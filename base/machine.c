#include "base/machine.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/sizes.h"
#include "base/text.h"

double machine_seconds(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The positive number after `label` in one of the kernel's files, or `fallback`. */
static int64_t read_number(const char *path, const char *label, int64_t fallback) {
    FILE *file = fopen(path, "re");
    if (!file) return fallback;
    int64_t number = 0;
    for (char line[256]; number <= 0 && fgets(line, sizeof line, file);)
        if (starts_with(line, label)) number = strtoll(line + strlen(label), NULL, 10);
    fclose(file);
    return number > 0 ? number : fallback;
}

/* The least limit of a control group and of those above it. `group` is used up. */
static int64_t group_limit(const char *root, char *group, const char *file, int64_t bytes) {
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        char path[2 * PATH_MAX];
        *end = '\0';
        snprintf(path, sizeof path, "%s%s/%s", root, group, file);
        bytes = size_min(bytes, read_number(path, "", bytes));
    }
    return bytes;
}

int64_t machine_memory(void) {
    long pages = sysconf(_SC_PHYS_PAGES), page_size = sysconf(_SC_PAGESIZE);
    int64_t bytes = pages > 0 && page_size > 0 ? size_mul(pages, page_size) : INT64_C(1) << 60;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups) return bytes;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
        char *version_1 = strstr(line, ":memory:");
        if (version_1)
            bytes = group_limit("/sys/fs/cgroup/memory", version_1 + strlen(":memory:"),
                                "memory.limit_in_bytes", bytes);
        else if (starts_with(line, "0::"))
            bytes = group_limit("/sys/fs/cgroup", line + strlen("0::"), "memory.max", bytes);
    }
    fclose(groups);
    return bytes;
}

int64_t machine_peak_memory(void) {
    /* getrusage is the second choice: it also counts the program that started this one. */
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return 1024 * read_number("/proc/self/status", "VmHWM:", usage.ru_maxrss);
}
