#include "data/unpack.h"

#include <inttypes.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/sizes.h"

enum { GZIP_WRAPPER = 16 }; /* added to zlib's window bits */

typedef struct Inflater {
    z_stream stream;
    bool in_member;
    unsigned char input[1 << 14];
} Inflater;

typedef struct Zstd {
    ZSTD_DStream *stream;
    ZSTD_inBuffer unread;
    bool in_frame;
    unsigned char input[1 << 14];
} Zstd;

/* A frame, or one of the 16 kinds of skippable frame, with which pzstd starts. */
bool is_zstd(Bytes start) {
    return bytes_start_with(start, "\x28\xb5\x2f\xfd") ||
           (start.size > 0 && (*start.data & 0xf0) == 0x50 &&
            bytes_start_with(slice(start, 1, start.size), "\x2a\x4d\x18"));
}

bool is_gzip(Bytes start) {
    return bytes_start_with(start, "\x1f\x8b");
}

static void end_inflating(void *stream) {
    inflateEnd(stream);
}

static void end_zstd(void *stream) {
    ZSTD_freeDStream(stream);
}

Unpacker *unpack_open(const char *path, Arena *arena, Error *err) {
    Unpacker *u = arena_array(arena, 1, sizeof *u, err);
    if (!u || !(u->reader = reader_open(path, arena, err))) return NULL;
    char magic[4];
    Bytes start = {magic, size_min(sizeof magic, u->reader->size)};
    if (!reader_read(u->reader, 0, start.data, start.size, err)) return NULL;
    if (is_gzip(start)) {
        if (!(u->gzip = arena_array(arena, 1, sizeof *u->gzip, err))) return NULL;
        if (inflateInit2(&u->gzip->stream, MAX_WBITS + GZIP_WRAPPER) == Z_OK)
            return arena_adopt(arena, end_inflating, &u->gzip->stream, err) ? u : NULL;
    } else if (is_zstd(start)) {
        if (!(u->zstd = arena_array(arena, 1, sizeof *u->zstd, err))) return NULL;
        if ((u->zstd->stream = ZSTD_createDStream()))
            return arena_adopt(arena, end_zstd, u->zstd->stream, err) ? u : NULL;
    } else {
        return u;
    }
    error_set(err, ERROR_FAILURE, "out of memory while unpacking %s", path);
    return NULL;
}

static bool read_stored(int64_t *got, Unpacker *u, void *data, int64_t wanted, Error *err) {
    *got = size_min(wanted, u->reader->size - u->consumed);
    if (!reader_read(u->reader, u->consumed, data, *got, err)) return false;
    u->consumed += *got;
    return true;
}

/* libzstd refuses a window of over 128 MiB, which bounds the memory. */
static bool read_zstd(int64_t *got, Unpacker *u, char *data, int64_t wanted, Error *err) {
    Zstd *z = u->zstd;
    const char *path = u->reader->path;
    ZSTD_outBuffer out = {data, (size_t)wanted};
    while (out.pos < out.size) {
        int64_t stored = 1;
        if (z->unread.pos == z->unread.size) {
            if (!read_stored(&stored, u, z->input, sizeof z->input, err)) return false;
            if (stored == 0 && !z->in_frame) break;
            z->unread = (ZSTD_inBuffer){z->input, (size_t)stored};
        }
        size_t before = out.pos, status = ZSTD_decompressStream(z->stream, &out, &z->unread);
        if (ZSTD_getErrorCode(status) == ZSTD_error_frameParameter_windowTooLarge)
            return fail(
                err, "%s needs a zstd window of over 128 MiB; unpack it (zstd -d --long=31)", path);
        if (ZSTD_isError(status))
            return fail(err, "%s is a damaged zstd file (%s); copy or download it again", path,
                        ZSTD_getErrorName(status));
        z->in_frame = status != 0;
        if (z->in_frame && stored == 0 && out.pos == before)
            return fail(err, "%s is a zstd file that is cut short; copy or download it again",
                        path);
    }
    *got = (int64_t)out.pos;
    return true;
}

/* gzread cannot replace this loop: it takes a member with a damaged header for trailing garbage,
 * and reports a clean end of file without that member and the ones after it. */
bool unpack_read(int64_t *got, Unpacker *u, char *data, int64_t wanted, Error *err) {
    if (u->zstd) return read_zstd(got, u, data, wanted, err);
    if (!u->gzip) return read_stored(got, u, data, wanted, err);
    z_stream *z = &u->gzip->stream;
    z->next_out = (Bytef *)data;
    z->avail_out = (uInt)wanted;
    while (z->avail_out > 0) {
        if (z->avail_in == 0) {
            int64_t stored;
            if (!read_stored(&stored, u, u->gzip->input, sizeof u->gzip->input, err)) return false;
            if (stored == 0 && !u->gzip->in_member) break;
            if (stored == 0)
                return fail(err, "%s is a gzip file that is cut short; copy or download it again",
                            u->reader->path);
            z->next_in = u->gzip->input;
            z->avail_in = (uInt)stored;
        }
        if (!u->gzip->in_member && *z->next_in == 0) { /* gzip allows zeros after a member */
            z->next_in++, z->avail_in--;
            continue;
        }
        int status = inflate(z, Z_NO_FLUSH);
        u->gzip->in_member = status != Z_STREAM_END;
        if (status == Z_STREAM_END) status = inflateReset(z);
        if (status != Z_OK)
            return fail(err,
                        "%s is a damaged gzip file (%s, before byte offset %" PRId64
                        "); copy or download it again",
                        u->reader->path, z->msg ? z->msg : zError(status),
                        u->consumed - z->avail_in);
    }
    *got = wanted - z->avail_out;
    return true;
}
