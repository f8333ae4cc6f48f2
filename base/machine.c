#include "base/machine.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/sizes.h"
#include "base/text.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#endif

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

typedef struct {
    void *data;
    size_t bytes;
} Mapping;

static void unmap(void *object) {
    const Mapping *mapping = object;
    ASAN_UNPOISON_MEMORY_REGION(mapping->data, mapping->bytes);
    munmap(mapping->data, mapping->bytes);
}

void *machine_pages(int64_t bytes, Pool *pool, Error *err) {
    Mapping *mapping = pool_array(pool, 1, sizeof *mapping, err);
    if (!mapping) return NULL;
    mapping->bytes = (size_t)bytes;
    mapping->data =
        mmap(NULL, mapping->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping->data == MAP_FAILED) {
        error_set(err, ERROR_SYSTEM, "cannot allocate %s (see `nibble plan`)",
                  show_bytes(bytes).text);
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    /* A walk down a matrix's column meets a new small page at every row. Only advice: may fail. */
    madvise(mapping->data, mapping->bytes, MADV_HUGEPAGE);
#endif
    return pool_adopt(pool, unmap, mapping, err) ? mapping->data : NULL;
}

const char *machine_setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool machine_function(void *slot, void *library, const char *name) {
    void *address = dlsym(library, name);
    memcpy(slot, &address, sizeof address);
    return address != NULL;
}
