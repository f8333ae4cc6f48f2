/* data/hub/settings.h: the environment variables of huggingface_hub, with the meanings it gives
 * them. One that is empty counts as not set. */
#pragma once

#include "base/arena.h"

/* The folder that holds every model. */
const char *hub_cache_folder(Arena *arena, Error *err);

/* The name of the variable that forbids the network, or NULL. */
const char *hub_offline_variable(void);

typedef struct {
    const char *endpoint;     /* with no slash at its end */
    const char *host;         /* for messages: the endpoint may hold a password */
    const char *token;        /* or NULL; never to be shown */
    const char *token_source; /* a variable or a file */
    double stall_seconds;
} HubSettings;

bool hub_settings_read(HubSettings *settings, Arena *arena, Error *err);

/* Whether `url` has the endpoint's scheme, host and port, spelt in the same way. */
bool hub_is_at_endpoint(const HubSettings *settings, const char *url);
