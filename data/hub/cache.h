/* data/hub/cache.h: one model's part of the Hugging Face cache.
 *
 *   models--OWNER--NAME/refs/main                the commit in use
 *                       snapshots/COMMIT/FILE    a link to a blob
 *                       blobs/ETAG               a whole file
 *                       blobs/ETAG.incomplete    the start of one
 *                       .no_exist/COMMIT/FILE    says that the commit has no such file
 *   .locks/models--OWNER--NAME/ETAG.lock         held by whoever writes that blob
 *
 * A link is made only once its blob is whole and on the disk, so reading needs no lock. */
#pragma once

#include "base/file.h"

enum { COMMIT_DIGITS = 40, MAX_PLAIN_NAME = 200 };

/* Any part of a path that comes from a server or a file must first pass one of these checks. A
 * plain name has only letters, digits and _-. in it, and does not start with a dot. */
bool is_plain_name(const char *text);
bool is_hexadecimal(const char *text, int64_t digits);

typedef struct {
    const char *root, *folder, *locks; /* folders: of all models, this model, its locks */
    const char *commit, *snapshot;     /* NULL while none is chosen */
} HubCache;

/* Chooses the commit in refs/main, if there is one. Writes nothing. */
bool hub_cache_open(HubCache *cache, const char *name, Arena *arena, Error *err);
bool hub_cache_choose(HubCache *cache, const char *commit, Arena *arena, Error *err);

bool hub_cache_has(const HubCache *cache, const char *file);

/* Whether the cache has the file, or records that the model has no such file. */
bool hub_cache_knows(const HubCache *cache, const char *file);

/* Makes the chosen commit's folders, which the functions below need. */
bool hub_cache_prepare(const HubCache *cache, Error *err);

bool hub_cache_note_absence(const HubCache *cache, const char *file, Error *err);

/* Writes refs/main, unless another process has. */
bool hub_cache_note_commit(const HubCache *cache, Error *err);

/* Adds a file to the snapshot. If its blob is missing, `complete` is called under the lock to
 * finish the download at `partial`. A failed download is kept for the next call to resume. */
typedef bool BlobCompleter(void *context, const char *partial, Error *err);
bool hub_cache_add(const HubCache *cache, const char *file, const char *etag,
                   BlobCompleter *complete, void *context, Error *err);
