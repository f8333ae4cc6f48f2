/* data/chat/template.h: a model's chat template, which turns a list of messages into text.
 *
 * It is found and run as transformers' apply_chat_template does. The text spells out every special
 * token, so `encode(&ids, encoder, text, 0, err)` gives its ids, with no flags. */
#pragma once

#include "data/chat/prompts.h"
#include "data/tokenizer.h"

typedef struct {
    const Tokenizer *tokenizer;
    const struct Template *usual, *for_tools;
    const json_t *variables; /* the special tokens, and the date */
    Checksum checksum;       /* of the sources, and of the date if they use it */
    int32_t end_of_turn;     /* the token after an assistant's message; else EOS, which may be -1 */
    Bytes generation_prompt; /* what add_generation_prompt adds after a user's message */
} ChatTemplate;

/* The loaded tokenizer's own template, or else the plain one. `end_token` is the model's EOS token.
 * `date` is what strftime_now formats, in seconds since 1970, or 0 for the present. */
const ChatTemplate *chat_template_open(const Tokenizer *tokenizer, int32_t end_token, int64_t date,
                                       Arena *arena, Error *err);

/* `messages` is a list of {role, content}, and `tools` may be NULL. May run on many threads. */
bool chat_render(Bytes *text, const ChatTemplate *template, const json_t *messages,
                 const json_t *tools, bool add_generation_prompt, Arena *arena, Error *err);

/* The loaded tokenizer's template of this name, "default" or "tool_use"; no data if it has none. */
Bytes chat_template_source(const Tokenizer *tokenizer, const char *name);

/* How nibble's templates spell the token that ends a text of bytes. */
#define TEMPLATE_NUL "{{ '\\x00' }}"

/* TEMPLATE_PLAIN if the loaded tokenizer has no template, and TEMPLATE_ALPACA if it has that. */
TemplateKind chat_template_kind(const Tokenizer *tokenizer);

/* Writes one of nibble's two templates into the loaded tokenizer's files, in place of any other. */
bool chat_template_install(Tokenizer *tokenizer, TemplateKind kind, int32_t end_token, Arena *arena,
                           Error *err);

/* Whether the loaded tokenizer's template calls strftime_now. */
bool chat_template_uses_date(const Tokenizer *tokenizer);
