#include "tests/support/cli_images.h"

#include <stb_image_write.h>
#include <zlib.h>

#include "base/random.h"

void put_image(const char *path, int width, int height, int tint, int seed) {
    int64_t count = INT64_C(3) * width * height;
    uint8_t *levels = arena_array(&cli_arena, count, 1, &test_error);
    expect_ok(levels);
    for (int64_t i = 0; i < count; i++)
        levels[i] = (uint8_t)((i % 3 == tint ? 160 : 32) +
                              random_bits(random_fold(0, (uint64_t)seed), (uint64_t)i) % 64);
    put_text(path, ""); /* for its folder */
    expect(ends_with(path, ".png")   ? stbi_write_png(path, width, height, 3, levels, 0)
           : ends_with(path, ".bmp") ? stbi_write_bmp(path, width, height, 3, levels)
                                     : stbi_write_jpg(path, width, height, 3, levels, 90),
           "cannot write %s", path);
}

void put_classes(const char *folder, const char *classes, int images_each) {
    for (int c = 0; *classes; c++) {
        int length = (int)strcspn(classes, " ");
        for (int i = 0; i < images_each; i++)
            put_image(formatted("%s/%.*s/%02d.png", folder, length, classes, i), 12 + i % 5, 12,
                      c % 3, 100 * c + i);
        classes += length + (classes[length] == ' ');
    }
}

uint8_t idx_level(int64_t image, int64_t label, int64_t place) {
    return (uint8_t)((place / IDX_SIDE == label ? 192 : 0) + (7 * image + place) % 64);
}

/* Leaves the file open after its header. */
static gzFile start_idx(const char *path, int rank, int count) {
    put_text(path, "");
    gzFile file = gzopen(path, ends_with(path, ".gz") ? "wb" : "wbT");
    uint8_t header[16] = {0, 0, 8, (uint8_t)rank, [11] = IDX_SIDE, [15] = IDX_SIDE};
    for (int i = 0; i < 4; i++) header[7 - i] = (uint8_t)(count >> 8 * i);
    expect(file && gzwrite(file, header, 4 + 4 * (unsigned)rank) > 0, "cannot write %s", path);
    return file;
}

void put_idx(const char *prefix, const char *suffix, int count, int classes) {
    gzFile images = start_idx(formatted("%s-images-idx3-ubyte%s", prefix, suffix), 3, count);
    gzFile labels = start_idx(formatted("%s-labels-idx1-ubyte%s", prefix, suffix), 1, count);
    for (int i = 0; i < count; i++) {
        gzputc(labels, i % classes);
        for (int place = 0; place < IDX_SIDE * IDX_SIDE; place++)
            gzputc(images, idx_level(i, i % classes, place));
    }
    expect(gzclose(images) == Z_OK && gzclose(labels) == Z_OK, "cannot write %s", prefix);
}
