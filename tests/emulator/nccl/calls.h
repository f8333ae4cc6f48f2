/* tests/emulator/nccl/calls.h: the collective calls of one group, from the rules to the result. */
#pragma once

#include <vector>

#include "tests/emulator/nccl/board.h"

enum Kind { ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE, BROADCAST, SEND, RECEIVE };

struct Call {
    Kind kind;
    const void *send;
    void *receive;
    int64_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    int peer; /* or a broadcast's root */
};

static inline bool is_message(const Call &call) {
    return call.kind == SEND || call.kind == RECEIVE;
}

static inline int64_t type_size(ncclDataType_t type) {
    switch (type) {
    case ncclUint8: return 1;
    case ncclBfloat16: return 2;
    case ncclUint32:
    case ncclFloat32: return 4;
    case ncclFloat64: return 8;
    default: broken("NCCL's type %d is not emulated; float8 travels as bytes", type);
    }
}

static inline int64_t send_bytes(const Call &call, int ranks) {
    if (call.kind == RECEIVE) return 0;
    return call.count * type_size(call.type) * (call.kind == REDUCE_SCATTER ? ranks : 1);
}

static inline int64_t receive_bytes(const Call &call, int ranks) {
    if (call.kind == SEND) return 0;
    return call.count * type_size(call.type) * (call.kind == ALL_GATHER ? ranks : 1);
}

/* rules.cpp: checked as the host makes the calls. */

void check_members(const Board &board);
void check_call(const Board &board, const Call &call);
void check_group(const Board &board, const std::vector<Call> &calls, cudaStream_t stream);

/* ring.cpp: done when the stream gets there. `number` counts the communicator's groups from 0. */

void post_inputs(const Board &board, int64_t number, const std::vector<Call> &calls);
void collect_results(const Board &board, int64_t number, const std::vector<Call> &calls);
void spoil_results(const Board &board, const std::vector<Call> &calls);
int64_t ring_bytes(const Board &board, const std::vector<Call> &calls); /* that one rank sends */
