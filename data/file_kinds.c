#include "data/file_kinds.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/file.h"
#include "base/sizes.h"

bool is_token_file(const char *path) {
    return ends_with(path, ".bin");
}

bool name_matches(const char *path, const char *patterns) {
    for (size_t length; *patterns; patterns += length + (patterns[length] == '|')) {
        char pattern[32];
        length = strcspn(patterns, "|");
        snprintf(pattern, sizeof pattern, "%.*s", (int)length, patterns);
        if (fnmatch(pattern, path_base_name(path), FNM_CASEFOLD) == 0) return true;
    }
    return false;
}

NameKind name_kind(const char *path) {
    if (name_matches(path, "*.jsonl|*.jsonl.gz|*.ndjson|*.ndjson.gz")) return NAMED_JSONL;
    return name_matches(path, "*.json|*.json.gz") ? NAMED_JSON : NAMED_TEXT;
}

#define MAGIC(offset, bytes) offset, bytes, sizeof(bytes) - 1
#define TO_JSONL "convert it to JSONL"
#define TO_UTF8 "save it as UTF-8 (iconv -f UTF-32 -t UTF-8)"
#define REPACK "unpack it; of the compressed formats only gzip is read"
#define FOR_IMAGES "images need an image model, such as vit-tiny"

static const struct {
    int64_t offset;
    const char *bytes;
    int64_t size;
    OtherFormat format;
} SIGNATURES[] = {
    {MAGIC(0, "PAR1\x15"), {"a Parquet file", TO_JSONL, IS_DATA}},
    {MAGIC(0, "ARROW1\0"), {"an Arrow file", TO_JSONL, IS_DATA}},
    {MAGIC(0, "SQLite format 3\0"), {"an SQLite database", TO_JSONL, IS_DATA}},
    {MAGIC(0, "\x28\xb5\x2f\xfd"), {"compressed with zstd", REPACK, IS_DATA}},
    {MAGIC(0, "\3757zXZ\0"), {"compressed with xz", REPACK, IS_DATA}},
    {MAGIC(4, "1AY&SY"), {"compressed with bzip2", REPACK, IS_DATA}},
    {MAGIC(0, "\xff\xfe\0\0"), {"UTF-32", TO_UTF8, IS_DATA}},
    {MAGIC(0, "\0\0\xfe\xff"), {"UTF-32", TO_UTF8, IS_DATA}},
    {MAGIC(0, "\x1f\x8b\x08"), {"gzipped twice", "unpack it once"}},
    {MAGIC(0, "PK\3\4"), {"a zip archive (as .docx and .epub are)", "unpack or export its text"}},
    {MAGIC(0, "7z\xbc\xaf\x27\x1c"), {"a 7z archive", "unpack it"}},
    {MAGIC(257, "ustar\0"), {"a tar archive", "unpack it"}},
    {MAGIC(257, "ustar  \0"), {"a tar archive", "unpack it"}},
    {MAGIC(0, "%PDF-"), {"a PDF", "extract its text, as pdftotext does"}},
    {MAGIC(0, "\x93NUMPY"), {"a NumPy array", "write token ids to a .bin file, as uint16"}},
    {MAGIC(0, "\x89PNG"), {"a PNG image", FOR_IMAGES, IS_PICTURE}},
    {MAGIC(0, "\xff\xd8\xff"), {"a JPEG image", FOR_IMAGES, IS_PICTURE}},
    {MAGIC(0, "\0\0\x08\x03"), {"an IDX file of images", FOR_IMAGES, IS_PICTURE}},
};

const OtherFormat *other_format(Bytes start) {
    for (int64_t i = 0; i < COUNT(SIGNATURES); i++) {
        int64_t offset = SIGNATURES[i].offset, size = SIGNATURES[i].size;
        if (start.size >= offset + size &&
            memcmp(start.data + offset, SIGNATURES[i].bytes, (size_t)size) == 0)
            return &SIGNATURES[i].format;
    }
    return NULL;
}

int64_t early_nuls(Bytes start) {
    if (is_utf16(start)) return 0;
    int64_t nuls = 0;
    for (int64_t i = 0; i < size_min(start.size, TEXT_PROBE_BYTES); i++) nuls += start.data[i] == 0;
    return nuls;
}

bool is_full_of_nuls(Bytes start) {
    return early_nuls(start) >= size_max(4, size_min(start.size, TEXT_PROBE_BYTES) / 4);
}
