/* NCCL's functions: non-blocking communicators, and groups.
 *
 * Whatever the real library leaves to a thread is done here by a later ncclCommGetAsyncError, and
 * not by the first. So a program that does not poll to the end goes wrong. */
#include <unistd.h>

#include <utility>

#include "tests/emulator/nccl/calls.h"

enum State { JOINING, READY, LAUNCHING, FINALIZING };

struct Group {
    ncclComm *comm;
    cudaStream_t stream;
    std::vector<Call> calls;
};

struct ncclComm {
    Board board;
    State state;
    bool polled; /* since it was last ready */
    ncclResult_t error;
    bool aborted;
    Group launching;
    int64_t groups; /* that have been queued */
    Point end;      /* of the last of them */
};

static int depth; /* of open groups */
static Group open_group;
static std::vector<ncclComm *> closing; /* at the end of the open group */
static std::string last_error;

static ncclResult_t complain(ncclResult_t error, const std::string &detail) {
    last_error = detail;
    return error;
}

static ncclResult_t injected_failure() {
    return complain(ncclSystemError, "a failure that the emulator was asked for");
}

static void check_ready(ncclComm *comm) {
    handle_check(comm, "communicator");
    require(comm->state == READY && !comm->aborted,
            "use of a communicator before ncclCommGetAsyncError has said that it is ready");
}

/* The results are NaN while the group is under way, and for good if it is aborted. */
static Progress advance(const Group &group, int64_t number) {
    ncclComm *comm = group.comm;
    const Board &board = comm->board;
    if (comm->aborted) return spoil_results(board, group.calls), DONE;
    if (board.seats[board.rank].posted == number) {
        post_inputs(board, number, group.calls);
        spoil_results(board, group.calls);
    }
    Progress progress = DONE;
    for (int rank = 0; rank < board.ranks; rank++) {
        if (board.seats[rank].posted > number) continue;
        progress = WAITING;
        if (!board_has_left(board, rank) || board.seats[rank].posted > number) continue;
        comm->error = complain(ncclRemoteError, "rank " + std::to_string(rank) + " has gone");
        return STRANDED;
    }
    if (progress == DONE) collect_results(board, number, group.calls);
    return progress;
}

static bool is_awaited(const Board &board, int64_t number) {
    for (int rank = 0; rank < board.ranks; rank++)
        if (board.seats[rank].posted > number) return true;
    return false;
}

static void launch(const Group &group) {
    ncclComm *comm = group.comm;
    int64_t number = comm->groups++, bytes = ring_bytes(comm->board, group.calls);
    counts.bytes_sent += bytes;
    comm->end = enqueue_meeting(
        group.stream, bytes,
        {[=] { return advance(group, number); }, [=] { return is_awaited(comm->board, number); }});
}

static bool all_have_joined(const Board &board) {
    for (int rank = 0; rank < board.ranks; rank++)
        if (!board.seats[rank].process) return false;
    return true;
}

/* True when it is over, though perhaps with an error. */
static bool work_in_background(ncclComm *comm) {
    if (comm->state == FINALIZING) return has_reached(comm->end);
    if (comm->state == JOINING && !all_have_joined(comm->board)) return false;
    if (call_fails())
        comm->error = injected_failure();
    else if (comm->state == LAUNCHING)
        launch(comm->launching);
    return true;
}

static ncclResult_t leave_to_background(ncclComm *comm, State state) {
    comm->state = state;
    comm->polled = false;
    return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
    handle_check(comm, "communicator");
    if (comm->state != READY && comm->polled && work_in_background(comm)) comm->state = READY;
    comm->polled = true;
    *state = comm->error != ncclSuccess || comm->state == READY ? comm->error : ncclInProgress;
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    if (call_fails()) return injected_failure();
    *id = board_create();
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
    require(config && config->magic == fresh.magic, "a config without NCCL_CONFIG_INITIALIZER");
    require(config->blocking == 0, "a blocking communicator, which a dead rank can hang");
    require(rank >= 0 && rank < ranks && ranks <= MOST_RANKS, "rank %d of %d", rank, ranks);
    *out = NULL;
    Board board;
    if (call_fails()) return injected_failure();
    if (!board_join(&board, id, rank, ranks))
        return complain(ncclRemoteError, "the rank that made the id has gone");
    check_members(board);
    handle_add(*out = new ncclComm{board}, "communicator");
    return leave_to_background(*out, JOINING);
}

ncclResult_t ncclGroupStart() {
    depth++;
    return ncclSuccess;
}

static bool others_are_closing(const Board &board) {
    for (int rank = 0; rank < board.ranks; rank++) {
        const Seat &seat = board.seats[rank];
        if (seat.process && !seat.closing && !board_has_left(board, rank)) return false;
    }
    return true;
}

/* Closing waits for the communicator's own work, and so for all that is queued before it. Then it
 * waits for the other ranks, as the real library may for those of its host. */
static void close_communicators() {
    std::vector<ncclComm *> comms = std::exchange(closing, {});
    for (ncclComm *comm : comms) comm->board.seats[comm->board.rank].closing = true;
    for (ncclComm *comm : comms) wait_until(comm->end);
    for (ncclComm *comm : comms) handle_remove(comm, "communicator");
    for (ncclComm *comm : comms) {
        while (!others_are_closing(comm->board)) usleep(1000);
        board_leave(&comm->board);
        delete comm;
    }
}

ncclResult_t ncclGroupEnd() {
    require(depth > 0, "ncclGroupEnd without ncclGroupStart");
    if (--depth > 0) return ncclSuccess;
    Group group = std::exchange(open_group, {});
    require(!group.comm || closing.empty(),
            "a group both runs a collective and closes a communicator");
    close_communicators();
    if (!group.comm) return ncclSuccess;
    if (call_fails()) group.comm->error = injected_failure();
    if (group.comm->error != ncclSuccess) return group.comm->error;
    check_group(group.comm->board, group.calls, group.stream);
    group.comm->launching = group;
    return leave_to_background(group.comm, LAUNCHING);
}

/* Outside a group, a call is a group of one. */
static ncclResult_t add_call(const Call &call, ncclComm *comm, cudaStream_t stream) {
    check_ready(comm);
    check_call(comm->board, call);
    require(!open_group.comm || (open_group.comm == comm && open_group.stream == stream),
            "a group with several communicators or streams is not emulated");
    if (call_fails()) comm->error = injected_failure();
    if (comm->error != ncclSuccess) return comm->error;
    open_group.comm = comm;
    open_group.stream = stream;
    open_group.calls.push_back(call);
    ncclGroupStart();
    return ncclGroupEnd();
}

ncclResult_t ncclAllGather(const void *send, void *receive, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    return add_call({ALL_GATHER, send, receive, (int64_t)count, type, ncclSum}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *send, void *receive, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return add_call({REDUCE_SCATTER, send, receive, (int64_t)count, type, op}, comm, stream);
}

ncclResult_t ncclAllReduce(const void *send, void *receive, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return add_call({ALL_REDUCE, send, receive, (int64_t)count, type, op}, comm, stream);
}

ncclResult_t ncclBroadcast(const void *send, void *receive, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
    return add_call({BROADCAST, send, receive, (int64_t)count, type, ncclSum, root}, comm, stream);
}

ncclResult_t ncclSend(const void *send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    return add_call({SEND, send, NULL, (int64_t)count, type, ncclSum, peer}, comm, stream);
}

ncclResult_t ncclRecv(void *receive, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return add_call({RECEIVE, NULL, receive, (int64_t)count, type, ncclSum, peer}, comm, stream);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    check_ready(comm);
    return leave_to_background(comm, FINALIZING);
}

static ncclResult_t close_in_group(ncclComm *comm) {
    closing.push_back(comm);
    ncclGroupStart();
    return ncclGroupEnd();
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    check_ready(comm);
    require(comm->error == ncclSuccess, "a communicator that has failed must be aborted");
    return close_in_group(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    handle_check(comm, "communicator");
    comm->aborted = true;
    return close_in_group(comm);
}

ncclResult_t ncclGetVersion(int *version) {
    *version = settings().missing == NEW_NCCL ? NCCL_VERSION(2, 26, 5) : NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclRemoteError   ? "remote process exited or there was a network error"
           : result == ncclSystemError ? "unhandled system error"
                                       : "no error";
}

const char *ncclGetLastError(ncclComm_t) {
    return last_error.c_str();
}
