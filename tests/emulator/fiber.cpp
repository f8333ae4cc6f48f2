#include "tests/emulator/fiber.h"

#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <deque>

#include "tests/emulator/emulator.h"

#if defined(__x86_64__) && !defined(PORTABLE_FIBERS)
#define OWN_SWITCH 1
#endif

/* Null unless AddressSanitizer is linked, which must be told of each change of stack. */
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

enum { STACK_BYTES = 256 << 10 };

struct Fiber {
    void (*body)();
    const void *stack;
    size_t stack_bytes;
#ifdef OWN_SWITCH
    void *top;
#else
    ucontext_t context;
#endif
};

static Fiber host, *leaving, *entering;

static void arrive(void *fake_stack) {
    if (__sanitizer_finish_switch_fiber) /* this is also how the host's stack becomes known */
        __sanitizer_finish_switch_fiber(fake_stack, &leaving->stack, &leaving->stack_bytes);
}

static void start() {
    arrive(NULL);
    entering->body();
}

#ifdef OWN_SWITCH

/* swapcontext makes a system call for the signal mask. This saves only what a callee must. */
extern "C" void switch_stack(void **save_top, void *new_top);
asm(R"(
    .pushsection .text
    .type switch_stack, @function
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .size switch_stack, . - switch_stack
    .popsection
)");

/* Six registers, the address to return to, and a null one that ends backtraces. */
static void prepare(Fiber *fiber, size_t usable_bytes) {
    void **top = (void **)((char *)fiber->stack + usable_bytes) - 8;
    top[6] = (void *)start;
    fiber->top = top;
}

static void swap(Fiber *from, Fiber *to) {
    switch_stack(&from->top, to->top);
}

#else

static void prepare(Fiber *fiber, size_t usable_bytes) {
    require(getcontext(&fiber->context) == 0, "getcontext failed");
    fiber->context.uc_stack.ss_sp = (void *)fiber->stack;
    fiber->context.uc_stack.ss_size = usable_bytes;
    makecontext(&fiber->context, start, 0);
}

static void swap(Fiber *from, Fiber *to) {
    require(swapcontext(&from->context, &to->context) == 0, "swapcontext failed");
}

#endif

Fiber *fiber_of_host() {
    return &host;
}

Fiber *fiber_create(void (*body)()) {
    static std::deque<Fiber> fibers;
    char *stack = map_guarded(STACK_BYTES, "a thread's stack");
    require(stack, "no memory for a thread's stack");
    fibers.push_back({body, stack, STACK_BYTES});
    /* Staggered, or the tops of all the stacks would compete for the same cache sets. */
    prepare(&fibers.back(), STACK_BYTES - fibers.size() % 64 * 704);
    return &fibers.back();
}

void fiber_switch(Fiber *from, Fiber *to) {
    void *fake_stack = NULL;
    leaving = from, entering = to;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_bytes);
    swap(from, to);
    arrive(fake_stack);
}
