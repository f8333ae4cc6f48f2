/* data/file_kinds.h: what a data file is, judged by its name or by its first bytes. */
#pragma once

#include "base/text.h"

enum { TEXT_PROBE_BYTES = 4096 }; /* a file with a NUL this early is not text */

bool is_token_file(const char *path);

/* With or without .gz, in either case. A .json file may be records or may be text. */
typedef enum { NAMED_TEXT, NAMED_JSON, NAMED_JSONL } NameKind;
NameKind name_kind(const char *path);

/* What people give as data, but is neither text nor tokens. */
typedef struct {
    const char *what, *remedy;
    enum { MAY_BE_DATA, IS_DATA, IS_PICTURE } use; /* an archive, for one, may hold anything */
} OtherFormat;

/* NULL unless a file that starts with these bytes is evidently one of those. */
const OtherFormat *other_format(Bytes start);

/* Among the first TEXT_PROBE_BYTES. */
int64_t early_nuls(Bytes start);
