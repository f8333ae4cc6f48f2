/* train/cli/report/lookup.h: a hash table from text to a number, which keeps the work of a report
 * in proportion to its runs. */
#pragma once

#include "data/json.h"

typedef json_t Lookup;

Lookup *lookup_open(Arena *arena, Error *err);

static inline bool lookup_has(const Lookup *lookup, const char *key) {
    return json_object_get(lookup, key) != NULL;
}

/* Gives the number that is stored for `key`, after storing `*number` if there is none. A NULL key
 * is a failure that has set err. */
bool lookup_or_add(int64_t *number, Lookup *lookup, const char *key, Error *err);

/* A key that no other lists give. */
const char *key_of(const Strings *lists, int64_t count, Arena *arena, Error *err);
