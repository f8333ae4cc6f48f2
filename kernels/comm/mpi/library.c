#include "kernels/comm/mpi/library.h"

#include <assert.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "base/machine.h"

#define QUOTED(text) #text
#define DOTTED(major, minor, patch) QUOTED(major) "." QUOTED(minor) "." QUOTED(patch)

#ifdef OPEN_MPI
#define VERSION "Open MPI " DOTTED(OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION)
/* Open MPI's constants, such as MPI_BYTE, are the addresses of objects in the library. */
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, object) ((type)dlsym(RTLD_DEFAULT, #object))
#elif defined(MPICH_VERSION)
#define VERSION "MPICH " MPICH_VERSION
#else
#define VERSION "MPI"
#endif

// clang-format off
#define EACH_FUNCTION(X)                                                                           \
    X(Abort) X(Comm_rank) X(Comm_set_errhandler) X(Comm_size) X(Error_string) X(Finalize)          \
    X(Get_count) X(Init_thread) X(Iprobe) X(Irecv) X(Isend) X(Test)
// clang-format on

static struct {
#define DECLARE(function) __typeof__(MPI_##function) *(function);
    EACH_FUNCTION(DECLARE)
    MPI_Comm world;
    MPI_Datatype byte;
} mpi;

static_assert(sizeof(MPI_Request) <= sizeof(void *), "a Message must hold a request");

/* MPI leaks memory in plug-ins that are unloaded before the process ends, so no suppression can
 * name them. If LeakSanitizer is linked, it is paused during MPI_Init and run before
 * MPI_Finalize. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
__attribute__((weak)) void __lsan_disable(void), __lsan_enable(void), __lsan_do_leak_check(void);
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

const char *mpi_version(void) {
    return VERSION;
}

/* Tries the library's soname, as the linker would, and then the path where the build found it.
 * MPI's plug-ins need its symbols to be global. */
static bool load_library(Error *err) {
    void *library = dlopen(strrchr(LIBRARY, '/') + 1, RTLD_NOW | RTLD_GLOBAL);
    if (!library) library = dlopen(LIBRARY, RTLD_NOW | RTLD_GLOBAL);
    if (!library) return fail(err, "several ranks need " VERSION " (%s); install it", dlerror());
#define FIND(function)                                                                             \
    &&(machine_function(&mpi.function, library, "MPI_" #function) ||                               \
       fail(err, LIBRARY " has no function MPI_" #function))
    return true EACH_FUNCTION(FIND);
}

static bool check(int code, Error *err) {
    if (code == MPI_SUCCESS) return true;
    char text[MPI_MAX_ERROR_STRING] = "unknown error";
    int length = 0;
    mpi.Error_string(code, text, &length);
    return fail(err, "MPI failed: %s", text);
}

bool mpi_start(int *rank, int *count, Error *err) {
    if (!load_library(err)) return false;
    mpi.world = MPI_COMM_WORLD;
    mpi.byte = MPI_BYTE;
    /* Otherwise Open MPI follows our one line about an error with a banner about MPI_Abort. */
    setenv("OMPI_MCA_orte_execute_quiet", "1", 0);
    int level = 0;
    if (__lsan_disable) __lsan_disable();
    int code = mpi.Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    if (__lsan_enable) __lsan_enable();
    if (code != MPI_SUCCESS) return fail(err, VERSION " could not start");
    if (level < MPI_THREAD_FUNNELED) return fail(err, VERSION " was built without threads");
    return check(mpi.Comm_set_errhandler(mpi.world, MPI_ERRORS_RETURN), err) &&
           check(mpi.Comm_rank(mpi.world, rank), err) &&
           check(mpi.Comm_size(mpi.world, count), err);
}

void mpi_finish(void) {
    if (__lsan_do_leak_check) __lsan_do_leak_check();
    mpi.Finalize();
}

void mpi_abort(int status) {
    mpi.Abort(mpi.world, status);
}

bool mpi_post(Message *m, Error *err) {
    MPI_Request request = {0};
    int code = m->sends
                   ? mpi.Isend(m->data, m->bytes, mpi.byte, m->peer, m->tag, mpi.world, &request)
                   : mpi.Irecv(m->data, m->bytes, mpi.byte, m->peer, m->tag, mpi.world, &request);
    memcpy(&m->request, &request, sizeof(MPI_Request));
    m->done = code != MPI_SUCCESS;
    return check(code, err);
}

bool mpi_test(Message *m, Error *err) {
    if (m->done) return true;
    MPI_Request request;
    MPI_Status status;
    int done = 0, bytes = m->bytes;
    memcpy(&request, &m->request, sizeof(MPI_Request));
    int code = mpi.Test(&request, &done, &status);
    m->done = done || code != MPI_SUCCESS;
    if (code == MPI_SUCCESS && done && !m->sends) code = mpi.Get_count(&status, mpi.byte, &bytes);
    return check(code, err) &&
           (bytes == m->bytes || fail(err, "%d bytes came in place of %d", bytes, m->bytes));
}

bool mpi_is_waiting(int peer, int tag) {
    int found = 0, source = peer == ANY_PEER ? MPI_ANY_SOURCE : peer;
    return mpi.Iprobe(source, tag, mpi.world, &found, MPI_STATUS_IGNORE) == MPI_SUCCESS && found;
}
