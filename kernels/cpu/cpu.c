#include "kernels/cpu/cpu.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/auxv.h>

#include "base/machine.h"
#include "base/text.h"
#include "kernels/comm/mpi/point_to_point.h"
#include "kernels/comm/ranks.h"
#include "kernels/reference/reference.h"

extern const Kernels BASELINE_KERNELS, AVX2_KERNELS, AVX512_KERNELS;

static const Kernels *sets[5];
static int set_count;

#ifdef WITH_BF16_SET
static const Kernels *widening_set;

static void matmul_by_dtype(Stream *s, const Matmul *op) {
    bool both = op->a.dtype == DTYPE_BF16 && op->b.dtype == DTYPE_BF16;
    (both ? bf16_matmul : widening_set->matmul)(s, op);
}

/* Adds a copy of the last set whose matmul uses the processor's bf16 instructions. These are twice
 * as fast as fp32 on some processors and half as fast on others, which decides the order. */
static void add_bf16_set(const char *name, bool is_faster) {
    static Kernels set;
    widening_set = sets[--set_count];
    set = *widening_set;
    set.name = name;
    set.matmul = matmul_by_dtype;
    sets[set_count++] = is_faster ? &set : widening_set;
    sets[set_count++] = is_faster ? widening_set : &set;
}

#ifdef __aarch64__
static bool is_by_arm_or_qualcomm(void) {
    uint64_t id = 0;
    if (getauxval(AT_HWCAP) & HWCAP_CPUID) __asm__ volatile("mrs %0, midr_el1" : "=r"(id));
    char maker = (char)(id >> 24);
    return maker == 'A' || maker == 'Q';
}
#endif
#endif

static void find_sets(void) {
#ifdef __x86_64__
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); /* F16C is older */
    if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
        sets[set_count++] = &AVX512_KERNELS;
#ifdef WITH_BF16_SET
        if (__builtin_cpu_supports("avx512bf16"))
            add_bf16_set("avx512-bf16", __builtin_cpu_is("amd"));
#endif
    }
    if (avx2) sets[set_count++] = &AVX2_KERNELS;
#endif
    sets[set_count++] = &BASELINE_KERNELS;
#if defined(__aarch64__) && defined(WITH_BF16_SET)
    if (getauxval(AT_HWCAP2) & HWCAP2_BF16) add_bf16_set("neon-bf16", is_by_arm_or_qualcomm());
#endif
    sets[set_count++] = &REFERENCE_KERNELS;
}

const Kernels *cpu_kernel_set(int index) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_sets);
    return index < set_count ? sets[index] : NULL;
}

static void *allocate(Device *device, Place place, int64_t bytes, Arena *arena, Error *err) {
    return machine_pages(bytes, arena, err);
}

static void copy(Stream *s, void *to, const void *from, int64_t bytes) {
    memcpy(to, from, (size_t)bytes);
}

static void zero(Stream *s, void *data, int64_t bytes) {
    memset(data, 0, (size_t)bytes);
}

/* Work is done by the time it has been queued, so there is never anything to wait for. Only an
 * collective can have failed. */
static Event *create_event(Device *device, Arena *arena, Error *err) {
    return arena_array(arena, 1, 1, err);
}

static void pass_event(Stream *s, Event *event) {}

static bool await(Device *device, Event *event, Error *err) {
    return p2p_is_sound(err);
}

static bool synchronize(Stream *s, Error *err) {
    return p2p_is_sound(err);
}

static const Kernels *find_kernel_set(const char *name, Error *err) {
    char known[64] = "";
    for (int i = 0; cpu_kernel_set(i); i++) {
        const Kernels *set = cpu_kernel_set(i);
        if (!name || text_is(name, set->name)) return set;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", set->name);
    }
    error_set(err, ERROR_USAGE, "this processor has no '%s' kernels; it has %s", name, known);
    return NULL;
}

Device *cpu_open(const char *kernel_set, int threads, Arena *arena, Error *err) {
    const Kernels *kernels = find_kernel_set(kernel_set, err);
    Device *device = kernels ? arena_array(arena, 1, sizeof *device, err) : NULL;
    if (!device) return NULL;
    if (threads == 0) {
        threads = machine_threads(THIS_MACHINE, ranks()->local_count);
        if (ranks()->cores > 0 && !machine_setting("OMP_NUM_THREADS"))
            threads = (int)size_min(threads, ranks()->cores);
    }
    *device = (Device){
        .name = "cpu",
        .description = arena_format(arena, err, "cpu, %d thread%s, %s kernels", threads,
                                    threads == 1 ? "" : "s", kernels->name),
        .capacity = machine_memory(THIS_MACHINE),
        .is_host = true,
        .threads = threads,
        .row_multiple = 1,
        .has_float8 = true,
        .compute = {device, kernels},
        .upload = {device, kernels},
        .download = {device, kernels},
        .communicate = {device, kernels},
        .collectives = &CPU_COLLECTIVES,
        .allocate = allocate,
        .copy = copy,
        .zero = zero,
        .create_event = create_event,
        .record = pass_event,
        .wait = pass_event,
        .await = await,
        .synchronize = synchronize,
    };
    return device->description ? device : NULL;
}
