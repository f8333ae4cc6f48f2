/* model/hf/config.h: a model's shape, as the settings in a Hugging Face config.json. */
#pragma once

#include "data/json.h"
#include "model/arch/shape.h"

/* Refuses, naming `path`, any setting that changes the arithmetic in a way that we do not
 * implement. One that is missing has the value that transformers would give it. */
bool hf_config_read(ModelShape *shape, const json_t *config, const char *path, Error *err);

/* Refuses the settings that make transformers run other weights, or generate by other arithmetic
 * than it trains by. */
bool hf_config_check_inference(const ModelShape *shape, const json_t *config, const char *folder,
                               Error *err);

/* Adds the shape's settings to *config, which becomes NULL if memory runs out. */
void hf_config_write(json_t **config, const ModelShape *shape);
