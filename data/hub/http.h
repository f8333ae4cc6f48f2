/* data/hub/http.h: single HTTP requests through libcurl, with the environment's proxy and
 * certificates.
 *
 * libcurl brings some thirty libraries with it, so it is loaded only when there is a request. */
#pragma once

#include "base/arena.h"

typedef struct Http Http;

/* Such as "libcurl 8.5.0", or NULL if it is not built in or not installed. */
const char *http_library_version(void);

/* A request is given up once it has brought nothing for `stall_seconds`. */
Http *http_open(double stall_seconds, Arena *arena, Error *err);

/* Takes the next piece of a body. The status and headers are known by then. */
typedef bool HttpReceiver(void *context, const char *data, int64_t bytes, Error *err);

typedef struct {
    const char *url;       /* http or https */
    const char *token;     /* a bearer token, or NULL */
    int64_t from;          /* the first byte wanted */
    HttpReceiver *receive; /* gets the body of a 2xx answer; NULL makes it a HEAD request */
    void *context;
} HttpRequest;

typedef enum {
    HTTP_ANSWERED,    /* with any status */
    HTTP_INTERRUPTED, /* err says how, without naming the server; another try may succeed */
    HTTP_REJECTED,    /* the same, but a retry would fail too */
    HTTP_ABANDONED,   /* by the receiver, which has set err */
} HttpOutcome;

/* Follows no redirect, so the token goes to `url` alone. */
HttpOutcome http_send(Http *http, const HttpRequest *request, Error *err);

/* These describe the latest answer, and last until the next request. NULL stands for none. */
int64_t http_status(const Http *http);
const char *http_header(const Http *http, const char *name);
const char *http_redirect(const Http *http); /* a whole URL */

/* In seconds since 1970, or -1 if the header is missing or holds no date. */
int64_t http_header_date(const Http *http, const char *name);
