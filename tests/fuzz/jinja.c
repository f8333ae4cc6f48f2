/* A chat template, and then the variables for it as JSON. */
#include "tests/fuzz/fuzz.h"

#include "data/jinja/jinja.h"

bool fuzz_jinja(Bytes input, Arena *arena, Error *err) {
    const Template *template = jinja_parse(exactly(next_part(&input), arena), arena, err);
    if (!template) return false;
    json_t *variables = json_parse_object(input.size ? input : literal("{}"), "input", arena, err);
    Bytes text, again;
    if (!variables || !jinja_render(&text, template, variables, arena, err)) return false;
    expect(is_utf8(text), "the text is not UTF-8");
    /* A render leaves the template and the variables as they were. */
    expect(jinja_render(&again, template, variables, arena, err), "%s", err->message);
    expect(again.size == text.size && memcmp(again.data, text.data, (size_t)text.size) == 0,
           "a second render gives another text");
    return true;
}
