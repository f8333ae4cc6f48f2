/* The counter-based generator, and the data order that is built on it.
 * Every bound is five standard deviations of its statistic. */
#include "tests/support/check.h"

#include "data/dataset.h"
#include "kernels/kernels.h"

enum { DRAWS = 1 << 18 };

/* Saved runs depend on these: a change would alter every resumed run's data and rounding. */
static void the_streams_are_pinned(void **state) {
    assert_int_equal(random_fold(0, 0), 0xe220a8397b1dcdafu); /* SplitMix64's first output */
    RandomKey key = random_fold_name(random_key(1, RANDOM_ROUNDING), "a");
    assert_int_equal(random_bits(key, UINT64_C(5) << 32), 0xe1ed7f74);
    assert_int_equal(dataset_shuffled(&(Dataset){.tokens = 1000001, .length = 1}, 1, 2000003),
                     936030);
}

static void normal_numbers_have_the_right_moments(void **state) {
    double mean = 0, variance = 0, beyond_two = 0;
    for (uint64_t i = 0; i < DRAWS; i++) {
        double x = random_normal(random_key(0, RANDOM_WEIGHTS), i);
        mean += x / DRAWS, variance += x * x / DRAWS, beyond_two += (fabs(x) > 2) / (double)DRAWS;
    }
    assert_true(fabs(mean) < 5 / sqrt(DRAWS) && fabs(variance - 1) < 5 * sqrt(2. / DRAWS));
    assert_true(fabs(beyond_two - 0.0446) <
                5 * sqrt(0.0446 / DRAWS)); /* a true normal has 0.0455 */
}

/* Neighbours in index, in step and in the index's upper half must agree on each bit half
 * the time. */
static void related_streams_are_unrelated(void **state) {
    RandomKey key = random_key(0, RANDOM_DROPOUT), a = random_fold(key, 1), b = random_fold(key, 2);
    for (int relation = 0; relation < 3; relation++) {
        int agreed[32] = {0};
        for (uint64_t i = 0; i < DRAWS; i++) {
            uint64_t other = relation == 0 ? i + 1 : relation == 1 ? i + (UINT64_C(1) << 32) : i;
            uint32_t same = ~(random_bits(a, i) ^ random_bits(relation == 2 ? b : a, other));
            for (int bit = 0; bit < 32; bit++) agreed[bit] += (int)(same >> bit & 1);
        }
        for (int bit = 0; bit < 32; bit++)
            assert_true(fabs(agreed[bit] - DRAWS / 2.) < 2.5 * sqrt(DRAWS));
    }
}

static void dropout_drops_its_share_and_keeps_the_mean(void **state) {
    double dropped = 0, mean = 0, deviation = sqrt(0.1 * 0.9 / DRAWS);
    for (uint64_t i = 0; i < DRAWS; i++) {
        float factor = dropout_factor((Dropout){0.1f, 9}, i);
        dropped += (factor == 0) / (double)DRAWS, mean += factor / (double)DRAWS;
    }
    assert_true(fabs(dropped - 0.1) < 5 * deviation && fabs(mean - 1) < 5 * deviation / 0.9);
}

static void each_epoch_visits_every_sample_once_in_a_new_order(void **state) {
    static const int64_t counts[] = {1, 2, 3, 16, 17, 1000, 4097};
    for (int64_t c = 0; c < COUNT(counts); c++) {
        int64_t n = counts[c], in_the_same_place = 0;
        Dataset data = {.tokens = 8 * n + 5, .length = 8};
        int visits[4097] = {0};
        for (int64_t position = 0; position < 3 * n; position++) {
            int64_t sample = dataset_shuffled(&data, 0, position);
            assert_in_range(sample, 0, n - 1);
            assert_int_equal(visits[sample]++, position / n);
            in_the_same_place += sample == dataset_shuffled(&data, 0, position + n);
            in_the_same_place += sample == dataset_shuffled(&data, 1, position);
        }
        assert_true(in_the_same_place < 6 + 5 * sqrt(6)); /* two random orders share one place */
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_streams_are_pinned),
        cmocka_unit_test(normal_numbers_have_the_right_moments),
        cmocka_unit_test(related_streams_are_unrelated),
        cmocka_unit_test(dropout_drops_its_share_and_keeps_the_mean),
        cmocka_unit_test(each_epoch_visits_every_sample_once_in_a_new_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
