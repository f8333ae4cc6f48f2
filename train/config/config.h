/* train/config/config.h: every setting of every command.
 *
 * Settings come in layers, and a later layer wins: the defaults, a resumed run's saved settings, a
 * --config file, and the flags. config_table.c lists the options, config.c reads and writes them,
 * config_rules.c settles what depends on several of them or on the model, and config_effects.c
 * refuses those that would do nothing. */
#pragma once

#include "model/hf/metadata.h"
#include "model/model.h"
#include "optim/optimizer.h"
#include "train/config/option.h"

typedef enum {
    TRAIN = 1,
    EVAL = 2,
    SAMPLE = 4,
    PLAN = 8,
    INSPECT = 16,
    BENCH = 32,
    SELFTEST = 64,
    TOKENIZE = 128,
    PREDICT = 256,
    REPORT = 512
} Command;

/* These follow the order of their options' choices. */
enum { PRECISION_AUTO, PRECISION_FP32, PRECISION_BF16_MIXED, PRECISION_BF16_TRUE };
enum { AUGMENT_CROP, AUGMENT_CROP_FLIP, AUGMENT_NONE };
enum { CODES_AUTO, CODES_DITHERED, CODES_CODEBOOKS, CODES_DYNAMIC, CODES_LINEAR };
enum { SHARD_FULL, SHARD_GRAD_OP, SHARD_NONE, SHARD_HYBRID, SHARD_HYBRID_GRAD_OP };
enum { REDUCE_EVERY_AUTO, REDUCE_EVERY_MICRO_BATCH, REDUCE_EVERY_STEP };
enum { CHOSE_AUTO, CHOSE_FIRST }; /* where the choices after "auto" are some other enum's values */

enum { MAX_OPTIONS = 128, MAX_BATCH = 1 << 24, MAX_RANKS = 1 << 20, LARGEST_CONFIG = 16 << 20 };
#define MAX_STEPS 1e11

typedef struct {
    Command command;
    const char *path; /* inspect's argument */
    Strings images;   /* predict's */
    Strings runs;     /* report's */

    const char *model;
    bool from_scratch, stable_embedding;
    int64_t layers, width, heads;
    const char *tokenizer;
    int64_t vocab_size, image_size;

    Strings data, val;
    int augment;
    int64_t data_rules;
    double val_fraction;
    int64_t eval_every, sample_every;

    int64_t steps, stop_after;
    double epochs, time_limit;
    int64_t batch_size, grad_accum, global_batch, seq_len, seed;
    bool shuffle;

    int optim, m_format, v_format, codes, scales, compat;
    bool amsgrad, v_zero;
    double beta1, beta2, muon_momentum, eps, weight_decay, grad_clip;
    int64_t block_size;
    GroupRules groups;

    double lr, min_lr;
    int schedule;
    StepCount warmup;

    int precision, rounding, grad_dtype;
    int float8; /* 0 for off, and then the recipes */
    Strings float8_skip;
    double dropout;
    int offload;
    int64_t head_rows;
    bool keep_casts, recompute, update_in_backward, lean;

    int shard, reduce_dtype, reduce_every;
    int64_t shard_group, prefetch, ranks;
    Strings replicate;
    bool float8_all_gather, shared_disk;
    double rank_timeout;

    const char *prompt;
    int64_t tokens, top_k;
    double temperature, top_p;

    const char *device;
    int64_t threads, device_memory;
    int64_t untimed_steps;
    bool profile, turns;

    const char *out, *config_file;
    int64_t save_every, keep;
    int export_dtype, plot;
    bool save, keep_best, resume, overwrite, json;

    int layer, layer_of[MAX_OPTIONS]; /* which layer last set each option; 0 is the defaults */
    int saved_layer;                  /* the last that a run had written, or 0 */
} Config;

/* Ends with a row that has no name. */
extern const Option OPTIONS[];

typedef struct {
    int count;
    char **words;
    Bytes config_text; /* kept once read: a resume needs it again, and it may come from a pipe */
} Arguments;

bool config_start(Config *config, Command command, Arena *arena, Error *err);

/* Each of these adds a layer. The first is for the settings in a run's folder, which may be a
 * stranger's, and so may name no other file. Each file that the second reads adds one too. */
bool config_read_text(Config *config, Bytes text, const char *path, Arena *arena, Error *err);
bool config_read_arguments(Config *config, Arguments *arguments, Arena *arena, Error *err);

/* These take the names of options that exist. A value is given if the user has chosen it for this
 * command, and saved if it comes from a run's own settings. `auto` is neither. */
bool config_is_given(const Config *config, const char *name);
bool config_is_saved(const Config *config, const char *name);

/* Whether the option is given, and must therefore have an effect. A file may list defaults all the
 * same, and the script that requeues a run of the first release may repeat what that allowed. */
bool config_asks_for(const Config *config, const char *name);

/* Whether a later layer set the first than the second. */
bool config_overrides(const Config *config, const char *later, const char *earlier);

/* For an option that the value of `owner` has no use for. If a later layer chose that value, the
 * option belonged to the one that was overridden, and goes back to its default. */
void config_drop_stale(Config *config, const char *name, const char *owner);

/* Writes the settings that belong to the run, in the form that config_read_text reads. */
#define CONFIG_HEADER "# nibble: the settings of this run\n"
bool config_write_file(const Config *config, const char *path, Error *err);

/* Replaces `auto` by a value wherever that depends only on other settings, the model and the
 * device. */
bool config_settle(Config *config, const ModelMetadata *meta, const Device *device, Error *err);

/* Refuses an option that the user has given, and that the settled ones leave without effect. */
bool config_check_effects(const Config *config, const ModelMetadata *meta, Error *err);

/* Each part of --lean gives way to its own option, if that is given with --lean or after it. */
bool config_lean_sets(const Config *config, const char *part);

/* Whether files become samples as they did in the first release: which are data, how they are
 * split, and what ids and pixels they give. Its stored runs must go on with the data that they
 * began with. */
static inline bool config_has_first_data_rules(const Config *config) {
    return config->data_rules == 1;
}

static inline bool config_keeps_best(const Config *config) {
    return config->save && config->keep_best;
}

/* Whether the command has an optimizer. */
static inline bool config_trains(const Config *config) {
    return config->command & (TRAIN | PLAN | BENCH);
}

/* These need settled settings. */
int64_t config_micro_batches(const Config *config);
int64_t config_global_batch(const Config *config);
int64_t config_rank_batch(const Config *config); /* one rank's part of it */
Precision config_precision(const Config *config);
DType config_export_dtype(const Config *config);
OptimizerSettings config_optimizer(const Config *config);

/* Restates a settled batch as a global batch, which --grad-accum is then derived from. */
static inline void config_fold_batch(Config *config) {
    if (config->batch_size == AUTO || config->grad_accum == AUTO) return;
    config->global_batch = config_global_batch(config);
    config->grad_accum = AUTO;
}
