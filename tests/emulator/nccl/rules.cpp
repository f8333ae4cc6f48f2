/* What NCCL asks of its callers. On GPUs, breaking one of these hangs or gives wrong numbers. */
#include <string.h>

#include <map>

#include "tests/emulator/nccl/calls.h"

static const char *const NAMES[] = {"ncclAllGather", "ncclReduceScatter", "ncclAllReduce",
                                    "ncclBroadcast", "ncclSend",          "ncclRecv"};

void check_members(const Board &board) {
    const Seat &own = board.seats[board.rank];
    for (int rank = 0; rank < board.ranks; rank++) {
        const Seat &other = board.seats[rank];
        if (rank == board.rank || !other.process) continue;
        require(other.ranks == own.ranks, "ranks %d and %d disagree on the communicator's size",
                rank, board.rank);
        require(memcmp(&other.gpu, &own.gpu, sizeof own.gpu) != 0,
                "ranks %d and %d of a communicator share a GPU", rank, board.rank);
    }
}

static bool overlap(const void *a, int64_t a_bytes, const void *b, int64_t b_bytes) {
    return a && b && (const char *)a < (const char *)b + b_bytes &&
           (const char *)b < (const char *)a + a_bytes;
}

/* The smaller buffer is exactly this rank's part of the larger. */
static bool is_in_place(const Call &call, int rank) {
    int64_t part = rank * call.count * type_size(call.type);
    int64_t distance = (intptr_t)call.send - (intptr_t)call.receive;
    return distance == (call.kind == ALL_GATHER ? part : call.kind == REDUCE_SCATTER ? -part : 0);
}

void check_call(const Board &board, const Call &call) {
    const char *name = NAMES[call.kind];
    int64_t sent = send_bytes(call, board.ranks), received = receive_bytes(call, board.ranks);
    bool reduces = call.kind == REDUCE_SCATTER || call.kind == ALL_REDUCE;
    require(call.peer >= 0 && call.peer < board.ranks, "%s names rank %d", name, call.peer);
    require(!reduces || call.type != ncclUint8, "%s of bytes: float8 must not be reduced", name);
    require(call.op == (call.type == ncclUint32 && reduces ? ncclMax : ncclSum),
            "%s is emulated for sums of floats and maxima of integers only", name);
    if (call.count == 0) return;
    require((!sent || space_of(call.send, sent, "what NCCL sends") == ON_DEVICE) &&
                (!received || space_of(call.receive, received, "what NCCL receives") == ON_DEVICE),
            "%s of host memory", name);
    require(is_aligned(call.send, type_size(call.type)) &&
                is_aligned(call.receive, type_size(call.type)),
            "%s of misaligned elements", name);
    require(is_in_place(call, board.rank) || !overlap(call.send, sent, call.receive, received),
            "the buffers of %s overlap, and not as its in-place form has them", name);
}

/* The calls of a group run at once. */
static void check_apart(const std::vector<Call> &calls, int ranks) {
    for (const Call &a : calls)
        for (const Call &b : calls) {
            int64_t written = receive_bytes(a, ranks);
            require(&a == &b || a.count == 0 || b.count == 0 ||
                        !(overlap(a.receive, written, b.send, send_bytes(b, ranks)) ||
                          overlap(a.receive, written, b.receive, receive_bytes(b, ranks))),
                    "one call of an NCCL group writes what another uses");
        }
}

struct Announcement {
    Call call;
    int64_t group_size;
    int64_t turns[MOST_RANKS]; /* earlier calls shared with each rank, in any communicator */
};

static void compare(const Board &board, const Announcement &own, int rank,
                    const Announcement &other) {
    const Call &a = own.call, &b = other.call;
    require(own.turns[rank] == other.turns[board.rank],
            "ranks %d and %d use their communicators in different orders", board.rank, rank);
    require(a.kind == b.kind && a.count == b.count && a.type == b.type,
            "rank %d calls %s with %ld of type %d, but rank %d calls %s with %ld of type %d",
            board.rank, NAMES[a.kind], a.count, a.type, rank, NAMES[b.kind], b.count, b.type);
    require(a.peer == b.peer, "ranks %d and %d disagree on a broadcast's root", board.rank, rank);
    require(own.group_size == other.group_size, "ranks %d and %d group their calls differently",
            board.rank, rank);
}

/* Of any two ranks, the one that makes a call later compares it with the other's. */
static void announce(const Board &board, const Call &call, int64_t group_size) {
    static std::map<int, int64_t> turns; /* by process */
    Announcement own = {call, group_size}, other;
    for (int rank = 0; rank < board.ranks; rank++)
        own.turns[rank] = turns[board.seats[rank].process]++;
    int64_t number = board.seats[board.rank].announced, offset = number * (int64_t)sizeof own;
    board_write(board, CALLS, offset, &own, sizeof own);
    board.seats[board.rank].announced++;
    for (int rank = 0; rank < board.ranks; rank++) {
        if (board.seats[rank].announced <= number) continue;
        board_read(board, rank, CALLS, offset, &other, sizeof other);
        compare(board, own, rank, other);
    }
}

void check_group(const Board &board, const std::vector<Call> &calls, cudaStream_t stream) {
    static const int only_stream = stream_number(stream);
    require(stream_number(stream) == only_stream,
            "NCCL calls on two streams, which GPUs may run in different orders");
    check_apart(calls, board.ranks);
    for (const Call &call : calls)
        require(is_message(call) == is_message(calls[0]),
                "a group of both messages and collectives is not emulated");
    /* Ranks have different messages, which are compared when they meet. All must have some. */
    if (is_message(calls[0])) return announce(board, {SEND}, 1);
    for (const Call &call : calls) announce(board, call, (int64_t)calls.size());
}
