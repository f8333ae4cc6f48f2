/* data/hub/download.h: fetches one file into the cache, showing progress on standard error. */
#pragma once

#include "data/hub/client.h"

/* Goes on from whatever an earlier try or process has left. The file enters the snapshot only with
 * the size, and for a large one the SHA-256, that its description gives. */
bool hub_download(const HubFile *file, const HubClient *client, const HubCache *cache, Error *err);
