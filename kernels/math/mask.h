/* kernels/math/mask.h: which keys each query attends to, for every back end.
 *
 * Tokens of different sequences never meet, so each sequence has a square of scores to itself. The
 * sequences of a batch are equally long, or else they are packed: each is as long as it needs to
 * be, and the next starts in the following row. Here are three under the causal mask:
 *
 *                 keys
 *     queries     x . . . . .        starts = {0, 3, 4, 6}
 *                 x x . . . .
 *                 x x x . . .        A kernel takes one sequence at a time, and counts positions
 *                 . . . x . .        from its start. So no tile lies between two sequences, and a
 *                 . . . . x .        sequence has the same tiles and the same sums whether or not
 *                 . . . . x x        it is packed.
 *
 * A sliding window also hides the keys that lie too far back. Here it is 3, and the first two keys
 * come from a KV cache:
 *
 *                 x x x . . .
 *                 . x x x . .
 *                 . . x x x .
 *                 . . . x x x
 *
 * Within a sequence, a query sees one range of keys, and a key is seen by one range of queries.
 * Kernels loop over those ranges, and so skip every tile that is wholly masked. */
#pragma once

#include "base/dtype.h"

typedef struct {
    bool bidirectional; /* no causal mask: a query sees every key of its sequence */

    /* Only for a packed batch, which has as many keys as queries. */
    const int32_t *starts; /* in device memory: each sequence's first row, and then the end */
    int64_t padded_length; /* what the sequences would be padded to; each has from 1 row to this */

    /* If not 0, the query at position p sees only keys p - window + 1 to p. Only if causal. */
    int32_t window;
} Mask;

/* One sequence's part of the mask. Positions have 32 bits, because a GPU is short of registers. */
typedef struct {
    int64_t first_query, first_key; /* the rows of q and of k at which the sequence starts */
    int32_t queries, keys;
    /* Query i sees key j if j <= i + offset. The offset is 0 in causal training, the length of the
     * KV cache in generation, and all the keys if attention is bidirectional. */
    int32_t offset;
    int32_t window_offset; /* it must also be that j >= i + window_offset */
} SequenceMask;

enum { NO_WINDOW = -(1 << 29) }; /* the window_offset that hides no key of any sequence */

typedef struct {
    int32_t first, end; /* positions from `first` up to, but not including, `end` */
} Range;

/* Whether the range has any of `count` positions from `first` on. */
ELEMENTWISE bool range_meets(Range range, int32_t first, int32_t count) {
    return first < range.end && first + count > range.first;
}

/* What all sequences share, in a batch in which none has more than these queries and keys. */
ELEMENTWISE SequenceMask mask_common(Mask mask, int32_t queries, int32_t keys) {
    SequenceMask m = {0, 0, queries, keys, mask.bidirectional ? keys : keys - queries, NO_WINDOW};
    if (mask.window > 0 && mask.window < keys) m.window_offset = m.offset - mask.window + 1;
    return m;
}

/* Sequence `index` of that batch. */
ELEMENTWISE SequenceMask mask_sequence(Mask mask, SequenceMask common, int64_t index) {
    SequenceMask m = common;
    m.first_query = index * m.queries;
    m.first_key = index * m.keys;
    if (mask.starts) {
        m.first_query = m.first_key = mask.starts[index];
        m.queries = m.keys = mask.starts[index + 1] - mask.starts[index];
    }
    return m;
}

/* The keys that are seen by any of `count` queries from `query` on. */
ELEMENTWISE Range mask_keys(SequenceMask m, int32_t query, int32_t count) {
    int32_t first = query + m.window_offset, end = query + count + m.offset;
    Range keys = {first > 0 ? first : 0, end < m.keys ? end : m.keys};
    return keys;
}

/* The queries that see any of `count` keys from `key` on. There are none, and `end` may be
 * negative, if those keys lie in the KV cache before every window. */
ELEMENTWISE Range mask_queries(SequenceMask m, int32_t key, int32_t count) {
    int32_t first = key - m.offset, end = key + count - m.window_offset;
    Range queries = {first > 0 ? first : 0, end < m.queries ? end : m.queries};
    return queries;
}

ELEMENTWISE bool mask_sees(SequenceMask m, int32_t query, int32_t key) {
    return range_meets(mask_keys(m, query, 1), key, 1);
}
