/* data/text/token_cache.h: the tokens of a set of text files, made once and kept in one mapped
 * file.
 *
 * The file is named by a hash of the files' contents and of all that decides their tokens, so it is
 * found again when they move, and never when they change. docs/text.md describes it. */
#pragma once

#include "data/text/samples.h"

typedef struct {
    const char *path;            /* NULL for a temporary file */
    Segment sequence;            /* either this, with: */
    int64_t joins_offset, joins; /* the places where its documents meet, as int64 in the file */
    Samples samples;             /* or these */
    Checksum checksum;           /* of the tokens and the labels, whatever the layout of the file */
} TokenCache;

/* Builds the file if it is missing or damaged. Two processes may do so at once. */
bool token_cache_open(TokenCache *cache, const Strings *files, const TextRules *rules, Arena *arena,
                      Error *err);
