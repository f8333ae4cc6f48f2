/* Reads the NIBBLE_EMULATOR_* variables. A misspelt value must not pass for the default. */
#include "tests/emulator/emulator.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    const char *setting;
    Profile profile;
} PROFILES[] = {
    {"sm_75", {"Emulated T4", 7, 5, 40, 1590000, 64}},
    {"sm_80", {"Emulated A100", 8, 0, 108, 1410000, 163}},
    {"sm_86", {"Emulated RTX 3090", 8, 6, 82, 1695000, 99}},
    {"sm_89", {"Emulated RTX 4090", 8, 9, 128, 2520000, 99}},
    {"sm_90", {"Emulated H100", 9, 0, 132, 1980000, 227}},
    {"sm_100", {"Emulated B200", 10, 0, 148, 1965000, 227}},
    {"sm_120", {"Emulated RTX 5090", 12, 0, 170, 2407000, 99}},
};

static const struct {
    const char *setting;
    Missing missing;
} FAULTS[] = {{"no-driver", DRIVER}, {"old-driver", NEW_DRIVER}, {"no-card", GPU},
              {"no-cublas", CUBLAS}, {"no-nccl", NCCL},          {"old-nccl", NEW_NCCL}};

static const struct {
    const char *setting;
    uint64_t eager_streams;
} SCHEDULES[] = {
    {"lazy", 0},         {"eager", ~0ull},      {"side-first", ~1ull},   {"compute-first", 1},
    {"upload-first", 2}, {"download-first", 4}, {"communicate-first", 8}};

struct Variable {
    std::string name, value;
};

static Variable environment(const std::string &name, const std::string &otherwise) {
    const char *value = getenv(name.c_str());
    return {name, value && *value ? value : otherwise};
}

static Variable launched_rank() {
    return environment("OMPI_COMM_WORLD_RANK", "0");
}

/* NAME_2 takes the place of NAME on rank 2. */
static Variable variable(const char *suffix, const char *otherwise) {
    std::string name = std::string("NIBBLE_EMULATOR_") + suffix;
    Variable own = environment(name + "_" + launched_rank().value, "");
    return own.value.empty() ? environment(name, otherwise) : own;
}

[[noreturn]] static void refuse(const Variable &v) {
    broken("%s cannot be '%s'; see docs/emulator.md", v.name.c_str(), v.value.c_str());
}

/* A whole number that starts at `offset`, with KiB, MiB or GiB after it or nothing. */
static int64_t number(const Variable &v, size_t offset = 0) {
    static const char *const UNITS[] = {"", "KiB", "MiB", "GiB"};
    const char *start = v.value.c_str() + offset;
    char *end;
    int64_t n = strtoll(start, &end, 10);
    for (int i = 0; i < COUNT(UNITS); i++)
        if (end != start && strcmp(end, UNITS[i]) == 0 && n >= 0 && n <= INT64_MAX >> 10 * i)
            return n << 10 * i;
    refuse(v);
}

/* "random" or "random:SEED". */
static bool is_random(const Variable &v, uint64_t *seed) {
    bool seeded = v.value.rfind("random:", 0) == 0;
    *seed = seeded ? number(v, strlen("random:")) : 0;
    return seeded || v.value == "random";
}

static void read_gpu(Settings *s) {
    Variable v = variable("CARD", "sm_90");
    for (const auto &row : FAULTS)
        if (v.value == row.setting) s->missing = row.missing;
    for (const auto &row : PROFILES)
        if ((s->missing ? "sm_90" : v.value) == row.setting) s->profile = row.profile;
    if (!s->profile.name) refuse(v);
    s->gpus = number(variable("CARDS", "1"));
    s->shares_gpus = !variable("CARDS", "").value.empty();
    if (s->gpus == 0) s->missing = GPU;
    s->memory = number(variable("MEMORY", "80GiB"));
}

static void read_streams(Settings *s) {
    Variable v = variable("STREAMS", "lazy");
    bool known = s->random_streams = is_random(v, &s->stream_seed);
    for (const auto &row : SCHEDULES)
        if (v.value == row.setting) s->eager_streams = row.eager_streams, known = true;
    if (!known) refuse(v);
}

static void read_threads(Settings *s) {
    Variable v = variable("THREADS", "forward");
    if (is_random(v, &s->thread_seed))
        s->threads = SHUFFLED;
    else if (v.value == "reverse")
        s->threads = REVERSE;
    else if (v.value != "forward")
        refuse(v);
}

static Settings read_settings() {
    Settings s = {};
    s.rank = number(launched_rank());
    read_gpu(&s);
    read_streams(&s);
    read_threads(&s);
    s.dry = number(variable("DRY", "0"));
    s.no_algorithm = number(variable("NO_ALGORITHM", "0"));
    s.refuses_matmuls = number(variable("REFUSE_PRODUCTS", "0"));
    s.cublas_version = number(variable("CUBLAS_VERSION", "0"));
    s.no_keys = number(variable("NO_KEYS", "0"));
    s.failing_call = number(variable("FAIL", "0"));
    return s;
}

const Settings &settings() {
    static const Settings once = read_settings();
    return once;
}
