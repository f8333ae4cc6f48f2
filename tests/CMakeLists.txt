# Lets the oracle tests drive the optimizer with recorded gradients.
add_executable(replay oracle/replay.c)
target_link_libraries(replay PRIVATE nibble-core)

find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_INCLUDE_DIR OR NOT CMOCKA_LIBRARY)
  message(STATUS "cmocka is missing (libcmocka-dev), so the tests are not built")
  return()
endif()

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test-support STATIC ${support})
target_include_directories(test-support SYSTEM PUBLIC ${CMOCKA_INCLUDE_DIR})
target_compile_definitions(test-support PUBLIC NIBBLE_BINARY="$<TARGET_FILE:nibble>"
                           NIBBLE_SOURCE="${PROJECT_SOURCE_DIR}")
target_link_libraries(test-support PUBLIC nibble-core ${CMOCKA_LIBRARY})

# Each file is one cmocka program: unit/ calls the functions, and cli/ runs the binary.
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} unit/*.c cli/*.c)
foreach(suite ${suites})
  string(REGEX REPLACE "(.*)/(.*)\\.c" "\\1-\\2" name ${suite})
  add_executable(${name} ${suite})
  target_link_libraries(${name} PRIVATE nibble-no-gpu test-support)
  add_dependencies(${name} nibble)
  add_test(NAME ${name} COMMAND ${name})
  # Tests ask for more threads than there are cores, and spinning threads would starve one another.
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT OMP_WAIT_POLICY=passive)
endforeach()
