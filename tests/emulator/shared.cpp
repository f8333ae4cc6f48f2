/* A block's shared memory, and the asynchronous copies into it. */
#include "tests/emulator/emulator.h"
#include "tests/emulator/kernel.h"

#include <sanitizer/asan_interface.h>
#include <string.h>

#include <vector>

#include "base/sizes.h"

enum { CAPACITY = 256 << 10, CHUNK = 16 };

static char *start;
static int64_t size;

struct Copy {
    void *to;
    const void *from; /* null for zeros */
    int64_t group;
};

struct Copies {
    std::vector<Copy> unfinished;
    int64_t groups; /* committed so far */
};

static std::vector<Copies> copies; /* by thread; empty until a block starts one */

/* It ends as near to a guard page as its alignment allows. */
void emulator::shared_resize(int64_t bytes) {
    static char *const pages = map_guarded(CAPACITY, "shared memory");
    require(pages, "no space for shared memory");
    if (!start) ASAN_POISON_MEMORY_REGION(pages, CAPACITY);
    if (start) ASAN_POISON_MEMORY_REGION(start, round_up(size, CHUNK));
    start = pages + CAPACITY - round_up(bytes, CHUNK);
    size = bytes;
    ASAN_UNPOISON_MEMORY_REGION(start, size);
}

void emulator::shared_reset() {
    memset(start, NAN_BYTE, size);
    copies.clear();
}

void *emulator::shared_memory() {
    return start;
}

void emulator::check_shared(const void *sixteen_bytes, const char *what, Site site) {
    require(sixteen_bytes >= start && (const char *)sixteen_bytes + CHUNK <= start + size,
            "%s at %s:%d reaches outside shared memory", what, site.file, site.line);
    require(is_aligned(sixteen_bytes, CHUNK), "%s at %s:%d is misaligned in shared memory", what,
            site.file, site.line);
}

static Copies &own_copies() {
    copies.resize(blockDim.x * blockDim.y * blockDim.z);
    return copies[emulator::thread_number()];
}

/* The data may land at any time up to the wait. So the old contents go now, and the new
 * come then. */
void emulator::copy_async(void *to, const void *from, bool wanted, Site site) {
    check_shared(to, "cp.async", site);
    require(!wanted || space_of(from, CHUNK, "the source of a cp.async") != PAGEABLE,
            "cp.async at %s:%d reads from outside global memory", site.file, site.line);
    require(is_aligned(from, CHUNK), "cp.async at %s:%d is misaligned in global memory", site.file,
            site.line);
    memset(to, NAN_BYTE, CHUNK);
    Copies &own = own_copies();
    own.unfinished.push_back({to, wanted ? from : NULL, own.groups});
}

void emulator::copy_commit() {
    own_copies().groups++;
}

void emulator::copy_wait(int pending_groups) {
    static const char ZEROS[CHUNK] = {};
    Copies &own = own_copies();
    auto copy = own.unfinished.begin();
    for (; copy != own.unfinished.end() && copy->group < own.groups - pending_groups; ++copy)
        memcpy(copy->to, copy->from ? copy->from : ZEROS, CHUNK);
    own.unfinished.erase(own.unfinished.begin(), copy);
}
