/* data/hub/checksum.h: SHA-256, from OpenSSL's libcrypto, which every build with downloads links.
 */
#pragma once

#include "base/error.h"

enum { SHA256_DIGITS = 64 };

/* Compares a file with a hash in lower-case hexadecimal. */
bool sha256_matches(bool *matches, const char *path, const char *hash, Error *err);
