// A compiled model as constant tables, and a context that runs them.
#pragma once

#include "call.h"
#include "system.h"

// What a buffer lies in. The inputs follow the weights, and the outputs the inputs.
enum { KT_WORKSPACE, KT_WEIGHTS, KT_FIRST_PORT };

typedef struct {
    int32_t region;
    uint64_t offset; // bytes
} KtPlace;

// One call of a kernel.
typedef struct {
    KtPhase *const *phases; // ends with NULL
    int32_t first_place;    // its arguments are the model's places from this one on
    const char *node;
} KtStep;

// An input or output. The generated header shows users the same members.
typedef struct {
    const char *name;
    const char *type;
    int rank;
    const int64_t *shape;
    size_t bytes;
} KtPort;

enum { KT_IDENTITY_BYTES = 32 };

typedef struct {
    const char *instruction_set;
    const char *weights_name;
    const char *identity; // of the weight file that belongs to this code
    uint64_t weight_bytes;
    uint64_t hot_weight_bytes; // the start of the file, which every inference reads
    uint64_t workspace_bytes, shared_bytes, scratch_bytes;
    int32_t input_count, output_count, step_count, place_count;
    const KtPort *ports; // the inputs, then the outputs
    const KtStep *steps;
    const KtPlace *places;
} KtModel;

// The start of a weight file. Numbers are little-endian, and each tensor is 64-byte aligned.
typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t unused;
    uint64_t bytes; // of the whole file
    char identity[KT_IDENTITY_BYTES];
    uint64_t reserved;
} KtWeightHeader;

#define KT_WEIGHT_MAGIC "KINTUNEW"
enum { KT_WEIGHT_VERSION = 1 };

// Where a failure is described. `text` may be NULL if `size` is 0.
typedef struct {
    char *text;
    size_t size;
} KtMessage;

// With a NULL `path` the file is the one beside the code that holds `model`. kt_release frees it.
KT_LINKAGE void *kt_weights_open(const KtModel *model, const char *path, KtMessage message);

typedef struct KtContext KtContext;

// `threads` is 0 for kt_default_threads.
KT_LINKAGE KtContext *kt_context_open(const KtModel *model, const char *weights, int threads,
                                      KtMessage message);
KT_LINKAGE void kt_context_close(KtContext *context); // accepts NULL

// Allocates nothing. `step_seconds` is NULL, or receives the time of each step.
KT_LINKAGE bool kt_context_run(KtContext *context, const void *const *inputs, void *const *outputs,
                               double *step_seconds);
KT_LINKAGE const char *kt_context_error(const KtContext *context); // of the last run
KT_LINKAGE int kt_context_threads(const KtContext *context);
