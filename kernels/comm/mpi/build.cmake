# Only MPI's header is compiled in: library.c opens the library itself, and only under a launcher.
option(NIBBLE_MPI "Train on several processes, if MPI is found" ON)

if(NIBBLE_MPI)
  find_package(MPI 3.0 QUIET COMPONENTS C) # compiles and links a probe
  set(mpi_library ${MPI_C_LIBRARIES})
  list(FILTER mpi_library INCLUDE REGEX "/libmpi(ch)?\\.so[.0-9]*$")
endif()
if(NOT NIBBLE_MPI OR NOT MPI_C_FOUND OR NOT mpi_library)
  message(STATUS "Building without MPI: that needs NIBBLE_MPI and a shared MPI (libopenmpi-dev)")
  target_sources(nibble-core PRIVATE ${CMAKE_CURRENT_LIST_DIR}/absent.c)
  return()
endif()

set(WITH_MPI ON)
list(GET mpi_library 0 mpi_library)
get_filename_component(mpi_library ${mpi_library} REALPATH)
string(REGEX REPLACE "(\\.so\\.[0-9]+)[.0-9]*$" "\\1" mpi_library ${mpi_library}) # its soname
target_sources(nibble-core PRIVATE ${CMAKE_CURRENT_LIST_DIR}/library.c)
target_include_directories(nibble-core SYSTEM PRIVATE ${MPI_C_INCLUDE_DIRS})
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/library.c PROPERTIES
                            COMPILE_DEFINITIONS "LIBRARY=\"${mpi_library}\"")
