#include "kernels/comm/mpi/launcher.h"

#include <stdlib.h>

#include "base/machine.h"

/* The nearest launcher comes first: mpirun's ranks inherit the variables of the srun that starts
 * its daemons. SLURM_NTASKS is not among them, since a batch script has that too. */
static const struct {
    const char *name, *rank, *count;
} LAUNCHERS[] = {
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"a PMI launcher", "PMI_RANK", "PMI_SIZE"},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
};

static int number_in(const char *variable) {
    const char *text = machine_setting(variable);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

Launcher launcher_find(void) {
    bool has_pmix = machine_setting("PMIX_RANK"), has_pmi = machine_setting("PMI_RANK");
    for (int i = 0; i < COUNT(LAUNCHERS); i++) {
        int count = number_in(LAUNCHERS[i].count);
        if (count > 0)
            return (Launcher){LAUNCHERS[i].name, number_in(LAUNCHERS[i].rank), count,
                              .is_mpirun = i == 0, .serves_mpi = has_pmix || has_pmi};
    }
    if (has_pmix) return (Launcher){"a PMIx launcher", number_in("PMIX_RANK"), .serves_mpi = true};
    return (Launcher){"nothing", .count = 1};
}
