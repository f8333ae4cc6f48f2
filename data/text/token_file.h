/* data/text/token_file.h: token ids as they are stored, and the .bin files of llm.c and nanoGPT. */
#pragma once

#include "data/text/spool.h"

/* Ids of 1, 2 or 4 bytes each, at an address that is a multiple of that. */
void ids_read(int32_t *ids, const char *stored, int token_bytes, int64_t count);
bool ids_write(Spool *spool, const int32_t *ids, int token_bytes, int64_t count, Error *err);

/* Adds the bytes that ids_write would write. */
void ids_checksum(Checksum *sum, const int32_t *ids, int token_bytes, int64_t count);

/* A run of stored ids, as a rule in a mapped file. */
typedef struct {
    const char *path; /* NULL if they are in none */
    const char *data;
    int token_bytes;
    int64_t file_offset, count;
} Segment;

bool token_file_map(Segment *segment, const char *path, Pool *pool, Error *err);

typedef bool IdVisitor(void *context, const int32_t *ids, int64_t count, Error *err);

/* Visits all the ids without keeping them in memory, and names the first not below `vocab`. */
bool segment_visit(const Segment *segment, int64_t vocab, IdVisitor *visit, void *context,
                   Error *err);

/* Writes llm.c's format, in 16 bits if that holds the vocabulary. */
typedef struct {
    Spool *spool;
    int token_bytes;
    int64_t count;
} TokenWriter;

bool token_writer_open(TokenWriter *writer, const char *path, int64_t vocab, Pool *pool,
                       Error *err);
bool token_writer_add(TokenWriter *writer, const int32_t *ids, int64_t count, Error *err);
bool token_writer_publish(TokenWriter *writer, Error *err);
