// Seeded random numbers (SplitMix64), the same on every machine. `(Random){seed}` starts a stream.
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t state;
} Random;

static inline uint64_t random_bits(Random *random) {
    uint64_t bits = random->state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

// In [0, limit).
static inline int64_t random_below(Random *random, int64_t limit) {
    return limit > 1 ? (int64_t)(random_bits(random) % (uint64_t)limit) : 0;
}

// In [0, 1).
static inline double random_unit(Random *random) {
    return (double)(random_bits(random) >> 11) * 0x1p-53;
}
