/* data/text/token_stream.h: turns data files into tokens, in order and in bounded memory.
 *
 * The files make either one sequence, with the end token before each document but the first, or a
 * list of samples. The work is shared among threads, and the ids do not depend on how many. */
#pragma once

#include "data/text/token_file.h"

/* Called in order, on the thread that called tokens_visit. */
typedef bool TokenSink(void *context, const Tokens *tokens, Error *err);

/* Shows a progress line if it takes over a second. */
bool tokens_visit(const Strings *files, const TextRules *rules, TokenSink *sink, void *context,
                  Error *err);
