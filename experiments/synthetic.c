/* The real optimizer on made-up gradients: `synthetic TASK --steps N [train's options]` prints one
 * number. scripts/reproduce compares each format's number with fp32's. */
#include "tests/support/rig.h"

#include <stdarg.h>
#include <stdlib.h>

#include "kernels/reference/reference.h"
#include "train/config/config.h"

enum { SIDE = 64, ELEMENTS = SIDE * SIDE, UNKNOWNS = 16 };

static Config config;
static Rig rig;

static double weight(int64_t i) {
    return element(tensor_flat(rig.params.all[0]->master), 0, i);
}

/* In the first three tasks a random half of a matrix is measured, and the other half has gradients
 * of about 1, which hold each block's scale. No product of rows and columns fits that pattern. */
static bool is_measured(int64_t i) {
    return random_bits(1, (uint64_t)i) & 1;
}

/* A v that cannot fall far below its neighbours' holds these weights still. */
static double small(int64_t step, int64_t i) {
    return is_measured(i) ? 1e-3 : 1;
}

/* An m that rounds back to its code moves these weights for ever. */
static double once(int64_t step, int64_t i) {
    return is_measured(i) ? step == 1 : 1;
}

/* Noisy, and a tenth as large from midway. A v that is stuck on its code never learns of that. */
static double shrinking(int64_t step, int64_t i) {
    double size = is_measured(i) && step > config.steps / 2 ? 0.1 : 1;
    return size * 2 * random_uniform(random_fold(2, (uint64_t)step), (uint64_t)i);
}

/* The measured weights' mean movement in the last `fraction` of the steps, in learning rates. */
static double movement(GradientAt *gradient_at, double fraction) {
    for (int64_t step = 1; step <= config.steps; step++) {
        bool counts = (double)step > (1 - fraction) * (double)config.steps;
        rig_step(&rig, gradient_at, step, counts ? config.lr : 0);
    }
    double sum = 0, count = 0;
    for (int64_t i = 0; i < ELEMENTS; i++)
        sum -= is_measured(i) * weight(i), count += is_measured(i);
    return sum / count / config.lr;
}

/* Least squares, one sample to a step: y = x . solution + noise, with x standard normal. */
static const double NOISE = 0.5;
static double residual; /* x . weights - y */

static double solution(int64_t i) {
    return 2 * random_uniform(3, (uint64_t)i) - 1;
}

static double input(int64_t step, int64_t i) {
    return random_normal(random_fold(4, (uint64_t)step), (uint64_t)i);
}

static double of_least_squares(int64_t step, int64_t i) {
    return residual * input(step, i);
}

/* The expected squared error at the end, after a learning rate that falls linearly to 0. */
static double least_squares(void) {
    for (int64_t step = 1; step <= config.steps; step++) {
        residual = NOISE * random_normal(5, (uint64_t)step);
        for (int i = 0; i < UNKNOWNS; i++) residual += input(step, i) * (weight(i) - solution(i));
        double left = 1 - (double)(step - 1) / (double)config.steps;
        rig_step(&rig, of_least_squares, step, config.lr * left);
    }
    double error = NOISE * NOISE;
    for (int i = 0; i < UNKNOWNS; i++) error += pow(weight(i) - solution(i), 2);
    return error;
}

static void start(int64_t rows, int64_t elements) {
    Setup setup = {.sizes = {elements},
                   .rows = {rows},
                   .precision = config_precision(&config),
                   .settings = config_optimizer(&config),
                   .threads = 1};
    setup.settings.weight_decay = setup.settings.max_norm = 0;
    rig_start(&rig, &setup);
}

static bool run(double *result, const char *task, Error *err) {
    bool solves = text_is(task, "least-squares");
    start(solves ? 1 : SIDE, solves ? UNKNOWNS : ELEMENTS);
    if (solves) return *result = least_squares(), true;
    if (text_is(task, "small")) return *result = movement(small, 0.1), true;
    if (text_is(task, "once")) return *result = movement(once, 1), true;
    if (text_is(task, "shrinking")) return *result = movement(shrinking, 0.1), true;
    return fail(err, "the task is small, once, shrinking or least-squares, not '%s'", task);
}

/* The rig reports failures through these two. */
Error test_error;

void fail_test(const char *file, int line, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Error err;
    ModelMetadata unused = metadata_for_shape(preset_shape(&PRESETS[0], 1, 1, 1));
    double result = 0;
    bool ok = (argc > 1 || fail(&err, "usage: synthetic TASK --steps N [train's options]")) &&
              config_start(&config, TRAIN, &arena, &err) &&
              config_read_arguments(&config, &(Arguments){argc - 2, argv + 2}, &arena, &err) &&
              config_settle(&config, &unused, &(Device){.is_host = true}, &err) &&
              ((config.steps != AUTO && config.lr > 0) || fail(&err, "give --steps and --lr")) &&
              run(&result, argv[1], &err);
    arena_free(&rig.arena);
    arena_free(&arena);
    if (!ok) notice("synthetic: %s", err.message);
    /* awk would read `nan` as 0. */
    return ok && printf("%.9g\n", isfinite(result) ? result : 1e9) > 0 ? EXIT_SUCCESS
                                                                       : EXIT_FAILURE;
}
