/* train/load/load.h: opens the model, the tokenizer and the data that a command is given. */
#pragma once

#include "data/dataset.h"
#include "data/text/files.h"
#include "train/config/config.h"

/* model.c: finds --model, and applies the options that reshape it. Rank 0 does the work for all
 * ranks, with any download and any learning of a tokenizer. No weights are read yet. */
bool open_model(ModelMetadata *meta, const Config *config, Arena *arena, Error *err);

/* The same for a checkpoint's model, which stays as it was saved. */
bool open_saved_model(ModelMetadata *meta, const Config *config, const char *checkpoint,
                      Arena *arena, Error *err);

/* tokenizer.c: gives the model the tokenizer that the options ask for, and resolves its special
 * tokens. Random weights take the size of their vocabulary from the tokenizer; trained weights must
 * have a row for each of its ids. A checkpoint keeps its own tokenizer. */
bool settle_tokenizer(ModelMetadata *meta, const Config *config, Arena *arena, Error *err);
bool settle_saved_tokenizer(ModelMetadata *meta, const Config *config, Arena *arena, Error *err);

/* Refuses, with the remedy, a model for which nibble cannot turn text into tokens. */
bool check_reads_text(const ModelMetadata *meta, const char *what, Error *err);

/* chat.c: writes --chat-template into the tokenizer's files, and sets the template's date. */
bool settle_chat_template(ModelMetadata *meta, const Config *config, Arena *arena, Error *err);

/* The model's template, or else the plain one. */
const ChatTemplate *open_chat_template(const ModelMetadata *meta, Arena *arena, Error *err);

/* Gives the rules, which have a tokenizer, their templates. */
bool chat_rules_for(TextRules *rules, const Config *config, int64_t date, Arena *arena, Error *err);

/* Makes the template that this data was put in the model's own, so that it is saved with the
 * weights. Without a template, data that mixes chats and Alpaca's records must be opened again,
 * now all under the plain one. */
bool adopt_chat_template(bool *must_reopen, ModelMetadata *meta, const Dataset *data,
                         const Dataset *validation, const Config *config, Arena *arena, Error *err);

void warn_of_left_out_text(const RecordCounts *records);

/* text.c: the files of --data and --val, by their splits. At least one file is to train on. */
bool find_data(DataFiles *files, const Config *config, Arena *arena, Error *err);

/* Refuses a --val-fraction that the user has given beside a split of the data's own. */
bool check_no_fraction_given(const Config *config, const char *held_out, Error *err);

/* Says which files are in each split, and which were left out. */
void announce_files(const DataFiles *files, bool validates);

/* How the model reads these files. Its tokenizer is loaded only if they may need it. */
bool text_rules_for(TextRules *rules, const Strings *files, const Config *config,
                    const ModelMetadata *meta, Arena *arena, Error *err);

/* Opens --data with its validation split, which may be empty, or all of --data for `eval`. The
 * training split holds at least one step's batch. Both calls raise a --seq-len of `auto` to hold
 * the longest sample, and a preset's max_seq_len with it; memory must then be planned again. */
bool open_split_data(Dataset *data, Dataset *validation, Config *config, ModelMetadata *meta,
                     Arena *arena, Error *err);
bool open_all_data(Dataset *data, Config *config, ModelMetadata *meta, Arena *arena, Error *err);

/* images.c: the same two for images. The first cuts a --batch-size of `auto` to fit the data, and
 * gives the model a head for the data's classes. The second opens the validation split of a folder
 * that has one, or else all of --data, with the classes numbered as the model's labels are. */
bool open_split_images(Dataset *data, Dataset *validation, Config *config, ModelMetadata *meta,
                       Arena *arena, Error *err);
bool open_scored_images(Dataset *data, Config *config, ModelMetadata *meta, Arena *arena,
                        Error *err);

/* Whether this is an image, or a folder of images or of IDX files. It looks at few files. */
bool holds_images(const char *path);

/* For `inspect`: each verifies all the files, and adds what they hold to the facts. Text is
 * counted in the model's tokens, or in bytes if `meta` is NULL. */
bool describe_text(json_t **facts, const char *path, const Config *config,
                   const ModelMetadata *meta, Arena *arena, Error *err);
bool describe_images(json_t **facts, const char *path, Arena *arena, Error *err);

/* agree.c: compares the options as they were given. Those that describe a host may differ. */
bool agree_on_settings(const char *command, const Config *config, Arena *arena, Error *err);

/* Compares the data by its contents, wherever it lies. First waits for every rank to open its own
 * copy, however long that takes. `validation` may be NULL. */
bool agree_on_data(const Dataset *data, const Dataset *validation, Arena *arena, Error *err);
