#include "data/hub/settings.h"

#include <stdlib.h>
#include <strings.h>

#include "base/file.h"
#include "base/machine.h"

enum { MAX_TOKEN_BYTES = 8192, DEFAULT_STALL_SECONDS = 10 };

static bool is_on(const char *name) {
    static const char *const YES[] = {"1", "on", "yes", "true"};
    const char *value = machine_setting(name);
    for (int i = 0; value && i < COUNT(YES); i++)
        if (strcasecmp(value, YES[i]) == 0) return true;
    return false;
}

/* Returns `chosen` if it is set, and otherwise `name` in Hugging Face's own folder. A leading ~ is
 * expanded here, since no shell does so in a Dockerfile. */
static const char *place(const char *chosen, const char *name, Arena *arena, Error *err) {
    const char *home = machine_setting("HF_HOME"), *caches = machine_setting("XDG_CACHE_HOME");
    const char *path =
        chosen ? arena_format(arena, err, "%s", chosen)
        : home ? arena_format(arena, err, "%s/%s", home, name)
               : arena_format(arena, err, "%s/huggingface/%s", caches ? caches : "~/.cache", name);
    if (path) path = path_expand_home(path, arena, err);
    if (!path || !(text_is(path, "~") || starts_with(path, "~/"))) return path;
    error_set(err, ERROR_FAILURE, "there is no home folder to keep models in; set HF_HOME");
    return NULL;
}

const char *hub_cache_folder(Arena *arena, Error *err) {
    const char *chosen = machine_setting("HF_HUB_CACHE");
    return place(chosen ? chosen : machine_setting("HUGGINGFACE_HUB_CACHE"), "hub", arena, err);
}

const char *hub_offline_variable(void) {
    const char *name =
        machine_setting("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return is_on(name) ? name : NULL;
}

bool hub_is_at_endpoint(const HubSettings *settings, const char *url) {
    size_t scheme = strcspn(settings->endpoint, ":") + strlen("://");
    size_t length = scheme + strcspn(settings->endpoint + scheme, "/");
    return strncasecmp(url, settings->endpoint, length) == 0 && url[length] == '/';
}

static bool read_endpoint(HubSettings *settings, Arena *arena, Error *err) {
    const char *url = machine_setting("HF_ENDPOINT");
    if (!url) url = "https://huggingface.co";
    bool has_scheme = starts_with(url, "http://") || starts_with(url, "https://");
    const char *host = has_scheme ? strchr(url, '/') + 2 : "", *end = host + strcspn(host, "/");
    const char *at = memrchr(host, '@', (size_t)(end - host));
    if (at) host = at + 1;
    if (host == end)
        return fail(err, "HF_ENDPOINT must be http:// or https:// and then a host; correct it");
    int length = (int)strlen(url);
    while (url[length - 1] == '/') length--;
    return (settings->endpoint = arena_format(arena, err, "%.*s", length, url)) &&
           (settings->host = arena_format(arena, err, "%.*s", (int)(end - host), host));
}

static bool set_token(HubSettings *settings, const char *text, const char *source, Arena *arena,
                      Error *err) {
    static const char BLANKS[] = " \t\r\n";
    text += strspn(text, BLANKS);
    int length = 0;
    while (text[length] > ' ' && text[length] <= '~') length++;
    if (text[length + strspn(text + length, BLANKS)])
        return fail(err, "%s must hold one token and nothing else; copy the token again", source);
    if (length == 0) return true;
    settings->token_source = source;
    return (settings->token = arena_format(arena, err, "%.*s", length, text)) != NULL;
}

static bool read_token(HubSettings *settings, Arena *arena, Error *err) {
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return true;
    const char *given = machine_setting("HF_TOKEN");
    if (given) return set_token(settings, given, "HF_TOKEN", arena, err);
    const char *path = place(machine_setting("HF_TOKEN_PATH"), "token", arena, err);
    if (!path) return false;
    Bytes file;
    return !path_exists(path) ||
           (file_read(&file, path, MAX_TOKEN_BYTES, arena, err) &&
            set_token(settings, is_utf16(file) ? file.data : without_mark(file).data, path, arena,
                      err));
}

bool hub_settings_read(HubSettings *settings, Arena *arena, Error *err) {
    *settings = (HubSettings){.stall_seconds = DEFAULT_STALL_SECONDS};
    if (!read_endpoint(settings, arena, err) || !read_token(settings, arena, err)) return false;
    const char *text = machine_setting("HF_HUB_DOWNLOAD_TIMEOUT");
    if (!text) return true;
    char *end;
    settings->stall_seconds = strtod(text, &end);
    return (!*end && settings->stall_seconds > 0) ||
           fail(err, "HF_HUB_DOWNLOAD_TIMEOUT is '%s'; give a number of seconds above 0", text);
}
