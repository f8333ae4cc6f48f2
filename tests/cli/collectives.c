/* What CPU ranks send one another. `nibble selftest` has each kind of collective; the rest is what
 * its short buffers of whole numbers cannot reach. For that, mpirun starts this program as its
 * ranks. */
#include "tests/support/cli.h"

#include <stdlib.h>
#include <unistd.h>

#include "kernels/comm/ranks.h"
#include "kernels/cpu/cpu.h"

/* More buffers than go out at once. The second is longer than a message, and the third is empty. */
enum { BUFFERS = 40, LONG = 300007, CAPACITY = LONG + BUFFERS * BUFFERS };

static int64_t buffer_count(int i) {
    return i == 1 ? LONG : i == 2 ? 0 : i + 1;
}

/* Of mixed signs and sizes, so that sums round. */
static float term(int rank, int64_t i) {
    uint32_t bits = ((uint32_t)i + 1) * 2654435761u * (2 * (uint32_t)rank + 1);
    return (float)(int32_t)bits / (float)(1 << (bits >> 8) % 16);
}

static float sum_of_terms(int64_t i) {
    double sum = 0;
    for (int rank = 0; rank < ranks()->count; rank++) sum += term(rank, i);
    return (float)sum;
}

/* Each rank's `own` and `whole` start as its terms, and the buffers lie end to end in them. */
static bool check_buffer(Collective what, const CommBuffer *p, int64_t first) {
    const float *own = p->own, *whole = p->whole;
    int64_t count = ranks()->count, own_part = count * first + ranks()->rank * p->count;
    bool ok = true;
    for (int64_t i = 0; i < p->count; i++) {
        if (what == ALL_REDUCE_SUM) ok &= own[i] == sum_of_terms(first + i);
        if (what == REDUCE_SCATTER) ok &= own[i] == sum_of_terms(own_part + i);
        for (int rank = 0; rank < count && what == ALL_GATHER; rank++)
            ok &= whole[rank * p->count + i] == term(rank, first + i);
    }
    return ok;
}

static bool check_collective(Collective what, Arena *arena, Error *err) {
    int64_t count = ranks()->count;
    ProcessGroup group;
    Device *d = cpu_open(NULL, 1, arena, err);
    float *own = arena_array(arena, (1 + count) * CAPACITY, sizeof *own, err);
    if (!d || !own || !d->collectives->join(&group, d, 0, arena, err)) return false;
    float *whole = own + CAPACITY;
    for (int64_t i = 0; i < count * CAPACITY; i++) whole[i] = term(group.rank, i);
    memcpy(own, whole, CAPACITY * sizeof *own);
    CommBuffer buffers[BUFFERS];
    for (int64_t i = 0, first = 0; i < BUFFERS; first += buffers[i++].count)
        buffers[i] = (CommBuffer){own + first, whole + count * first, buffer_count((int)i), OF_F32};
    d->collectives->run(&d->communicate, &group, what, buffers, BUFFERS);
    if (!d->synchronize(&d->communicate, err)) return false;
    for (int i = 0; i < BUFFERS; i++)
        if (!check_buffer(what, &buffers[i], (float *)buffers[i].own - own))
            return fail(err, "buffer %d of collective %d is wrong", i, what);
    return true;
}

/* From the last rank to all, and then from the first to the second. */
static bool check_transfers(Arena *arena, Error *err) {
    int rank = ranks()->rank, last = ranks()->count - 1;
    float *data = arena_array(arena, LONG, sizeof *data, err);
    int64_t bytes = LONG * sizeof *data;
    for (int64_t i = 0; data && i < LONG; i++) data[i] = term(rank, i);
    if (!data || !ranks_broadcast(data, bytes, last, err)) return false;
    if (rank == 1) memset(data, 0, (size_t)bytes);
    if (rank == 0 && !ranks_send(data, bytes, 1, err)) return false;
    if (rank == 1 && !ranks_receive(data, bytes, 0, err)) return false;
    for (int64_t i = 0; i < LONG; i++)
        if (data[i] != term(last, i)) return fail(err, "a transfer went wrong");
    return true;
}

static bool check_tallies(Error *err) {
    int rank = ranks()->rank, count = ranks()->count;
    double sums[600], largest[] = {rank, -rank, rank == 1 ? NAN : 0};
    for (int i = 0; i < COUNT(sums); i++) sums[i] = i + 2 * rank;
    if (!ranks_sum(sums, COUNT(sums), err) || !ranks_max(largest, COUNT(largest), err))
        return false;
    bool ok = largest[0] == count - 1 && largest[1] == 0 && isnan(largest[2]);
    for (int i = 0; i < COUNT(sums); i++) ok &= sums[i] == count * (i + count - 1);
    return ok || fail(err, "an all-reduce is wrong");
}

/* All hear of one rank's error, and can carry on. */
static bool check_agreement(Error *err) {
    Error heard = {ERROR_FAILURE, "no luck"};
    bool agreed = ranks_agree(ranks()->rank != 1, &heard);
    return (!agreed && starts_with(heard.message, "rank 1 on ") &&
            strstr(heard.message, "no luck")) ||
           fail(err, "the agreement gave `%s`", heard.message);
}

static int be_a_rank(const char *task) {
    Arena arena = {0};
    Error err;
    double value = 0;
    bool ok = ranks_start(&err);
    if (text_is(task, "check"))
        ok = ok && check_agreement(&err) && check_tallies(&err) && check_transfers(&arena, &err) &&
             check_collective(ALL_GATHER, &arena, &err) &&
             check_collective(REDUCE_SCATTER, &arena, &err) &&
             check_collective(ALL_REDUCE_SUM, &arena, &err);
    else if (ok && ranks()->rank == 0) /* the others skip this */
        ok = ranks_broadcast(&value, sizeof value, 0, &err);
    ok = ok && ranks_agree(true, &err);
    if (ok) printf("%d ranks agree\n", ranks()->count);
    if (!ok && ranks_fail(&err)) notice_own("nibble: %s", err.message);
    arena_free(&arena);
    return ranks_finish(!ok);
}

static char program[4096];

static void each_collective_is_right_on_each_group(void **state) {
    needs_ranks();
    const char *out = succeeds("RANKS=5 selftest --device cpu").out; /* halves of 3 and 2 */
    expect_phrases(out, "ok    sum of bf16, among every other rank|42 of 42 checks passed");
}

static void long_and_many_buffers_arrive_and_round_once(void **state) {
    needs_ranks();
    for (int count = 2; count <= 3; count++)
        assert_string_equal(succeeds("RANKS=%d 'PROGRAM=%s' check", count, program).out,
                            formatted("%d ranks agree\n", count));
}

static void a_skipped_call_is_noticed(void **state) {
    needs_ranks();
    expect_error(nibble("RANKS=2 'PROGRAM=%s' skip", program), 1, "rank 1 on |is out of step");
}

int main(int argc, char **argv) {
    if (argc > 1) return be_a_rank(argv[1]);
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) return EXIT_FAILURE;
    const struct CMUnitTest tests[] = {
        cli_test(each_collective_is_right_on_each_group),
        cli_test(long_and_many_buffers_arrive_and_round_once),
        cli_test(a_skipped_call_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
