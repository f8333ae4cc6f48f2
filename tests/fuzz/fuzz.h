/* tests/fuzz/fuzz.h: the fuzzer's targets, and what they share.
 *
 * A target saves its input as files in an empty temporary folder, has nibble read them, and uses
 * what was read. It opens no other path, and never asks the hub. */
#pragma once

#include "tests/support/expect.h"
#include "train/trainer.h"

/* False if nibble refused the input, which it must then have explained in `err`. */
typedef bool Target(Bytes input, Arena *arena, Error *err);

Target fuzz_safetensors, fuzz_shards, fuzz_model, fuzz_gguf;           /* models.c */
Target fuzz_tokenizer, fuzz_text, fuzz_jsonl, fuzz_sheet, fuzz_tokens; /* text.c */
Target fuzz_jinja;                                                     /* jinja.c */
Target fuzz_idx, fuzz_exif, fuzz_image, fuzz_recipe;                   /* images.c */
Target fuzz_options, fuzz_manifest, fuzz_metrics, fuzz_divisors;       /* runs.c */

/* An input of several files has a line of `--` between them. Takes the first off `rest`. */
Bytes next_part(Bytes *rest);

/* These return paths in the temporary folder, which last until the target returns. */
const char *in_folder(const char *name);
const char *put(const char *name, Bytes contents);

/* A safetensors file with this header. Entries without data_offsets are given theirs, since a
 * mutation would seldom get those right. What is not a JSON object is saved as it is. */
const char *put_tensors(const char *name, Bytes header);

/* A copy of just this size, so that AddressSanitizer sees a read past its end. */
Bytes exactly(Bytes bytes, Arena *arena);

/* Settles the settings and plans the memory, on a CPU or, for `--device cuda`, a GPU. */
bool plan(Trainer *t, Config *config, const ModelMetadata *meta, Arena *arena, Error *err);

/* libFuzzer's side. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
