/* Drives the real optimizer with recorded gradients, so that a test can compare it bit by bit.
 *
 *     replay FOLDER --steps N --lr F [other options of `nibble train`]
 *
 * FOLDER/weights declares the tensors, and FOLDER/gradients-S holds their gradients at step S.
 * Each step writes FOLDER/after-S: the weights as NAME, the moments as NAME.m, NAME.v and
 * NAME.v_max, and their scales and codebooks as NAME.m.scales, NAME.m.book and so on. All are
 * safetensors files. The learning rate is constant, and NIBBLE_KERNELS picks the kernels as in
 * nibble. */
#include <inttypes.h>
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "model/hf/tensor_file.h"
#include "train/config/config.h"

typedef struct {
    const char *folder;
    Arena *arena;
    Config config;
    Memory memory;
    Staging staging;
    Params params;
    Unit *unit;
    Optimizer optimizer;
    NamedTensor *outputs;
    int64_t output_count;
} Replay;

static bool read_settings(Config *config, Arguments flags, Arena *arena, Error *err) {
    ModelMetadata meta =
        metadata_for_shape(preset_shape(&PRESETS[0], 1, 1, 1)); /* decides only what is unused */
    return config_start(config, TRAIN, arena, err) &&
           config_read_arguments(config, &flags, arena, err) &&
           config_settle(config, &meta, &(Device){.is_host = true}, err);
}

static bool declare(Replay *r, const Safetensors *weights, Error *err) {
    r->unit = params_add_unit(&r->params, ROLE_BLOCK, err);
    if (!r->unit) return false;
    for (const StoredTensor *t = weights->tensors; t < weights->tensors + weights->count; t++) {
        if (t->rank != 1 && t->rank != 2) return fail(err, "%s is no vector or matrix", t->name);
        int64_t rows = t->rank == 1 ? 0 : t->shape[0], cols = t->shape[t->rank - 1];
        if (!params_add(&r->params, r->unit, t->name, rows, cols, (Init){0}, err)) return false;
    }
    return true;
}

static bool load(Replay *r, const Safetensors *file, const Param *p, Tensor to, Error *err) {
    NamedTensor wanted = named_tensor(p->name, to, p->axes, to.dtype);
    const StoredTensor *found = safetensors_find(file, p->name);
    SharedFile shared;
    return tensor_file_check(file->reader->path, found, &wanted, err) &&
           shared_file_for_reading(&shared, file->reader, r->arena, err) &&
           tensor_file_read(to, 0, &shared, found, &r->staging, err);
}

static bool set_up(Replay *r, Error *err) {
    Device *device = cpu_open(getenv("NIBBLE_KERNELS"), 0, r->arena, err);
    if (!device) return false;
    cpu_use_int16(device, r->config.matmul == MATMUL_INT16);
    r->memory = (Memory){.device = device, .arena = r->arena};
    r->params = (Params){r->arena,
                         &device->compute,
                         &device->compute,
                         OFFLOAD_NONE,
                         config_precision(&r->config),
                         .mesh = mesh_plan(1, 0, 1, 0, 0)};
    OptimizerSettings settings = config_optimizer(&r->config);
    Safetensors weights;
    Path path;
    if (!path_join(&path, r->folder, "weights", err) ||
        !safetensors_open(&weights, path.text, r->arena, err) || !declare(r, &weights, err) ||
        !params_shard(&r->params, err) ||
        !optimizer_plan(&r->optimizer, &settings, &r->params, &r->memory, err))
        return false;
    staging_reserve(&r->staging, &device->compute, &r->memory);
    memory_workspace(&r->memory, device, PLACE_DEVICE, (KernelLimits){0});
    if (!params_reserve(&r->params, &r->memory, err) || !memory_allocate(&r->memory, err) ||
        !params_start(&r->params, err))
        return false;
    for (int64_t i = 0; i < r->params.count; i++)
        if (!load(r, &weights, r->params.all[i], r->params.all[i]->master, err)) return false;
    return true;
}

static bool add_output(Replay *r, const char *name, const char *suffix, Tensor tensor, Error *err) {
    if (!tensor.data) return true;
    const char *full = arena_format(r->arena, err, "%s%s", name, suffix);
    r->outputs = arena_grow(r->arena, r->outputs, r->output_count, sizeof *r->outputs, err);
    if (!full || !r->outputs) return false;
    r->outputs[r->output_count++] =
        named_tensor(full, tensor_flat(tensor), (Axes){1, {tensor_count(tensor)}}, tensor.dtype);
    return true;
}

static bool add_moment(Replay *r, const Param *p, const char *part, const Moment *m, Error *err) {
    const char *name = arena_format(r->arena, err, "%s.%s", p->name, part);
    const float *codebook = state_codebook(m->format);
    int64_t entries = codebook ? 1 << STATE_FORMATS[m->format].bits : 0;
    return name && add_output(r, name, "", m->values, err) &&
           add_output(r, name, ".scales", m->scales, err) &&
           add_output(r, name, ".book", tensor_make((void *)codebook, DTYPE_F32, 1, entries), err);
}

static bool list_outputs(Replay *r, Error *err) {
    for (int64_t i = 0; i < r->optimizer.count; i++) {
        const Param *p = r->optimizer.owners[i];
        const AdamTensor *t = &r->optimizer.tensors[i];
        if (!add_output(r, p->name, "", p->master, err) || !add_moment(r, p, "m", &t->m, err) ||
            !add_moment(r, p, "v", &t->v, err) || !add_moment(r, p, "v_max", &t->v_max, err))
            return false;
    }
    return true;
}

/* A training step, with a file in place of the backward pass. */
static bool take_step(Replay *r, int64_t step, Error *err) {
    Safetensors gradients;
    Path path;
    if (!path_format(&path, err, "%s/gradients-%" PRId64, r->folder, step) ||
        !safetensors_open(&gradients, path.text, r->arena, err))
        return false;
    optimizer_begin(&r->optimizer, r->config.lr);
    params_begin_micro_batch(&r->params, true, true);
    for (int64_t i = 0; i < r->params.count; i++) {
        Param *p = r->params.all[i];
        if (p->frozen) continue;
        if (!load(r, &gradients, p, p->grad, err)) return false;
        p->has_gradient = true;
    }
    params_gradient_ready(&r->params, r->unit);
    if (!optimizer_update(&r->optimizer, err) ||
        !r->memory.device->synchronize(r->params.stream, err))
        return false;
    if (optimizer_finish(&r->optimizer).skipped) return fail(err, "%s is not finite", path.text);
    Checksum written;
    return path_format(&path, err, "%s/after-%" PRId64, r->folder, step) &&
           tensor_file_write(&written, path.text, r->outputs, r->output_count, &r->staging,
                             r->arena, err);
}

int main(int argc, char **argv) {
    Arena arena = {0};
    Error err;
    Replay r = {.folder = argv[1], .arena = &arena};
    bool ok = (argc > 2 || fail(&err, "usage: replay FOLDER --steps N --lr F [options]")) &&
              read_settings(&r.config, (Arguments){argc - 2, argv + 2}, &arena, &err) &&
              set_up(&r, &err) && list_outputs(&r, &err);
    for (int64_t step = 1; ok && step <= r.config.steps; step++) ok = take_step(&r, step, &err);
    arena_free(&arena);
    if (!ok) notice("replay: %s", err.message);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
