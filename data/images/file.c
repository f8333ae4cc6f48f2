#include "data/images/file.h"

#include <stdint.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/sizes.h"
#include "data/file_kinds.h"
#include "data/images/stb.h"

enum { BLACK = 0, WHITE = 255, OPAQUE = 255 };
enum { FAINT = 32 }; /* a picture that differs from its background by fewer levels is lost in it */

/* Porter and Duff's "over", to the nearest level. */
static int over(int level, int alpha, int background) {
    return (level * alpha + background * (OPAQUE - alpha) + OPAQUE / 2) / OPAQUE;
}

static int choose_background(const uint8_t *levels, int64_t pixels, int lanes) {
    int64_t contrast_on_white = 0, contrast_on_black = 0;
    for (const uint8_t *pixel = levels; pixel < levels + pixels * lanes; pixel += lanes) {
        for (int lane = 0; lane < lanes - 1; lane++) {
            int level = pixel[lane], alpha = pixel[lanes - 1];
            contrast_on_white = size_max(contrast_on_white, WHITE - over(level, alpha, WHITE));
            contrast_on_black = size_max(contrast_on_black, over(level, alpha, BLACK));
        }
        if (contrast_on_white >= FAINT) return WHITE;
    }
    return contrast_on_black >= FAINT ? BLACK : WHITE;
}

/* Composites the picture in place onto white, or onto black if the picture is almost white. The
 * last of the 2 or 4 `lanes` is alpha. Grey ends up with one lane, and colour keeps four. */
static void levels_composite(uint8_t *levels, int64_t pixels, int lanes) {
    int background = choose_background(levels, pixels, lanes), kept = lanes == 2 ? 1 : lanes;
    for (int64_t i = 0; i < pixels; i++) {
        int alpha = levels[i * lanes + lanes - 1];
        for (int lane = 0; lane < lanes - 1; lane++)
            levels[i * kept + lane] = (uint8_t)over(levels[i * lanes + lane], alpha, background);
    }
}

enum { MAX_FILE_BYTES = 1 << 30, FIRST_READ = 1 << 12 };

static const char IMAGE_NAMES[] = "*.jpg|*.jpeg|*.jfif|*.png|*.bmp|*.gif|*.tif|*.tiff|*.webp|*.hei["
                                  "cf]|*.avif|*.jxl|*.jp2|*.p[pgb]m";

typedef struct {
    const Reader *reader;
    Bytes start; /* as much as has been read */
    const ImageFormat *format;
} ImageFile;

static bool read_start(ImageFile *file, int64_t bytes, Arena *arena, Error *err) {
    bytes = size_min(bytes, file->reader->size);
    if (file->start.data && bytes <= file->start.size) return true;
    file->start = (Bytes){arena_array(arena, bytes, 1, err), bytes};
    return file->start.data && reader_read(file->reader, 0, file->start.data, bytes, err);
}

static bool open_file(ImageFile *file, const char *path, Arena *arena, Error *err) {
    *file = (ImageFile){reader_open(path, arena, err)};
    if (!file->reader || !read_start(file, FIRST_READ, arena, err)) return false;
    file->format = image_format(file->start);
    return true;
}

static bool check_format(const ImageFile *file, Error *err) {
    const char *path = file->reader->path;
    if (file->reader->size == 0) return fail(err, "%s is empty; copy or download it again", path);
    if (!file->format) return fail(err, "%s is not a JPEG, PNG or BMP image; replace it", path);
    if (!file->format->walk)
        return fail(err,
                    "%s is in the %s format, which is not supported; convert it to JPEG or PNG",
                    path, file->format->name);
    return file->reader->size <= MAX_FILE_BYTES ||
           fail(err, "%s is larger than %s; scale it down", path, show_bytes(MAX_FILE_BYTES).text);
}

static bool check_outline(const ImageFile *file, const ImageOutline *outline, Error *err) {
    return !outline->problem || fail(err, "%s %s", file->reader->path, outline->problem);
}

static bool decode(Picture *picture, ImageFile *file, bool drops_alpha, Arena *arena, Error *err) {
    if (!check_format(file, err) || !read_start(file, MAX_FILE_BYTES, arena, err)) return false;
    ImageOutline outline = image_outline(file->format, file->start);
    if (!check_outline(file, &outline, err)) return false;
    if (drops_alpha) outline.has_alpha = false;
    int lanes = outline.is_grey ? 1 : COLOUR_LANES;
    int decoded_lanes = outline.is_grey && outline.has_alpha ? 2 : lanes;
    const char *problem;
    uint8_t *levels = stb_decode(file->start, &outline, decoded_lanes, &problem);
    if (!levels)
        return fail(err, "%s cannot be decoded as %s (%s); copy or save it again",
                    file->reader->path, file->format->name, problem);
    int64_t pixels = outline.width * outline.height;
    if (outline.has_alpha) levels_composite(levels, pixels, decoded_lanes);
    *picture = picture_view(levels, outline.width, outline.height, lanes, outline.orientation);
    return arena_adopt(arena, free, levels, err);
}

bool image_file_decode_for(Picture *picture, const char *path, const ImageRecipe *recipe,
                           Arena *arena, Error *err) {
    ImageFile file;
    return open_file(&file, path, arena, err) &&
           decode(picture, &file, recipe->has_first_rules, arena, err);
}

bool image_file_decode(Picture *picture, const char *path, Arena *arena, Error *err) {
    return image_file_decode_for(picture, path, &(ImageRecipe){0}, arena, err);
}

/* Reads more only while the file looks truncated: headers may be long, and phones append videos. */
static bool check_ends(ImageFile *file, Arena *arena, Error *err) {
    char last[IMAGE_ENDING_BYTES];
    int64_t size = file->reader->size;
    Bytes end = {last, size_min(size, sizeof last)};
    if (!check_format(file, err) ||
        !reader_read(file->reader, size - end.size, last, end.size, err))
        return false;
    for (;;) {
        ImageOutline outline = image_outline(file->format, file->start);
        if (!outline.is_cut_short || file->start.size == size)
            return check_outline(file, &outline, err);
        if (image_ends_well(file->format, &outline, size, end)) return true;
        if (!read_start(file, 4 * file->start.size, arena, err)) return false;
    }
}

ImageVerdict image_file_check(int64_t *bytes, const char *path, ImageCheck check, Error *err) {
    Arena arena = {0};
    ImageFile file;
    Picture picture;
    bool ok = open_file(&file, path, &arena, err) &&
              (check == CHECK_ENDS ? check_ends(&file, &arena, err)
                                   : decode(&picture, &file, false, &arena, err));
    if (ok) *bytes = file.reader->size;
    arena_free(&arena);
    return ok                                               ? IMAGE_GOOD
           : file.format || name_matches(path, IMAGE_NAMES) ? IMAGE_BAD
                                                            : NOT_AN_IMAGE;
}

bool is_image_file(const char *path) {
    if (name_matches(path, IMAGE_NAMES)) return true;
    Arena arena = {0};
    ImageFile file;
    Error unreadable;
    bool is_image = open_file(&file, path, &arena, &unreadable) && file.format;
    arena_free(&arena);
    return is_image;
}
