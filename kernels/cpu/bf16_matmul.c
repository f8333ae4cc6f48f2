/* matmul.h compiled again for the processor's bf16 instructions, with operands packed in pairs
 * (pack.h). This matmul is all that distinguishes a bf16 kernel set from its parent. */
#pragma GCC diagnostic ignored "-Wunused-function"
#define TERMS_PER_WORD 2

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/matmul.h"

void bf16_matmul(Stream *s, const Matmul *op) {
    matmul(s, op);
}
