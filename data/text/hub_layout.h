/* data/text/hub_layout.h: what the Hugging Face hub's way of laying out a data set says about its
 * files, beyond the rule of data/splits.h. A shard is named as in train-00000-of-00003.parquet. */
#pragma once

#include "data/splits.h"

/* For a repository's folder in the hub's cache, the snapshot that refs/main names: the blobs and
 * the older snapshots hold the same data again. Any other path is returned as it is. */
const char *hub_snapshot_or(const char *path, Arena *arena, Error *err);

/* A configuration may have only a test split. Its shards are held out if any file is for training,
 * even one in another folder. */
void hub_hold_out_shards(Split *splits, const Strings *paths);

/* Counts the shards among sorted paths, and warns of a series that lacks some, as after a download
 * that was broken off. Start it as zeros, and end with the path "". */
typedef struct {
    const char *first;
    int64_t found, total;
} ShardSeries;
void hub_count_shard(ShardSeries *series, const char *path);
