/* kernels/cpu/codebook_lines.h: finds the nearest codebook entry by arithmetic, not by a search.
 *
 * Our codebooks consist of a few runs of evenly spaced entries, mirrored if the codebook is signed.
 * Within a run, the number of entries between zero and a magnitude is a straight line, rounded:
 *
 *     steps = round(clamp(slope * magnitude + offset, first, last))
 *
 * The run is found from the magnitude's exponent and one comparison. Each table has 16 entries, so
 * that a vector can look it up in registers. The line is accurate only to 1e-4 of a step, so a
 * value that close to a tie goes to codebook_nearest. The two methods thus agree on every float. */
#pragma once

#include "kernels/math/state_formats.h"

enum { CODEBOOK_TABLE = 16 };

#define CODEBOOK_FLOOR 0x1p-29f /* every smaller magnitude has the same code */

typedef struct {
    /* By bucket: two octaves of magnitude, numbered by bits 24 to 27 of the float. */
    int32_t run[CODEBOOK_TABLE];
    float split[CODEBOOK_TABLE]; /* below this, the run before applies */

    /* By run. */
    float slope[CODEBOOK_TABLE], offset[CODEBOOK_TABLE], first[CODEBOOK_TABLE],
        last[CODEBOOK_TABLE];

    int32_t origin; /* the code that steps are counted from: the least entry that is not negative */
} CodebookLines;

/* NULL if the format has no codebook. */
const CodebookLines *codebook_lines(StateFormat format);
