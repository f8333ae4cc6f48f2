/* kernels/comm/mpi/library.h: the little of MPI that nibble uses: bytes from one rank to another.
 *
 * MPI's own collectives have no bf16 and no defined order of summation, cannot say whom they wait
 * for, and allocate as they please. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* What this build was compiled for, or NULL if it has no MPI. */
const char *mpi_version(void);

bool mpi_start(int *rank, int *count, Error *err);
void mpi_finish(void);

/* Has the launcher end all ranks, and itself with this status. */
void mpi_abort(int status);

/* A send or a receive. The first five members are the caller's. */
typedef struct {
    void *data;
    int bytes, peer, tag;
    bool sends;
    bool done;
    void *request;
} Message;

bool mpi_post(Message *message, Error *err);

/* Lets MPI work for a moment, and sets `done` once the message's data is the caller's again. */
bool mpi_test(Message *message, Error *err);

/* Whether a message with this tag has come that no receive asks for. */
enum { ANY_PEER = -1 };
bool mpi_is_waiting(int peer, int tag);
