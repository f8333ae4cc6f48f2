#include "base/machine.h"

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

int64_t machine_memory(void) {
    long pages = sysconf(_SC_PHYS_PAGES), page_size = sysconf(_SC_PAGESIZE);
    int64_t bytes = pages > 0 && page_size > 0 ? size_mul(pages, page_size) : INT64_C(1) << 60;
    bytes = size_min(bytes, read_number("/sys/fs/cgroup/memory.max", "", bytes));
    return size_min(bytes, read_number("/sys/fs/cgroup/memory/memory.limit_in_bytes", "", bytes));
}

int64_t machine_peak_memory(void) {
    /* getrusage is the second choice: it also counts the program that started this one. */
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return 1024 * read_number("/proc/self/status", "VmHWM:", usage.ru_maxrss);
}
