cmake_minimum_required(VERSION 3.16...3.25)
project(nibble VERSION 0.1.0 LANGUAGES C)

option(NIBBLE_CUDA "Build the CUDA back end, if nvcc is found" ON)
option(NIBBLE_NCCL "Build collectives between GPUs, if nccl.h is found" ON)
option(NIBBLE_TESTS "Build the tests, if cmocka is found" ON)
option(NIBBLE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(NIBBLE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release or Debug" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O3 -g1") # assertions stay on: none is in an inner loop
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 NIBBLE_VERSION="${PROJECT_VERSION}")
# Results are defined to the bit, so the compiler may not fuse a * b + c by itself. The next three
# flags change no value; they let loops with sqrtf, selects or `#pragma omp simd` vectorise.
set(host_options -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd
                 -Wall -Wextra -Wshadow -Wvla -Wno-unused-parameter -Wno-missing-field-initializers)
if(NIBBLE_WERROR)
  list(APPEND host_options -Werror)
endif()
if(NIBBLE_SANITIZE)
  list(APPEND host_options -O1 -fsanitize=address,undefined,float-cast-overflow
       -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>"
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
# A binary that may be installed does not say where it was built. A debugger finds the sources from
# the top of the checkout.
if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT NIBBLE_SANITIZE)
  set(no_paths -ffile-prefix-map=${PROJECT_SOURCE_DIR}=. -ffile-prefix-map=${PROJECT_BINARY_DIR}=.)
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:${no_paths}>"
                      "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-ffile-prefix-map=${PROJECT_SOURCE_DIR}=.>")
endif()

# Everything but main, the fast kernels and the GPU. The tests link it too.
file(GLOB sources CONFIGURE_DEPENDS base/*.c kernels/*.c kernels/math/*.c kernels/reference/*.c
     kernels/cpu/*.c kernels/selftest/*.c kernels/cuda/plan.c kernels/comm/*.c
     kernels/comm/mpi/point_to_point.c params/*.c optim/*.c data/*.c
     data/*/*.c model/*.c model/*/*.c train/*.c train/*/*.c train/cli/*/*.c)
list(FILTER sources EXCLUDE REGEX "/(train/main|kernels/cpu/kernels|kernels/cpu/(bf16|int16)_matmul)\\.c$")
add_library(nibble-core STATIC ${sources})
target_link_libraries(nibble-core PUBLIC Threads::Threads ZLIB::ZLIB m)
include(data/build.cmake)
include(kernels/comm/mpi/build.cmake)

# The fast kernels, once for each instruction set. Nothing else is built for more than the baseline.
function(add_kernels name source)
  add_library(${name} OBJECT kernels/cpu/${source})
  target_compile_definitions(${name} PRIVATE KERNEL_SET=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_sources(nibble-core PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()
include(CheckCCompilerFlag)
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" TARGET_IS_X86_64)
check_symbol_exists(__aarch64__ "" TARGET_IS_ARM64)
if(TARGET_IS_X86_64)
  set(widest -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mtune=skylake-avx512
             -mprefer-vector-width=512)
  set(bf16_flag -mavx512bf16)
  add_kernels(BASELINE_KERNELS kernels.c)
  set(avx2 -mavx2 -mfma -mf16c -mtune=haswell)
  add_kernels(AVX2_KERNELS kernels.c ${avx2})
  add_kernels(AVX512_KERNELS kernels.c ${widest})
  add_kernels(AVX2_INT16 int16_matmul.c ${avx2})
  add_kernels(VNNI_INT16 int16_matmul.c ${widest} -mavx512vnni)
elseif(TARGET_IS_ARM64)
  # GCC's first scheduling pass hoists loads until NEON's tile no longer fits in the registers.
  set(widest $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
  set(bf16_flag -march=armv8.2-a+bf16)
  add_kernels(BASELINE_KERNELS kernels.c ${widest})
else()
  add_kernels(BASELINE_KERNELS kernels.c)
endif()
add_kernels(BASELINE_INT16 int16_matmul.c)
if(bf16_flag)
  check_c_compiler_flag(${bf16_flag} COMPILER_HAS_BF16)
endif()
if(COMPILER_HAS_BF16)
  add_kernels(BF16_MATMUL bf16_matmul.c ${widest} ${bf16_flag})
  set_source_files_properties(kernels/cpu/cpu.c PROPERTIES COMPILE_DEFINITIONS WITH_BF16_SET)
endif()

include(kernels/cuda/build.cmake)

add_executable(nibble train/main.c)
target_link_libraries(nibble PRIVATE nibble-gpu nibble-core)
include(cmake/install.cmake)

# For scripts/reproduce.
add_executable(synthetic experiments/synthetic.c tests/support/rig.c)
target_link_libraries(synthetic PRIVATE nibble-core)

if(NIBBLE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
