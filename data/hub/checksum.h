/* data/hub/checksum.h: SHA-256, from the OpenSSL library that libcurl nearly always comes with. */
#pragma once

#include "base/error.h"

enum { SHA256_DIGITS = 64 };

/* Compares a file with a hash in lower-case hexadecimal. Without OpenSSL it warns, and says yes. */
bool sha256_matches(bool *matches, const char *path, const char *hash, Error *err);
