#include "data/hub/rate_limit.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/sizes.h"
#include "base/text.h"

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

int64_t rate_limit_seconds(const Http *http) {
    int64_t status = http_status(http);
    int64_t seconds =
        status == TOO_MANY_REQUESTS ? until_quotas_renew(http_header(http, "RateLimit")) : -1;
    return seconds < 0 && status >= 400 ? until_retry(http) : seconds;
}
