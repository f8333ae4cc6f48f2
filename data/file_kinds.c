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

int length_unpacked(const char *path) {
    bool is_packed = name_matches(path, "*.gz|*.gzip|*.zst|*.zstd");
    return (int)(is_packed ? strrchr(path, '.') - path : literal(path).size);
}

NameKind name_kind(const char *path) {
    static const char *const ENDINGS[] = {[NAMED_JSONL] = "*.jsonl|*.jsonlines|*.ndjson",
                                          [NAMED_JSON] = "*.json",
                                          [NAMED_PARQUET] = "*.parquet|*.pq",
                                          [NAMED_CSV] = "*.csv",
                                          [NAMED_TSV] = "*.tsv"};
    char name[NAME_MAX + 1];
    const char *whole = path_base_name(path);
    snprintf(name, sizeof name, "%.*s", length_unpacked(whole), whole);
    for (NameKind kind = NAMED_JSONL; kind < COUNT(ENDINGS); kind++)
        if (name_matches(name, ENDINGS[kind])) return kind;
    return NAMED_TEXT;
}

NameKind name_kind_by_first_rules(const char *path) {
    if (name_matches(path, "*.jsonl|*.jsonl.gz|*.ndjson|*.ndjson.gz")) return NAMED_JSONL;
    return name_matches(path, "*.json|*.json.gz") ? NAMED_JSON : NAMED_TEXT;
}

#define MAGIC(offset, bytes) offset, bytes, sizeof(bytes) - 1
#define TO_UTF8 "save it as UTF-8 (iconv -f UTF-32 -t UTF-8)"
#define REPACK "unpack it; of the compressed formats only gzip and zstd are read"
#define FOR_IMAGES "images need an image model, such as vit-tiny"

static const struct {
    int64_t offset;
    const char *bytes;
    int64_t size;
    OtherFormat format;
} SIGNATURES[] = {
    {MAGIC(0, "PAR1\x15"), {"a Parquet file", "end its name in .parquet", IS_DATA}},
    {MAGIC(0, "ARROW1\0"), {"an Arrow file", ARROW_REMEDY, IS_DATA}},
    {MAGIC(0, "SQLite format 3\0"), {"an SQLite database", "export its table as CSV", IS_DATA}},
    {MAGIC(0, "\x28\xb5\x2f\xfd"), {"compressed twice", "unpack it once", IS_DATA}},
    {MAGIC(0, "\3757zXZ\0"), {"compressed with xz", REPACK, IS_DATA}},
    {MAGIC(4, "1AY&SY"), {"compressed with bzip2", REPACK, IS_DATA}},
    {MAGIC(0, "\xff\xfe\0\0"), {"UTF-32", TO_UTF8, IS_DATA}},
    {MAGIC(0, "\0\0\xfe\xff"), {"UTF-32", TO_UTF8, IS_DATA}},
    {MAGIC(0, "\x1f\x8b\x08"), {"compressed twice", "unpack it once"}},
    {MAGIC(0, "PK\3\4"),
     {"a zip archive (as .docx, .xlsx and .epub are)", "unpack or export its text"}},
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

bool looks_like_records(Bytes start) {
    char shape[4] = ""; /* the first characters other than white space */
    if (!is_utf16(start)) start = without_mark(start);
    for (int64_t i = 0, used = 0; i < start.size && used < 3; i++)
        if (!strchr(" \t\r\n", start.data[i])) shape[used++] = start.data[i];
    if (text_is(shape, "[{\"")) return true;
    const char *end = memchr(start.data, '\n', (size_t)start.size);
    if (!starts_with(shape, "{\"")) return false;
    return end ? memchr(start.data, '}', (size_t)(end - start.data)) &&
                     bytes_start_with(slice(start, end - start.data, start.size), "\n{")
               : start.size >= TEXT_PROBE_BYTES;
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
