/* model/hf/setting.h: reads one setting of a config.json. If the key is NULL, absent or null, these
 * functions leave the value as it is. */
#pragma once

#include <inttypes.h>
#include <math.h>

#include "data/json.h"

static inline const json_t *setting(const json_t *config, const char *key) {
    return key ? json_get(config, key) : NULL;
}

/* A number without a default starts as NAN. */
static inline bool read_number(double *number, const json_t *config, const char *key, double least,
                               double most, Error *err) {
    const json_t *value = setting(config, key);
    if (value) *number = json_is_number(value) ? json_number_value(value) : NAN;
    return (*number >= least && *number <= most) ||
           fail(err, "%s must be a number from %g to %g", key, least, most);
}

static inline bool read_integer(int64_t *number, const json_t *config, const char *key,
                                int64_t least, int64_t most, Error *err) {
    const json_t *value = setting(config, key);
    if (!value) return true;
    *number = json_integer_value(value);
    return (json_is_integer(value) && *number >= least && *number <= most) ||
           fail(err, "%s must be a whole number from %" PRId64 " to %" PRId64, key, least, most);
}

static inline bool read_switch(bool *is_on, const json_t *config, const char *key, Error *err) {
    const json_t *value = setting(config, key);
    if (value) *is_on = json_is_true(value);
    return !value || json_is_boolean(value) || fail(err, "%s must be true or false", key);
}
