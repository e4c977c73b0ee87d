// What the tuner and its worker process say to each other.
//
// The worker knows nothing of tasks. It has one region of memory, a file of weights, and two slots
// for kernels, and it runs those on the thread team that ships. It answers each request with a
// KtReply. Both ends are little-endian and 64-bit, and no address crosses between them.
//
//     worker THREADS MEMORY_LIMIT FOLDER
#pragma once

#include <stdint.h>

typedef enum {
    KT_RESERVE, // makes the region at least `size` bytes; its contents may be lost
    KT_FILL,    // sets `size` bytes at `offset` to `value`
    KT_NOISE,   // sets them to finite floats
    KT_WRITE,   // sets them to the bytes that follow the request
    KT_READ,    // sends them after the reply
    KT_TOUCH,   // reads the whole weight file, as an inference would have
    KT_LOAD,    // puts a kernel into the slot `value`; a KtKernel of `size` bytes follows
    KT_RUN,     // takes the samples that a KtSamples, which follows, asks for
} KtCommand;

typedef struct {
    uint32_t command, value;
    uint64_t offset, size;
} KtRequest;

#define KT_WEIGHT_FILE "weights" // in the folder

enum { KT_SLOTS = 2, KT_MAX_PHASES = 32, KT_MAX_SAMPLES = 96 };

typedef struct {
    uint32_t has_failed;
    uint32_t out_of_range; // RUN: a kernel found a bad index in its data
    union {
        double seconds[KT_MAX_SAMPLES]; // RUN: for one call
        char reason[KT_MAX_SAMPLES * sizeof(double)];
    };
} KtReply;

typedef struct {
    uint64_t offset;     // in the region
    uint64_t cold_bytes; // unless 0, each call gets the weight file's next so many bytes instead
} KtArgument;

// Where a phase's function is.
typedef struct {
    char library[48]; // a path from the folder, with a slash in it
    char symbol[32];
} KtRoutine;

typedef struct {
    KtRoutine phases[KT_MAX_PHASES];
    uint32_t phase_count, argument_count;
    uint64_t shared, scratch, scratch_stride; // offsets in the region
    KtArgument arguments[];
} KtKernel;

// A sample is `repeats` calls of one slot's kernel. Samples follow each other without a pause.
typedef struct {
    uint32_t count, repeats;
    uint8_t slots[KT_MAX_SAMPLES];
} KtSamples;
