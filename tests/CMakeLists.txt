# Lets the oracle tests drive the optimizer with recorded gradients.
add_executable(replay oracle/replay.c)
target_link_libraries(replay PRIVATE nibble-core)

# Lets them see the pixels that a model is given.
add_executable(prepare oracle/prepare.c)
target_link_libraries(prepare PRIVATE nibble-core)

# Lets them encode many short texts, whole and in pieces.
add_executable(encode-texts oracle/encode_texts.c)
target_link_libraries(encode-texts PRIVATE nibble-core)

# Lets them render many chat templates.
add_executable(render-templates oracle/render_templates.c)
target_link_libraries(render-templates PRIVATE nibble-core)

add_subdirectory(fuzz)

option(NIBBLE_CARD_TESTS "Also build the tests of tests/gpu for a real card" OFF)

include(CheckLanguage)
check_language(CXX)
if(CUDAToolkit_FOUND AND TARGET CUDA::cublasLt AND CMAKE_CXX_COMPILER)
  enable_language(CXX)
  set(CMAKE_CXX_STANDARD 17)
  set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1")
  add_subdirectory(emulator)
else()
  message(STATUS "No emulated GPU, so its tests are skipped: it needs CUDA's headers and C++")
endif()

# Lets the oracle tests run one float8 cast, product or layer, also on the emulated GPU.
add_executable(float8 oracle/float8.c)
target_link_libraries(float8 PRIVATE nibble-core
                      $<IF:$<TARGET_EXISTS:nibble-emulated>,nibble-emulated-gpu,nibble-no-gpu>)

find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_INCLUDE_DIR OR NOT CMOCKA_LIBRARY)
  message(STATUS "cmocka is missing (libcmocka-dev), so the tests are not built")
  return()
endif()

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test-support STATIC ${support})
set_source_files_properties(support/stb_write.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=shift)
target_include_directories(test-support SYSTEM PUBLIC ${CMOCKA_INCLUDE_DIR})
target_compile_definitions(test-support PUBLIC NIBBLE_BINARY="$<TARGET_FILE:nibble>"
                           NIBBLE_SOURCE="${PROJECT_SOURCE_DIR}")
target_link_libraries(test-support PUBLIC nibble-core ${CMOCKA_LIBRARY})
if(TARGET nibble-emulated)
  target_compile_definitions(test-support PUBLIC
                             NIBBLE_EMULATED_BINARY="$<TARGET_FILE:nibble-emulated>")
endif()
if(WITH_MPI AND MPIEXEC_EXECUTABLE)
  execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE launcher ERROR_QUIET)
endif()
if(launcher MATCHES "OpenRTE|Open MPI")
  target_compile_definitions(test-support PUBLIC NIBBLE_MPIRUN="${MPIEXEC_EXECUTABLE}")
endif()

# One cmocka program. Further arguments are the libraries that stand for the GPU.
function(add_suite name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${ARGN} test-support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
endfunction()

function(add_skipped_suite name)
  add_test(NAME ${name} COMMAND sh -c "exit 77")
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

# The suites that index memory by hand or read users' files are labelled, and built by a target of
# the same name, for CI to sanitize.
add_custom_target(exposed)
set(readers chats|checkpoints|export|images|options|records|strangers|tables|text|token_cache|tokenize|tokenizers)
if(TARGET fuzzer)
  add_dependencies(exposed fuzzer)
endif()

# Each file is one suite: unit/ calls the functions, and cli/ runs the binaries.
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} unit/*.c cli/*.c)
foreach(suite ${suites})
  string(REGEX REPLACE "(.*)/(.*)\\.c" "\\1-\\2" name ${suite})
  add_suite(${name} ${suite} nibble-no-gpu)
  if(name MATCHES "^cli-")
    add_dependencies(${name} nibble)
  endif()
  if(name MATCHES "^cli-" AND TARGET nibble-emulated)
    add_dependencies(${name} nibble-emulated)
  endif()
  if(name MATCHES "^(unit-.*|cli-(${readers}))$" AND NOT name MATCHES "^unit-(model|shards)$")
    set_tests_properties(${name} PROPERTIES LABELS exposed)
    add_dependencies(exposed ${name})
  endif()
endforeach()
target_compile_definitions(cli-gpu_float8 PRIVATE
  TOOLKIT_SCALES_LINES=$<VERSION_GREATER_EQUAL:${CUDAToolkit_VERSION},12.9>)

add_subdirectory(faults)

# A high cost starts the long suites first, so that no core is left idle at the end.
set_tests_properties(cli-combinations cli-sharding cli-nccl unit-shards PROPERTIES COST 1000)

# gpu/ calls the CUDA back end: as gpu-NAME on the emulated GPU, and as card-NAME on a real one.
get_target_property(without_cuda nibble-gpu ALIASED_TARGET)
file(GLOB suites CONFIGURE_DEPENDS gpu/*.c)
foreach(suite ${suites})
  get_filename_component(name ${suite} NAME_WE)
  if(TARGET nibble-emulated)
    add_suite(gpu-${name} ${suite} nibble-emulated-gpu)
  else()
    add_skipped_suite(gpu-${name})
  endif()
  if(NIBBLE_CARD_TESTS AND NOT without_cuda)
    add_suite(card-${name} ${suite} nibble-gpu)
    set_tests_properties(card-${name} PROPERTIES LABELS card)
  endif()
endforeach()

# The kernels again, under other schedules and on a card with the least shared memory, whose cuBLASLt
# takes no float8 scales of lines.
function(add_schedule name streams threads card)
  add_test(NAME gpu-kernels-${name} COMMAND gpu-kernels)
  set(settings STREAMS=${streams} THREADS=${threads} CARD=${card})
  list(TRANSFORM settings PREPEND NIBBLE_EMULATOR_)
  set_tests_properties(gpu-kernels-${name} PROPERTIES TIMEOUT 600 COST 100 ENVIRONMENT "${settings}")
endfunction()
if(TARGET nibble-emulated)
  add_schedule(reversed eager reverse sm_89)
  add_schedule(shuffled random:1 random:1 sm_90)
else()
  add_skipped_suite(emulator)
endif()

# What CI sanitizes on the emulated GPU, where a kernel's every access is then checked to the byte.
if(TARGET nibble-emulated)
  set(on_emulator cli-gpu cli-gpu_float8 cli-offload)
  add_custom_target(emulated)
  add_dependencies(emulated gpu-kernels ${on_emulator})
  set_tests_properties(gpu-kernels-shuffled ${on_emulator} PROPERTIES LABELS emulated)
  add_subdirectory(emulator/tests)
endif()
