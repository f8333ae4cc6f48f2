/* kernels/cuda/flash_scores.cuh: which of a warp's scores are masked, and which are dropped. */
#pragma once

#include "kernels/cuda/flash_tiles.cuh"

/* Where a warp's scores lie: their head, and their first query and key. */
struct Corner {
    int sequence, head, query, key;
};

/* In scores with a row for each query, those of unseen keys become minus infinity. Only tiles on
 * the diagonal or at the end have any. */
template <int R, int N>
DEVICE void hide_keys(Sums<R, N> &scores, const AttentionJob &job, Corner at) {
    if (sees(job, at.query, at.key + N - 1)) return;
    int key = at.key + lane_col(0), keys_left = job.keys - key;
    int lead = at.query + lane_row(0) + job.lead - key;
    EACH(i, R / 8)
        EACH(j, N / 4) {
            bool hidden = col_offset(j) - row_offset(i) > lead || col_offset(j) >= keys_left;
            scores.at(i, j) = hidden ? -INFINITY : scores.at(i, j);
        }
}

/* A bit for each of a lane's scores, set if dropout takes it. The loop stays a loop, since its body
 * is long, and it is called before the scores take up registers. */
template <int R, int N>
DEVICE uint64_t find_drops(const AttentionJob &job, Corner at, bool rows_are_keys) {
    static_assert(R * N / WARP <= 64, "the bits fit");
    if (job.op.dropout.rate == 0) return 0;
    uint64_t row_step = rows_are_keys ? job.queries : 1, col_step = rows_are_keys ? 1 : job.queries;
    uint64_t first =
        dropout_index(job, at.sequence, at.head, at.query, at.key) + lane_row(0) * row_step;
    uint64_t drops = 0;
#pragma unroll 1
    for (int j = 0; j < N / 4; j++) {
        uint64_t top = first + lane_col(j) * col_step;
        uint32_t column = 0;
        EACH(i, R / 8)
            column |= (uint32_t)dropout_drops(job.op.dropout, top + row_offset(i) * row_step) << i;
        drops |= (uint64_t)column << j * (R / 8);
    }
    return drops;
}

template <int R> DEVICE bool is_dropped(uint64_t drops, int i, int j) {
    return drops >> (j * (R / 8) + i) & 1;
}
