// How a kernel is called.
//
// A kernel is one or more phases. Every thread of the team calls each phase once, and all wait for
// each other before the next. A phase takes its share of the work from `thread` and `threads`; it
// never allocates, waits or starts a thread. Buffers are aligned for their element type (64 bytes
// is faster), and the output overlaps no input.
#pragma once

#include <stdint.h>

typedef struct {
    void *const *buffers;      // the kernel's arguments
    const int64_t *dimensions; // the model's run-time dimensions; NULL when it has none
    char *shared;              // passes values from phase to phase; 64-byte aligned
    char *scratch;             // this thread's own; 64-byte aligned
    int32_t *out_of_range;     // this thread's own; set to 1 when an index from the data is bad
    int32_t thread, threads;
    struct KtDevice *device; // for a GPU's kernel, which device.h describes; else NULL
} KtCall;

typedef void KtPhase(const KtCall *call);
