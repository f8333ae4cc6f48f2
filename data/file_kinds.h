/* data/file_kinds.h: what a data file is, judged by its name or by its first bytes. */
#pragma once

#include "base/text.h"

enum { TEXT_PROBE_BYTES = 4096 }; /* how much of a file is examined for NULs */

/* Whether the file's name fits one of the glob `patterns`, which | separates. Case is ignored. */
bool name_matches(const char *path, const char *patterns);

bool is_token_file(const char *path);

/* The length of a path without an ending such as .gz or .zst. */
int length_unpacked(const char *path);

/* What a file's ending says, ignoring case and compression. A .json file may or may not be records.
 * Of the same records in several formats, the one that comes first here is read. */
typedef enum { NAMED_TEXT, NAMED_JSONL, NAMED_JSON, NAMED_PARQUET, NAMED_CSV, NAMED_TSV } NameKind;
NameKind name_kind(const char *path);
NameKind name_kind_by_first_rules(const char *path);

/* A format that people give as data, but that nibble reads as neither text nor tokens. */
typedef struct {
    const char *what, *remedy;
    enum { MAY_BE_DATA, IS_DATA, IS_PICTURE } use; /* an archive, for one, may hold anything */
} OtherFormat;

#define ARROW_REMEDY "save it as Parquet or JSONL, as a data set's to_parquet() or to_json() does"

/* Recognises such a format by a file's first bytes, or returns NULL. */
const OtherFormat *other_format(Bytes start);

/* An object on a line of its own with another after it, or an array of objects. */
bool looks_like_records(Bytes start);

/* The NUL characters in the first TEXT_PROBE_BYTES; 0 for UTF-16 with a byte-order mark. */
int64_t early_nuls(Bytes start);

/* NUL is valid UTF-8, so only this check catches English in UTF-16 without a mark: half of its
 * bytes are NUL. */
bool is_full_of_nuls(Bytes start);
#define NULS_REMEDY                                                                                \
    "if it is UTF-16 without a byte-order mark, save it as UTF-8, and if it holds tokens, end "    \
    "its name in .bin"
