/* data/hub/rate_limit.h: how long a server that refuses a request asks its client to wait. */
#pragma once

#include "data/hub/http.h"

enum { TOO_MANY_REQUESTS = 429 };

/* Of the latest answer: by RateLimit if a quota is used up, and otherwise by Retry-After. It is -1
 * if the answer is no refusal, or names no time. */
int64_t rate_limit_seconds(const Http *http);
