// The machine that code is generated for: an instruction set from one table, and the caches of the
// host when the host can run it.
#pragma once

#include "base/error.h"
#include "base/hash.h"

typedef struct {
    const char *name;         // "x86-64-v3"
    const char *const *flags; // what the C compiler needs for it; ends with NULL
    int lanes;                // float32 values in a vector: 4, 8 or 16
    int registers;            // vector registers
    bool has_fma;
    bool multiplies_by_lane;  // a multiply-add can take one lane of a register for all lanes
    const char *architecture; // as compilers name it: "x86_64"
} InstructionSet;

typedef struct {
    const InstructionSet *isa;
    bool runs_here;
    int64_t l1_bytes, l2_bytes; // data caches of one core
    int64_t l3_bytes;           // shared
    char cpu[64];               // the host's model name
    Digest fingerprint;         // of the CPU model, its caches and the instruction set
} Target;

// `name` is "native" for the best that the host runs, or an instruction set's.
bool target_find(const char *name, Target *target, Error *error);

const InstructionSet *target_instruction_set(int number); // NULL past the last
