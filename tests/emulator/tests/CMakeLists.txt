# The emulator's own tests. They link none of the CUDA back end.
add_library(emulator-cases STATIC cases.cpp)
target_compile_definitions(emulator-cases PRIVATE SANITIZED=$<BOOL:${NIBBLE_SANITIZE}>)
target_link_libraries(emulator-cases PUBLIC emulator test-support)

foreach(name cublas fragments launches memory settings streams threads)
  add_suite(emulator-${name} ${name}.cpp emulator-cases)
endforeach()
if(WITH_NCCL)
  add_suite(emulator-nccl nccl.cpp emulator-cases)
else()
  add_skipped_suite(emulator-nccl)
endif()
target_compile_definitions(emulator-cublas PRIVATE REAL_CUBLASLT="${CUDA_cublasLt_LIBRARY}")

# Processors other than x86-64 switch stacks with swapcontext.
add_suite(emulator-threads-portable "threads.cpp;../fiber.cpp" emulator-cases)
target_compile_definitions(emulator-threads-portable PRIVATE PORTABLE_FIBERS)

list(TRANSFORM CUDAToolkit_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE toolkit)
add_test(NAME emulator-static-shared WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++17 -fsyntax-only -I. ${toolkit}
                 -xc++ ${CMAKE_CURRENT_SOURCE_DIR}/static_shared.cu)
set_tests_properties(emulator-static-shared PROPERTIES PASS_REGULAR_EXPRESSION "use.* poisoned")

get_property(suites DIRECTORY PROPERTY TESTS)
set_tests_properties(${suites} PROPERTIES LABELS emulated)
get_property(programs DIRECTORY PROPERTY BUILDSYSTEM_TARGETS)
add_dependencies(emulated ${programs})
