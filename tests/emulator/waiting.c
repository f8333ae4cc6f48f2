/* The emulated GPU works only when the host calls it, so the linker's --wrap has the host do that
 * whenever it polls for a message from another rank. */
#include "kernels/comm/mpi/library.h"

void attend_meetings(void);
bool __real_mpi_test(Message *message, Error *err);
bool __wrap_mpi_test(Message *message, Error *err);

bool __wrap_mpi_test(Message *message, Error *err) {
    attend_meetings();
    return __real_mpi_test(message, err);
}
