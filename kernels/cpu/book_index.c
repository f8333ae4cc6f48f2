#include "kernels/cpu/book_index.h"

#include <pthread.h>

static int32_t indexes[STATE_FORMAT_COUNT][2 * BUCKETS_PER_SIGN];

static uint32_t code_in_bucket(StateFormat format, uint32_t bucket, uint32_t position) {
    bool negative = bucket >= BUCKETS_PER_SIGN;
    uint32_t upper = (LOWEST_BUCKET + bucket % BUCKETS_PER_SIGN) << 16;
    float y = negative ? -float_from_bits(upper | (0xffff - position))
                       : float_from_bits(upper | position);
    return book_nearest(state_book(format), STATE_FORMATS[format].bits, y);
}

static int32_t index_entry(StateFormat format, uint32_t bucket) {
    uint32_t lower = code_in_bucket(format, bucket, 0),
             upper = code_in_bucket(format, bucket, 0xffff);
    if (upper == lower) return (int32_t)(lower << 16);
    assert(upper == lower + 1);
    uint32_t last_lower = 0;
    for (uint32_t step = 0x8000; step > 0; step /= 2)
        if (code_in_bucket(format, bucket, last_lower + step) == lower) last_lower += step;
    return (int32_t)(lower << 16 | (0xffff - last_lower));
}

static void fill_indexes(void) {
    for (StateFormat format = 0; format < STATE_FORMAT_COUNT; format++)
        for (uint32_t bucket = 0; STATE_FORMATS[format].has_book && bucket < 2 * BUCKETS_PER_SIGN;
             bucket++)
            indexes[format][bucket] = index_entry(format, bucket);
}

const int32_t *book_index(StateFormat format) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_indexes);
    return STATE_FORMATS[format].has_book ? indexes[format] : NULL;
}
