/* data/jinja/jinja.h: an interpreter for the Jinja that chat templates are written in.
 *
 * It behaves as the environment that transformers builds: sandboxed and immutable, with
 * trim_blocks, lstrip_blocks, loop controls, tojson, raise_exception and strftime_now. What it
 * lacks is refused by name (ERROR_REFUSED). A template comes from a stranger, so its size, depth,
 * steps, memory and output are bounded. */
#pragma once

#include "base/arena.h"
#include "base/text.h"
#include "data/json.h"

typedef struct Template Template;

/* Refuses, by name and with its line, any syntax, filter, test or tag that it lacks. */
const Template *jinja_parse(Bytes source, Arena *arena, Error *err);

/* `variables` is a JSON object (messages, tools, add_generation_prompt, bos_token, ...), which is
 * not changed. May run on many threads at once with one template. A template's
 * raise_exception(text) gives an error that quotes the text. A NUL follows `text`.
 *
 * strftime_now formats the variable `__now` (seconds since 1970, UTC) if there is one, and
 * otherwise the time at which this process first asked, also in UTC. */
bool jinja_render(Bytes *text, const Template *template, const json_t *variables, Arena *arena,
                  Error *err);
