/* train/cli/commands.h: what `nibble COMMAND` does once its arguments have been read. */
#pragma once

#include "train/trainer.h"

typedef struct {
    Config config;
    Arguments arguments;
    Arena *arena;
    int exit_status; /* on success */
} Invocation;

bool command_train(Invocation *call, Error *err);
bool command_eval(Invocation *call, Error *err);
bool command_sample(Invocation *call, Error *err);
bool command_plan(Invocation *call, Error *err);
bool command_inspect(Invocation *call, Error *err);
bool command_tokenize(Invocation *call, Error *err);
bool command_predict(Invocation *call, Error *err);
bool command_report(Invocation *call, Error *err);
bool command_bench(Invocation *call, Error *err);
bool command_selftest(Invocation *call, Error *err);

/* The model that --model names, with its memory planned, or also ready on its device. `meta` must
 * stay where it is. */
bool plan_model(Trainer *t, ModelMetadata *meta, Invocation *call, Error *err);
bool open_trainer(Trainer *t, ModelMetadata *meta, Invocation *call, Error *err);

/* Takes over `value`, and prints it as one line of standard output. */
bool print_json(json_t *value, Arena *arena, Error *err);

typedef struct {
    const char *name;
    Command command;
    bool (*run)(Invocation *call, Error *err);
    const char *arguments, *summary, *examples;
} CommandRow;

/* Ends with a row that has no name. */
extern const CommandRow COMMANDS[];

void print_overview(FILE *out);
void print_command_help(const CommandRow *row);
void print_version(void);

/* Every command and option, as a man page or else as docs/options.md. */
void print_manual(bool as_man_page);

/* What stands for an option's value in the help: N, PATH, a|b|c. */
const char *option_value_name(const Option *option);
