/* Refuses an option that the other options leave without effect. A user who types
 * `train --tokens 1000000` expects a run of that length, and would not get one.
 *
 * Options that only fit a run to its machine, such as --offload and --shard, are not here: they
 * change no result, and one command should serve with any device and any number of ranks. */
#include "train/config/config.h"

#include "optim/schedule.h"

typedef struct {
    const char *name;
    bool is_idle;
    const char *owner; /* the option whose value leaves it idle, or NULL if the model does */
    const char *why;
} Effect;

bool config_check_effects(const Config *c, const ModelMetadata *meta, Error *err) {
    OptimizerSettings s = config_optimizer(c);
    bool never_samples = !c->command->generates && c->sample_every == 0;
    bool all_fp32 = s.m_width == WIDTH_FP32 && (s.v_width == WIDTH_FP32 || s.factors_v);
    bool is_deterministic = c->command->scores && meta->folder;
    const char *of_samples = "it is for printed samples; add --sample-every N";
    const char *of_low_bits = "it is for low-bit state; choose an --optim such as adamw8bit";
    const char *of_saving = "--no-save writes no weights; give --save";
    const char *of_drawing = "--temperature 0 always takes the likeliest token; raise that";
    const char *of_records = "it is for records of text; give a language model";
    const char *of_new_rules = "--data-rules 1 reads only the first kinds of record; drop that";
    const Effect effects[] = {
        {"tokens", never_samples, "sample-every",
         "it is the length of a printed sample, and a run's is set by --steps or --epochs; add "
         "--sample-every N"},
        {"prompt", never_samples, "sample-every", of_samples},
        {"temperature", never_samples, "sample-every", of_samples},
        {"top-k", never_samples, "sample-every", of_samples},
        {"top-p", never_samples, "sample-every", of_samples},
        {"top-k", c->temperature == 0 && c->top_k > 1, "temperature", of_drawing},
        {"top-p", c->temperature == 0 && c->top_p < 1, "temperature", of_drawing},
        {"seed", is_deterministic, NULL,
         "trained weights are scored without chance; give a preset"},
        {"augment", !sees_images(&meta->shape), NULL, "it is for images; give a --model of those"},
        {"fields", sees_images(&meta->shape), NULL, of_records},
        {"chat-template", sees_images(&meta->shape), NULL, of_records},
        {"fields", config_has_first_data_rules(c), "data-rules", of_new_rules},
        {"chat-template", config_has_first_data_rules(c) && !text_is(c->chat_template, "none"),
         "data-rules", of_new_rules},
        {"val-fraction", c->val.count > 0 && c->val_fraction > 0, "val",
         "--val is the validation set; drop --val"},
        {"muon-momentum", s.rule != RULE_MUON, "optim", "it is for Muon; choose --optim muon"},
        {"muon-gram", s.rule != RULE_MUON, "optim", "it is for Muon; choose --optim muon"},
        {"block-size", all_fp32, "optim", of_low_bits},
        {"block-size", c->scales == SCALES_TENSOR, "scales",
         "--scales tensor has no blocks; choose --scales blocks"},
        {"scales", all_fp32, "optim", of_low_bits},
        {"codes", all_fp32, "optim", of_low_bits},
        {"fp32-state", all_fp32 && !s.factors_v && !s.like_torchao, "optim", of_low_bits},
        {"min-lr", c->schedule == CURVE_CONSTANT && c->min_lr > 0, "schedule",
         "--schedule constant never falls; choose another"},
        {"save-every", !c->save && c->save_every > 0, "save", of_saving},
        {"keep", !c->save, "save", of_saving},
        {"keep-best", !c->save && c->keep_best, "save", of_saving},
        {"export-dtype", !c->save, "save", of_saving},
    };
    for (const Effect *e = effects; e < effects + COUNT(effects); e++) {
        /* A later layer that changes the owner overrides the options of the owner's earlier value.
         */
        bool is_overridden = e->owner && config_overrides(c, e->owner, e->name);
        if (e->is_idle && config_asks_for(c, e->name) && !is_overridden)
            return fail_usage(err, "--%s has no effect here: %s, or leave it out", e->name, e->why);
    }
    return true;
}
