#include "kernels/selftest/selftest.h"

#include <fnmatch.h>
#include <stdio.h>

#include "kernels/cpu/cpu.h"
#include "kernels/selftest/checks.h"

typedef struct {
    const char *name;
    void (*run)(Bench *b);
    int variant;
} Check;

static const Check CHECKS[] = {
    {"convert", check_convert},
    {"fill_normal", check_fill_normal},
    {"add_sum", check_add_sum},
    {"sum_rows", check_sum_rows},
    {"embedding_forward", check_embedding_forward},
    {"embedding_backward", check_embedding_backward},
    {"layernorm", check_norm, LAYER_NORM},
{"rmsnorm", check_norm, RMS_NORM},
{"gelu", check_activation, GELU_TANH},
{"exact gelu", check_activation, GELU_EXACT},
{"silu", check_activation, SILU},
{"rotate", check_rotate},
    {"dropout", check_dropout},
    {"cross_entropy", check_cross_entropy},
    {"attention", check_attention},
    {"adam_update", check_adam_update},
};

static bool passes(Bench *b, Check check, DType dtype) {
    if (setjmp(b->on_failure)) return false;
    b->dtype = dtype;
    b->variant = check.variant;
    b->key = random_fold_name(dtype, check.name); /* the same data, whichever checks came before */
    for (Layout layout = LAYOUT_RAGGED; layout <= LAYOUT_16; layout++) {
        b->layout = layout;
        check.run(b);
        bench_end_case(b);
    }
    return true;
}

static void run_check(Bench *b, const Selftest *test, Check check) {
    for (DType dtype = DTYPE_F32; dtype <= DTYPE_BF16; dtype++) {
        char name[80];
        snprintf(name, sizeof name, "%s, %s", check.name, DTYPES[dtype].name);
        if (test->only && fnmatch(test->only, name, 0) != 0) continue;
        test->report(test->listener, name, passes(b, check, dtype) ? NULL : b->problem.message);
    }
}

bool selftest_kernels(const Selftest *test, Error *err) {
    Pool pool = {0};
    Device *reference = cpu_open("reference", 1, &pool, err);
    Bench *b = reference ? bench_open(reference, test->runs, &pool, err) : NULL;
    if (b) {
        for (int64_t i = 0; i < COUNT(CHECKS); i++) run_check(b, test, CHECKS[i]);
        for (int form = 0; form < MATMUL_FORMS; form++)
            run_check(b, test, (Check){show_matmul_form(form).text, check_matmul_form, form});
        if (test->full_size)
            run_check(b, test, (Check){"matmul at full size", check_matmul_at_full_size});
    }
    pool_free(&pool);
    return b != NULL;
}
