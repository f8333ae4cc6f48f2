/* Each collective, on process groups of several shapes. The values are small whole numbers, so that
 * a sum is exact in any order and type, and every rank can work out what it must end up with. */
#include "kernels/selftest/selftest.h"

#include <math.h>
#include <stdio.h>

#include "base/sizes.h"
#include "kernels/comm/ranks.h"

typedef struct {
    const char *name;
    Collective what;
    Elements elements;
    bool in_place;
} Case;

static const Case CASES[] = {
    {"all-gather of bytes", ALL_GATHER, OF_BYTES},
    {"all-gather of bytes in place", ALL_GATHER, OF_BYTES, true},
    {"all-gather of bf16", ALL_GATHER, OF_BF16},
    {"all-gather of fp32 in place", ALL_GATHER, OF_F32, true},
    {"reduce-scatter of bf16 in place", REDUCE_SCATTER, OF_BF16, true},
    {"reduce-scatter of fp32", REDUCE_SCATTER, OF_F32},
    {"reduce-scatter of fp32 in place", REDUCE_SCATTER, OF_F32, true},
    {"sum of bf16", ALL_REDUCE_SUM, OF_BF16},
    {"sum of fp32", ALL_REDUCE_SUM, OF_F32},
    {"sum of fp64", ALL_REDUCE_SUM, OF_F64},
    {"largest magnitude", ALL_REDUCE_MAX, OF_F32},
    {"gather of bf16", GATHER, OF_BF16},
    {"scatter of fp32", SCATTER, OF_F32},
    {"broadcast of bf16", BROADCAST, OF_BF16},
};

/* Each collective's buffers lie in one allocation, and no byte between them may change. */
static const int64_t COUNTS[] = {1, 5003, 64};
enum { BUFFERS = COUNT(COUNTS), GAP = 16, GAP_BYTE = 0x5a };

typedef struct {
    Device *device;
    Event *event;
    ProcessGroup group;
    int *members; /* each one's rank in the job */
    char *memory, *pinned, *expected;
    int64_t bytes; /* of each of the three */
} Rig;

/* Element i of a member's input. No sum is over 256, up to which bf16 has every whole number. */
static double input(const Rig *rig, const Case *c, int member, int64_t i) {
    int64_t mixed = (int64_t)(rig->members[member] + 1) * (i + 7) + i / 3;
    if (c->what == ALL_GATHER || collective_has_root(c->what)) return (double)(mixed % 251);
    if (c->what == ALL_REDUCE_MAX)
        return mixed % 97 == 0 ? NAN : mixed % 89 == 0 ? INFINITY : (double)(mixed % 251);
    return (double)(mixed % (256 / rig->group.size + 1));
}

static double reduced(const Rig *rig, const Case *c, int64_t i) {
    double result = 0;
    for (int member = 0; member < rig->group.size; member++) {
        double x = input(rig, c, member, i);
        result = c->what != ALL_REDUCE_MAX ? result + x : isnan(result) || result > x ? result : x;
    }
    return result;
}

static void put(char *data, Elements elements, int64_t i, double value) {
    if (elements == OF_BYTES) ((uint8_t *)data)[i] = (uint8_t)value;
    if (elements == OF_BF16) ((uint16_t *)data)[i] = bf16_nearest((float)value);
    if (elements == OF_F32) ((float *)data)[i] = (float)value;
    if (elements == OF_F64) ((double *)data)[i] = value;
}

/* Places a buffer at *offset and advances the offset. Writes the buffer's inputs into `pinned`, and
 * into `expected` what the device's memory must hold afterwards. */
static CommBuffer pack(const Rig *rig, const Case *c, int64_t count, int root, int64_t *offset) {
    Elements type = c->elements;
    int rank = rig->group.rank;
    int64_t bytes = count * elements_size(type), whole = *offset;
    int64_t apart = whole + rig->group.size * bytes + GAP;
    int64_t own = c->in_place ? whole + rank * bytes : apart;
    *offset = apart + bytes + GAP;
    bool scatters = c->what == REDUCE_SCATTER || c->what == SCATTER;
    for (int64_t i = 0; i < (scatters ? rig->group.size * count : count); i++) {
        put(rig->pinned + (scatters ? whole : own), type, i, input(rig, c, rank, i));
        put(rig->expected + (scatters ? whole : own), type, i, input(rig, c, rank, i));
    }
    bool gathers = c->what == ALL_GATHER || c->what == GATHER;
    for (int64_t i = 0; i < count && !gathers; i++) {
        int64_t at = scatters ? rank * count + i : i;
        put(rig->expected + own, type, i,
            collective_has_root(c->what) ? input(rig, c, root, at) : reduced(rig, c, at));
    }
    if (c->what == ALL_GATHER || (c->what == GATHER && rank == root))
        for (int64_t i = 0; i < rig->group.size * count; i++)
            put(rig->expected + whole, type, i, input(rig, c, (int)(i / count), i % count));
    return (CommBuffer){rig->memory + own, rig->memory + whole, count, type, root};
}

static bool run_case(const Rig *rig, const Case *c, Error *err) {
    Device *d = rig->device;
    CommBuffer buffers[BUFFERS];
    memset(rig->pinned, GAP_BYTE, (size_t)rig->bytes);
    memset(rig->expected, GAP_BYTE, (size_t)rig->bytes);
    for (int64_t i = 0, offset = GAP; i < BUFFERS; i++)
        buffers[i] = pack(rig, c, COUNTS[i], (int)(i % rig->group.size), &offset);
    d->copy(&d->compute, rig->memory, rig->pinned, rig->bytes);
    d->record(&d->compute, rig->event);
    d->wait(&d->communicate, rig->event);
    d->collectives->run(&d->communicate, &rig->group, c->what, buffers, BUFFERS);
    d->record(&d->communicate, rig->event);
    d->collectives->wait(&d->compute, rig->event);
    d->copy(&d->compute, rig->pinned, rig->memory, rig->bytes);
    return d->synchronize(&d->compute, err);
}

static bool check_memory(const Rig *rig, Error *err) {
    for (int64_t i = 0; i < rig->bytes; i++)
        if (rig->pinned[i] != rig->expected[i])
            return fail(err, "byte %lld of its buffers is wrong", (long long)i);
    return true;
}

static bool set_up(Rig *rig, Arena *arena, Error *err) {
    Device *d = rig->device;
    rig->bytes = GAP;
    for (int64_t i = 0; i < BUFFERS; i++)
        rig->bytes += (ranks()->count + 1) * COUNTS[i] * elements_size(OF_F64) + 2 * (int64_t)GAP;
    return (rig->event = d->create_event(d, arena, err)) &&
           (rig->members = arena_array(arena, ranks()->count, sizeof *rig->members, err)) &&
           (rig->expected = arena_array(arena, rig->bytes, 1, err)) &&
           (rig->pinned = d->allocate(d, PLACE_PINNED, rig->bytes, arena, err)) &&
           (rig->memory = d->allocate(d, PLACE_DEVICE, rig->bytes, arena, err));
}

typedef enum { EVERYONE, NEIGHBOURS, ALTERNATE } Grouping;

static int colour_of(Grouping grouping, int rank) {
    return grouping == EVERYONE ? 0 : grouping == NEIGHBOURS ? 2 * rank / ranks()->count : rank % 2;
}

static bool check_group(Selftest *test, Rig *rig, Grouping grouping, Arena *arena, Error *err) {
    static const char *const NAMES[] = {"all ranks", "each half", "every other rank"};
    int colour = colour_of(grouping, ranks()->rank);
    if (!rig->device->collectives->join(&rig->group, rig->device, colour, arena, err)) return false;
    for (int rank = 0, member = 0; rank < ranks()->count; rank++)
        if (colour_of(grouping, rank) == colour) rig->members[member++] = rank;
    for (const Case *c = CASES; c < CASES + COUNT(CASES); c++) {
        if (!run_case(rig, c, err)) return false;
        Error problem;
        bool right = ranks_agree(check_memory(rig, &problem), &problem);
        char name[96];
        snprintf(name, sizeof name, "%s, among %s", c->name, NAMES[grouping]);
        selftest_record(test, name, right ? NULL : problem.message);
    }
    return true;
}

/* With fewer than four ranks, a half would be a group of one. */
bool selftest_collectives(Selftest *test, Arena *arena, Error *err) {
    Rig rig = {test->runs[0]};
    if (!set_up(&rig, arena, err) || !check_group(test, &rig, EVERYONE, arena, err)) return false;
    if (ranks()->count >= 4 && (!check_group(test, &rig, NEIGHBOURS, arena, err) ||
                                !check_group(test, &rig, ALTERNATE, arena, err)))
        return false;
    double waited = rig.device->collectives->seconds_waited(rig.device);
    return rig.device->synchronize(&rig.device->compute, err) &&
           (waited >= 0 || fail(err, "the waits for collectives took %g seconds", waited));
}
