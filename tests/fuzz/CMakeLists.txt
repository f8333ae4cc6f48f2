# The fuzzer, which scripts/fuzz runs. It comes with clang's sanitized build.
if(NOT NIBBLE_SANITIZE OR NOT CMAKE_C_COMPILER_ID STREQUAL "Clang")
  return()
endif()

# clang warns of each `omp simd` loop that the sanitizers' checks keep it from vectorising. And it
# takes minutes over the kernels if it must inline every function and unroll every loop, checks and all.
get_directory_property(products DIRECTORY ${PROJECT_SOURCE_DIR} BUILDSYSTEM_TARGETS)
list(FILTER products INCLUDE REGEX "^nibble-core$|_KERNELS$|_MATMUL$")
foreach(product ${products})
  target_compile_options(${product} PRIVATE -Wno-pass-failed -Dalways_inline=
                         "SHELL:-mllvm -pragma-unroll-threshold=1")
endforeach()

if(CMAKE_VERSION VERSION_LESS 3.18)
  message(STATUS "No fuzzer: it needs CMake 3.18")
  return()
endif()

# Only these count their branches for it. AddressSanitizer's library has idle stand-ins for the
# calls that this adds, so the other programs still link.
set(patterns data/*.c data/bpe/*.c data/images/*.c data/tables/*.c data/text/*.c
    model/hf/metadata.c model/hf/*config.c
    model/hf/weights.c train/config/parse.c train/config/resolve.c train/checkpoint/manifest.c train/config/option.c
    train/cli/report/*.c data/jinja/*.c)
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB parsers ${patterns})
list(FILTER parsers EXCLUDE REGEX "/(picture|learn)\\.c$") # mere loops
set_property(SOURCE ${parsers} DIRECTORY ${PROJECT_SOURCE_DIR} APPEND PROPERTY COMPILE_OPTIONS
             -fsanitize=fuzzer-no-link)

file(GLOB targets CONFIGURE_DEPENDS *.c)
add_executable(fuzzer ${targets})
target_link_libraries(fuzzer PRIVATE nibble-no-gpu nibble-core)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
