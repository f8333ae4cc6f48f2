#include "kernels/cpu/codebook_lines.h"

#include <pthread.h>

static CodebookLines all_lines[STATE_FORMAT_COUNT];

/* The first entry of the longest evenly spaced run that ends with `last`. */
static int run_start(const float *entries, int last) {
    int first = last > 0 ? last - 1 : 0;
    float spacing = entries[last] - entries[first];
    while (first > 0 && fabsf((entries[first] - entries[first - 1]) / spacing - 1) < 1e-3f) first--;
    return first;
}

/* Runs are numbered downwards from the end of the table, starting with the largest entries. */
static void fit_lines(CodebookLines *lines, const float *codebook, int size) {
    while (codebook[lines->origin] < 0) lines->origin++;
    const float *entries = codebook + lines->origin;
    int unassigned = CODEBOOK_TABLE - 1; /* the highest bucket that is still to be given its run */
    for (int run = CODEBOOK_TABLE - 1, last = size - 1 - lines->origin; last >= 0; run--) {
        int first = run_start(entries, last);
        double slope = first < last ? (last - first) / ((double)entries[last] - entries[first]) : 0;
        assert(run >= 0);
        lines->slope[run] = (float)slope;
        lines->offset[run] = (float)(first - slope * entries[first]);
        lines->first[run] = (float)first;
        lines->last[run] = (float)last;

        float split = first > 0 ? (entries[first - 1] + entries[first]) / 2 : 0;
        int split_bucket = first > 0 ? (int)(float_to_bits(split) >> 24) % CODEBOOK_TABLE : -1;
        assert(split_bucket <= unassigned && (first == 0 || split > CODEBOOK_FLOOR));
        for (; unassigned >= 0 && unassigned >= split_bucket; unassigned--) {
            lines->run[unassigned] = run;
            lines->split[unassigned] = unassigned == split_bucket ? split : 0;
        }
        last = first - 1;
    }
}

static void fit_all_lines(void) {
    for (StateFormat format = 0; format < STATE_FORMAT_COUNT; format++)
        if (state_codebook(format))
            fit_lines(&all_lines[format], state_codebook(format), 1 << STATE_FORMATS[format].bits);
}

const CodebookLines *codebook_lines(StateFormat format) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fit_all_lines);
    return state_codebook(format) ? &all_lines[format] : NULL;
}
