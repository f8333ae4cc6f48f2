#include "data/hub/client.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/sizes.h"
#include "base/text.h"

enum { MAX_REDIRECTS = 10, MAX_URL_BYTES = 16 << 10 };

static const int PAUSE_MILLISECONDS[] = {200, 600, 1800};

/* huggingface_hub's five pauses, for a rate limit that does not say how long it lasts. */
static const int RATE_LIMIT_SECONDS[] = {1, 2, 4, 8, 8};
enum { MAX_WAIT_SECONDS = 600 }; /* twice the window in which the hub counts requests */

bool hub_client_open(HubClient *client, const char *model, Arena *arena, Error *err) {
    client->model = model;
    return hub_settings_read(&client->settings, arena, err) &&
           (client->http = http_open(client->settings.stall_seconds, arena, err));
}

int64_t hub_parse_size(const char *text, char end) {
    size_t digits = text ? strspn(text, "0123456789") : 0;
    return digits > 0 && digits <= 18 && text[digits] == end ? strtoll(text, NULL, 10) : -1;
}

/* Keeps the first value seen along the redirects. A redirect's own ETag and Content-Length do
 * not describe the file. */
static void read_description(HubFile *file, const Http *http) {
    const char *commit = http_header(http, "X-Repo-Commit");
    const char *etag = http_header(http, "X-Linked-Etag");
    const char *size = http_header(http, "X-Linked-Size");
    if (!etag && http_status(http) / 100 == 2) etag = http_header(http, "ETag");
    if (!size && http_status(http) == 200) size = http_header(http, "Content-Length");
    if (!*file->commit && commit && is_hexadecimal(commit, COMMIT_DIGITS))
        memcpy(file->commit, commit, sizeof file->commit);
    if (!*file->etag && etag) { /* which may be in quotes, and marked as weak with W/ */
        if (starts_with(etag, "W/")) etag += 2;
        etag += *etag == '"';
        size_t length = strcspn(etag, "\"");
        snprintf(file->etag, sizeof file->etag, "%.*s", (int)length, etag);
        if (length >= sizeof file->etag || !is_plain_name(file->etag)) *file->etag = '\0';
    }
    if (file->size < 0) file->size = hub_parse_size(size, '\0');
}

static bool is_described(const HubFile *file) {
    return *file->etag && file->size >= 0;
}

bool hub_fail_for_access(const HubClient *client, HubPresence presence, Error *err) {
    const HubSettings *settings = &client->settings;
    if (presence == HUB_GATED)
        error_set(err, ERROR_FAILURE, "%s is gated; ask for access on its page at %s, and then",
                  client->model, settings->host);
    else
        error_set(err, ERROR_FAILURE,
                  "%s is neither a folder nor a model on the hub (%s); check the spelling, or if "
                  "the model is private,",
                  client->model, settings->host);
    if (!settings->token) return fail(err, "%s set HF_TOKEN to a token of yours", err->message);
    return fail(err, "%s check that the token in %s is valid and may read it", err->message,
                settings->token_source);
}

static Attempt failed(const HubClient *client, const char *file, Error *err) {
    error_set(err, ERROR_FAILURE, "cannot fetch %s of %s from %s: %s", file, client->model,
              client->settings.host, err->message);
    return TRY_FAILED;
}

/* A mirror may pass a request on to the hub, whose answers carry a code. */
static Attempt read_refusal(HubFile *file, const HubClient *client, bool at_endpoint, Error *err) {
    int64_t status = http_status(client->http);
    const char *code = http_header(client->http, "X-Error-Code");
    if ((at_endpoint || code) && (status == 401 || status == 403 || status == 404)) {
        if (!code) code = ""; /* mirrors give none */
        file->presence = text_is(code, "GatedRepo")                       ? HUB_GATED
                         : status != 404 || text_is(code, "RepoNotFound") ? HUB_NO_MODEL
                         : text_is(code, "EntryNotFound")                 ? HUB_NO_FILE
                                                                          : HUB_NOT_FOUND;
        return TRY_DONE;
    }
    error_set(err, ERROR_FAILURE, "%s answers with status %" PRId64 "%s",
              at_endpoint ? "the server" : "a server that it redirects to", status,
              status == 429 ? " (too many requests)" : "");
    /* A storage server's 403 is a signed address that has expired: the hub will sign another. */
    bool may_pass = status >= 500 || status == 403 || status == 408 || status == 429;
    return may_pass ? TRY_RETRY : failed(client, file->name, err);
}

Attempt hub_request(HubFile *file, const HubClient *client, HttpRequest request, Error *err) {
    char url[MAX_URL_BYTES];
    int length = snprintf(url, sizeof url, "%s/%s/resolve/%s/%s", client->settings.endpoint,
                          client->model, file->revision, file->name);
    for (int hops = 0; hops <= MAX_REDIRECTS && length < MAX_URL_BYTES; hops++) {
        bool at_endpoint = hub_is_at_endpoint(&client->settings, url);
        request.url = url;
        request.token = at_endpoint ? client->settings.token : NULL;
        switch (http_send(client->http, &request, err)) {
        case HTTP_ANSWERED: break;
        case HTTP_INTERRUPTED: return TRY_RETRY;
        case HTTP_REJECTED: return failed(client, file->name, err);
        case HTTP_ABANDONED: return TRY_FAILED;
        }
        const char *next = http_redirect(client->http);
        if (!next && http_status(client->http) / 100 != 2)
            return read_refusal(file, client, at_endpoint, err);
        read_description(file, client->http);
        if (!next || (!request.receive && is_described(file))) return TRY_DONE;
        length = snprintf(url, sizeof url, "%s", next);
    }
    error_set(err, ERROR_FAILURE, "its redirects are too many or too long; check HF_ENDPOINT");
    return failed(client, file->name, err);
}

enum { TOO_MANY_REQUESTS = 429 };

/* How many seconds the latest response asks us to wait, or -1. */
static int64_t rate_limit_seconds(const Http *http) {
    /* RateLimit is a list such as `"api";r=0;t=55`: each quota's remaining requests, and the
     * seconds until it is renewed. */
    const char *list =
        http_status(http) == TOO_MANY_REQUESTS ? http_header(http, "RateLimit") : NULL;
    int64_t longest = -1;
    for (const char *item = list; item && *item; item = strchr(item + 1, ',')) {
        char seconds[16];
        if (sscanf(item, "%*[^;]; r = 0 ; t = %15[0-9]", seconds) == 1)
            longest = size_max(longest, strtoll(seconds, NULL, 10));
    }
    if (longest >= 0 || http_status(http) < 400) return longest;
    /* Retry-After is a number of seconds, or a date by the server's own clock. */
    const char *text = http_header(http, "Retry-After");
    if (text && *text && !text[strspn(text, "0123456789")])
        return size_min(strtoll(text, NULL, 10), INT32_MAX);
    int64_t then = http_header_date(http, "Retry-After"), now = http_header_date(http, "Date");
    return then < 0 ? -1 : size_max(then - (now < 0 ? time(NULL) : now), 0);
}

bool hub_try_again(const HubClient *client, const char *file, Retries *retries, Error *err) {
    int64_t asked = rate_limit_seconds(client->http);
    bool is_limited = asked >= 0 || http_status(client->http) == TOO_MANY_REQUESTS;
    if (!is_limited && retries->faults < COUNT(PAUSE_MILLISECONDS)) {
        notice("download   %s: %s; trying again", file, err->message);
        usleep(1000 * PAUSE_MILLISECONDS[retries->faults++]);
        return true;
    }
    if (is_limited && asked <= MAX_WAIT_SECONDS &&
        retries->rate_limits < COUNT(RATE_LIMIT_SECONDS)) {
        /* Wait one second more than asked, since the server may have rounded down. */
        int64_t seconds = asked >= 0 ? asked + 1 : RATE_LIMIT_SECONDS[retries->rate_limits];
        retries->rate_limits++;
        notice("download   %s: %s; trying again in %s", file, err->message,
               show_duration((double)seconds).text);
        for (unsigned left = (unsigned)seconds; left > 0;) left = sleep(left);
        return true;
    }
    if (asked >= 0)
        error_set(err, ERROR_FAILURE, "%s, and asks for a wait of %s", err->message,
                  show_duration((double)asked).text);
    if (is_limited)
        error_set(err, ERROR_FAILURE, "%s; run again later to go on from here%s", err->message,
                  client->settings.token ? "" : ", or set HF_TOKEN for a higher limit");
    else
        error_set(err, ERROR_FAILURE,
                  "%s; check the network, any proxy, HF_ENDPOINT and HF_HUB_DOWNLOAD_TIMEOUT, and "
                  "run again to go on from here",
                  err->message);
    failed(client, file, err);
    return false;
}

bool hub_describe(HubFile *file, const HubClient *client, const char *revision, const char *name,
                  Error *err) {
    Attempt outcome;
    Retries retries = {0};
    do {
        *file = (HubFile){revision, name, .size = -1};
        outcome = hub_request(file, client, (HttpRequest){0}, err);
    } while (outcome == TRY_RETRY && hub_try_again(client, name, &retries, err));
    if (outcome != TRY_DONE) return false;
    return file->presence != HUB_FILE_FOUND || is_described(file) ||
           fail(err,
                "%s gives no usable ETag or size for %s of %s, as a hub would; check HF_ENDPOINT "
                "and any proxy",
                client->settings.host, name, client->model);
}
