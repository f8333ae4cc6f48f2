find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)
if(NOT STB_INCLUDE_DIR)
  message(FATAL_ERROR "stb_image is missing (libstb-dev). scripts/install-packages installs it.")
endif()
target_include_directories(nibble-core SYSTEM PUBLIC ${STB_INCLUDE_DIR})

# On a damaged file, stb_image's arithmetic overflows, and it can use a palette entry that it never
# set. Such pixels mean nothing, but they must be the same every time.
set(stb_options -fwrapv -fno-sanitize=shift,signed-integer-overflow)
include(CheckCCompilerFlag)
check_c_compiler_flag(-ftrivial-auto-var-init=zero CAN_ZERO_LOCALS)
if(CAN_ZERO_LOCALS)
  list(APPEND stb_options -ftrivial-auto-var-init=zero)
endif()
set_source_files_properties(data/image_stb.c PROPERTIES COMPILE_OPTIONS "${stb_options}")
