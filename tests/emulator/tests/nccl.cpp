/* The NCCL mock, across processes. */
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/dtype.h"
#include "tests/emulator/nccl/board.h"
#include "tests/emulator/tests/cases.h"

enum { RANKS = 3, N = 8 };

static int rank;
static ncclUniqueId ids[2];
static cudaStream_t stream;
static ncclComm_t comm;

static ncclResult_t completed(ncclComm_t c, ncclResult_t result) {
    for (; result == ncclInProgress; usleep(100)) ok(ncclCommGetAsyncError(c, &result));
    return result;
}

static ncclComm_t join(ncclUniqueId id) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = planted("blocking communicator");
    ncclComm_t c;
    int ranks = RANKS + (rank == 1 && planted("another size"));
    ncclResult_t result = ncclCommInitRankConfig(&c, ranks, id, rank, &config);
    if (!planted("used while joining")) ok(completed(c, result));
    return c;
}

static void become_rank(void (*program)()) {
    ok(prctl(PR_SET_PDEATHSIG, SIGKILL));
    ok(setenv("OMPI_COMM_WORLD_RANK", std::to_string(rank).c_str(), true));
    ok(setenv("NIBBLE_EMULATOR_CARDS", std::to_string(RANKS).c_str(), true));
    ok(cudaSetDevice(planted("shared GPU") ? rank / 2 : rank));
    stream = new_stream();
    comm = join(ids[0]);
    program();
    _exit(EXIT_SUCCESS);
}

/* Ends as the first rank to fail does, which takes the others with it. A rank can notice that
 * another has aborted, and exit, sooner than the system reports that one; so an exit waits a
 * moment. */
template <void (*program)()> static void on_ranks() {
    for (ncclUniqueId &id : ids) id = board_create();
    for (rank = 0; rank < RANKS; rank++)
        if (fork() == 0) become_rank(program);
    bool failed = false;
    for (int status; waitpid(-1, &status, failed ? WNOHANG : 0) > 0;) {
        if (WIFSIGNALED(status)) raise(WTERMSIG(status));
        if (status != 0 && !failed) usleep(500000);
        failed |= status != 0;
    }
    if (failed) _exit(EXIT_FAILURE);
}

/* Element i is 100 * rank + i. */
static float *numbers(int64_t count) {
    return uploaded<float>(stream, count, [](int64_t i) { return 100 * rank + i; });
}

static void sum(float *x, int64_t count, ncclComm_t c = comm, cudaStream_t s = stream) {
    ok(completed(c, ncclAllReduce(x, x, count, ncclFloat32, ncclSum, c, s)));
}

static void want_sums(const float *x, int64_t first, int64_t count) {
    const float *here = downloaded(stream, x, count);
    for (int64_t i = 0; i < count; i++) want(here[i] == 300 + RANKS * (first + i));
}

static void gathers() {
    float *whole = planted("host memory") ? pinned<float>(RANKS * N) : on_device<float>(RANKS * N);
    float *own = whole + (planted("gather from another part") ? 0 : rank * N);
    copy(stream, own, numbers(N), N);
    if (planted("past the end")) whole++, own++;
    ok(completed(comm, ncclAllGather(own, whole, N, ncclFloat32, comm, stream)));
    const float *here = downloaded(stream, whole, RANKS * N);
    for (int r = 0; r < RANKS; r++)
        for (int i = 0; i < N; i++) want(here[r * N + i] == 100 * r + i);
    want(counts.bytes_sent == (RANKS - 1) * N * sizeof(float));
}

static void scatters() {
    float *whole = numbers(RANKS * N);
    float *own = whole + (planted("scatter to another part") ? 0 : rank * N);
    ncclDataType_t type = planted("float8 reduced")  ? ncclFloat8e4m3
                          : planted("bytes reduced") ? ncclUint8
                                                     : ncclFloat32;
    ok(completed(comm, ncclReduceScatter(whole, own, N, type, ncclSum, comm, stream)));
    want_sums(own, rank * N, N);
}

static void agrees() {
    bool odd = rank == 1;
    float *x = numbers(RANKS * N);
    ncclDataType_t type = odd && planted("another type") ? ncclBfloat16 : ncclFloat32;
    if (odd && planted("another operation"))
        ncclAllGather(x + N, x, N, type, comm, stream);
    else
        completed(comm, ncclAllReduce(x, x + planted("shifted sum"),
                                      N + (odd && planted("another count")), type, ncclSum, comm,
                                      stream));
    ok(completed(comm, ncclInProgress));
    want_sums(x, 0, N);
}

static void keeps_one_order() {
    ncclComm_t second = join(ids[1]);
    bool swaps = rank == 1 && planted("another order");
    float *x = numbers(2 * N);
    sum(x, N, swaps ? second : comm);
    sum(x + N, N, swaps ? comm : second, planted("two streams") ? new_stream() : stream);
    want_sums(x, 0, 2 * N);
}

static void groups() {
    float *x = numbers(2 * N);
    ok(ncclGroupStart());
    sum(x, N);
    if (rank == 1 && planted("another grouping")) {
        ok(completed(comm, ncclGroupEnd()));
        ok(ncclGroupStart());
    }
    sum(x + N - planted("overlap in a group"), N);
    if (!planted("group left open")) {
        ncclResult_t result = ncclGroupEnd();
        if (!planted("group not polled")) ok(completed(comm, result));
    }
    want_sums(x, 0, 2 * N);
}

/* 256 + 1 is 256 in bf16, so only the part that meets the two ones first gets 258. */
static void rounds_at_each_hop() {
    uint16_t *x =
        uploaded<uint16_t>(stream, RANKS, [](int64_t) { return bf16_nearest(rank ? 1 : 256); });
    ok(completed(comm, ncclAllReduce(x, x, RANKS, ncclBfloat16, ncclSum, comm, stream)));
    const uint16_t *here = downloaded(stream, x, RANKS);
    for (int i = 0; i < RANKS; i++) want(bf16_to_float(here[i]) == (i == 0 ? 258 : 256));
}

static void hand_over(cudaStream_t from, cudaStream_t to) {
    cudaEvent_t event = new_event();
    ok(cudaEventRecord(event, from));
    ok(cudaStreamWaitEvent(to, event, 0));
}

static void waits_for_events() {
    cudaStream_t side = new_stream();
    float *x = numbers(N);
    if (!planted("collective passes its input")) hand_over(stream, side);
    sum(x, N, comm, side);
    if (!planted("reader passes the collective")) hand_over(side, stream);
    want_sums(x, 0, N);
}

/* Rank 0 needs the sum before it lets the others go on, and they never wait for their GPUs. */
static int baton[2];
static void serves_while_waiting() {
    float *x = numbers(N);
    sum(x, N);
    char sign[RANKS - 1] = {};
    if (rank == 0) {
        want_sums(x, 0, N);
        want(write(baton[1], sign, sizeof sign) == sizeof sign);
    } else {
        for (; read(baton[0], sign, 1) != 1; usleep(100)) attend_meetings();
    }
}

static void passes_a_baton() {
    ok(pipe2(baton, O_NONBLOCK));
    on_ranks<serves_while_waiting>();
}

/* Two communicators are left with a sum each, which rank 1 never joins. */
static void outlives_a_rank() {
    ncclComm_t second = join(ids[1]);
    if (rank == 1) return;
    float *x = numbers(2 * N);
    sum(x, N);
    sum(x + N, N, second);
    if (planted("blocking wait")) ok(cudaStreamSynchronize(stream));
    ncclResult_t state = ncclSuccess;
    while (state == ncclSuccess) {
        want(cudaStreamQuery(stream) == cudaErrorNotReady);
        ok(ncclCommGetAsyncError(comm, &state));
    }
    want(state == ncclRemoteError);
    if (planted("destroyed after a failure")) ok(ncclCommDestroy(comm));
    if (!planted("aborted one by one")) ok(ncclGroupStart());
    ok(ncclCommAbort(second));
    ok(ncclCommAbort(comm));
    ok(ncclGroupEnd());
    if (planted("used after its abort")) sum(x, N);
    want(isnan(downloaded(stream, x, 2 * N)[N]));
}

static void times_a_stream() {
    cudaStream_t s = new_stream();
    cudaEvent_t start, stop;
    ok(cudaEventCreateWithFlags(&start, planted("untimed event") ? cudaEventDisableTiming : 0));
    ok(cudaEventCreateWithFlags(&stop, 0));
    ok(cudaEventRecord(start, s));
    ok(cudaEventRecord(stop, s));
    float milliseconds = -1;
    want(cudaEventElapsedTime(&milliseconds, start, stop) == cudaErrorNotReady);
    ok(cudaEventQuery(stop));
    ok(cudaEventElapsedTime(&milliseconds, start, stop));
    want(milliseconds >= 0);
}

const std::vector<Case> CASES = {
    {on_ranks<gathers>, "shared GPU", "share a GPU"},
    {on_ranks<gathers>, "another size", "disagree on the communicator's size"},
    {on_ranks<gathers>, "blocking communicator", "a blocking communicator"},
    {on_ranks<gathers>, "used while joining", "has said that it is ready"},
    {on_ranks<gathers>, "host memory", "ncclAllGather of host memory"},
    {on_ranks<gathers>, "past the end", "runs 4 bytes past the end"},
    {on_ranks<gathers>, "gather from another part", "ncclAllGather overlap", "STREAMS=eager"},
    {on_ranks<scatters>, "scatter to another part", "ncclReduceScatter overlap"},
    {on_ranks<scatters>, "float8 reduced", "float8 travels as bytes", "STREAMS_1=eager"},
    {on_ranks<scatters>, "bytes reduced", "float8 must not be reduced", "STREAMS=random"},
    {on_ranks<agrees>, "shifted sum", "ncclAllReduce overlap"},
    {on_ranks<agrees>, "another operation", "calls ncclAllGather"},
    {on_ranks<agrees>, "another count", "ncclAllReduce with 9"},
    {on_ranks<agrees>, "another type", "of type 9"},
    {on_ranks<keeps_one_order>, "another order", "communicators in different orders"},
    {on_ranks<keeps_one_order>, "two streams", "on two streams"},
    {on_ranks<groups>, "another grouping", "group their calls differently"},
    {on_ranks<groups>, "overlap in a group", "writes what another uses"},
    {on_ranks<groups>, "group left open", WRONG, "STREAMS=eager"},
    {on_ranks<groups>, "group not polled", WRONG, "STREAMS=eager"},
    {on_ranks<rounds_at_each_hop>, "a ring's order and rounding"},
    {on_ranks<waits_for_events>, "collective passes its input", WRONG, "STREAMS=side-first"},
    {on_ranks<waits_for_events>, "reader passes the collective", WRONG},
    {passes_a_baton, "hosts that wait for one another"},
    {on_ranks<outlives_a_rank>, "blocking wait", "can never finish"},
    {on_ranks<outlives_a_rank>, "aborted one by one", "can never finish"},
    {on_ranks<outlives_a_rank>, "destroyed after a failure", "must be aborted"},
    {on_ranks<outlives_a_rank>, "used after its abort", "is no communicator"},
    {times_a_stream, "untimed event", "has kept none"},
};
