/* tests/support/cli_text.h: saves text as people do, and shows which tokens come of it. */
#pragma once

#include "tests/support/cli_files.h"

#include "data/dataset.h"

Bytes bytes_of(const char *text);
Bytes repeated(const char *text, int64_t times);

/* Adds one member to a gzip file. */
void append_gzip(const char *path, Bytes text);

/* With a byte-order mark. */
Bytes as_utf16(Bytes utf8, bool big_endian);

/* A model without weights, whose tokenizer is the bytes, with their ids, and one merge: "ab", whose
 * id is vocab - 1. Its end token is vocab - 2. */
void put_bpe_model(const char *folder, int64_t vocab);

/* What `nibble eval` with these options would score. */
PRINTF_LIKE(1) Dataset dataset_from(const char *format, ...);

/* What `nibble train` would train on, and validate on. */
PRINTF_LIKE(2) Dataset split_from(Dataset *validation, const char *format, ...);

/* The data is one sequence, whose ids are these bytes. */
void expect_tokens(const Dataset *data, Bytes wanted);

const char *fingerprint_of(const Dataset *data);
