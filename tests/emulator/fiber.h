/* tests/emulator/fiber.h: stacks on which a kernel's threads can wait for one another. */
#pragma once

struct Fiber;

Fiber *fiber_of_host();              /* the stack on which the program called the runtime */
Fiber *fiber_create(void (*body)()); /* `body` never returns, and the fiber is never freed */
void fiber_switch(Fiber *from, Fiber *to);
