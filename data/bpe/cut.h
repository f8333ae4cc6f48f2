/* data/bpe/cut.h: where a text may be cut without changing its tokens. */
#pragma once

#include "data/bpe/pipeline.h"

/* As encoder_find_cut in data/tokenizer.h. The vectors are scratch space. */
int64_t pipeline_find_cut(const Pipeline *p, Bytes text, Vector vectors[2]);
