/* data/hub/hub.h: models by their name on the Hugging Face hub, such as openai-community/gpt2.
 *
 * They are kept in the cache that huggingface_hub uses, so either program finds what the other has
 * fetched. The network is used only for what the cache lacks. */
#pragma once

#include "base/arena.h"

/* Whether `name` has the form owner/name. Such a name cannot lead out of the cache. */
bool hub_is_name(const char *name);

/* Gives a folder that holds config.json, and whichever of generation_config.json,
 * the image settings and the tokenizer's files the model has. With `with_weights` it also
 * holds model.safetensors, or model.safetensors.index.json and all of its shards. */
bool hub_find(const char **folder, const char *name, bool with_weights, Arena *arena, Error *err);

/* Such as "libcurl 8.5.0", or NULL in a build that cannot download. */
const char *hub_library_version(void);
