# The targets nibble-gpu, which is the CUDA back end if that can be built, and nibble-no-gpu, which
# stands in for it otherwise. The emulated GPU compiles CUDA_HOST_SOURCES and CUDA_KERNEL_SOURCES too.
file(GLOB CUDA_HOST_SOURCES CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
list(FILTER CUDA_HOST_SOURCES EXCLUDE REGEX "/(absent|nccl|no_nccl|plan)\\.c$")
file(GLOB CUDA_KERNEL_SOURCES CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu)

add_library(nibble-no-gpu OBJECT ${CMAKE_CURRENT_LIST_DIR}/absent.c)

if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.20)
  find_package(CUDAToolkit 12.4 QUIET)
endif()

# Only NCCL's header is needed to build. -DNCCL_ROOT=FOLDER finds one that lies elsewhere.
if(NIBBLE_NCCL AND CUDAToolkit_FOUND)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_INCLUDE_DIRS}
            PATH_SUFFIXES include)
endif()
if(NIBBLE_NCCL AND NCCL_INCLUDE_DIR)
  include(CheckCSourceCompiles)
  set(CMAKE_REQUIRED_INCLUDES ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  check_c_source_compiles("#include <nccl.h>
                           int main(void) { return sizeof(char[NCCL_MINOR >= 27 ? 1 : -1]); }"
                          NCCL_IS_RECENT)
  unset(CMAKE_REQUIRED_INCLUDES)
endif()
add_library(nccl-header INTERFACE)
if(NIBBLE_NCCL AND NCCL_IS_RECENT)
  set(WITH_NCCL ON)
  target_include_directories(nccl-header SYSTEM INTERFACE ${NCCL_INCLUDE_DIR})
  list(APPEND CUDA_HOST_SOURCES ${CMAKE_CURRENT_LIST_DIR}/nccl.c)
else()
  message(STATUS "Building without NCCL: that needs NIBBLE_NCCL, CUDA and nccl.h 2.27 or later")
  list(APPEND CUDA_HOST_SOURCES ${CMAKE_CURRENT_LIST_DIR}/no_nccl.c)
endif()

if(NIBBLE_CUDA AND CUDAToolkit_FOUND)
  include(CheckLanguage)
  set(ENV{PATH} "$ENV{PATH}:${CUDAToolkit_BIN_DIR}") # installers often leave nvcc off the path
  check_language(CUDA) # compiles and links a probe
endif()
if(NOT NIBBLE_CUDA OR NOT CUDAToolkit_FOUND OR NOT CMAKE_CUDA_COMPILER
   OR NOT TARGET CUDA::cudart_static OR NOT TARGET CUDA::cublasLt)
  message(STATUS "Building without CUDA: that needs NIBBLE_CUDA, CMake 3.20 and CUDA 12.4 or later")
  add_library(nibble-gpu ALIAS nibble-no-gpu)
  return()
endif()

# Machine code for each, and also PTX, which the driver compiles for later GPUs. The PTX of a pair
# would differ only in its target's name, so `shared_ptx` has nvcc make it once, for the lower one.
# That saves a sixth of its time. A new test of __CUDA_ARCH__ may have to part a pair.
set(architectures 80-real 86-real 89-real 90)
set(shared_ptx "-gencode=arch=compute_80,code=[sm_80,sm_86]"
               "-gencode=arch=compute_89,code=[sm_89,sm_90,compute_89]")
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND architectures 100-real 120-real)
  list(APPEND shared_ptx "-gencode=arch=compute_100,code=[sm_100,sm_120]")
endif()
# Of those, a GPU takes the latest machine code of its generation that it can run, or else the PTX.
set(NIBBLE_CUDA_ONLY_FOR "" CACHE STRING "Build only what this GPU, such as 90, takes from the default")
if(NIBBLE_CUDA_ONLY_FOR)
  set(taken "-gencode=arch=compute_89,code=compute_89")
  string(REGEX MATCHALL "[0-9]+" numbers "${architectures}")
  foreach(number ${numbers})
    math(EXPR generations_apart "${NIBBLE_CUDA_ONLY_FOR} / 10 - ${number} / 10")
    if(generations_apart EQUAL 0 AND number LESS_EQUAL NIBBLE_CUDA_ONLY_FOR)
      string(REGEX MATCH "(compute_[0-9]+),code=[^;]*sm_${number}[^0-9]" pair "${shared_ptx}")
      set(taken "-gencode=arch=${CMAKE_MATCH_1},code=sm_${number}")
    endif()
  endforeach()
  set(architectures ${NIBBLE_CUDA_ONLY_FOR})
  set(CMAKE_CUDA_ARCHITECTURES ${architectures})
  set(shared_ptx ${taken})
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "The GPUs to compile for")
endif()
set(WITH_CUDA ON)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_FLAGS_RELEASE "-O3")
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

add_library(nibble-gpu OBJECT ${CUDA_HOST_SOURCES} ${CUDA_KERNEL_SOURCES})
# As on the CPU, a * b + c is fused only where the code says fmaf.
set(nvcc_options -fmad=false -Xptxas=--warn-on-spills)
if(NIBBLE_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()
if(CMAKE_CUDA_ARCHITECTURES STREQUAL architectures)
  set_target_properties(nibble-gpu PROPERTIES CUDA_ARCHITECTURES OFF)
  list(APPEND nvcc_options ${shared_ptx})
endif()
target_compile_options(nibble-gpu PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
string(REPLACE "-real" "" built_for "${CMAKE_CUDA_ARCHITECTURES}")
string(REPLACE ";" " sm_" built_for "sm_${built_for}")
target_compile_definitions(nibble-gpu PRIVATE "$<$<COMPILE_LANGUAGE:C>:BUILT_FOR=\"${built_for}\">")
target_link_libraries(nibble-gpu PUBLIC CUDA::cudart_static nccl-header ${CMAKE_DL_LIBS})
# Where cuBLASLt is looked for if LD_LIBRARY_PATH does not have it, until the binary is installed.
get_filename_component(cublas_folder ${CUDA_cublasLt_LIBRARY} DIRECTORY)
target_link_options(nibble-gpu INTERFACE "LINKER:-rpath,${cublas_folder}")
# The same for NCCL, if it lies beside its header.
if(WITH_NCCL AND EXISTS ${NCCL_INCLUDE_DIR}/../lib/libnccl.so.2)
  get_filename_component(nccl_folder ${NCCL_INCLUDE_DIR}/../lib ABSOLUTE)
  target_link_options(nibble-gpu INTERFACE "LINKER:-rpath,${nccl_folder}")
endif()
