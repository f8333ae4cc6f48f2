# The injector replaces malloc, as AddressSanitizer does, and calls glibc's by its other name.
include(CheckFunctionExists)
check_function_exists(__libc_malloc HAS_LIBC_MALLOC)
if(NIBBLE_SANITIZE OR NOT HAS_LIBC_MALLOC)
  add_skipped_suite(faults)
  return()
endif()

add_library(inject MODULE inject.c)
target_link_libraries(inject PRIVATE ${CMAKE_DL_LIBS})
add_suite(faults faults.c nibble-no-gpu)
target_compile_definitions(faults PRIVATE INJECTOR="$<TARGET_FILE:inject>")
set_tests_properties(faults PROPERTIES COST 1000) # it is long, so it starts early
add_dependencies(faults nibble inject)
