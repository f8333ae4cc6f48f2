/* Answers for libcublasLt and libnccl when the program opens them. The linker's --wrap sends dlopen
 * and its companions here, and every other library is passed on. */
#include <cublasLt.h>
#include <string.h>
#ifdef WITH_NCCL
#include <nccl.h>
#endif

#include "tests/emulator/emulator.h"

#define TEXT(x) #x
#define SONAME(major) "libcublasLt.so." TEXT(major)
#define EXPORT(function)                                                                           \
    { #function, (void *)(function) }

static const std::pair<const char *, void *> EXPORTS[] = {
    EXPORT(cublasLtCreate),
    EXPORT(cublasLtDestroy),
    EXPORT(cublasLtMatmulDescCreate),
    EXPORT(cublasLtMatmulDescDestroy),
    EXPORT(cublasLtMatmulDescSetAttribute),
    EXPORT(cublasLtMatrixLayoutCreate),
    EXPORT(cublasLtMatrixLayoutDestroy),
    EXPORT(cublasLtMatmulPreferenceCreate),
    EXPORT(cublasLtMatmulPreferenceDestroy),
    EXPORT(cublasLtMatmulPreferenceSetAttribute),
    EXPORT(cublasLtMatmulAlgoGetHeuristic),
    EXPORT(cublasLtMatmul),
    EXPORT(cublasLtGetStatusString),
    EXPORT(cublasLtGetVersion),
#ifdef WITH_NCCL
    EXPORT(ncclGetVersion),
    EXPORT(ncclGetErrorString),
    EXPORT(ncclGetLastError),
    EXPORT(ncclGetUniqueId),
    EXPORT(ncclCommInitRankConfig),
    EXPORT(ncclCommGetAsyncError),
    EXPORT(ncclCommFinalize),
    EXPORT(ncclCommDestroy),
    EXPORT(ncclCommAbort),
    EXPORT(ncclGroupStart),
    EXPORT(ncclGroupEnd),
    EXPORT(ncclAllGather),
    EXPORT(ncclReduceScatter),
    EXPORT(ncclAllReduce),
    EXPORT(ncclBroadcast),
    EXPORT(ncclSend),
    EXPORT(ncclRecv),
#endif
};

static void *const LIBRARY = (void *)EXPORTS;
static const char *complaint; /* for the next dlerror */

static void *open_mock(const char *path, const char *soname, Missing absence) {
    static std::string text;
    require(strcmp(basename(path), soname) == 0, "%s is not the library that the headers describe",
            path);
    if (settings().missing != absence) return LIBRARY;
    text = std::string(soname) + ": cannot open shared object file: No such file or directory";
    complaint = text.c_str();
    return NULL;
}

extern "C" {

void *__real_dlopen(const char *path, int flags);
void *__real_dlsym(void *library, const char *name);
int __real_dlclose(void *library);
char *__real_dlerror();

void *__wrap_dlopen(const char *path, int flags) {
    if (path && strstr(path, "libcublasLt"))
        return open_mock(path, SONAME(CUBLAS_VER_MAJOR), CUBLAS);
    if (path && strstr(path, "libnccl")) return open_mock(path, "libnccl.so.2", NCCL);
    return __real_dlopen(path, flags);
}

/* A sanitizer's run time may call this before it is ready to check anything. */
UNCHECKED void *__wrap_dlsym(void *library, const char *name) {
    if (library != LIBRARY) return __real_dlsym(library, name);
    for (const auto &[exported, function] : EXPORTS)
        if (strcmp(name, exported) == 0) return function;
    broken("%s is not emulated", name);
}

int __wrap_dlclose(void *library) {
    return library == LIBRARY ? 0 : __real_dlclose(library);
}

const char *__wrap_dlerror() {
    const char *text = complaint ? complaint : __real_dlerror();
    complaint = NULL;
    return text;
}
}
