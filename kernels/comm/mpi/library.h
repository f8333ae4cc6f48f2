/* kernels/comm/mpi/library.h: the only part of MPI that nibble uses: non-blocking send and receive.
 *
 * MPI's own collectives have no bf16 and no defined order of summation, cannot say which rank they
 * are waiting for, and may allocate memory at any time. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* What this build was compiled for, or NULL if it has no MPI. */
const char *mpi_version(void);

bool mpi_start(int *rank, int *count, Error *err);
void mpi_finish(void);

/* Makes the launcher end all ranks and exit with this status. */
void mpi_abort(int status);

/* A send or a receive. The caller fills in the first five members. */
typedef struct {
    void *data;
    int bytes, peer, tag;
    bool sends;
    bool done;
    void *request;
} Message;

bool mpi_post(Message *message, Error *err);

/* Lets MPI make progress, and sets `done` once the caller may use the message's data again. */
bool mpi_test(Message *message, Error *err);

/* Whether a message with this tag has arrived and no receive has been posted for it. */
enum { ANY_PEER = -1 };
bool mpi_is_waiting(int peer, int tag);
