# Downloads from the hub. Only libcurl's header is needed here: data/http.c opens the library itself.
option(NIBBLE_CURL "Download models by their hub name, if libcurl is found" ON)

if(NIBBLE_CURL)
  find_package(CURL 7.62 QUIET)
endif()
if(NIBBLE_CURL AND CURL_FOUND)
  target_include_directories(nibble-core SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
  set_source_files_properties(data/http.c PROPERTIES COMPILE_DEFINITIONS NIBBLE_CURL)
else()
  message(STATUS "Without libcurl (libcurl4-openssl-dev), hub models must already be in the cache")
endif()
target_link_libraries(nibble-core PUBLIC ${CMAKE_DL_LIBS})
