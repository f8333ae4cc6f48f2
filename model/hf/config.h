/* model/hf/config.h: a model's shape, as the settings in a Hugging Face config.json. */
#pragma once

#include "data/json.h"
#include "model/arch/shape.h"

/* Refuses any setting whose arithmetic nibble does not implement. A missing setting takes
 * transformers' default. `path` is for messages. */
bool hf_config_read(ModelShape *shape, const json_t *config, const char *path, Error *err);

/* Refuses settings under which transformers would load other weights than nibble does, or would
 * generate with other arithmetic than it trains with. */
bool hf_config_check_inference(const ModelShape *shape, const json_t *config, const char *folder,
                               Error *err);

/* Adds the shape's settings to *config, which becomes NULL if memory runs out. */
void hf_config_write(json_t **config, const ModelShape *shape);
