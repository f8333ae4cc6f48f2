/* Checks that all ranks are doing the same job. Each check fails on all ranks, with the first
 * difference from rank 0. */
#include "train/load/load.h"

#include "train/checkpoint/rank0.h"

static bool agree_on(const char *what, const char *own, const char *remedy, Arena *arena,
                     Error *err) {
    const char *first = own;
    return own && share_text(&first, arena, err) &&
           ranks_agree(text_is(own, first) || fail(err, "%s is %s here, but %s on rank 0; %s", what,
                                                   own, first, remedy),
                       err);
}

/* What must be the same on every host. The data is compared once it is open. */
static const char *common_part(const Option *option, const Config *config, Arena *arena,
                               Error *err) {
    static const char *const OWN[] = {"data", "val", "threads", "config"};
    for (int64_t i = 0; i < COUNT(OWN); i++)
        if (text_is(option->name, OWN[i])) return "";
    if (text_is(option->name, "device") && starts_with(config->device, "cuda:")) return "cuda";
    return option_shown(option, config, arena, err);
}

/* Lines of `--name is value`. */
static bool list_settings(Strings *lines, const Config *config, Arena *arena, Error *err) {
    for (const Option *option = OPTIONS; option->name; option++) {
        const char *value = common_part(option, config, arena, err);
        const char *line =
            value ? arena_format(arena, err, "--%s is %s", option->name, value) : NULL;
        if (!line || !strings_add(lines, line, arena, err)) return false;
    }
    return true;
}

static bool compare_settings(const Strings *own, const Strings *first, Error *err) {
    if (own->count != first->count)
        return fail(err, "this nibble has other options than rank 0's; give every host the same");
    for (int64_t i = 0; i < own->count; i++)
        if (!text_is(own->items[i], first->items[i]))
            return fail_usage(err,
                              "%s here, but on rank 0 %s; start all ranks with the same options",
                              own->items[i], first->items[i]);
    return true;
}

bool agree_on_settings(const char *command, const Config *config, Arena *arena, Error *err) {
    Strings own = {0};
    if (!agree_on("the command", command, "start all ranks with the same", arena, err) ||
        !list_settings(&own, config, arena, err))
        return false;
    Strings first = own;
    return share_strings(&first, arena, err) &&
           ranks_agree(compare_settings(&own, &first, err), err);
}

static bool agree_on_set(const char *what, const Dataset *set, Arena *arena, Error *err) {
    return !set || agree_on(what, dataset_fingerprint(set, arena, err),
                            "give every host the same files", arena, err);
}

bool agree_on_data(const Dataset *data, const Dataset *validation, Arena *arena, Error *err) {
    return ranks_agree_patiently(true, err) && agree_on_set("--data", data, arena, err) &&
           agree_on_set("the validation data (--val)", validation, arena, err);
}
