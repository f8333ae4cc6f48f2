#include "base/machine.h"

#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/sanitizer.h"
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

/* Reads a limit from one cgroup's folder; INT64_MAX if the cgroup sets none. */
typedef int64_t ReadLimit(const char *folder, int version);

static int64_t number_in(const char *folder, const char *file, int64_t fallback) {
    char path[3 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, file);
    return read_number(path, "", fallback);
}

static int64_t memory_limit(const char *folder, int version) {
    return number_in(folder, version == 1 ? "memory.limit_in_bytes" : "memory.max", INT64_MAX);
}

/* A quota is the CPU time allowed in each period. cgroup v2 has both numbers on one line. */
static int64_t core_limit(const char *folder, int version) {
    int64_t quota = number_in(folder, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", 0);
    char path[3 * PATH_MAX], before[32] = "";
    snprintf(path, sizeof path, "%s/%s", folder, version == 1 ? "cpu.cfs_period_us" : "cpu.max");
    if (version == 2) snprintf(before, sizeof before, "%lld ", (long long)quota);
    int64_t period = read_number(path, before, 0);
    return quota > 0 && period > 0 ? ceil_div(quota, period) : INT64_MAX;
}

/* A line of /proc/self/cgroup is "0::GROUP" in cgroup v2, and "N:CONTROLLER,...:GROUP" in v1.
 * Returns the version, or 0 if the line is for other controllers. */
static int version_of_line(const char *line, const char *controller) {
    if (starts_with(line, "0::")) return 2;
    for (const char *at = strchr(line, ':'); at;) {
        size_t length = strcspn(++at, ",:");
        if (length == strlen(controller) && starts_with(at, controller)) return 1;
        at = at[length] == ',' ? at + length : NULL;
    }
    return 0;
}

/* The smallest limit of this process's cgroups and their ancestors. A container may see only its
 * own cgroup, as the root. */
static int64_t group_limit(const char *root, const char *controller, ReadLimit *read_limit) {
    char folder[2 * PATH_MAX];
    int64_t least = INT64_MAX;
    snprintf(folder, sizeof folder, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(folder, "re");
    if (!groups) return least;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
        int version = version_of_line(line, controller);
        char *group = strchr(line, '/');
        if (!version || !group) continue;
        for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
            *end = '\0';
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root,
                     version == 1 ? controller : "", group);
            least = size_min(least, read_limit(folder, version));
        }
    }
    fclose(groups);
    return least;
}

int64_t machine_memory(const char *root) {
    long pages = sysconf(_SC_PHYS_PAGES), page_size = sysconf(_SC_PAGESIZE);
    int64_t bytes = pages > 0 && page_size > 0 ? size_mul(pages, page_size) : INT64_C(1) << 60;
    return size_min(bytes, group_limit(root, "memory", memory_limit));
}

int64_t machine_core_quota(const char *root) {
    return group_limit(root, "cpu", core_limit);
}

/* With more threads than the quota allows, the kernel would throttle them all. */
int machine_threads(const char *root, int processes) {
    const char *setting = machine_setting("OMP_NUM_THREADS");
    int64_t threads = setting ? strtoll(setting, NULL, 10) : 0;
    if (threads <= 0) {
        cpu_set_t usable;
        bool has_set = sched_getaffinity(0, sizeof usable, &usable) == 0;
        int64_t cores = has_set ? CPU_COUNT(&usable) : sysconf(_SC_NPROCESSORS_ONLN);
        threads = size_min(cores, machine_core_quota(root) / processes);
    }
    return (int)size_max(1, size_min(threads, MAX_THREADS));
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

void *machine_pages(int64_t bytes, Arena *arena, Error *err) {
    Mapping *mapping = arena_array(arena, 1, sizeof *mapping, err);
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
    /* Huge pages save a TLB miss at each row of a matrix's column. This is only advice. */
    madvise(mapping->data, mapping->bytes, MADV_HUGEPAGE);
#endif
    return arena_adopt(arena, unmap, mapping, err) ? mapping->data : NULL;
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
