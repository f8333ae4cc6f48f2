#include "data/hub/client.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/sizes.h"
#include "base/text.h"
#include "data/hub/http.h"

enum { MOST_REDIRECTS = 10, LONGEST_URL = 16 << 10 };

static const int PAUSE_MILLISECONDS[] = {200, 600, 1800};

/* huggingface_hub's five pauses, for a rate limit that does not say how long it lasts. */
static const int RATE_LIMIT_SECONDS[] = {1, 2, 4, 8, 8};
enum { LONGEST_WAIT_SECONDS = 600 }; /* twice the window in which the hub counts requests */

bool hub_client_open(HubClient *client, const char *model, Arena *arena, Error *err) {
    client->model = model;
    return hub_settings_read(&client->settings, arena, err) &&
           (client->http = http_open(client->settings.stall_seconds, arena, err));
}

int64_t hub_parse_size(const char *text, char end) {
    size_t digits = text ? strspn(text, "0123456789") : 0;
    return digits > 0 && digits <= 18 && text[digits] == end ? strtoll(text, NULL, 10) : -1;
}

/* It may be in quotes, and marked as weak with W/. */
static void read_etag(HubFile *file, const char *text) {
    if (starts_with(text, "W/")) text += 2;
    text += *text == '"';
    size_t length = strcspn(text, "\"");
    snprintf(file->etag, sizeof file->etag, "%.*s", (int)length, text);
    if (length >= sizeof file->etag || !is_plain_name(file->etag)) *file->etag = '\0';
}

/* The first to speak is believed. A redirect's own ETag and length are not those of the file. */
static void read_description(HubFile *file, const Http *http) {
    const char *commit = http_header(http, "X-Repo-Commit");
    const char *etag = http_header(http, "X-Linked-Etag");
    const char *size = http_header(http, "X-Linked-Size");
    if (!etag && http_status(http) / 100 == 2) etag = http_header(http, "ETag");
    if (!size && http_status(http) == 200) size = http_header(http, "Content-Length");
    if (!*file->commit && commit && is_hexadecimal(commit, COMMIT_DIGITS))
        memcpy(file->commit, commit, sizeof file->commit);
    if (!*file->etag && etag) read_etag(file, etag);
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

static Try failed(const HubClient *client, const char *file, Error *err) {
    error_set(err, ERROR_FAILURE, "cannot fetch %s of %s from %s: %s", file, client->model,
              client->settings.host, err->message);
    return TRY_FAILED;
}

/* Mirrors give no code. */
static HubPresence presence_for(int64_t status, const char *code) {
    if (code && text_is(code, "GatedRepo")) return HUB_GATED;
    if (status != 404 || (code && text_is(code, "RepoNotFound"))) return HUB_NO_MODEL;
    return code && text_is(code, "EntryNotFound") ? HUB_NO_FILE : HUB_NOT_FOUND;
}

/* A mirror may pass a request on to the hub, whose answers carry a code. */
static Try read_refusal(HubFile *file, const HubClient *client, bool at_endpoint, Error *err) {
    int64_t status = http_status(client->http);
    const char *code = http_header(client->http, "X-Error-Code");
    if ((at_endpoint || code) && (status == 401 || status == 403 || status == 404)) {
        file->presence = presence_for(status, code);
        return TRY_DONE;
    }
    error_set(err, ERROR_FAILURE, "%s answers with status %" PRId64 "%s",
              at_endpoint ? "the server" : "a server that it redirects to", status,
              status == 429 ? " (too many requests)" : "");
    /* A storage server's 403 is a signed address that has expired: the hub will sign another. */
    bool may_pass = status >= 500 || status == 403 || status == 408 || status == 429;
    return may_pass ? TRY_SETBACK : failed(client, file->name, err);
}

Try hub_request(HubFile *file, const HubClient *client, HttpRequest request, Error *err) {
    char url[LONGEST_URL];
    int length = snprintf(url, sizeof url, "%s/%s/resolve/%s/%s", client->settings.endpoint,
                          client->model, file->revision, file->name);
    for (int hops = 0; hops <= MOST_REDIRECTS && length < LONGEST_URL; hops++) {
        bool at_endpoint = hub_is_at_endpoint(&client->settings, url);
        request.url = url;
        request.token = at_endpoint ? client->settings.token : NULL;
        switch (http_send(client->http, &request, err)) {
        case HTTP_ANSWERED: break;
        case HTTP_INTERRUPTED: return TRY_SETBACK;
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

/* A list such as `"api";r=0;t=55`: of each quota, the requests that remain and the seconds until it
 * is renewed. */
static int64_t until_quotas_renew(const char *list) {
    int64_t longest = -1;
    for (const char *item = list; item && *item; item = strchr(item + 1, ',')) {
        char seconds[16];
        if (sscanf(item, "%*[^;]; r = 0 ; t = %15[0-9]", seconds) == 1)
            longest = size_max(longest, strtoll(seconds, NULL, 10));
    }
    return longest;
}

/* Retry-After is a number of seconds or a date. A date goes by the server's own clock, if the
 * answer shows that. */
static int64_t until_retry(const Http *http) {
    const char *text = http_header(http, "Retry-After");
    if (text && *text && !text[strspn(text, "0123456789")])
        return size_min(strtoll(text, NULL, 10), INT32_MAX);
    int64_t then = http_header_date(http, "Retry-After"), now = http_header_date(http, "Date");
    return then < 0 ? -1 : size_max(then - (now < 0 ? time(NULL) : now), 0);
}

/* Of the latest answer: by RateLimit if a quota is used up, and otherwise by Retry-After. It is -1
 * if the answer is no refusal, or names no time. */
static int64_t rate_limit_seconds(const Http *http) {
    int64_t status = http_status(http);
    int64_t seconds =
        status == TOO_MANY_REQUESTS ? until_quotas_renew(http_header(http, "RateLimit")) : -1;
    return seconds < 0 && status >= 400 ? until_retry(http) : seconds;
}

/* `asked` is in seconds, or -1. A signal ends the process as usual meanwhile. */
static bool wait_out_rate_limit(const HubClient *client, const char *file, int64_t asked,
                                int64_t earlier, Error *err) {
    if (asked > LONGEST_WAIT_SECONDS || earlier == COUNT(RATE_LIMIT_SECONDS)) {
        if (asked >= 0)
            error_set(err, ERROR_FAILURE, "%s, and asks for a wait of %s", err->message,
                      show_duration((double)asked).text);
        error_set(err, ERROR_FAILURE, "%s; run again later to go on from here%s", err->message,
                  client->settings.token ? "" : ", or set HF_TOKEN for a higher limit");
        failed(client, file, err);
        return false;
    }
    /* One second more, since the server may have rounded down. */
    int64_t seconds = asked >= 0 ? asked + 1 : RATE_LIMIT_SECONDS[earlier];
    notice("download   %s: %s; trying again in %s", file, err->message,
           show_duration((double)seconds).text);
    for (unsigned left = (unsigned)seconds; left > 0;) left = sleep(left);
    return true;
}

bool hub_try_again(const HubClient *client, const char *file, Setbacks *setbacks, Error *err) {
    int64_t asked = rate_limit_seconds(client->http);
    if (asked >= 0 || http_status(client->http) == TOO_MANY_REQUESTS)
        return wait_out_rate_limit(client, file, asked, setbacks->rate_limits++, err);
    if (setbacks->faults == COUNT(PAUSE_MILLISECONDS)) {
        error_set(err, ERROR_FAILURE,
                  "%s; check the network, any proxy, HF_ENDPOINT and HF_HUB_DOWNLOAD_TIMEOUT, and "
                  "run again to go on from here",
                  err->message);
        failed(client, file, err);
        return false;
    }
    notice("download   %s: %s; trying again", file, err->message);
    usleep(1000 * PAUSE_MILLISECONDS[setbacks->faults++]);
    return true;
}

bool hub_describe(HubFile *file, const HubClient *client, const char *revision, const char *name,
                  Error *err) {
    Try outcome;
    Setbacks setbacks = {0};
    do {
        *file = (HubFile){revision, name, .size = -1};
        outcome = hub_request(file, client, (HttpRequest){0}, err);
    } while (outcome == TRY_SETBACK && hub_try_again(client, name, &setbacks, err));
    if (outcome != TRY_DONE) return false;
    return file->presence != HUB_FILE_FOUND || is_described(file) ||
           fail(err,
                "%s gives no usable ETag or size for %s of %s, as a hub would; check HF_ENDPOINT "
                "and any proxy",
                client->settings.host, name, client->model);
}
