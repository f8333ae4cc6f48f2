/* data/hub/client.h: asks the hub about one model's files.
 *
 * It uses only ENDPOINT/OWNER/NAME/resolve/REVISION/FILE, which every mirror has. The hub answers
 * for a large file with its description and a redirect to a storage server. */
#pragma once

#include "data/hub/cache.h"
#include "data/hub/http.h"
#include "data/hub/settings.h"

typedef struct {
    const char *model;
    HubSettings settings;
    Http *http;
} HubClient;

bool hub_client_open(HubClient *client, const char *model, Arena *arena, Error *err);

typedef enum {
    HUB_FILE_FOUND,
    HUB_NO_FILE,
    HUB_NOT_FOUND, /* with no word on whether the model, the commit or the file is missing */
    HUB_NO_MODEL,  /* or a private one: the hub answers alike */
    HUB_GATED,
} HubPresence;

typedef struct {
    const char *revision, *name;
    /* What the server has said of it: each is empty, or -1, until then. */
    char commit[COMMIT_DIGITS + 1];
    char etag[LONGEST_PLAIN_NAME + 1]; /* a plain name; for a large file, its SHA-256 */
    int64_t size;
    HubPresence presence;
} HubFile;

/* Succeeds for a file that is not there too; one that is found has an etag and a size. */
bool hub_describe(HubFile *file, const HubClient *client, const char *revision, const char *name,
                  Error *err);

/* How a try ended. After a setback, err says what it was. */
typedef enum { TRY_DONE, TRY_SETBACK, TRY_FAILED } Try;

/* Asks for a file's contents once, following redirects, and fills in `file` along the way. It sets
 * the request's url and token. */
Try hub_request(HubFile *file, const HubClient *client, HttpRequest request, Error *err);

/* How many there have been in a row. Starts as zeros. */
typedef struct {
    int64_t faults;
    int64_t rate_limits; /* answers that ask for patience */
} Setbacks;

/* Counts the latest request as a setback. Waits and returns true, or gives up and completes err. */
bool hub_try_again(const HubClient *client, const char *file, Setbacks *setbacks, Error *err);

/* Says that the model is gated, or else that the hub has none of its name. Returns false. */
bool hub_fail_for_access(const HubClient *client, HubPresence presence, Error *err);

/* A header's number, which `end` must follow; or -1. */
int64_t hub_parse_size(const char *text, char end);

/* Goes on from whatever an earlier try or process has left. The file enters the snapshot only with
 * the size, and for a large one the SHA-256, that its description gives. */
bool hub_download(const HubFile *file, const HubClient *client, const HubCache *cache, Error *err);
