/* Stands in for library.c in a build without MPI. Nothing gets past mpi_start. */
#include "kernels/comm/mpi/library.h"

#include <stddef.h>

static bool refuse(Error *err) {
    return fail(err, "this nibble was built without MPI; install it (libopenmpi-dev) and build "
                     "again, or start one process");
}

const char *mpi_version(void) {
    return NULL;
}

bool mpi_start(int *rank, int *count, Error *err) {
    return refuse(err);
}

void mpi_finish(void) {}

void mpi_abort(int status) {}

bool mpi_post(Message *message, Error *err) {
    return refuse(err);
}

bool mpi_test(Message *message, Error *err) {
    return refuse(err);
}

bool mpi_is_waiting(int peer, int tag) {
    return false;
}
