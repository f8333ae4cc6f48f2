/* How evenly kernels/cpu/partition.h deals out the benchmarks' steps, by counting. */
#include "tests/support/check.h"

#include "kernels/cpu/partition.h"

enum { MOST_THREADS = 64, HEAD_SIZE = 64 };

typedef struct {
    const char *name;
    int64_t batch, length, heads, kv_heads, hidden;
    bool bidirectional;
} Step;

static const Step STEPS[] = {
    {"GPT-2, 4 x 64", 4, 64, 12, 12, 3072},
    {"GPT-2, 1 x 1024", 1, 1024, 12, 12, 3072},
    {"4 layers, 8 x 256", 8, 256, 4, 4, 1024},
    {"SmolLM2, 2 x 256", 2, 256, 9, 3, 1536},
    {"ViT-Base, 8 x 197", 8, 197, 12, 12, 3072, true},
};

static Attention attention_of(const Step *step) {
    int64_t tokens = step->batch * step->length;
    return (Attention){.q = tensor_make(NULL, DTYPE_F32, tokens, step->heads * HEAD_SIZE),
                       .k = tensor_make(NULL, DTYPE_F32, tokens, step->kv_heads * HEAD_SIZE),
                       .batch = step->batch,
                       .heads = step->heads,
                       .mask = {step->bidirectional}};
}

/* The pairs of a query and a key that it sees, times the matmuls made of each. */
static int64_t work_of(const Attention *op, bool backward, AttentionTask task) {
    int64_t pairs = 0;
    for (int64_t i = task.queries.first; i < task.queries.first + task.queries.count; i++) {
        int64_t seen = mask_keys(attention_mask(op, 0), (int32_t)i, 1).end - task.keys.first;
        pairs += size_max(size_min(seen, task.keys.count), 0);
    }
    return task.heads.count * pairs * (1 + backward + task.for_queries + 2 * task.for_keys);
}

/* One thread's work over that of the busiest, if each task goes to the first thread that is free.
 */
static double attention_gain(const Attention *op, bool backward, int threads) {
    AttentionPlan plan = attention_plan(op, backward, threads),
                  alone = attention_plan(op, backward, 1);
    int64_t work[MOST_THREADS] = {0}, most = 0;
    for (int64_t n = 0; n < plan.tasks; n++) {
        int first = 0;
        for (int t = 1; t < threads; t++) first = work[t] < work[first] ? t : first;
        work[first] += work_of(op, backward, attention_task(&plan, n));
        most = size_max(most, work[first]);
    }
    return (double)(alone.tasks * work_of(op, backward, attention_task(&alone, 0))) / (double)most;
}

/* Whole units can leave the threads half idle: one more than a round takes two. Cutting is left
 * undone only if two thirds have a unit, and pieces that cost 7/5 must still fill half. */
static void attention_keeps_half_of_the_threads_busy(void **state) {
    for (const Step *step = STEPS; step < STEPS + COUNT(STEPS); step++) {
        Attention op = attention_of(step);
        for (int backward = 0; backward < 2; backward++) {
            assert_int_equal(attention_plan(&op, backward, 2).cut, 0);
            for (int threads = 1; threads <= MOST_THREADS; threads++) {
                double gain = attention_gain(&op, backward, threads);
                expect(gain >= threads / 2.0, "%s: %d threads gain %.1f", step->name, threads,
                       gain);
            }
            print_message("%s, attention %s: %d tasks, gain %.1f\n", step->name,
                          backward ? "backward" : "forward",
                          (int)attention_plan(&op, backward, MOST_THREADS).tasks,
                          attention_gain(&op, backward, MOST_THREADS));
        }
    }
}

static double matmul_gain(int64_t M, int64_t N, int64_t tile_cols, int threads) {
    int64_t total = 0, most = 0;
    for (int thread = 0; thread < threads; thread++) {
        Rectangle share = matmul_share(M, N, tile_cols, threads, thread);
        total += share.rows.count * share.cols.count;
        most = size_max(most, share.rows.count * share.cols.count);
    }
    assert_int_equal(total, M * N);
    return (double)total / (double)most;
}

/* The least gain among a block's matmuls and their weights' gradients. */
static double least_matmul_gain(const Step *step, int64_t tile_cols, int threads) {
    int64_t C = step->heads * HEAD_SIZE, tokens = step->batch * step->length;
    int64_t widths[] = {C, C + 2 * step->kv_heads * HEAD_SIZE, step->hidden};
    double least = threads;
    for (int64_t i = 0; i < COUNT(widths); i++) {
        least = fmin(least, matmul_gain(tokens, widths[i], tile_cols, threads));
        least = fmin(least, matmul_gain(C, widths[i], tile_cols, threads));
        least = fmin(least, matmul_gain(widths[i], C, tile_cols, threads));
    }
    return least;
}

static void matmuls_keep_half_of_the_threads_busy(void **state) {
    for (const Step *step = STEPS; step < STEPS + COUNT(STEPS); step++) {
        for (int threads = 1; threads <= MOST_THREADS; threads++) {
            double gain =
                fmin(least_matmul_gain(step, 16, threads), least_matmul_gain(step, 64, threads));
            expect(gain >= threads / 2.0, "%s: %d threads gain %.1f", step->name, threads, gain);
        }
        print_message("%s, matmul: gain %.1f, and %.1f of 61\n", step->name,
                      least_matmul_gain(step, 16, MOST_THREADS), least_matmul_gain(step, 16, 61));
    }
}

static void sums_have_a_task_for_every_thread(void **state) {
    for (const Step *step = STEPS; step < STEPS + COUNT(STEPS); step++) {
        int64_t tokens = step->batch * step->length, C = step->heads * HEAD_SIZE;
        int tasks = (int)(group_count(tokens) * ceil_div(C, SUM_COLS));
        assert_true(tasks >= MOST_THREADS);
        print_message("%s, sums down the rows: %d tasks\n", step->name, tasks);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_keeps_half_of_the_threads_busy),
        cmocka_unit_test(matmuls_keep_half_of_the_threads_busy),
        cmocka_unit_test(sums_have_a_task_for_every_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
