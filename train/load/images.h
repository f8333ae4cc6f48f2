/* train/load/images.h: what --data refers to when the model classifies images. */
#pragma once

#include "data/dataset.h"
#include "data/images/images.h"
#include "data/json.h"
#include "train/config/config.h"

/* Whether this is an image, or a folder of images or of IDX files. It looks at few files. */
bool holds_images(const char *path);

/* --data and its validation part, which may be empty. The first holds at least one step's batch,
 * so the settings must be settled; a --batch-size of `auto` is cut to fit. Labels are indices into
 * `classes`. */
bool open_split_images(Dataset *data, Dataset *validation, Strings *classes, Config *config,
                       Arena *arena, Error *err);

/* If the classes are a model's `labels`, in any order, renumbers both parts by those, so that the
 * model's head can be kept. Otherwise it changes nothing and returns false. */
bool adopt_labels(Dataset *data, Dataset *validation, const Strings *labels);

/* What `eval` scores: the validation part of a split folder, or else all of --data, numbered by the
 * model's `labels`. */
bool open_scored_images(Dataset *data, const Strings *labels, const Config *config, Arena *arena,
                        Error *err);

/* For `inspect`: decodes every image, and adds what they hold to the facts. It lists the bad files,
 * and fails if there is one. */
bool describe_images(json_t **facts, const char *path, Arena *arena, Error *err);
