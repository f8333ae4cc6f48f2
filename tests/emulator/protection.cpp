/* Pages that fault when touched at the wrong time, and the message when they do.
 *
 * A protection key opens and closes device memory for one thread alone, and without a system call.
 * Where there are no keys, mprotect does it for all threads. That takes time for each page, so
 * large mappings are made of huge pages. */
#include "tests/emulator/emulator.h"

#include <signal.h>
#include <sys/mman.h>

#include <map>

struct Pages {
    int64_t bytes;
    const char *what;
    bool on_device, retired;
};

static std::map<char *, Pages> mapped;
static struct sigaction earlier_handler;

static void on_fault(int, siginfo_t *info, void *) {
    char *address = (char *)info->si_addr;
    for (const auto &[start, pages] : mapped) {
        if (address < start - PAGE || address >= start + pages.bytes + PAGE) continue;
        require(address >= start && address < start + pages.bytes, "access outside %s", pages.what);
        require(!pages.retired, "access to %s that has been freed", pages.what);
        broken("the host touched device memory");
    }
    require(running_thread().empty(), "access to the illegal address %p", address);
    sigaction(SIGSEGV, &earlier_handler,
              NULL); /* not ours: the access is retried, and goes there */
}

/* Test libraries replace the handler as they go, so this is done again for each mapping. */
static void catch_faults() {
    static char spare_stack[256 << 10]; /* the fault may be a stack's overflow */
    stack_t stack, spare = {spare_stack, 0, sizeof spare_stack};
    if (sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_DISABLE) sigaltstack(&spare, NULL);
    struct sigaction ours = {}, theirs;
    ours.sa_sigaction = on_fault;
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
    require(sigaction(SIGSEGV, &ours, &theirs) == 0, "cannot catch faults");
    if (theirs.sa_sigaction != on_fault) earlier_handler = theirs;
}

static void set_access(char *start, int64_t bytes, bool allowed) {
    require(mprotect(start, bytes, allowed ? PROT_READ | PROT_WRITE : PROT_NONE) == 0,
            "cannot protect %ld bytes", bytes);
}

char *map_guarded(int64_t bytes, const char *what, bool usable) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    int64_t alignment = bytes % HUGE_PAGE == 0 ? HUGE_PAGE : PAGE;
    char *guard = (char *)mmap(NULL, bytes + 2 * PAGE + alignment, PROT_NONE, flags, -1, 0);
    if (guard == MAP_FAILED) return NULL;
    char *start = guard + PAGE + (-(uintptr_t)(guard + PAGE) & (alignment - 1));
    if (alignment == HUGE_PAGE) madvise(start, bytes, MADV_HUGEPAGE); /* only advice */
    set_access(start, bytes, usable);
    mapped[start] = {bytes, what};
    catch_faults();
    return start;
}

/* Since the addresses stay taken, the gaps that AddressSanitizer was shown there can stay too. */
void retire_pages(char *start) {
    Pages &pages = mapped.at(start);
    pages.retired = true;
    set_access(start, pages.bytes, false);
    madvise(start, pages.bytes, MADV_DONTNEED); /* if it fails, the memory is only kept longer */
}

/* Negative if there is none. Other threads start with every key but the default one closed. */
static int device_key() {
    static const int key = settings().no_keys ? -1 : pkey_alloc(0, PKEY_DISABLE_ACCESS);
    return key;
}

void protect_from_host(char *start) {
    Pages &pages = mapped.at(start);
    pages.on_device = true;
    if (device_key() < 0) return set_access(start, pages.bytes, false);
    require(pkey_mprotect(start, pages.bytes, PROT_READ | PROT_WRITE, device_key()) == 0,
            "cannot give a protection key to %ld bytes", pages.bytes);
}

void set_device_open(bool is_open) {
    if (device_key() >= 0) {
        require(pkey_set(device_key(), is_open ? 0 : PKEY_DISABLE_ACCESS) == 0, "cannot set a key");
        return;
    }
    for (const auto &[start, pages] : mapped)
        if (pages.on_device && !pages.retired) set_access(start, pages.bytes, is_open);
}
