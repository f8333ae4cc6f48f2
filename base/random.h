/* base/random.h: random numbers without a generator state, as in JAX.
 *
 * A key names a stream of numbers, and any element of the stream is a hash of the key and the
 * element's index:
 *
 *     RandomKey key = random_key(seed, RANDOM_DROPOUT);
 *     key = random_fold(key, step);          // a separate stream for each step
 *     double u = random_uniform(key, index); // the same whoever asks, in any order
 *
 * So results do not depend on the number of threads, on how a batch is split, or on whether the
 * run was resumed, and a checkpoint has no RNG state to save. */
#pragma once

#include "base/dtype.h"

typedef uint64_t RandomKey;

/* Saved runs depend on these values: only ever add to the end. */
typedef enum {
    RANDOM_WEIGHTS,
    RANDOM_ROUNDING,
    RANDOM_DROPOUT,
    RANDOM_DATA_ORDER,
    RANDOM_SAMPLING,
    RANDOM_AUGMENTATION,
} RandomPurpose;

/* Derives a new, independent key from `key` and `label`. The mixing is SplitMix64's (Steele, Lea
 * and Flood, 2014). */
ELEMENTWISE RandomKey random_fold(RandomKey key, uint64_t label) {
    uint64_t x = key + (label + 1) * 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

ELEMENTWISE RandomKey random_key(int64_t seed, RandomPurpose purpose) {
    return random_fold(random_fold(0, (uint64_t)seed), purpose);
}

static inline RandomKey random_fold_name(RandomKey key, const char *name) {
    for (; *name; name++) key = random_fold(key, (unsigned char)*name);
    return key;
}

/* A bijection in which every input bit reaches every output bit (MurmurHash3's constants). */
ELEMENTWISE uint32_t random_scramble(uint32_t x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

/* Element high * 2^32 + low of the stream, in 32-bit arithmetic, which SIMD and GPUs do fast. */
ELEMENTWISE uint32_t random_bits_at(RandomKey key, uint32_t high, uint32_t low) {
    return random_scramble(random_scramble(low ^ (uint32_t)key) + (uint32_t)(key >> 32) +
                           high * 0x9e3779b9u);
}

ELEMENTWISE uint32_t random_bits(RandomKey key, uint64_t index) {
    return random_bits_at(key, (uint32_t)(index >> 32), (uint32_t)index);
}

/* Uniform on [0, 1). */
ELEMENTWISE double random_uniform(RandomKey key, uint64_t index) {
    return random_bits(key, index) * 0x1p-32;
}

/* Approximately standard normal: the sum of twelve uniform numbers, minus 6. This avoids the
 * logarithm and cosine of Box-Muller, whose last bits differ between machines. */
ELEMENTWISE float random_normal(RandomKey key, uint64_t index) {
    uint32_t sum = 0;
    for (uint64_t part = 0; part < 6; part++) {
        uint32_t bits = random_bits(random_fold(key, part), index);
        sum += (bits >> 16) + (bits & 0xffff);
    }
    return (float)((int32_t)sum - 6 * 0xffff) * 0x1p-16f;
}
