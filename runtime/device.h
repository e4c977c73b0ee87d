// A GPU, behind a driver that is loaded at run time.
//
// The phases of a GPU kernel are ordinary KtPhase functions, called by one thread, that launch
// their work on KtCall.device. Their buffers are addresses on the device: they can be added to,
// but not followed.
//
// Work is queued between kt_device_begin and kt_device_end. After the first failure nothing more is
// queued, so only the end needs checking.
#pragma once

#include "system.h"

#include <stdint.h>

// The device code of one file of kernels: a CUDA fat binary, or OpenCL C.
typedef struct {
    uint64_t hash;
    const char *bytes;
    size_t size;
} KtImage;

typedef struct {
    const KtImage *image;
    const char *name;
    int64_t blocks;               // may be 0
    int32_t threads, local_bytes; // of a block
    int32_t buffer_count, size_count;
    void *const *buffers;
    const int64_t *sizes; // the run-time dimensions that it uses
} KtLaunch;

// What a device says of itself. A limit that it does not tell is 0.
typedef struct {
    char name[64];
    char driver[64]; // its version, if it is the driver that compiles the kernels
    int count;       // of this driver's devices that are of the same kind, GPU or not
    int capability;  // CUDA's: 86 for 8.6
    bool is_cpu;
    int multiprocessors, block_threads, resident_threads, resident_blocks, registers;
    int block_memory, resident_memory;
    int64_t cache_bytes;
} KtDeviceFacts;

// A launch that was recorded. Its parameters are the buffers, and then the sizes.
typedef struct {
    void *function;
    int32_t blocks, threads, local_bytes, count;
    int64_t parameters[];
} KtNode;

// Launches in their order. Its owner frees `nodes`.
typedef struct {
    KtNode *nodes;
    size_t bytes, room;
    int count;
} KtTape;

static inline size_t kt_node_bytes(int32_t count) {
    return sizeof(KtNode) + (size_t)count * sizeof(int64_t);
}

static inline const KtNode *kt_next_node(const KtNode *node) {
    return (const KtNode *)(node->parameters + node->count);
}

// What a caller's pointer is to: the host's ordinary memory, memory that kernels can use, or memory
// that only the driver should copy, such as pinned memory or another GPU's.
typedef enum { KT_PLAIN_MEMORY, KT_DEVICE_MEMORY, KT_OTHER_MEMORY } KtMemoryKind;

typedef struct KtDevice KtDevice;

// What each driver does in its own way. A failure goes to kt_device_fail.
typedef struct {
    size_t bytes; // of its own kind of device, which starts with a KtDevice
    void (*find_device)(KtDevice *device, KtDeviceFacts *facts); // takes nothing that needs closing
    void (*open)(KtDevice *device, int marks);
    void (*close)(KtDevice *device); // also after an `open` that failed
    void (*enter)(KtDevice *device); // makes it the calling thread's
    void (*leave)(KtDevice *device); // waits for the queue, and undoes `enter`
    void *(*allocate)(KtDevice *device, size_t bytes);
    void (*release)(KtDevice *device, void *address);
    void (*write)(KtDevice *device, void *address, const void *from, size_t bytes);
    void (*read)(KtDevice *device, void *to, const void *address, size_t bytes);
    void *(*load)(KtDevice *device, const KtImage *image);
    void (*unload)(KtDevice *device, void *program);
    void *(*find)(KtDevice *device, void *program, const KtLaunch *launch);
    void (*forget)(KtDevice *device, void *function); // may be NULL
    void (*start)(KtDevice *device, void *function, const KtLaunch *launch);
    void (*hold)(KtDevice *device); // `is_held` has changed
    void (*mark)(KtDevice *device, int number);
    double (*lap)(KtDevice *device, int number);

    // A driver has all of these or none.
    KtMemoryKind (*locate)(KtDevice *device, const void *address);
    void *(*pin)(KtDevice *device, size_t bytes);
    void (*unpin)(KtDevice *device, void *memory);
    void *(*make_graph)(KtDevice *device, const KtTape *tape); // NULL, or to be dropped
    void (*change_node)(KtDevice *device, void *graph, int number, const KtNode *node);
    void (*start_graph)(KtDevice *device, void *graph);
    void (*drop_graph)(KtDevice *device, void *graph);
} KtDriver;

enum { KT_MAX_PROGRAMS = 64, KT_MAX_BUFFERS = 240, KT_MAX_SIZES = 16 };

typedef struct KtFunction KtFunction;

typedef struct {
    uint64_t hash, last_use;
    void *handle;
    KtFunction *functions;
} KtProgram;

struct KtDevice {
    void (*launch)(KtDevice *device, const KtLaunch *launch);
    bool is_rehearsing; // a launch only loads its code
    char error[1024];   // the first failure since kt_device_begin

    bool blames_machine; // for that failure: any other kernel would have met it too
    bool is_held;
    int number;        // at first, -1 for the one that KINTUNE_DEVICE names
    size_t most_bytes; // in one allocation; 0 if only its memory limits that

    const KtDriver *driver;
    KtTape *tape; // if there is one, launches go there
    uint64_t launches;
    KtProgram programs[KT_MAX_PROGRAMS]; // when it is full, the one unused for longest goes
};

// Without a `number`, or with -1, these take the device that KINTUNE_DEVICE numbers, or else the
// first; OpenCL lists GPUs first. Describing a device makes no context on it.
// `target` is a target's name, and `marks` is how many kt_device_mark can set.
KT_LINKAGE KtDevice *kt_device_open(const char *target, int marks, char *error, size_t error_size);
KT_LINKAGE bool kt_device_describe(const char *target, int number, KtDeviceFacts *facts,
                                   char *error, size_t error_size);
KT_LINKAGE void kt_device_close(KtDevice *device); // accepts NULL; release its memory first

KT_LINKAGE void kt_device_begin(KtDevice *device);
KT_LINKAGE bool kt_device_end(KtDevice *device); // waits; on failure `error` says why

// Aligned to 128 bytes or more. A size of 0 will do.
KT_LINKAGE void *kt_device_allocate(KtDevice *device, size_t bytes);
KT_LINKAGE void kt_device_release(KtDevice *device, void *address); // accepts NULL

// Memory of the host that the device copies fastest. A size of 0 will do.
KT_LINKAGE void *kt_device_pin(KtDevice *device, size_t bytes);
KT_LINKAGE void kt_device_unpin(KtDevice *device, void *memory); // accepts NULL

KT_LINKAGE KtMemoryKind kt_device_locate(KtDevice *device, const void *address);

// Empties the tape, and puts launches on it in place of the queue, until it is called with NULL.
KT_LINKAGE void kt_device_record(KtDevice *device, KtTape *tape);

// The host's side of a copy must be left alone until the end.
KT_LINKAGE void kt_device_write(KtDevice *device, void *address, const void *from, size_t bytes);
KT_LINKAGE void kt_device_read(KtDevice *device, void *to, const void *address, size_t bytes);

// Notes when the queue reaches this point. A lap is the seconds from mark `number` to the next.
KT_LINKAGE void kt_device_mark(KtDevice *device, int number);
KT_LINKAGE double kt_device_lap(KtDevice *device, int number);

// A device that is held starts nothing while the host launches, so that laps show the time that it
// takes and not the host's. Let it go before any copy or lap.
KT_LINKAGE void kt_device_hold(KtDevice *device, bool holds);

// For drivers.
KT_LINKAGE const KtDriver *kt_cuda_driver(void);
KT_LINKAGE const KtDriver *kt_opencl_driver(void);

KT_LINKAGE void kt_device_fail(KtDevice *device, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// The device's number, or -1 and a failure unless it is below `count`.
KT_LINKAGE int kt_device_choose(KtDevice *device, const char *kind, int count);

// Fills a table of function pointers from `library`, which then stays loaded: drivers leave threads
// behind. `names` ends with NULL.
KT_LINKAGE bool kt_device_bind(KtDevice *device, const char *kind, const char *library,
                               const char *const *names, void *table);
