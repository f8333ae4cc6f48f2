/* kernels/comm/mpi/launcher.h: what the environment says of the program that started this process.
 */
#pragma once

#include <stdbool.h>

typedef struct {
    const char *name;
    int rank, count; /* 0 of 1 without a launcher; a count of 0 if it gives none */
    bool is_mpirun;  /* Open MPI's */
    bool serves_mpi; /* it can introduce the ranks to one another */
} Launcher;

Launcher launcher_find(void);
