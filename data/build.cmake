# The libraries that read files, and what two of data/'s sources need beyond the usual options.
function(need_library name header library package)
  find_path(${name}_INCLUDE_DIR ${header} PATH_SUFFIXES ${name})
  if(library)
    find_library(${name}_LIBRARY ${library})
  endif()
  if(NOT ${name}_INCLUDE_DIR OR (library AND NOT ${name}_LIBRARY))
    message(FATAL_ERROR "${name} is missing (${package}). scripts/install-packages installs it.")
  endif()
  target_include_directories(nibble-core SYSTEM PUBLIC ${${name}_INCLUDE_DIR})
  target_link_libraries(nibble-core PUBLIC ${${name}_LIBRARY})
endfunction()

need_library(jansson jansson.h jansson libjansson-dev)
need_library(pcre2 pcre2.h pcre2-8 libpcre2-dev)
need_library(utf8proc utf8proc.h utf8proc libutf8proc-dev)
need_library(csv csv.h csv libcsv-dev)
need_library(zstd zstd.h zstd libzstd-dev)
need_library(stb stb_image.h "" libstb-dev)

# On a damaged file, stb_image's arithmetic overflows, and it can use a palette entry that it never
# set. Such pixels mean nothing, but they must be the same every time.
set(stb_options -fwrapv -fno-sanitize=shift,signed-integer-overflow)
include(CheckCCompilerFlag)
check_c_compiler_flag(-ftrivial-auto-var-init=zero CAN_ZERO_LOCALS)
if(CAN_ZERO_LOCALS)
  list(APPEND stb_options -ftrivial-auto-var-init=zero)
endif()
set_source_files_properties(data/images/stb.c PROPERTIES COMPILE_OPTIONS "${stb_options}")

# Downloads from the hub. Only libcurl's header is needed here: data/hub/http.c opens the library itself.
# libcrypto verifies what is downloaded, so a build has both or neither.
option(NIBBLE_CURL "Download models by their hub name, if libcurl and libcrypto are found" ON)

if(NIBBLE_CURL)
  find_package(CURL 7.62 QUIET)
  find_package(OpenSSL 1.1 QUIET)
endif()
if(NIBBLE_CURL AND CURL_FOUND AND OPENSSL_FOUND)
  set(WITH_CURL ON)
  target_include_directories(nibble-core SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
  target_link_libraries(nibble-core PRIVATE OpenSSL::Crypto)
  set_source_files_properties(data/hub/download.c data/hub/http.c PROPERTIES COMPILE_DEFINITIONS NIBBLE_CURL)
else()
  message(STATUS "Without libcurl and libcrypto (libcurl4-openssl-dev, libssl-dev), hub models must "
                 "already be in the cache")
endif()
target_link_libraries(nibble-core PUBLIC ${CMAKE_DL_LIBS})
