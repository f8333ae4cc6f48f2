/* model/rope.h: rotary position embeddings (RoPE). Each pair of channels in a query or a key is
 * rotated by an angle proportional to its position, so q . k depends on their distance alone.
 * For a layer without RoPE these functions do nothing. */
#pragma once

#include "model/layer.h"

typedef struct {
    const RopeConfig *config;
    Tensor table; /* (T, D) fp32: each position's cosines, and then its sines */
    float *host_table;
    int64_t qk_width; /* (H + Hkv) D: q and k lie side by side, so one call rotates both */
} Rope;

/* Radians for each position, after the scaling that RopeConfig describes. */
float rope_frequency(const RopeConfig *r, int64_t pair, int64_t head_size);

void ropes_reserve(ModelBuilder *b, Rope ropes[ROPE_COUNT]); /* those that any layer uses */
void rope_start(Stream *s, const Rope *rope);
void rope_forward(Stream *s, const Rope *rope, Tensor qkv, Tensor positions);
void rope_backward(Stream *s, const Rope *rope, Tensor dqkv, Tensor positions);
