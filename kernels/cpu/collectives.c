/* The CPU's collectives, which complete before they return. Each rank sends straight to the rank
 * that needs the data, so each part of a sum has one owner, which adds the terms in the order of
 * the ranks. This moves as many bytes as a ring does. */
#include <assert.h>

#include "base/dtype.h"
#include "base/machine.h"
#include "base/sizes.h"
#include "kernels/comm/mpi/point_to_point.h"
#include "kernels/comm/ranks.h"
#include "kernels/cpu/cpu.h"

enum { SCRATCH_BYTES = 1 << 20, ALIGNMENT = 64, BLOCK = 512 };

/* Receives the other ranks' terms. It is small, so they stay in the cache until they are added. */
static _Alignas(ALIGNMENT) char scratch[SCRATCH_BYTES];
static double seconds_spent;

/* Some elements of a buffer. */
typedef struct {
    const CommBuffer *buffer;
    int64_t first, count;
    int64_t place; /* the offset of their terms in each rank's part of `scratch` */
} Piece;

/* The pieces that travel together. */
typedef struct {
    const ProcessGroup *group;
    Collective what;
    Piece pieces[MOST_POSTS];
    int count;
    int64_t capacity, used; /* in bytes, for each rank */
} Round;

typedef struct {
    char *data;
    int64_t bytes;
} Span;

static bool is_reduced_in_place(Collective what) {
    return what == ALL_REDUCE_SUM || what == ALL_REDUCE_MAX;
}

/* The part of a piece that `member` gives to a gather, or owns in a reduction. */
static Span part_of(const Round *round, const Piece *piece, int member) {
    const CommBuffer *p = piece->buffer;
    int64_t size = elements_size(p->elements), members = round->group->size;
    if (!is_reduced_in_place(round->what))
        return (Span){(char *)p->whole + (member * p->count + piece->first) * size,
                      piece->count * size};
    int64_t from = piece->count * member / members, to = piece->count * (member + 1) / members;
    return (Span){(char *)p->own + (piece->first + from) * size, (to - from) * size};
}

/* Where this rank's part comes from in a gather, and goes to in a reduction. */
static Span own_part(const Round *round, const Piece *piece) {
    Span part = part_of(round, piece, round->group->rank);
    const CommBuffer *p = piece->buffer;
    if (!is_reduced_in_place(round->what))
        part.data = (char *)p->own + piece->first * elements_size(p->elements);
    return part;
}

static char *terms_of(const Round *round, const Piece *piece, int member) {
    int rank = round->group->rank;
    if (member == rank) return part_of(round, piece, rank).data;
    return scratch + (member - (member > rank)) * round->capacity + piece->place;
}

/* Each rank starts with its neighbour, so that the ranks do not all send to the same one first. */
static bool send_and_receive(const Round *round, bool gathers) {
    static const char *const NAMES[] = {"an all-gather", "a reduce-scatter", "an all-reduce",
                                        "an all-reduce"};
    const ProcessGroup *group = round->group;
    const int *job_ranks = group->handle;
    for (int step = 1; step < group->size; step++) {
        int to = (group->rank + step) % group->size;
        int from = (group->rank + group->size - step) % group->size;
        for (const Piece *piece = round->pieces; piece < round->pieces + round->count; piece++) {
            Span own = own_part(round, piece);
            Span in = gathers ? part_of(round, piece, from)
                              : (Span){terms_of(round, piece, from), own.bytes};
            Span out = gathers ? own : part_of(round, piece, to);
            p2p_receive(in.data, in.bytes, job_ranks[from]);
            p2p_send(out.data, out.bytes, job_ranks[to]);
        }
    }
    Error later; /* the device reports it when the host next waits */
    return p2p_wait(NAMES[round->what], &later);
}

/* Each of these reduces `count` elements, at most a block, from element `at` of a part on. */
static void sum_bf16(uint16_t *out, const Round *round, const Piece *piece, int64_t at, int count) {
    float sums[BLOCK];
    for (int i = 0; i < count; i++) sums[i] = -0.0f; /* adding to it changes nothing, not even -0 */
    for (int member = 0; member < round->group->size; member++) {
        const uint16_t *terms = (const uint16_t *)terms_of(round, piece, member) + at;
        for (int i = 0; i < count; i++) sums[i] += bf16_to_float(terms[i]);
    }
    for (int i = 0; i < count; i++) out[at + i] = bf16_nearest(sums[i]);
}

/* For two ranks. A double has over twice a float's digits, so this gives the bits of sum_f32. */
static void add_f32(float *out, const Round *round, const Piece *piece, int64_t at, int count) {
    const float *a = (const float *)terms_of(round, piece, 0);
    const float *b = (const float *)terms_of(round, piece, 1);
#pragma omp simd
    for (int64_t i = at; i < at + count; i++) out[i] = a[i] + b[i];
}

static void sum_f32(float *out, const Round *round, const Piece *piece, int64_t at, int count) {
    double sums[BLOCK];
    for (int i = 0; i < count; i++) sums[i] = -0.0;
    for (int member = 0; member < round->group->size; member++) {
        const float *terms = (const float *)terms_of(round, piece, member) + at;
        for (int i = 0; i < count; i++) sums[i] += terms[i];
    }
    for (int i = 0; i < count; i++) out[at + i] = (float)sums[i];
}

static void sum_f64(double *out, const Round *round, const Piece *piece, int64_t at, int count) {
    double sums[BLOCK];
    for (int i = 0; i < count; i++) sums[i] = -0.0;
    for (int member = 0; member < round->group->size; member++) {
        const double *terms = (const double *)terms_of(round, piece, member) + at;
        for (int i = 0; i < count; i++) sums[i] += terms[i];
    }
    for (int i = 0; i < count; i++) out[at + i] = sums[i];
}

static void max_bits(uint32_t *out, const Round *round, const Piece *piece, int64_t at, int count) {
    for (int member = 0; member < round->group->size; member++) {
        const uint32_t *terms = (const uint32_t *)terms_of(round, piece, member);
        for (int64_t i = at; i < at + count; i++) out[i] = terms[i] > out[i] ? terms[i] : out[i];
    }
}

static void reduce(const Round *round, const Piece *piece) {
    Elements elements = piece->buffer->elements;
    assert(round->what == ALL_REDUCE_MAX ? elements == OF_F32 : elements != OF_BYTES);
    Span own = own_part(round, piece);
    void *out = own.data;
    int64_t total = own.bytes / elements_size(elements);
    for (int64_t at = 0; at < total; at += BLOCK) {
        int count = (int)size_min(total - at, BLOCK);
        if (round->what == ALL_REDUCE_MAX)
            max_bits(out, round, piece, at, count);
        else if (elements == OF_BF16)
            sum_bf16(out, round, piece, at, count);
        else if (elements == OF_F32)
            (round->group->size == 2 ? add_f32 : sum_f32)(out, round, piece, at, count);
        else
            sum_f64(out, round, piece, at, count);
    }
}

/* An all-reduce is a reduce-scatter and then an all-gather. Leaves the round empty. */
static bool run_round(Round *round) {
    bool ok = send_and_receive(round, round->what == ALL_GATHER);
    for (int i = 0; i < round->count && ok; i++) {
        const Piece *piece = &round->pieces[i];
        Span own = own_part(round, piece), place = part_of(round, piece, round->group->rank);
        if (round->what != ALL_GATHER)
            reduce(round, piece);
        else if (place.data != own.data)
            memcpy(place.data, own.data, (size_t)own.bytes);
    }
    if (ok && is_reduced_in_place(round->what)) ok = send_and_receive(round, true);
    round->count = 0;
    round->used = 0;
    return ok;
}

static void run_unrooted(const ProcessGroup *group, Collective what, const CommBuffer *buffers,
                         int64_t count) {
    int64_t capacity = what == ALL_GATHER ? MOST_BYTES_POSTED : SCRATCH_BYTES / (group->size - 1);
    Round round = {group, what, .capacity = capacity / ALIGNMENT * ALIGNMENT};
    int64_t parts = is_reduced_in_place(what) ? group->size : 1;
    for (const CommBuffer *buffer = buffers; buffer < buffers + count; buffer++) {
        int64_t size = elements_size(buffer->elements);
        for (int64_t first = 0, taken; first < buffer->count; first += taken) {
            taken = size_min(buffer->count - first, (round.capacity - round.used) / size * parts);
            round.pieces[round.count++] = (Piece){buffer, first, taken, round.used};
            round.used += round_up(ceil_div(taken, parts) * size, ALIGNMENT);
            bool full = round.count == MOST_POSTS || round.used == round.capacity;
            if (full && !run_round(&round)) return;
        }
    }
    run_round(&round);
}

/* Posts one message's worth of a buffer, from byte `at` on. Returns whether more remains. */
static bool post_rooted(const ProcessGroup *group, Collective what, const CommBuffer *p,
                        int64_t at) {
    const int *job_ranks = group->handle;
    int64_t part = p->count * elements_size(p->elements);
    int64_t bytes = size_min(part - at, MOST_BYTES_POSTED);
    if (bytes <= 0) return false;
    char *own = (char *)p->own + at;
    if (group->rank != p->root && what == GATHER) p2p_send(own, bytes, job_ranks[p->root]);
    if (group->rank != p->root && what != GATHER) p2p_receive(own, bytes, job_ranks[p->root]);
    for (int member = 0; group->rank == p->root && member < group->size; member++) {
        char *data = what == BROADCAST ? own : (char *)p->whole + member * part + at;
        if (member != p->root && what == GATHER) p2p_receive(data, bytes, job_ranks[member]);
        if (member != p->root && what != GATHER) p2p_send(data, bytes, job_ranks[member]);
        if (member == p->root && what == GATHER) memcpy(data, own, (size_t)bytes);
        if (member == p->root && what == SCATTER) memcpy(own, data, (size_t)bytes);
    }
    return at + bytes < part;
}

/* Buffers move side by side, so that their roots are busy at the same time. */
static void run_rooted(const ProcessGroup *group, Collective what, const CommBuffer *buffers,
                       int64_t count) {
    const char *name = what == GATHER ? "a gather" : what == SCATTER ? "a scatter" : "a broadcast";
    Error later; /* the device reports it when the host next waits */
    for (int64_t first = 0; first < count; first += MOST_POSTS)
        for (int64_t at = 0, unfinished = 1; unfinished > 0; at += MOST_BYTES_POSTED) {
            unfinished = 0;
            for (int64_t i = first; i < size_min(first + MOST_POSTS, count); i++)
                unfinished += post_rooted(group, what, &buffers[i], at);
            if (!p2p_wait(name, &later)) return;
        }
}

static void collective(Stream *s, const ProcessGroup *group, Collective what,
                       const CommBuffer *buffers, int64_t count) {
    double start = machine_seconds();
    (collective_has_root(what) ? run_rooted : run_unrooted)(group, what, buffers, count);
    seconds_spent += machine_seconds() - start;
}

/* The handle is the members' ranks in the job. */
static bool join(ProcessGroup *group, Device *device, int colour, Arena *arena, Error *err) {
    const Ranks *job = ranks();
    int *members = arena_array(arena, job->count, sizeof *members, err);
    if (!members || !ranks_gather(members, &colour, sizeof colour, err)) return false;
    *group = (ProcessGroup){.handle = members};
    for (int r = 0; r < job->count; r++) {
        if (r == job->rank) group->rank = group->size;
        if (members[r] == colour) members[group->size++] = r;
    }
    return group->size <= SCRATCH_BYTES / ALIGNMENT ||
           fail(err, "at most %d CPU ranks can work as one group", SCRATCH_BYTES / ALIGNMENT);
}

static void wait(Stream *s, Event *event) {}

static double seconds_waited(Device *device) {
    return seconds_spent;
}

const Collectives CPU_COLLECTIVES = {join, collective, wait, seconds_waited};
