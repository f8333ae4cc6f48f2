#include "data/images/outline.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/sizes.h"

static bool has_at(Bytes bytes, int64_t offset, const char *wanted, int64_t size) {
    return offset >= 0 && offset + size <= bytes.size &&
           memcmp(bytes.data + offset, wanted, (size_t)size) == 0;
}

/* Bytes beyond the end count as zeros, here and below. */
static int64_t byte_at(Bytes bytes, int64_t offset) {
    return offset < bytes.size ? (uint8_t)bytes.data[offset] : 0;
}

static int64_t big_endian(Bytes bytes, int64_t offset, int size) {
    int64_t number = 0;
    for (int i = 0; i < size; i++) number = number << 8 | byte_at(bytes, offset + i);
    return number;
}

static int64_t little_endian(Bytes bytes, int64_t offset, int size) {
    int64_t number = 0;
    for (int i = size - 1; i >= 0; i--) number = number << 8 | byte_at(bytes, offset + i);
    return number;
}

enum { ORIENTATION_TAG = 0x112, TYPE_SHORT = 3, TYPE_LONG = 4, ENTRY_BYTES = 12 };

/* EXIF is in TIFF's format, which has either byte order. A number past the end is 0. */
static int64_t number_at(Bytes tiff, int64_t offset, int bytes) {
    if (offset + bytes > tiff.size) return 0;
    return (tiff.data[0] == 'M' ? big_endian : little_endian)(tiff, offset, bytes);
}

/* The first directory is a count, and then entries of tag (2 bytes), type (2), count (4), value. */
int exif_orientation(Bytes tiff) {
    if (!bytes_start_with(tiff, "II") && !bytes_start_with(tiff, "MM")) return 1;
    int64_t directory = number_at(tiff, 4, 4), entries = number_at(tiff, directory, 2);
    for (int64_t i = 0; i < entries && directory + i * ENTRY_BYTES < tiff.size; i++) {
        int64_t entry = directory + 2 + i * ENTRY_BYTES, type = number_at(tiff, entry + 2, 2);
        if (number_at(tiff, entry, 2) != ORIENTATION_TAG) continue;
        int64_t value = number_at(tiff, entry + 8, type == TYPE_LONG ? 4 : 2);
        if ((type == TYPE_SHORT || type == TYPE_LONG) && value >= 1 && value <= 8)
            return (int)value;
    }
    return 1;
}

static void cut_short(ImageOutline *outline) {
    outline->problem = "is cut short; copy or download it again";
    outline->is_cut_short = true;
}

static const char DAMAGED[] = "has a damaged header; copy or download it again";

static void set_size(ImageOutline *outline, int64_t width, int64_t height) {
    outline->width = width, outline->height = height;
    if (width < 1 || height < 1)
        outline->problem = DAMAGED;
    else if (size_max(width, height) > MAX_PICTURE_EDGE || width * height > MAX_PICTURE_PIXELS)
        outline->problem = "has over 134 million pixels, or 65,535 along an edge; scale it down";
}

/* JPEG is a series of markers, 0xff and a code. Most start a segment with a 16-bit length, and the
 * coded pixels follow each START_OF_SCAN segment. */
enum {
    BASELINE_FRAME = 0xc0,
    PROGRESSIVE_FRAME = 0xc2,
    HUFFMAN_TABLES = 0xc4,
    LAST_FRAME = 0xcf,
    FIRST_RESTART = 0xd0,
    LAST_RESTART = 0xd7,
    END_OF_IMAGE = 0xd9,
    START_OF_SCAN = 0xda,
    EXIF_NOTES = 0xe1,
    ADOBE_NOTES = 0xee,
    MAX_SCANS = 256, /* encoders write about ten, and each costs a pass over the picture */
};

typedef struct {
    ImageOutline *outline;
    int64_t components, scans;
    bool has_tables, has_exif, is_adobes;
} Jpeg;

/* Moves past the next marker and returns its code, or 0 at the end. In coded pixels, 0xff is
 * followed by a zero or a restart code. */
static int64_t next_marker(Bytes file, int64_t *at) {
    while (*at < file.size) {
        const char *mark = memchr(file.data + *at, 0xff, (size_t)(file.size - *at));
        if (!mark) break;
        *at = mark - file.data + 1;
        int64_t code = byte_at(file, *at);
        if (code == 0 || code == 0xff || (code >= FIRST_RESTART && code <= LAST_RESTART)) continue;
        ++*at;
        return code;
    }
    return 0;
}

/* A Huffman table is a byte, 16 counts, and that many values. stb_image 2.27 overflows its
 * buffer if there are over 256. */
static bool tables_are_sound(Bytes segment) {
    int64_t at = 0;
    while (at < segment.size) {
        int64_t values = 0;
        for (int length = 1; length <= 16; length++) values += byte_at(segment, at + length);
        if (values > 256) return false;
        at += 17 + values;
    }
    return at == segment.size;
}

static void read_segment(Jpeg *jpeg, int64_t code, Bytes segment) {
    ImageOutline *outline = jpeg->outline;
    if (code == HUFFMAN_TABLES) {
        jpeg->has_tables = true;
        if (!tables_are_sound(segment)) outline->problem = DAMAGED;
    } else if (code >= BASELINE_FRAME && code <= LAST_FRAME) {
        set_size(outline, big_endian(segment, 3, 2), big_endian(segment, 1, 2));
        if (jpeg->components > 0) outline->problem = DAMAGED;
        jpeg->components = byte_at(segment, 5);
        outline->is_grey = jpeg->components == 1;
        if (code > PROGRESSIVE_FRAME || byte_at(segment, 0) != 8)
            outline->problem = "is a lossless, arithmetic or 12-bit JPEG; save it as a plain one";
    } else if (code == EXIF_NOTES && !jpeg->has_exif && has_at(segment, 0, "Exif\0", 6)) {
        jpeg->has_exif = true;
        outline->orientation = exif_orientation(slice(segment, 6, segment.size));
    } else if (code == ADOBE_NOTES) {
        jpeg->is_adobes |= bytes_start_with(segment, "Adobe");
    } else if (code == START_OF_SCAN) {
        outline->reached_pixels = true;
        if (jpeg->components == 0 || ++jpeg->scans > MAX_SCANS)
            outline->problem = DAMAGED;
        else if (!jpeg->has_tables)
            outline->problem = "is a video frame with no Huffman tables; save it as a plain JPEG";
        else if (jpeg->components == 4 && !jpeg->is_adobes)
            outline->problem = "has four channels and does not say what they are; save it as RGB";
    }
}

static void walk_jpeg(ImageOutline *outline, Bytes file) {
    Jpeg jpeg = {outline};
    for (int64_t at = 2; !outline->problem;) {
        int64_t code = next_marker(file, &at), length = big_endian(file, at, 2);
        if (code == END_OF_IMAGE) return;
        if (code == 0 || at + size_max(length, 2) > file.size)
            cut_short(outline);
        else if (length < 2)
            outline->problem = DAMAGED;
        else
            read_segment(&jpeg, code, slice(file, at + 2, at + length));
        at += length;
    }
}

/* PNG is a series of chunks: a length, a name, the contents, and a CRC of the last two. */
static void walk_png(ImageOutline *outline, Bytes file) {
    for (int64_t at = 8; !outline->problem;) {
        int64_t length = big_endian(file, at, 4);
        outline->reached_pixels |= has_at(file, at + 4, "IDAT", 4) && outline->width > 0;
        if (at + 12 + length > file.size) {
            cut_short(outline);
            return;
        }
        Bytes named = slice(file, at + 4, at + 8 + length), chunk = slice(named, 4, named.size);
        Checksum sum = {0};
        checksum_add(&sum, named.data, named.size);
        bool is_needed = named.data[0] >= 'A' && named.data[0] <= 'Z';
        if (is_needed && sum.crc32 != big_endian(file, at + 8 + length, 4)) {
            outline->problem = "is damaged (a checksum is wrong); copy or download it again";
        } else if (bytes_start_with(named, "CgBI")) {
            outline->problem = "is in Apple's variant of PNG; save it as a plain one";
        } else if (bytes_start_with(named, "IHDR")) {
            set_size(outline, big_endian(chunk, 0, 4), big_endian(chunk, 4, 4));
            outline->is_grey = (byte_at(chunk, 9) & 2) == 0;
            outline->has_alpha = (byte_at(chunk, 9) & 4) != 0;
        } else if (bytes_start_with(named, "tRNS")) {
            outline->has_alpha = true;
        } else if (bytes_start_with(named, "eXIf")) {
            outline->orientation = exif_orientation(chunk);
        } else if (bytes_start_with(named, "IEND")) {
            return;
        }
        at += 12 + length;
    }
}

/* BMP is a header and then rows, each padded to 32 bits. A negative height means top row first. */
static void walk_bmp(ImageOutline *outline, Bytes file) {
    enum { HEADER_BYTES = 54, UNCOMPRESSED = 0, BIT_FIELDS = 3 };
    if (file.size < HEADER_BYTES) {
        cut_short(outline);
        return;
    }
    int64_t bits = little_endian(file, 28, 2), compression = little_endian(file, 30, 4);
    set_size(outline, (int32_t)little_endian(file, 18, 4),
             llabs((int32_t)little_endian(file, 22, 4)));
    if (little_endian(file, 14, 4) < 40 ||
        (compression != UNCOMPRESSED && compression != BIT_FIELDS))
        outline->problem = "is a compressed or OS/2 BMP; convert it to PNG";
    if (outline->problem) return;
    outline->has_alpha = bits == 16 || bits == 32;
    outline->reached_pixels = true;
    int64_t row_bytes = round_up(outline->width * bits, 32) / 8;
    outline->least_bytes = little_endian(file, 10, 4) + row_bytes * outline->height;
    if (file.size < outline->least_bytes) cut_short(outline);
}

static const ImageFormat FORMATS[] = {
    {"JPEG", 0, 3, "\xff\xd8\xff", walk_jpeg, "\xff\xd9"},
    {"PNG", 0, 8, "\x89PNG\r\n\x1a\n", walk_png, "IEND\xae\x42\x60\x82"},
    {"BMP", 0, 2, "BM", walk_bmp, ""},
    {"GIF", 0, 6, "GIF87a"},
    {"GIF", 0, 6, "GIF89a"},
    {"WebP", 8, 7, "WEBPVP8"},
    {"TIFF", 0, 4, "II*\0"},
    {"TIFF", 0, 4, "MM\0*"},
    {"AVIF", 4, 7, "ftypavi"},
    {"HEIC", 4, 6, "ftyphe"},
    {"HEIC", 4, 8, "ftypmif1"},
    {"JPEG 2000", 4, 4, "jP  "},
    {"JPEG XL", 4, 4, "JXL "},
    {"JPEG XL", 0, 2, "\xff\x0a"},
    {"Netpbm", 0, 3, "P5\n"},
    {"Netpbm", 0, 3, "P6\n"},
};

const ImageFormat *image_format(Bytes start) {
    for (const ImageFormat *format = FORMATS; format < FORMATS + COUNT(FORMATS); format++) {
        if (!has_at(start, format->offset, format->signature, format->length)) continue;
        /* Text may start with BM too, but has no zeros where BMP has its header's size. */
        if (format->walk != walk_bmp || has_at(start, 15, "\0\0\0", 3)) return format;
    }
    return NULL;
}

ImageOutline image_outline(const ImageFormat *format, Bytes start) {
    ImageOutline outline = {.orientation = 1};
    format->walk(&outline, start);
    if (!outline.problem && !outline.reached_pixels) outline.problem = DAMAGED;
    return outline;
}

bool image_ends_well(const ImageFormat *format, const ImageOutline *outline, int64_t size,
                     Bytes end) {
    int64_t length = (int64_t)strlen(format->ending);
    return outline->reached_pixels && size >= outline->least_bytes &&
           has_at(end, end.size - length, format->ending, length);
}
