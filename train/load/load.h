/* train/load/load.h: what --model and --data refer to. */
#pragma once

#include "data/dataset.h"
#include "data/text/files.h"
#include "train/config/config.h"

#define MODEL_FOLDER "model" /* in a run's folder */

/* Finds the model, in a path, among the presets or on the hub, and applies the options that reshape
 * it. Rank 0 does that for all, with any download and any learning of a tokenizer. */
bool open_model(ModelMetadata *meta, const Config *config, Arena *arena, Error *err);

/* The same for a model that is to stay as it was saved. */
bool open_saved_model(ModelMetadata *meta, const Config *config, const char *checkpoint,
                      Arena *arena, Error *err);

/* Where the tokenizer of a folder, a run or a model on the hub is. No weights are fetched. */
bool find_model_folder(const char **folder, const char *name, Arena *arena, Error *err);

/* Refuses, with the remedy, a model for which we cannot turn text into tokens. */
bool check_reads_text(const ModelMetadata *meta, const char *what, Error *err);

/* One line that says what the model is and where its weights come from. */
void announce_model(const ModelMetadata *meta, int64_t parameters);

/* The files of --data and --val, by their splits. At least one is to train on. */
bool find_data(DataFiles *files, const Config *config, Arena *arena, Error *err);

/* Refuses a --val-fraction that the user has given beside a split of the data's own. */
bool check_no_fraction_given(const Config *config, const char *held_out, Error *err);

/* Says which files are in each split, and which were left out. */
void announce_files(const DataFiles *files, bool validates);

/* How the model reads these files. Its tokenizer is loaded only if they may need it. */
bool text_rules_for(TextRules *rules, const Strings *files, const Config *config,
                    const ModelMetadata *meta, Arena *arena, Error *err);

/* All of --data. This and the next raise a --seq-len of `auto` to hold the longest sample, and the
 * model's positions with it if it is a preset. Memory must then be planned again. */
bool open_all_data(Dataset *data, Config *config, ModelMetadata *meta, Arena *arena, Error *err);

/* --data and its validation part, which may be empty. The first holds at least one step's batch. */
bool open_split_data(Dataset *data, Dataset *validation, Config *config, ModelMetadata *meta,
                     Arena *arena, Error *err);

/* For `inspect`: verifies text, JSONL or token files, and adds what they hold to the facts. */
bool describe_text(json_t **facts, const char *path, Arena *arena, Error *err);
