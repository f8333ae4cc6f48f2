/* data/chat/turns.h: turns a chat into one sample, and finds the tokens that are scored.
 *
 * The ids are those of the whole chat's text. Each assistant turn is scored, from the end of its
 * generation prompt through its end-of-turn token:
 *
 *     <|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello<|im_end|>\n
 *                                                            ^^^^^^^^^^^^^^^
 * A token that holds any part of a turn is scored. */
#pragma once

#include "data/chat/messages.h"
#include "data/chat/template.h"

typedef struct {
    int32_t *ids;
    bool *scored;
    int64_t count;
    const char *left_out; /* names some text of the chat that the template omits, or is NULL */
} ChatSample;

/* Refuses a chat whose turns cannot be found exactly, or whose tools the template ignores. */
bool chat_encode(ChatSample *sample, const Chat *chat, const ChatTemplate *template,
                 Encoder *encoder, Arena *arena, Error *err);
