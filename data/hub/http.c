#include "data/hub/http.h"

#ifdef NIBBLE_CURL

#define CURL_DISABLE_TYPECHECK /* its macros would hide the functions' names */
#include <curl/curl.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <strings.h>

#include "base/file.h"
#include "base/machine.h"

#define LIBRARY "libcurl.so.4"

enum { MAX_HEADER_BYTES = 64 << 10, MAX_IGNORED_BYTES = 64 << 10 };

// clang-format off
#define EACH_FUNCTION(X)                                                                           \
    X(easy_cleanup) X(easy_getinfo) X(easy_init) X(easy_perform) X(easy_reset) X(easy_setopt)      \
    X(easy_strerror) X(getdate) X(version_info)
// clang-format on

typedef struct {
#define DECLARE(function) __typeof__(curl_##function) *(function);
    EACH_FUNCTION(DECLARE)
} Curl;

/* One request and its response. */
typedef struct {
    const HttpRequest *request;
    Error *err;
    double last_data_at;
    int64_t ignored; /* bytes of a body that is only an error page */
    bool abandoned;
    char cause[CURL_ERROR_SIZE];
    char headers[MAX_HEADER_BYTES]; /* lines, each ended by a NUL */
    size_t header_bytes;
} Transfer;

struct Http {
    Curl curl;
    CURL *handle; /* keeps connections open from one request to the next */
    double stall_seconds;
    Transfer latest;
};

static bool load_library(Curl *curl, Error *err) {
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library) return fail(err, "downloads need libcurl (%s); install libcurl4", dlerror());
#define FIND(function)                                                                             \
    &&(machine_function(&curl->function, library, "curl_" #function) ||                            \
       fail(err, LIBRARY " has no function curl_" #function))
    return true EACH_FUNCTION(FIND);
}

const char *http_library_version(void) {
    static char text[64];
    Curl curl;
    Error unused;
    if (!load_library(&curl, &unused)) return NULL;
    snprintf(text, sizeof text, "libcurl %s", curl.version_info(CURLVERSION_NOW)->version);
    return text;
}

static void close_http(void *object) {
    const Http *http = object;
    http->curl.easy_cleanup(http->handle);
}

Http *http_open(double stall_seconds, Arena *arena, Error *err) {
    Http *http = arena_array(arena, 1, sizeof *http, err);
    if (!http || !load_library(&http->curl, err)) return NULL;
    http->stall_seconds = stall_seconds;
    http->handle = http->curl.easy_init();
    if (http->handle) return arena_adopt(arena, close_http, http, err) ? http : NULL;
    error_set(err, ERROR_FAILURE, "libcurl does not start");
    return NULL;
}

int64_t http_status(const Http *http) {
    long status = 0;
    return http->curl.easy_getinfo(http->handle, CURLINFO_RESPONSE_CODE, &status) ? 0 : status;
}

const char *http_redirect(const Http *http) {
    char *url = NULL;
    return http->curl.easy_getinfo(http->handle, CURLINFO_REDIRECT_URL, &url) ? NULL : url;
}

const char *http_header(const Http *http, const char *name) {
    const char *line = http->latest.headers, *end = line + http->latest.header_bytes;
    size_t length = strlen(name);
    for (; line < end; line += strlen(line) + 1)
        if (strncasecmp(line, name, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " \t");
    return NULL;
}

int64_t http_header_date(const Http *http, const char *name) {
    const char *text = http_header(http, name);
    return text ? http->curl.getdate(text, NULL) : -1;
}

/* libcurl's three callbacks. The first two stop a transfer by returning 0. */

static size_t on_header(char *line, size_t one, size_t bytes, void *object) {
    Transfer *transfer = &((Http *)object)->latest;
    size_t length = bytes;
    while (length > 0 && (unsigned char)line[length - 1] <= ' ') length--;
    if (length >= sizeof transfer->headers - transfer->header_bytes) return 0;
    memcpy(transfer->headers + transfer->header_bytes, line, length);
    transfer->header_bytes += length + 1;
    return bytes;
}

static size_t on_body(char *data, size_t one, size_t bytes, void *object) {
    Http *http = object;
    Transfer *transfer = &http->latest;
    const HttpRequest *request = transfer->request;
    if (http_status(http) / 100 != 2 || !request->receive) {
        transfer->ignored += (int64_t)bytes;
        return transfer->ignored <= MAX_IGNORED_BYTES ? bytes : 0;
    }
    transfer->abandoned = !request->receive(request->context, data, (int64_t)bytes, transfer->err);
    transfer->last_data_at = machine_seconds();
    return transfer->abandoned ? 0 : bytes;
}

static int has_stalled(void *object, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                       curl_off_t up) {
    const Http *http = object;
    return machine_seconds() - http->latest.last_data_at > http->stall_seconds;
}

#define SET(option, value)                                                                         \
    (http->curl.easy_setopt(http->handle, CURLOPT_##option, value) == CURLE_OK)

/* The curl program and Python's clients read these variables, but the library does not. */
static bool set_certificates(const Http *http) {
    static const char *const WEAKEST_FIRST[] = {"SSL_CERT_DIR", "SSL_CERT_FILE", "CURL_CA_BUNDLE",
                                                "REQUESTS_CA_BUNDLE"};
    bool ok = true;
    for (int i = 0; ok && i < COUNT(WEAKEST_FIRST); i++) {
        const char *path = getenv(WEAKEST_FIRST[i]);
        if (path && *path)
            ok = i == 0 || path_is_folder(path) ? SET(CAPATH, path) : SET(CAINFO, path);
    }
    return ok;
}

/* The library reads every other proxy variable itself, no_proxy included. */
static bool set_proxy(const Http *http, const char *url) {
    const char *proxy = getenv("HTTP_PROXY");
    return !proxy || getenv("http_proxy") || strncasecmp(url, "http:", 5) != 0 || SET(PROXY, proxy);
}

static bool set_options(Http *http, const HttpRequest *request, const char *range) {
    http->curl.easy_reset(http->handle);
    return SET(URL, request->url) && SET(NOBODY, (long)!request->receive) &&
           SET(USERAGENT, "nibble/" NIBBLE_VERSION) && SET(ERRORBUFFER, http->latest.cause) &&
           SET(NOSIGNAL, 1L) && SET(SUPPRESS_CONNECT_HEADERS, 1L) && SET(NOPROGRESS, 0L) &&
           SET(HEADERFUNCTION, on_header) && SET(HEADERDATA, http) && SET(WRITEFUNCTION, on_body) &&
           SET(WRITEDATA, http) && SET(XFERINFOFUNCTION, has_stalled) && SET(XFERINFODATA, http) &&
           (request->from == 0 || SET(RANGE, range)) &&
           (!request->token ||
            (SET(HTTPAUTH, CURLAUTH_BEARER) && SET(XOAUTH2_BEARER, request->token))) &&
           set_certificates(http) && set_proxy(http, request->url);
}

HttpOutcome http_send(Http *http, const HttpRequest *request, Error *err) {
    http->latest = (Transfer){request, err, machine_seconds()};
    if (strncasecmp(request->url, "http://", 7) != 0 &&
        strncasecmp(request->url, "https://", 8) != 0) {
        error_set(err, ERROR_FAILURE, "it leads to an address that is neither http nor https");
        return HTTP_REJECTED;
    }
    char range[32];
    snprintf(range, sizeof range, "%lld-", (long long)request->from);
    if (!set_options(http, request, range)) {
        error_set(err, ERROR_FAILURE, "libcurl lacks an option; install version 7.62 or later");
        return HTTP_REJECTED;
    }
    CURLcode code = http->curl.easy_perform(http->handle);
    if (http->latest.abandoned) return HTTP_ABANDONED;
    if (code == CURLE_OK || http->latest.ignored > MAX_IGNORED_BYTES) return HTTP_ANSWERED;
    const char *cause = *http->latest.cause ? http->latest.cause : http->curl.easy_strerror(code);
    switch (code) {
    case CURLE_ABORTED_BY_CALLBACK:
        error_set(err, ERROR_FAILURE, "nothing came for %g s", http->stall_seconds);
        return HTTP_INTERRUPTED;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        error_set(err, ERROR_FAILURE,
                  "%s; name the certificates to trust in SSL_CERT_FILE, or in CURL_CA_BUNDLE or "
                  "REQUESTS_CA_BUNDLE, which override it",
                  cause);
        return HTTP_REJECTED;
    default:
        error_set(err, ERROR_FAILURE, "%s", cause);
        return code == CURLE_URL_MALFORMAT ? HTTP_REJECTED : HTTP_INTERRUPTED;
    }
}

#else /* There is never an Http, so nothing after http_open is reached. */

const char *http_library_version(void) {
    return NULL;
}

Http *http_open(double stall_seconds, Arena *arena, Error *err) {
    error_set(err, ERROR_FAILURE,
              "this nibble was built without libcurl; install libcurl4-openssl-dev and libssl-dev "
              "and build it again, or fetch the model with `hf download`");
    return NULL;
}

HttpOutcome http_send(Http *http, const HttpRequest *request, Error *err) {
    return HTTP_REJECTED;
}

int64_t http_status(const Http *http) {
    return 0;
}

const char *http_header(const Http *http, const char *name) {
    return NULL;
}

int64_t http_header_date(const Http *http, const char *name) {
    return -1;
}

const char *http_redirect(const Http *http) {
    return NULL;
}

#endif
