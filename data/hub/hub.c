/* Decides which of a model's files are needed, and whether the network is. */
#include "data/hub/hub.h"

#include <stdio.h>

#include "data/hub/client.h"
#include "data/json.h"

#define CONFIG "config.json"
#define WEIGHTS "model.safetensors"
#define INDEX WEIGHTS ".index.json"

enum { MAX_NAME_PART = 96 };

/* The last two are fetched last, because has_small_files takes either as a sign of the rest. */
// clang-format off
static const char *const OPTIONAL_FILES[] = {
    "generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
    "added_tokens.json", "chat_template.jinja", "vocab.json", "merges.txt", "tokenizer.model",
    "processor_config.json", "tokenizer.json", "preprocessor_config.json"};
// clang-format on

typedef struct {
    const char *name;
    HubCache cache;
    HubClient client;
    bool is_connected;
    HubFile config; /* as the hub describes it, once connected */
    Arena *arena;
    Error *err;
} Model;

bool hub_is_name(const char *name) {
    char owner[MAX_NAME_PART + 1];
    size_t length = strcspn(name, "/");
    if (!name[length] || length > MAX_NAME_PART) return false;
    snprintf(owner, sizeof owner, "%.*s", (int)length, name);
    const char *model = name + length + 1;
    /* The cache writes the slash as --, so the hub allows that in no name. */
    return is_plain_name(owner) && is_plain_name(model) && strlen(model) <= MAX_NAME_PART &&
           !strstr(name, "--") && !strstr(name, "..");
}

const char *hub_library_version(void) {
    return http_library_version();
}

static bool check_config(const Model *m) {
    const char *host = m->client.settings.host;
    if (m->config.presence == HUB_NO_FILE)
        return fail(m->err, "%s on the hub has no " CONFIG "; choose a model made for transformers",
                    m->name);
    if (m->config.presence == HUB_NOT_FOUND && m->cache.commit)
        return fail(m->err,
                    "%s does not have commit %s of %s; delete %s/refs/main to get the newest", host,
                    m->cache.commit, m->name, m->cache.folder);
    if (m->config.presence != HUB_FILE_FOUND)
        return hub_fail_for_access(&m->client, m->config.presence, m->err);
    return m->cache.commit || *m->config.commit ||
           fail(m->err,
                "%s names no commit for %s, as a hub would; check HF_ENDPOINT and any proxy", host,
                m->name);
}

/* Requesting config.json fixes the commit, and shows that the server has that commit. After
 * that, "not found" can only mean that the model lacks a file. */
static bool connect_for(Model *m, const char *wanted) {
    if (m->is_connected) return true;
    const char *commit = m->cache.commit;
    const char *offline = hub_offline_variable();
    if (offline)
        error_set(m->err, ERROR_FAILURE,
                  "%s forbids fetching %s of %s; unset it to download from the hub", offline,
                  wanted, m->name);
    if (offline || !hub_client_open(&m->client, m->name, m->arena, m->err) ||
        !hub_describe(&m->config, &m->client, commit ? commit : "main", CONFIG, m->err)) {
        if (commit) return false;
        /* Nothing is known of the model, so the name may be a mistyped path. */
        return fail(m->err, "%s is neither a folder nor a model in the cache (%s): %s", m->name,
                    m->cache.root, m->err->message);
    }
    if (!check_config(m) ||
        (!commit && !hub_cache_choose(&m->cache, m->config.commit, m->arena, m->err)))
        return false;
    m->config.revision = m->cache.commit;
    m->is_connected = hub_cache_prepare(&m->cache, m->err);
    return m->is_connected;
}

static bool ask_for(HubFile *file, Model *m, const char *name) {
    if (!connect_for(m, name) || !hub_describe(file, &m->client, m->cache.commit, name, m->err))
        return false;
    if (file->presence == HUB_GATED) return hub_fail_for_access(&m->client, HUB_GATED, m->err);
    return file->presence != HUB_NO_MODEL ||
           fail(m->err, "%s refuses access to %s of %s; check HF_TOKEN", m->client.settings.host,
                name, m->name);
}

/* Also succeeds if the model has no such file. */
static bool fetch(Model *m, const char *name) {
    HubFile file;
    return hub_cache_has(&m->cache, name) ||
           (ask_for(&file, m, name) && (file.presence != HUB_FILE_FOUND ||
                                        hub_download(&file, &m->client, &m->cache, m->err)));
}

/* transformers does not fetch image settings for a language model, or a tokenizer for an image
 * model, so its cache has no record of some files. But it fetches all of a tokenizer's files. */
static bool has_small_files(const HubCache *cache) {
    if (!hub_cache_has(cache, CONFIG)) return false;
    if (hub_cache_has(cache, "preprocessor_config.json") ||
        (hub_cache_has(cache, "processor_config.json") &&
         hub_cache_knows(cache, "preprocessor_config.json")))
        return true;
    if (hub_cache_has(cache, "tokenizer.json") && hub_cache_knows(cache, "tokenizer_config.json") &&
        hub_cache_knows(cache, "generation_config.json"))
        return true;
    for (int i = 0; i < COUNT(OPTIONAL_FILES); i++)
        if (!hub_cache_knows(cache, OPTIONAL_FILES[i])) return false;
    return true;
}

/* The config and the ref come last, so that a fetch that is cut short does not pass for a model. */
static bool fetch_small_files(Model *m) {
    if (!connect_for(m, "the files")) return false;
    for (int i = 0; i < COUNT(OPTIONAL_FILES); i++) {
        const char *name = OPTIONAL_FILES[i];
        if (hub_cache_knows(&m->cache, name)) continue;
        if (!fetch(m, name) ||
            (!hub_cache_has(&m->cache, name) && !hub_cache_note_absence(&m->cache, name, m->err)))
            return false;
    }
    return (hub_cache_has(&m->cache, CONFIG) ||
            hub_download(&m->config, &m->client, &m->cache, m->err)) &&
           hub_cache_note_commit(&m->cache, m->err);
}

/* A ViT would run without its image settings, but on other pixels than it was trained on. A
 * language model without its tokenizer is refused by whatever needs that. */
static bool check_image_settings(const Model *m) {
    if (hub_cache_knows(&m->cache, "preprocessor_config.json") ||
        hub_cache_has(&m->cache, "processor_config.json"))
        return true;
    Path path;
    Error later; /* reported when the config is read for real */
    const json_t *config = path_join(&path, m->cache.snapshot, CONFIG, &later)
                               ? json_read_object(path.text, m->arena, &later)
                               : NULL;
    return !text_is(json_get_text(config, "model_type", ""), "vit") ||
           fail(m->err,
                "the cache has no preprocessor_config.json of %s, and the hub could not be asked; "
                "run again online, or if the model has none, give --model %s",
                m->name, m->cache.snapshot);
}

/* Files that another program has cached may be enough, so failing to fetch more is no error. */
static bool find_small_files(Model *m) {
    static bool has_given_up; /* a command asks twice, and should wait and be warned only once */
    bool has_config = hub_cache_has(&m->cache, CONFIG);
    if (has_small_files(&m->cache) || (has_config && has_given_up) || fetch_small_files(m))
        return true;
    if (!has_config) return false;
    notice("warning: using the cache's %s, which may lack its tokenizer or settings: %s", m->name,
           m->err->message);
    has_given_up = true;
    return true;
}

static bool fetch_shards(Model *m) {
    Path path;
    if (!path_join(&path, m->cache.snapshot, INDEX, m->err)) return false;
    const json_t *index = json_read_object(path.text, m->arena, m->err);
    if (!index) return false;
    json_t *map = json_object_get(index, "weight_map"), *value;
    if (json_object_size(map) == 0)
        return fail(m->err, "%s has no weight_map; choose another model", path.text);
    const char *tensor;
    json_object_foreach(map, tensor, value) {
        const char *shard = json_string_value(value);
        if (!shard || !is_plain_name(shard) || !ends_with(shard, ".safetensors"))
            return fail(m->err,
                        "%s does not put %s in a .safetensors file beside it; choose another model",
                        path.text, tensor);
        if (!fetch(m, shard)) return false;
        if (!hub_cache_has(&m->cache, shard))
            return fail(m->err, "%s lists %s, which the hub does not have; choose another model",
                        path.text, shard);
    }
    return true;
}

static bool find_weights(Model *m) {
    if (!hub_cache_has(&m->cache, INDEX) && !fetch(m, WEIGHTS)) return false;
    if (hub_cache_has(&m->cache, WEIGHTS)) return true;
    if (!fetch(m, INDEX)) return false;
    if (hub_cache_has(&m->cache, INDEX)) return fetch_shards(m);
    static const char *const PICKLES[] = {"pytorch_model.bin", "pytorch_model.bin.index.json"};
    for (int i = 0; i < COUNT(PICKLES); i++) {
        HubFile file;
        if (!ask_for(&file, m, PICKLES[i])) return false;
        if (file.presence == HUB_FILE_FOUND)
            return fail(
                m->err,
                "%s has its weights only as a pickle (%s), which nibble does not read; "
                "load it in transformers, call save_pretrained, and give --model that folder",
                m->name, PICKLES[i]);
    }
    return fail(m->err, "%s has no " WEIGHTS " on the hub; choose another model, or --from-scratch",
                m->name);
}

bool hub_find(const char **folder, const char *name, bool with_weights, Arena *arena, Error *err) {
    if (!hub_is_name(name))
        return fail(err, "%s is neither a folder nor a name on the hub, which is owner/name", name);
    Arena scratch = {0};
    Model m = {name, .arena = &scratch, .err = err};
    bool ok = hub_cache_open(&m.cache, name, &scratch, err) && find_small_files(&m) &&
              (!with_weights || (check_image_settings(&m) && find_weights(&m))) &&
              (*folder = arena_format(arena, err, "%s", m.cache.snapshot));
    arena_free(&scratch);
    return ok;
}
