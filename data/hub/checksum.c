#include "data/hub/checksum.h"

#include <dlfcn.h>
#include <stdio.h>

#include "base/file.h"
#include "base/machine.h"
#include "base/sizes.h"

/* OpenSSL's EVP functions, which are the same since version 1.1. Their structures are opaque, so
 * the build needs no header. */
typedef struct {
    const void *(*sha256)(void);
    void *(*create)(void);
    int (*start)(void *state, const void *algorithm);
    int (*add)(void *state, const void *data, size_t bytes);
    int (*finish)(void *state, unsigned char *hash, unsigned *bytes);
    void (*release)(void *state);
} Crypto;

static bool load_library(Crypto *crypto) {
    void *library = dlopen("libcrypto.so.3", RTLD_NOW);
    if (!library) library = dlopen("libcrypto.so.1.1", RTLD_NOW);
    return library && machine_function(&crypto->sha256, library, "EVP_sha256") &&
           machine_function(&crypto->create, library, "EVP_MD_CTX_new") &&
           machine_function(&crypto->start, library, "EVP_DigestInit") &&
           machine_function(&crypto->add, library, "EVP_DigestUpdate") &&
           machine_function(&crypto->finish, library, "EVP_DigestFinal") &&
           machine_function(&crypto->release, library, "EVP_MD_CTX_free");
}

static bool hash_file(unsigned char *hash, const Crypto *crypto, const char *path, Pool *pool,
                      Error *err) {
    const Reader *reader = reader_open(path, pool, err);
    if (!reader) return false;
    void *state = crypto->create();
    if (state && !pool_adopt(pool, crypto->release, state, err)) return false;
    bool ok = state && crypto->start(state, crypto->sha256());
    char piece[1 << 16];
    for (int64_t done = 0; ok && done < reader->size; done += sizeof piece) {
        int64_t bytes = size_min(sizeof piece, reader->size - done);
        if (!reader_read(reader, done, piece, bytes, err)) return false;
        ok = crypto->add(state, piece, (size_t)bytes);
    }
    return (ok && crypto->finish(state, hash, NULL)) ||
           fail(err, "OpenSSL cannot compute the SHA-256 of %s", path);
}

bool sha256_matches(bool *matches, const char *path, const char *hash, Error *err) {
    Crypto crypto;
    if (!load_library(&crypto)) {
        notice("warning: without OpenSSL's libcrypto, only the size of a download is checked");
        return *matches = true;
    }
    unsigned char found[SHA256_DIGITS / 2] = {0};
    Pool pool = {0};
    bool ok = hash_file(found, &crypto, path, &pool, err);
    pool_free(&pool);
    char digits[SHA256_DIGITS + 1];
    for (int64_t i = 0; i < COUNT(found); i++) snprintf(digits + 2 * i, 3, "%02x", found[i]);
    *matches = text_is(digits, hash);
    return ok;
}
