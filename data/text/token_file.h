/* data/text/token_file.h: token ids as they are stored, and the .bin files of llm.c and nanoGPT. */
#pragma once

#include "data/text/encode_job.h"
#include "data/text/mapped_file.h"

/* Writes ids in 1, 2 or 4 bytes each. */
bool ids_write(Writer *file, const int32_t *ids, int token_bytes, int64_t count, Error *err);

/* Adds the bytes that ids_write would write. */
void ids_checksum(Checksum *sum, const int32_t *ids, int token_bytes, int64_t count);

/* A run of stored ids. */
typedef struct {
    MappedFile *file;
    int token_bytes;
    int64_t file_offset, count;
} Segment;

bool segment_read(int32_t *ids, const Segment *segment, int64_t first, int64_t count,
                  Cursor *cursor, Error *err);

/* Refuses a file that is evidently not of 16-bit ids, or is for another tokenizer. */
bool token_file_map(Segment *segment, const char *path, const TextRules *rules, Arena *arena,
                    Error *err);

typedef bool IdVisitor(void *context, const int32_t *ids, int64_t count, Error *err);

/* Streams through the ids, and fails at the first that is not below `vocab`. It adds their
 * stored bytes to `sum` and passes them to `visit`; either may be NULL. */
bool segment_visit(const Segment *segment, int64_t vocab, Checksum *sum, IdVisitor *visit,
                   void *context, Error *err);

/* Writes llm.c's format, in 16 bits if that holds the vocabulary. */
typedef struct {
    Writer *file;
    int token_bytes;
    int64_t count;
    uint32_t vocabulary_checksum; /* to be set before publishing, if it is known */
} TokenWriter;

bool token_writer_open(TokenWriter *writer, const char *path, int64_t vocab, Arena *arena,
                       Error *err);
bool token_writer_add(TokenWriter *writer, const int32_t *ids, int64_t count, Error *err);
bool token_writer_publish(TokenWriter *writer, Error *err);
