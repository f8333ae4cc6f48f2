#include "data/bpe/unicode.h"

#include <stdlib.h>

/* If any continuation bytes complete the character, then the lowest or the highest ones do. */
bool starts_a_character(Bytes bytes) {
    char least[] = "\x80\x80\x80\x80", greatest[] = "\xbf\xbf\xbf\xbf";
    int size = character_size(*bytes.data);
    if (bytes.size > size) return false;
    memcpy(least, bytes.data, (size_t)bytes.size);
    memcpy(greatest, bytes.data, (size_t)bytes.size);
    return is_utf8((Bytes){least, size}) || is_utf8((Bytes){greatest, size});
}

static bool vector_add_character(Vector *vector, int32_t point, Error *err) {
    uint8_t bytes[4];
    return vector_add(vector, bytes, utf8proc_encode_char(point, bytes), err);
}

static bool in_categories(int32_t point, utf8proc_category_t first, utf8proc_category_t last) {
    utf8proc_category_t category = utf8proc_category(point);
    return category >= first && category <= last;
}

bool is_white_space(int32_t point) {
    return (point >= '\t' && point <= '\r') || point == 0x85 ||
           in_categories(point, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_punctuation(int32_t point) {
    return in_categories(point, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

typedef struct {
    int32_t first, last;
} Range;

static bool in_ranges(int32_t point, const Range *sorted, int64_t count) {
    for (int64_t i = 0; i < count && point >= sorted[i].first; i++)
        if (point <= sorted[i].last) return true;
    return false;
}

bool is_word_character(int32_t point) {
    static const Range joiners_and_enclosed_letters[] = {{0x200c, 0x200d},
                                                         {0x24b6, 0x24e9},
                                                         {0x1f130, 0x1f149},
                                                         {0x1f150, 0x1f169},
                                                         {0x1f170, 0x1f189}};
    return in_categories(point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(point) == UTF8PROC_CATEGORY_PC ||
           in_ranges(point, joiners_and_enclosed_letters, COUNT(joiners_and_enclosed_letters));
}

bool is_settled_letter_or_number(int32_t point) {
    /* Latin to Cyrillic, Hebrew and Arabic, Devanagari, Thai, kana, ideographs, Hangul. */
    static const Range settled[] = {{0, 0x52f},       {0x5d0, 0x5ea},  {0x620, 0x6ff},
                                    {0x900, 0x97f},   {0xe00, 0xe7f},  {0x3040, 0x30ff},
                                    {0x4e00, 0x9fd5}, {0xac00, 0xd7a3}};
    return in_ranges(point, settled, COUNT(settled)) &&
           (in_categories(point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO) ||
            in_categories(point, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO));
}

/* Hugging Face normalises by Unicode 9, so it neither moves nor combines the marks added since.
 * U+11A7 is no such mark, but utf8proc 2.8 would merge it into a Hangul syllable before it. */
static const Range LEFT_ALONE[] = {
    {0x7fd, 0x7fd},     {0x898, 0x89f},     {0x8ca, 0x8d3},     {0x9fe, 0x9fe},
    {0xc3c, 0xc3c},     {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x11a7, 0x11a7},
    {0x1715, 0x1715},   {0x1abf, 0x1ace},   {0x1df6, 0x1dfa},   {0xa82c, 0xa82c},
    {0x10d24, 0x10d27}, {0x10eab, 0x10eac}, {0x10efd, 0x10eff}, {0x10f46, 0x10f50},
    {0x10f82, 0x10f85}, {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x1145e, 0x1145e},
    {0x11839, 0x1183a}, {0x11930, 0x11938}, {0x1193d, 0x1193e}, {0x11943, 0x11943},
    {0x119e0, 0x119e0}, {0x11a34, 0x11a34}, {0x11a47, 0x11a47}, {0x11a99, 0x11a99},
    {0x11d42, 0x11d42}, {0x11d44, 0x11d45}, {0x11d97, 0x11d97}, {0x11f41, 0x11f42},
    {0x16ff0, 0x16ff1}, {0x1e08f, 0x1e08f}, {0x1e130, 0x1e136}, {0x1e2ae, 0x1e2ae},
    {0x1e2ec, 0x1e2ef}, {0x1e4ec, 0x1e4ef}};

enum { FIRST_MARK = 0x300, MAX_DECOMPOSITION = 4 };

static int mark_class(int32_t point) {
    return utf8proc_get_property(point)->combining_class;
}

static int compare_keys(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Sorts by class, stably. utf8proc's own sort takes quadratic time on a long run of marks. */
static bool sort_marks(int32_t *marks, int64_t count, Error *err) {
    enum { POINT_BITS = 21, CLASS_SHIFT = 56 };
    Vector vector = {0};
    if (!vector_grow(&vector, count * (int64_t)sizeof(uint64_t), err)) return false;
    uint64_t *keys = vector.data;
    for (int64_t i = 0; i < count; i++)
        keys[i] = (uint64_t)mark_class(marks[i]) << CLASS_SHIFT | (uint64_t)i << POINT_BITS |
                  (uint64_t)marks[i];
    qsort(keys, (size_t)count, sizeof *keys, compare_keys);
    for (int64_t i = 0; i < count; i++) marks[i] = (int32_t)(keys[i] & ((1 << POINT_BITS) - 1));
    free(keys);
    return true;
}

/* Decomposes, puts each run of marks in order, and composes again. `points` is scratch space. */
static bool add_composed(Vector *out, Bytes text, Vector *points, Error *err) {
    points->size = 0;
    for (int64_t at = 0; at < text.size; at += character_size(text.data[at])) {
        int32_t parts[MAX_DECOMPOSITION];
        int unused = 0;
        int64_t count = utf8proc_decompose_char(code_point(text.data + at), parts, COUNT(parts),
                                                UTF8PROC_DECOMPOSE, &unused);
        if (count < 1 || count > COUNT(parts)) return fail(err, "the text is not valid UTF-8");
        if (!vector_add(points, parts, count * (int64_t)sizeof *parts, err)) return false;
    }
    int32_t *p = points->data;
    int64_t count = points->size / (int64_t)sizeof *p;
    for (int64_t start = 0, end; start < count; start = end + 1) {
        for (end = start; end < count && mark_class(p[end]) != 0;) end++;
        if (end - start > 1 && !sort_marks(p + start, end - start, err)) return false;
    }
    count = utf8proc_normalize_utf32(p, count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (int64_t i = 0; i < count; i++)
        if (!vector_add_character(out, p[i], err)) return false;
    return true;
}

static bool may_change(const char *character) {
    int32_t point = code_point(character);
    return point >= FIRST_MARK && !in_ranges(point, LEFT_ALONE, COUNT(LEFT_ALONE));
}

/* Normalises only the runs of characters that may change, each with the letter before it. */
bool vector_add_nfc(Vector *vector, Bytes text, Error *err) {
    Vector points = {0};
    int64_t done = 0;
    bool ok = true;
    for (int64_t at = 0; ok && at < text.size;) {
        int64_t start = at;
        while (at < text.size && may_change(text.data + at)) at += character_size(text.data[at]);
        if (at == start) {
            at += character_size(text.data[at]);
            continue;
        }
        if (start > 0 && code_point(text.data + character_before(text, start)) < FIRST_MARK)
            start = character_before(text, start);
        ok = vector_add_text(vector, slice(text, done, start), err) &&
             add_composed(vector, slice(text, start, at), &points, err);
        done = at;
    }
    free(points.data);
    return ok && vector_add_text(vector, slice(text, done, text.size), err);
}

/* The invisible bytes are 0 to 0x20, 0x7f to 0xa0, and the soft hyphen. */
enum { SOFT_HYPHEN = 0xad, FOR_NUL = 0x100, FOR_DELETE = 0x121, FOR_SOFT_HYPHEN = 0x143 };

int32_t character_for_byte(uint8_t byte) {
    if (byte <= ' ') return FOR_NUL + byte;
    if (byte >= 0x7f && byte <= 0xa0) return FOR_DELETE + byte - 0x7f;
    return byte == SOFT_HYPHEN ? FOR_SOFT_HYPHEN : byte;
}

int byte_for_character(int32_t point) {
    if (point < FOR_NUL) return character_for_byte((uint8_t)point) == point ? point : -1;
    if (point < FOR_DELETE) return point - FOR_NUL;
    if (point < FOR_SOFT_HYPHEN) return point - FOR_DELETE + 0x7f;
    return point == FOR_SOFT_HYPHEN ? SOFT_HYPHEN : -1;
}

bool vector_add_spelling(Vector *vector, Bytes bytes, Error *err) {
    for (int64_t i = 0; i < bytes.size; i++)
        if (!vector_add_character(vector, character_for_byte((uint8_t)bytes.data[i]), err))
            return false;
    return true;
}
