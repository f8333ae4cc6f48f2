# Byte-pair encoding. PCRE2 splits text into words, and utf8proc normalises it.
find_path(PCRE2_INCLUDE_DIR pcre2.h)
find_library(PCRE2_LIBRARY pcre2-8)
if(NOT PCRE2_INCLUDE_DIR OR NOT PCRE2_LIBRARY)
  message(FATAL_ERROR "PCRE2 is missing (libpcre2-dev). scripts/install-packages installs it.")
endif()
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h)
find_library(UTF8PROC_LIBRARY utf8proc)
if(NOT UTF8PROC_INCLUDE_DIR OR NOT UTF8PROC_LIBRARY)
  message(FATAL_ERROR "utf8proc is missing (libutf8proc-dev). scripts/install-packages installs it.")
endif()

file(GLOB bpe_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/bpe/*.c)
target_sources(nibble-core PRIVATE ${bpe_sources})
target_include_directories(nibble-core SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(nibble-core PUBLIC ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})

if(NIBBLE_TESTS) # lets the oracle tests encode many short texts, whole and in pieces
  add_executable(encode-texts tests/oracle/encode_texts.c)
  target_link_libraries(encode-texts PRIVATE nibble-core)
  set_target_properties(encode-texts PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
endif()
