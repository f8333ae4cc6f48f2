/* model/hf/layer_config.h: the settings in config.json that may differ by layer, which are RoPE and
 * the sliding window. The shape has its sizes, and the family's defaults, before they are read. */
#pragma once

#include "data/json.h"
#include "model/arch/shape.h"

bool hf_rope_read(ModelShape *shape, const json_t *config, Error *err);
void hf_rope_write(json_t **config, const ModelShape *shape);

/* Read RoPE first, since a layer may slide for want of it. */
bool hf_windows_read(ModelShape *shape, const json_t *config, Error *err);
void hf_windows_write(json_t **config, const ModelShape *shape);

#define FULL_ATTENTION "full_attention"
#define SLIDING_ATTENTION "sliding_attention"
