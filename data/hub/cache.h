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

enum { COMMIT_DIGITS = 40, LONGEST_PLAIN_NAME = 200 };

/* Whatever a server or a file offers as part of a path must first pass one of these. A plain name
 * has only letters, digits and _-. in it, and does not start with a dot. */
bool is_plain_name(const char *text);
bool is_hexadecimal(const char *text, int64_t digits);

typedef struct {
    const char *root, *folder, *locks; /* all models; this one; its locks */
    const char *commit, *snapshot;     /* NULL while none is chosen */
} HubCache;

/* Chooses the commit in refs/main, if there is one. Writes nothing. */
bool hub_cache_open(HubCache *cache, const char *name, Arena *arena, Error *err);
bool hub_cache_choose(HubCache *cache, const char *commit, Arena *arena, Error *err);

bool hub_cache_has(const HubCache *cache, const char *file);

/* Whether it has the file, or knows that there is none. */
bool hub_cache_knows(const HubCache *cache, const char *file);

/* Makes the chosen commit's folders, which the functions below need. */
bool hub_cache_prepare(const HubCache *cache, Error *err);

bool hub_cache_note_absence(const HubCache *cache, const char *file, Error *err);

/* Writes refs/main, unless another process has. */
bool hub_cache_note_commit(const HubCache *cache, Error *err);

/* Adds a file to the snapshot. Unless its blob is there, `complete` is called under the lock to
 * make the file at `partial` whole. What it leaves when it fails is kept for the next call. */
typedef bool BlobCompleter(void *context, const char *partial, Error *err);
bool hub_cache_add(const HubCache *cache, const char *file, const char *etag,
                   BlobCompleter *complete, void *context, Error *err);
