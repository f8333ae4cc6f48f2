#include "train/cli/report/lookup.h"

#include "train/cli/report/markup.h"

Lookup *lookup_open(Arena *arena, Error *err) {
    return json_in_arena(json_object(), arena, err);
}

bool lookup_or_add(int64_t *number, Lookup *lookup, const char *key, Error *err) {
    if (!key) return false;
    const json_t *found = json_object_get(lookup, key);
    if (found) *number = json_integer_value(found);
    /* Unchecked, since a path need not be UTF-8. */
    return found || json_object_set_new_nocheck(lookup, key, json_integer(*number)) == 0 ||
           fail(err, "out of memory while sorting the runs");
}

const char *key_of(const Strings *lists, int64_t count, Arena *arena, Error *err) {
    Arena scratch = {0};
    Draft *draft = draft_open(&scratch, err);
    for (const Strings *list = lists; draft && list < lists + count; list++) {
        for (int64_t i = 0; i < list->count; i++)
            fprintf(draft->out, "%zu:%s", strlen(list->items[i]), list->items[i]);
        fputc(';', draft->out);
    }
    Bytes text;
    const char *key =
        draft && draft_finish(&text, draft, err) ? arena_format(arena, err, "%s", text.data) : NULL;
    arena_free(&scratch);
    return key;
}
