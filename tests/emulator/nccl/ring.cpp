/* The results of a group. Each rank posts its inputs, and works out its own results from everyone's
 * as a ring would: part p sets out from rank p + 1, and is rounded at each hop until it is at p. */
#include <string.h>

#include "base/dtype.h"
#include "base/sizes.h"
#include "tests/emulator/nccl/calls.h"

static Shelf shelf_of(int64_t number) {
    return number % 2 ? ODD_DATA : EVEN_DATA;
}

/* All that the calls will write. A gather in place never writes the rank's own part, nor a
 * broadcast in place the root's. */
void spoil_results(const Board &board, const std::vector<Call> &calls) {
    for (const Call &call : calls) {
        int64_t bytes = receive_bytes(call, board.ranks), kept = 0, start = 0;
        int64_t distance = (intptr_t)call.send - (intptr_t)call.receive;
        if (call.kind == ALL_GATHER && distance >= 0 && distance < bytes)
            start = distance, kept = send_bytes(call, board.ranks);
        if (bytes == 0 || (call.kind == BROADCAST && call.peer == board.rank && !distance))
            continue;
        memset(call.receive, NAN_BYTE, start);
        memset((char *)call.receive + start + kept, NAN_BYTE, bytes - start - kept);
    }
}

/* A group of messages is posted as their number, their calls, and then the data that is sent. */
static int64_t start_of_messages(int64_t count) {
    return (int64_t)sizeof count + count * (int64_t)sizeof(Call);
}

void post_inputs(const Board &board, int64_t number, const std::vector<Call> &calls) {
    int64_t offset = 0, count = (int64_t)calls.size();
    if (is_message(calls[0])) {
        offset = start_of_messages(count);
        board_write(board, shelf_of(number), 0, &count, sizeof count);
        board_write(board, shelf_of(number), sizeof count, calls.data(),
                    count * (int64_t)sizeof(Call));
    }
    for (const Call &call : calls) {
        board_write(board, shelf_of(number), offset, call.send, send_bytes(call, board.ranks));
        offset += send_bytes(call, board.ranks);
    }
    board.seats[board.rank].posted++;
}

/* Between two ranks, sends and receives pair up in order. */
static void receive_messages(const Board &board, Shelf shelf, const std::vector<Call> &calls,
                             int from) {
    int64_t count;
    board_read(board, from, shelf, 0, &count, sizeof count);
    std::vector<Call> theirs(count), receives;
    board_read(board, from, shelf, sizeof count, theirs.data(), count * (int64_t)sizeof(Call));
    for (const Call &call : calls)
        if (call.kind == RECEIVE && call.peer == from) receives.push_back(call);
    auto next = receives.begin();
    int64_t offset = start_of_messages(count);
    for (const Call &sent : theirs) {
        int64_t bytes = send_bytes(sent, board.ranks);
        offset += bytes;
        if (sent.kind != SEND || sent.peer != board.rank) continue;
        require(next != receives.end() && next->count == sent.count && next->type == sent.type,
                "rank %d has no ncclRecv like an ncclSend of rank %d", board.rank, from);
        board_read(board, from, shelf, offset - bytes, next++->receive, bytes);
    }
    require(next == receives.end(), "rank %d has no ncclSend for an ncclRecv of rank %d", from,
            board.rank);
}

template <typename T, typename F> static void fold(void *to, const void *from, int64_t n, F f) {
    for (int64_t i = 0; i < n; i++) ((T *)to)[i] = f(((T *)to)[i], ((const T *)from)[i]);
}

static void hop(ncclDataType_t type, void *to, const void *from, int64_t count) {
    if (type == ncclFloat64) fold<double>(to, from, count, std::plus<double>());
    if (type == ncclFloat32) fold<float>(to, from, count, std::plus<float>());
    if (type == ncclUint32)
        fold<uint32_t>(to, from, count, [](uint32_t a, uint32_t b) { return std::max(a, b); });
    if (type == ncclBfloat16)
        fold<uint16_t>(to, from, count, [](uint16_t a, uint16_t b) {
            return bf16_nearest(bf16_to_float(a) + bf16_to_float(b));
        });
}

static void reduce(const Board &board, Shelf shelf, int64_t offset, int part, ncclDataType_t type,
                   void *to, int64_t bytes) {
    std::vector<char> next(bytes);
    board_read(board, (part + 1) % board.ranks, shelf, offset, to, bytes);
    for (int hops = 1; hops < board.ranks; hops++) {
        board_read(board, (part + 1 + hops) % board.ranks, shelf, offset, next.data(), bytes);
        hop(type, to, next.data(), bytes / type_size(type));
    }
}

static void collect(const Board &board, Shelf shelf, int64_t offset, const Call &call) {
    char *to = (char *)call.receive;
    int64_t size = type_size(call.type), bytes = call.count * size;
    if (call.kind == BROADCAST) return board_read(board, call.peer, shelf, offset, to, bytes);
    if (call.kind == REDUCE_SCATTER)
        return reduce(board, shelf, offset + board.rank * bytes, board.rank, call.type, to, bytes);
    int64_t part_bytes = ceil_div(call.count, board.ranks) * size;
    for (int part = 0; part < board.ranks; part++) {
        int64_t start = part * part_bytes;
        if (call.kind == ALL_GATHER)
            board_read(board, part, shelf, offset, to + part * bytes, bytes);
        else if (start < bytes)
            reduce(board, shelf, offset + start, part, call.type, to + start,
                   size_min(part_bytes, bytes - start));
    }
}

void collect_results(const Board &board, int64_t number, const std::vector<Call> &calls) {
    if (is_message(calls[0])) {
        for (int from = 0; from < board.ranks; from++)
            receive_messages(board, shelf_of(number), calls, from);
        return;
    }
    int64_t offset = 0;
    for (const Call &call : calls) {
        if (call.count > 0) collect(board, shelf_of(number), offset, call);
        offset += send_bytes(call, board.ranks);
    }
}

/* All parts but one pass through a rank once, or twice in an all-reduce. A broadcast's hops are all
 * counted at its root. */
int64_t ring_bytes(const Board &board, const std::vector<Call> &calls) {
    int64_t one_part = 0, all_parts = 0, messages = 0;
    for (const Call &call : calls) {
        int64_t bytes = call.count * type_size(call.type);
        if (call.kind == SEND && call.peer != board.rank) messages += bytes;
        if (is_message(call) || (call.kind == BROADCAST && call.peer != board.rank)) continue;
        (call.kind == ALL_REDUCE ? all_parts : one_part) += bytes;
    }
    return messages + (board.ranks - 1) * (one_part + 2 * ceil_div(all_parts, board.ranks));
}
