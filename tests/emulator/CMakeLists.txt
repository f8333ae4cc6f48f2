# The emulated GPU (docs/emulator.md). A program links nibble-emulated-gpu in place of nibble-gpu.

# The mocks of the CUDA runtime, cuBLASLt and NCCL.
file(GLOB mocks CONFIGURE_DEPENDS *.cpp)
add_library(emulator STATIC ${mocks})
target_include_directories(emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
# Kernels pun types and unroll loops, and in C++ -Wextra objects to the idioms of our C headers.
set(kernel_options -fno-strict-aliasing -Wno-unknown-pragmas -Wno-extra)
target_compile_options(emulator PRIVATE -O3 -fno-strict-aliasing
                       INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${kernel_options}>")
target_link_options(emulator INTERFACE
                    LINKER:--wrap=dlopen,--wrap=dlsym,--wrap=dlclose,--wrap=dlerror)
target_link_libraries(emulator PUBLIC ${CMAKE_DL_LIBS})
if(WITH_NCCL)
  file(GLOB nccl_mock CONFIGURE_DEPENDS nccl/*.cpp)
  target_sources(emulator PRIVATE ${nccl_mock})
  target_link_libraries(emulator PUBLIC nccl-header)
  set_source_files_properties(loader.cpp PROPERTIES COMPILE_DEFINITIONS WITH_NCCL)
endif()
# The scheduler touches only its own memory, and runs at every barrier of every thread.
set_source_files_properties(fiber.cpp threads.cpp warp.cpp PROPERTIES
                            COMPILE_OPTIONS -fno-sanitize=all)

# The CUDA back end, unchanged but for finding our hardware.cuh first.
add_library(nibble-emulated-gpu OBJECT ${CUDA_HOST_SOURCES} ${CUDA_KERNEL_SOURCES} waiting.c)
set_source_files_properties(${CUDA_KERNEL_SOURCES} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -xc++)
target_include_directories(nibble-emulated-gpu BEFORE PRIVATE include)
target_compile_definitions(nibble-emulated-gpu PRIVATE BUILT_FOR="the emulator")
target_link_libraries(nibble-emulated-gpu PUBLIC emulator)
target_link_options(nibble-emulated-gpu INTERFACE LINKER:--wrap=mpi_test)

# Without the instruction each fmaf is a call, which is a third of a run. The bits are the same.
include(CheckCSourceRuns)
if(NOT CMAKE_CROSSCOMPILING)
  check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"fma\"); }" HOST_HAS_FMA)
endif()
if(HOST_HAS_FMA)
  target_compile_options(nibble-emulated-gpu PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-mfma>")
endif()

add_executable(nibble-emulated ${PROJECT_SOURCE_DIR}/train/main.c)
set_target_properties(nibble-emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(nibble-emulated PRIVATE nibble-emulated-gpu nibble-core)
