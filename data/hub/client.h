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
    /* From the server's response; empty, or -1, until it arrives. */
    char commit[COMMIT_DIGITS + 1];
    char etag[MAX_PLAIN_NAME + 1]; /* a plain name; for a large file, its SHA-256 */
    int64_t size;
    HubPresence presence;
} HubFile;

/* Sends a HEAD request. A missing file is not an error; a found one has an etag and a size. */
bool hub_describe(HubFile *file, const HubClient *client, const char *revision, const char *name,
                  Error *err);

/* How a request ended. After TRY_RETRY, err holds the cause. */
typedef enum { TRY_DONE, TRY_RETRY, TRY_FAILED } Attempt;

/* Asks for a file's contents once, following redirects, and fills in `file` along the way. It sets
 * the request's url and token. */
Attempt hub_request(HubFile *file, const HubClient *client, HttpRequest request, Error *err);

/* Counts of consecutive failed requests. Initialise with {0}. */
typedef struct {
    int64_t faults;
    int64_t rate_limits; /* responses that ask us to wait */
} Retries;

/* Counts the latest request as failed. Waits and returns true to retry, or gives up and adds a
 * remedy to err. */
bool hub_try_again(const HubClient *client, const char *file, Retries *retries, Error *err);

/* Says that the model is gated, or else that the hub has none of its name. Returns false. */
bool hub_fail_for_access(const HubClient *client, HubPresence presence, Error *err);

/* Parses a number in a header, which `end` must follow; -1 if it is malformed. */
int64_t hub_parse_size(const char *text, char end);

/* Downloads a file into the cache, resuming any earlier attempt. The file enters the snapshot
 * only if its size, and for a large file its SHA-256, match the server's description. */
bool hub_download(const HubFile *file, const HubClient *client, const HubCache *cache, Error *err);
