/* What --device refers to. This is the one place that chooses a back end. */
#include "train/config/spec.h"

#include <stdlib.h>

#include "base/machine.h"
#include "kernels/comm/ranks.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"

static const int64_t IMAGINED_CAPACITY = (int64_t)80 << 30;

Device *open_host(const Config *config, Arena *arena, Error *err) {
    int threads = config->threads == AUTO ? 0 : (int)config->threads;
    Device *device = cpu_open(machine_setting("NIBBLE_KERNELS"), threads, arena, err);
    if (!device) error_set(err, err->kind, "NIBBLE_KERNELS: %s", err->message);
    return device;
}

/* The N of cuda:N, 0 for plain cuda, and -1 for anything else. */
static int gpu_number(const char *name) {
    if (!starts_with(name, "cuda:")) return text_is(name, "cuda") ? 0 : -1;
    const char *digits = name + strlen("cuda:");
    size_t count = strspn(digits, "0123456789");
    return count > 0 && count < 5 && !digits[count] ? (int)strtol(digits, NULL, 10) : -1;
}

static Device *open_cuda(int number, Arena *arena, Error *err) {
    return (ranks()->count > 1 ? cuda_open_together : cuda_open)(number, arena, err);
}

/* If any rank has no GPU, all take the CPU. */
static Device *open_best(const Config *config, Arena *arena, Error *err) {
    Error why;
    Device *device = open_cuda(0, arena, &why);
    if (device || !(device = open_host(config, arena, err))) return device;
    device->description =
        arena_format(arena, err, "%s (no GPU: %s)", device->description, why.message);
    return device->description ? device : NULL;
}

static Device *open_gpu(const Config *config, int number, Arena *arena, Error *err) {
    bool plans = config->command->is_dry_run;
    Device *device = plans && config->device_memory != AUTO ? NULL : open_cuda(number, arena, err);
    if (device) return device;
    if (!plans) {
        error_set(err, ERROR_FAILURE, "--device %s: %s; mend that, or use --device cpu",
                  config->device, err->message);
        return NULL;
    }
    if (config->device_memory == AUTO)
        notice("%s, so this plans for a GPU of %s; --device-memory sets another size", err->message,
               show_bytes(IMAGINED_CAPACITY).text);
    return cuda_imagine(IMAGINED_CAPACITY, arena, err);
}

/* A run saves one --matmul, so ranks on unlike processors must come to the same choice. */
static bool agree_on_int16(Device *device, Error *err) {
    double slower = !device->int16_is_faster;
    if (!ranks_sum(&slower, 1, err)) return false;
    device->int16_is_faster = slower == 0;
    return true;
}

Device *open_device(const Config *config, Arena *arena, Error *err) {
    const char *name = config->device;
    Device *device = NULL;
    if (text_is(name, "auto"))
        device = open_best(config, arena, err);
    else if (text_is(name, "cpu"))
        device = open_host(config, arena, err);
    else if (gpu_number(name) >= 0)
        device = open_gpu(config, gpu_number(name), arena, err);
    else
        error_set(err, ERROR_USAGE, "--device must be auto, cpu, cuda or cuda:N, not '%s'", name);
    if (device && config->device_memory != AUTO) device->capacity = config->device_memory;
    bool chooses_matmul = device && device->is_host && config->command->trains;
    return !chooses_matmul || agree_on_int16(device, err) ? device : NULL;
}
