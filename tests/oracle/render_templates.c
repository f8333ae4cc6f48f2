/* render-templates JOBS.json: renders each of {"templates": [...]} with each of {"variables":
 * [...]}. Prints a line of JSON for each pair, with its "text", or why it was "refused" or
 * "failed". */
#include <stdio.h>

#include "data/jinja/jinja.h"

static bool print_render(const Template *template, const json_t *variables, Error outcome,
                         Error *err) {
    Arena arena = {0};
    Bytes text;
    json_t *line;
    if (template && jinja_render(&text, template, variables, &arena, &outcome)) {
        line = json_pack("{s:s%}", "text", text.data, (size_t)text.size);
    } else {
        Bytes why = literal(outcome.message);
        line = json_pack("{s:s%}", outcome.kind == ERROR_REFUSED ? "refused" : "failed", why.data,
                         (size_t)utf8_prefix(why));
    }
    const char *shown =
        json_in_arena(line, &arena, err) ? json_to_text(line, JSON_COMPACT, &arena, err) : NULL;
    if (shown) puts(shown);
    arena_free(&arena);
    return shown != NULL;
}

static bool render_templates(const char *path, Arena *arena, Error *err) {
    const json_t *jobs = json_read_object(path, arena, err);
    const json_t *templates = json_object_get(jobs, "templates");
    const json_t *variables = json_object_get(jobs, "variables");
    bool ok = jobs != NULL;
    for (size_t i = 0; ok && i < json_array_size(templates); i++) {
        const json_t *string = json_array_get(templates, i);
        Bytes source = {(char *)json_string_value(string), (int64_t)json_string_length(string)};
        Arena own = {0};
        Error outcome = {0};
        const Template *template = jinja_parse(source, &own, &outcome);
        for (size_t k = 0; ok && k < json_array_size(variables); k++)
            ok = print_render(template, json_array_get(variables, k), outcome, err);
        arena_free(&own);
    }
    return ok;
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Error err = {.message = "usage: render-templates JOBS.json"};
    bool ok = argc == 2 && render_templates(argv[1], &arena, &err);
    if (!ok) fprintf(stderr, "%s\n", err.message);
    arena_free(&arena);
    return !ok;
}
