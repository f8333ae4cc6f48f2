/* train/config/sharding.h: from the options, and this process's place among the ranks, to its
 * shards. */
#pragma once

#include "train/config/config.h"

/* Gives declared parameters their mesh, and cuts them. `plan` takes the part of rank 0, which has
 * the largest shards. */
bool sharding_plan(Params *params, const Config *config, Error *err);

/* "4 ranks, in 2 groups that each shard the model" */
typedef struct {
    char text[96];
} MeshSummary;

MeshSummary describe_mesh(const Mesh *mesh);
