/* data/bpe/encoder.h: takes text through a pipeline. data/tokenizer.h declares the rest. */
#pragma once

#include "data/bpe/pipeline.h"
#include "data/tokenizer.h"

/* With no pipeline, token n is byte n. */
Encoder *encoder_for_pipeline(const Pipeline *pipeline, Arena *arena, Error *err);
