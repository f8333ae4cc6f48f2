/* tests/support/cli_files.h: makes, damages and compares the files that commands work on. */
#pragma once

#include "tests/support/cli.h"

#include "data/safetensors.h"

/* The bytes are followed by a NUL. */
Bytes contents(const char *path);
bool same_contents(const char *a, const char *b);

/* The names in a folder, sorted, with spaces between them. */
const char *listing(const char *folder);

/* Whatever puts a file also makes its folder. */
void put_bytes(const char *path, const void *data, int64_t size);
void put_text(const char *path, const char *text);

/* Sentences of a made-up language: the same on every machine, and different for each seed. */
void put_prose(const char *path, int64_t size, int seed);

/* A token file whose ids are the bytes of `ids`. */
typedef enum { HEADERLESS, LLMC_16, LLMC_32 } TokenFormat;
void put_tokens(const char *path, TokenFormat format, Bytes ids);

void patch_file(const char *path, int64_t offset, const void *data, int64_t size);
void flip_last_bit(const char *path);
void cut_file(const char *path, int64_t size);
void replace_in_file(const char *path, const char *old, const char *with); /* its first place */
void move_path(const char *from, const char *to);
void remove_path(const char *path);
void copy_folder(const char *from, const char *to); /* which has no folders in it */

/* A model folder's weights, as fp32, to look at or to change and put back. */
typedef struct {
    const char *name;
    StoredTensor stored; /* the shape, and the dtype in the file */
    float *values;
} Weight;

typedef struct {
    Weight all[128];
    int count;
} Weights;

Weights *read_weights(const char *folder);
Weight *weight_named(Weights *weights, const char *name);
bool same_values(const Weight *a, const Weight *b);
void put_weights(const char *folder, const Weights *weights); /* leaves out any without a name */

/* Exports SMALL to `folder`, after one step. */
void put_model(const char *folder);

/* A folder with only a config.json. `settings` are JSON members, with ' in place of ". */
void put_bare_model(const char *folder, const char *type, const char *settings);

/* Two such folders, which between them have every operation that Llama lacks. Each has 3 layers of
 * width 64, and two of Gemma's have a window of 3. */
void put_gemma_and_olmo(void);
#define GEMMA "--model gemma --from-scratch "
#define OLMO "--model olmo --from-scratch "

/* Gives the model in `folder` a head of its own, equal to its embedding. */
void untie_model(const char *folder);

/* A command that starts with this runs the shell's `lines` on each rank first. They see $rank. */
const char *ranks_after(int count, const char *lines);
