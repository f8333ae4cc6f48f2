#include "data/hub/checksum.h"

#ifdef NIBBLE_CURL

#include <openssl/evp.h>
#include <stdio.h>

#include "base/file.h"
#include "base/sizes.h"

static void release_state(void *state) {
    EVP_MD_CTX_free(state);
}

static bool hash_file(unsigned char *hash, const char *path, Arena *arena, Error *err) {
    const Reader *reader = reader_open(path, arena, err);
    if (!reader) return false;
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    if (state && !arena_adopt(arena, release_state, state, err)) return false;
    bool ok = state && EVP_DigestInit(state, EVP_sha256());
    char piece[1 << 16];
    for (int64_t done = 0; ok && done < reader->size; done += sizeof piece) {
        int64_t bytes = size_min(sizeof piece, reader->size - done);
        if (!reader_read(reader, done, piece, bytes, err)) return false;
        ok = EVP_DigestUpdate(state, piece, (size_t)bytes);
    }
    return (ok && EVP_DigestFinal(state, hash, NULL)) ||
           fail(err, "OpenSSL cannot compute the SHA-256 of %s", path);
}

bool sha256_matches(bool *matches, const char *path, const char *hash, Error *err) {
    unsigned char found[SHA256_DIGITS / 2] = {0};
    Arena arena = {0};
    bool ok = hash_file(found, path, &arena, err);
    arena_free(&arena);
    char digits[SHA256_DIGITS + 1];
    for (int64_t i = 0; i < COUNT(found); i++) snprintf(digits + 2 * i, 3, "%02x", found[i]);
    *matches = text_is(digits, hash);
    return ok;
}

#else /* Nothing is ever downloaded, so this is not reached. */

bool sha256_matches(bool *matches, const char *path, const char *hash, Error *err) {
    return fail(err, "this nibble was built without libcrypto, and cannot verify %s", path);
}

#endif
