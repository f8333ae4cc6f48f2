/* train/config/spec.h: what the options have come to, as read-only specs.
 *
 * A spec has no `auto`, no command and no option's name in it. The trainer and the loop read only
 * specs, so they never decide again what the options mean. */
#pragma once

#include "data/dataset.h"
#include "optim/schedule.h"
#include "train/config/config.h"

typedef struct {
    Precision precision;
    Workload workload;
    bool in_int16; /* a CPU's matmuls */
    float dropout;
    const Float8Recipe *float8; /* NULL for none */
    Strings float8_skip;
    int64_t casts_limit; /* bf16 casts of the weights are kept within this many bytes in all */
} ModelSpec;

typedef struct {
    int64_t seq_len;
    /* In samples. A step's global batch is divided among the ranks, and each rank's batch into
     * micro-batches, whose gradients accumulate. */
    int64_t global_batch, rank_batch, micro_batch;
    bool shuffles;
    bool crops, mirrors; /* training images, at random */
    ImageRecipe recipe;  /* the model's preprocessing, under the run's data rules */
} DataSpec;

typedef struct {
    Mesh mesh;
    Sharding sharding;
    Offload offload;
    int prefetch;
    bool update_in_backward;
} ParallelSpec;

typedef struct {
    const char *prompt;
    int64_t max_tokens, top_k;
    double temperature, top_p;
} SamplingSpec;

/* Everything that a Trainer is built from. */
typedef struct {
    const ModelMetadata *meta;
    Device *device, *host; /* on a CPU, these are the same */
    int64_t capacity;      /* the bytes of device memory that this rank may use */
    int64_t seed;
    ModelSpec model;
    DataSpec data;
    ParallelSpec parallel;
    OptimizerSettings optimizer;
    SamplingSpec sampling;
    const Config *origin; /* only for train/config/, which words advice in terms of options */
} Spec;

/* `config` must have been through config_settle. */
bool spec_resolve(Spec *spec, const Config *config, const ModelMetadata *meta, Device *device,
                  Arena *arena, Error *err);

/* How long a training run is, and what happens between its steps. An interval of 0 means never. */
typedef struct {
    Schedule schedule;
    int64_t eval_every, sample_every, save_every;
    bool validates_first; /* before the first update */
    bool saves;
    int64_t keep;       /* the number of checkpoints; 0 keeps all */
    int64_t stop_after; /* a step, or 0 */
    double time_limit;  /* in seconds, or 0 */
} RunSpec;

bool run_spec_resolve(RunSpec *spec, const Config *config, const Dataset *data,
                      const Dataset *validation, Error *err);

/* devices.c: opens --device. If `auto` falls back to the CPU, the device's description says why.
 * A dry run may get a GPU that is only imagined. */
Device *open_device(const Config *config, Arena *arena, Error *err);

/* Opens the CPU, whatever --device says. */
Device *open_host(const Config *config, Arena *arena, Error *err);

/* fit.c: the bytes of the device's memory that one rank may use. */
int64_t rank_capacity(const Config *config, const Device *device);

/* Whether a plan fits both the device's memory and the host's. */
bool plan_fits(const Spec *spec, const Memory *plan);

/* savings.c: the options that make a spec fit with the least harm, found by asking `would_fit`
 * about variations of it. If the search `chooses`, it changes no option that was given, and every
 * rank must call it. */
typedef bool FitTest(const Spec *spec);
typedef struct {
    Config config;
    const char *flags; /* empty if the spec fits as it is, and NULL if nothing fits */
    bool is_lossy;
} Savings;
bool savings_find(Savings *savings, const Spec *spec, FitTest *would_fit, bool chooses,
                  Arena *arena, Error *err);

/* fit.c: refuses a plan that does not fit, and names the options that would make it fit. */
bool check_plan_fits(const Spec *spec, const Memory *plan, FitTest *would_fit, Error *err);
