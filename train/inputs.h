/* train/inputs.h: what --model and --data refer to. */
#pragma once

#include "data/dataset.h"
#include "train/config.h"

#define MODEL_FOLDER "model" /* in a run's folder */

/* Finds the model, in a path, among the presets or on the hub, and applies the options that reshape
 * it. Rank 0 does that for all, with any download and any learning of a tokenizer. */
bool open_model(ModelCard *card, const Config *config, Pool *pool, Error *err);

/* The same for a model that is to stay as it was saved. */
bool open_saved_model(ModelCard *card, const Config *config, const char *checkpoint, Pool *pool,
                      Error *err);

/* Where the tokenizer of a folder, a run or a model on the hub is. No weights are fetched. */
bool find_model_folder(const char **folder, const char *name, Pool *pool, Error *err);

/* Refuses, with the remedy, a model for which we cannot turn text into tokens. */
bool check_reads_text(const ModelCard *card, const char *what, Error *err);

/* One line that says what the model is and where its weights come from. */
void announce_model(const ModelCard *card, int64_t parameters);

/* The files of --data. Where `validation` is not NULL, a folder's validation shards go there. */
bool find_data(Strings *files, Strings *validation, const Config *config, Pool *pool, Error *err);

/* A run's files: those to train on, and those of a validation set that has its own. */
bool find_split_data(Strings *files, Strings *validation, const Config *config, Pool *pool,
                     Error *err);

/* How the model reads these files. Its tokenizer is loaded only if they may need it. */
bool text_rules_for(TextRules *rules, const Strings *files, const Config *config,
                    const ModelCard *card, Error *err);

/* All of --data. */
bool open_all_data(Dataset *data, const Config *config, const ModelCard *card, Pool *pool,
                   Error *err);

/* --data and its validation part, which may be empty. The first holds at least one step's batch. */
bool open_split_data(Dataset *data, Dataset *validation, const Config *config,
                     const ModelCard *card, Pool *pool, Error *err);

/* For `inspect`: verifies text, JSONL or token files, and adds what they hold to the facts. */
bool describe_text(json_t **facts, const char *path, Pool *pool, Error *err);
