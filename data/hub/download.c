/* Downloads one file into the cache, and shows progress on standard error. */
#include "data/hub/client.h"

#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/sizes.h"
#include "base/status.h"

#define MAKE_ROOM "make room, or set HF_HOME or HF_HUB_CACHE to a folder on another disk"

enum { PARTIAL_CONTENT = 206, RANGE_REFUSED = 416, SHA256_DIGITS = 64 };

#ifdef NIBBLE_CURL
#include <openssl/evp.h>

/* Compares a file with a hash in lower-case hexadecimal. */
static bool sha256_matches(bool *matches, const char *path, const char *expected, Error *err) {
    Arena arena = {0};
    const Reader *reader = reader_open(path, &arena, err);
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool is_read = reader != NULL, ok = state && EVP_DigestInit(state, EVP_sha256());
    unsigned char piece[1 << 16], hash[SHA256_DIGITS / 2] = {0};
    for (int64_t done = 0; is_read && ok && done < reader->size; done += sizeof piece) {
        int64_t bytes = size_min(sizeof piece, reader->size - done);
        is_read = reader_read(reader, done, piece, bytes, err);
        ok = is_read && EVP_DigestUpdate(state, piece, (size_t)bytes);
    }
    ok = ok && EVP_DigestFinal(state, hash, NULL);
    EVP_MD_CTX_free(state);
    arena_free(&arena);
    char digits[SHA256_DIGITS + 1];
    for (int64_t i = 0; i < COUNT(hash); i++) snprintf(digits + 2 * i, 3, "%02x", hash[i]);
    *matches = text_is(digits, expected);
    return is_read && (ok || fail(err, "OpenSSL cannot compute the SHA-256 of %s", path));
}
#else /* This build never downloads. */
static bool sha256_matches(bool *matches, const char *path, const char *expected, Error *err) {
    return fail(err, "this nibble was built without libcrypto, and cannot verify %s", path);
}
#endif

typedef struct {
    const HubFile *file;
    const HubClient *client;
    const HubCache *cache;
    Writer *writer;
    int64_t received; /* bytes in the partial file */
    bool has_headers; /* the current response's headers have been accepted */
    bool is_corrupt;  /* the partial file is not worth keeping */
    double started_at, shown_at;
} Download;

static bool start_over(Download *d, Error *err) {
    d->received = 0;
    return ftruncate(d->writer->descriptor, 0) == 0 ||
           fail_system(err, "cannot write %s", d->writer->path);
}

static bool discard(Download *d, const char *how, Error *err) {
    d->is_corrupt = true;
    return fail(err,
                "%s of %s from %s %s, so it was thrown away; run again, and if this recurs check "
                "HF_ENDPOINT and any proxy",
                d->file->name, d->client->model, d->client->settings.host, how);
}

/* A partial response has "Content-Range: bytes FIRST-LAST/SIZE". Any other response is the whole
 * file, even if we asked for a range. */
static bool accept_answer(Download *d, Error *err) {
    const Http *http = d->client->http;
    bool is_part = http_status(http) == PARTIAL_CONTENT;
    const char *range = is_part ? http_header(http, "Content-Range") : NULL;
    const char *slash = range ? strchr(range, '/') : NULL;
    if (is_part &&
        !(slash && starts_with(range, "bytes ") && hub_parse_size(range + 6, '-') == d->received))
        return discard(d, "came from the wrong place in the file", err);
    int64_t size = hub_parse_size(slash ? slash + 1 : http_header(http, "Content-Length"), '\0');
    if (size >= 0 && size != d->file->size)
        return discard(d, "does not have the size that was announced", err);
    return is_part || start_over(d, err);
}

static bool cannot_save(Error *err) {
    return fail(err, "%s; " MAKE_ROOM, err->message);
}

static bool receive(void *context, const char *data, int64_t bytes, Error *err) {
    Download *d = context;
    if (!d->has_headers && !accept_answer(d, err)) return false;
    d->has_headers = true;
    if (bytes > d->file->size - d->received) return discard(d, "is longer than was announced", err);
    if (!writer_write(d->writer, data, bytes, err)) return cannot_save(err);
    d->received += bytes;
    double now = machine_seconds();
    if (bytes == 0 || !status_is_due(now - d->shown_at)) return true;
    d->shown_at = now;
    double speed = (double)d->writer->written.bytes / (now - d->started_at);
    status_show((double)d->received / (double)d->file->size, "download   %s of %s  %s/s  %s left",
                show_bytes(d->received).text, show_bytes(d->file->size).text,
                show_bytes((int64_t)speed).text,
                show_duration((double)(d->file->size - d->received) / speed).text);
    return true;
}

static bool has_checksum(const HubFile *file) {
    return is_hexadecimal(file->etag, SHA256_DIGITS);
}

static Attempt request_rest(Download *d, Error *err) {
    HubFile served = {d->file->revision, d->file->name, .size = -1};
    HttpRequest request = {.from = d->received, .receive = receive, .context = d};
    d->has_headers = false;
    Attempt outcome = hub_request(&served, d->client, request, err);
    if (http_status(d->client->http) == RANGE_REFUSED) d->is_corrupt = true;
    if (outcome != TRY_DONE) return outcome;
    /* A small file has no checksum to show that it changed after it was described. */
    if (!has_checksum(d->file) && *served.etag && !text_is(served.etag, d->file->etag)) {
        discard(d, "changed while it was being fetched", err);
        return TRY_FAILED;
    }
    if (d->received == d->file->size) return TRY_DONE;
    error_set(err, ERROR_FAILURE, "%s",
              served.presence == HUB_FILE_FOUND ? "the answer ends before the file does"
                                                : "the server lists the file but withholds it");
    return TRY_RETRY;
}

/* Only consecutive failures count: a download may break any number of times if it makes
 * progress. */
static bool fetch_rest(Download *d, Error *err) {
    Retries retries = {0};
    for (int64_t furthest = d->received; d->received < d->file->size;) {
        Attempt outcome = request_rest(d, err);
        if (outcome != TRY_RETRY) return outcome == TRY_DONE;
        if (d->received > furthest) retries = (Retries){0};
        furthest = size_max(furthest, d->received);
        if (!hub_try_again(d->client, d->file->name, &retries, err)) return false;
    }
    return true;
}

static int64_t bytes_written(const Writer *writer) {
    struct stat status;
    return fstat(writer->descriptor, &status) == 0 ? status.st_size : -1;
}

static bool verify(Download *d, Error *err) {
    bool matches = bytes_written(d->writer) == d->file->size;
    if (matches && has_checksum(d->file) &&
        !sha256_matches(&matches, d->writer->path, d->file->etag, err))
        return false;
    return matches || discard(d, "does not match its checksum", err);
}

static bool fill(Download *d, Error *err) {
    d->received = bytes_written(d->writer);
    if ((d->received < 0 || d->received > d->file->size) && !start_over(d, err)) return false;
    /* Some network file systems report no blocks at all, and are assumed to have space. */
    struct statvfs disk;
    if (fstatvfs(d->writer->descriptor, &disk) == 0 && disk.f_blocks > 0) {
        int64_t space = size_mul((int64_t)(disk.f_bavail & INT64_MAX), (int64_t)disk.f_frsize);
        int64_t needed = d->file->size - d->received;
        if (needed > space)
            return fail(err, "%s of %s needs %s, but %s has only %s free; " MAKE_ROOM,
                        d->file->name, d->client->model, show_bytes(needed).text, d->cache->root,
                        show_bytes(space).text);
    }
    bool resumes = d->received > 0;
    notice("download   %s of %s, %s%s%s", d->file->name, d->client->model,
           show_bytes(d->file->size).text, resumes ? ", going on from " : "",
           resumes ? show_bytes(d->received).text : "");
    d->started_at = d->shown_at = machine_seconds();
    if (fetch_rest(d, err) && verify(d, err)) return true;
    if (!resumes || !d->is_corrupt) return false;
    /* The resumed part may be at fault: a crash can leave garbage at the end of a file. */
    notice("download   %s does not fit what was fetched before; starting over", d->file->name);
    d->is_corrupt = false;
    return start_over(d, err) && fetch_rest(d, err) && verify(d, err);
}

static bool complete_blob(void *context, const char *partial, Error *err) {
    Download *d = context;
    Arena arena = {0};
    d->writer = writer_open(partial, true, &arena, err);
    bool ok = d->writer && fill(d, err) && (writer_finish(d->writer, err) || cannot_save(err));
    arena_free(&arena);
    if (!ok && (d->is_corrupt || d->received == 0)) unlink(partial);
    status_clear();
    return ok;
}

bool hub_download(const HubFile *file, const HubClient *client, const HubCache *cache, Error *err) {
    Download download = {file, client, cache};
    return hub_cache_add(cache, file->name, file->etag, complete_blob, &download, err);
}
