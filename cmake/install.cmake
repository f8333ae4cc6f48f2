# What `cmake --install` installs, and the packages that `cpack` makes of it (docs/install.md).
include(GNUInstallDirs)
set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
    GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# Only the binary is needed, so neither installing nor packaging starts to build the tests.
set(CMAKE_SKIP_INSTALL_ALL_DEPENDENCY ON)
install(CODE "if(NOT EXISTS \"$<TARGET_FILE:nibble>\")
                message(FATAL_ERROR \"nibble is not built yet; run: \"
                                    \"cmake --build ${PROJECT_BINARY_DIR} --target nibble\")
              endif()")

# Every install and every package rewrites this list, so `sudo cmake --install` must not come to own it.
if(NOT EXISTS ${PROJECT_BINARY_DIR}/install_manifest.txt)
  file(TOUCH ${PROJECT_BINARY_DIR}/install_manifest.txt)
endif()

# nvcc's code needs four small functions of libstdc++. If the binary loaded the system's for them,
# DuckDB could not have the newer one that comes with it.
if(WITH_CUDA)
  target_link_options(nibble PRIVATE -static-libstdc++)
endif()

# Left to change the run path as it installs, CMake would pad the built binary's with an empty entry,
# which has libraries looked for in the working folder. So the path is removed here.
set_target_properties(nibble PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS nibble)
if(NOT CMAKE_INSTALL_RPATH AND NOT CMAKE_INSTALL_RPATH_USE_LINK_PATH)
  install(CODE "get_filename_component(binary \"${CMAKE_INSTALL_BINDIR}/nibble\" ABSOLUTE
                                       BASE_DIR \"\${CMAKE_INSTALL_PREFIX}\")
                file(RPATH_REMOVE FILE \"\$ENV{DESTDIR}\${binary}\")")
endif()

# The binary prints its own man page.
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(STATUS "No man page: in a cross build it needs CMAKE_CROSSCOMPILING_EMULATOR")
else()
  add_custom_command(TARGET nibble POST_BUILD BYPRODUCTS nibble.1 VERBATIM COMMAND
                     ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:nibble> help --man > nibble.1)
  install(FILES ${PROJECT_BINARY_DIR}/nibble.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

# In the checkout's layout, so that the links between pages hold.
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME nibble-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "Unspecified" CACHE STRING "The .deb's maintainer, as Name <address>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "transformer trainer that needs little memory")
set(CPACK_PACKAGE_DESCRIPTION "\
Trains GPT-2, Llama and ViT models with 8-bit, 4-bit or fp8 optimizer state,
bf16 weights and float8 layers. It reads and writes Hugging Face folders, and
needs no Python.

It reads Parquet if DuckDB's library is installed; see docs/install.md.")
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/compress_man_page.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

# Libraries that are opened on demand are no Depends: the binary trains without them. libcrypto, which
# verifies downloads, is linked, so dpkg-shlibdeps puts it there.
set(suggests "")
if(WITH_CURL)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libcurl4, ca-certificates")
  string(APPEND CPACK_PACKAGE_DESCRIPTION "\n\nWith libcurl it downloads models by name.")
endif()
if(WITH_MPI)
  if(mpi_library MATCHES "mpich")
    list(APPEND suggests mpich)
  else()
    list(APPEND suggests openmpi-bin)
  endif()
  string(APPEND CPACK_PACKAGE_DESCRIPTION "\n\nWith MPI it shards a model over several processes.")
endif()
if(WITH_CUDA)
  set(major ${CUDAToolkit_VERSION_MAJOR}) # NVIDIA's name for the package, and then Debian's
  list(APPEND suggests "libcublas-${major}-${CUDAToolkit_VERSION_MINOR} | libcublaslt${major}")
  if(WITH_NCCL)
    list(APPEND suggests "libnccl2 (>= 2.27)")
  endif()
  string(APPEND CPACK_PACKAGE_DESCRIPTION "\n
It has a back end for CUDA ${major}, which needs NVIDIA's driver and cuBLASLt.
That has been tested only on an emulated GPU; \"nibble selftest\" tries a GPU.")
else()
  string(APPEND CPACK_PACKAGE_DESCRIPTION "\n\nThis build has no CUDA, and runs only on CPUs.")
endif()
list(JOIN suggests ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)
include(CPack)
