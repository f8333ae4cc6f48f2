#include "data/images/stb.h"

#include <stdlib.h>

/* A small PNG can inflate without end, whatever size it claims. */
static _Thread_local size_t largest_block;

#define STBI_MALLOC(bytes) calloc(1, bytes) /* a damaged file leaves parts unwritten */
#define STBI_REALLOC(block, bytes) ((size_t)(bytes) > largest_block ? NULL : realloc(block, bytes))
#define STBI_FREE(block) free(block)
#define STBI_ASSERT(condition) ((void)0) /* damage can reach some of these */
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#ifndef __clang_analyzer__
#define STB_IMAGE_IMPLEMENTATION
#endif
#include <stb_image.h>

uint8_t *stb_decode(Bytes file, const ImageOutline *outline, int lanes, const char **problem) {
    /* Its buffers grow by doubling, to hold the file or up to 8 bytes a pixel and some a row. */
    int64_t inflated = 8 * (outline->width + 1) * (outline->height + 1);
    largest_block = (size_t)(2 * (file.size + inflated) + 4096);
    int width, height, stored_lanes;
    uint8_t *levels = stbi_load_from_memory((const uint8_t *)file.data, (int)file.size, &width,
                                            &height, &stored_lanes, lanes);
    if (levels && width == outline->width && height == outline->height) return levels;
    *problem = levels || !stbi_failure_reason() ? "bad header" : stbi_failure_reason();
    if (text_is(*problem, "outofmem")) *problem = "too much data for the memory";
    free(levels);
    return NULL;
}
