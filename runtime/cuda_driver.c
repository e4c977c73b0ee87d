// NVIDIA's GPUs, through the CUDA driver API.
//
// A device is a stream in the GPU's primary context, which it shares with whatever else the process
// does there. Copies infer their direction, so a caller's buffers may be on the GPU too.
#include "device.h"

#include <stdlib.h>
#include <time.h>

// The part of cuda.h that is used. A test compiles this file after the real header instead.
#ifndef CUDA_VERSION
typedef int CUresult, CUdevice, CUdevice_attribute, CUpointer_attribute, CUfunction_attribute;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;

typedef struct {
    CUfunction func;
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
} CUDA_KERNEL_NODE_PARAMS_v1;

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_INVALID_IMAGE = 200,
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
    CUDA_ERROR_ILLEGAL_ADDRESS = 700,
    CUDA_ERROR_LAUNCH_FAILED = 719,
    CU_STREAM_DEFAULT = 0,
    CU_EVENT_DEFAULT = 0,
    CU_MEMORYTYPE_DEVICE = 2,
    CU_POINTER_ATTRIBUTE_CONTEXT = 1,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1,
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
    CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR = 82,
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR = 106,
};
#endif

// By the names that the library exports: without _v2 a function has its 32-bit or older meaning.
#define KT_CUDA_FUNCTIONS(X)                                                                       \
    X(cuGetErrorString, CUresult, const char **)                                                   \
    X(cuInit, unsigned)                                                                            \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, CUdevice *, int)                                                                \
    X(cuDeviceGetName, char *, int, CUdevice)                                                      \
    X(cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice)                                   \
    X(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                             \
    X(cuDevicePrimaryCtxRelease_v2, CUdevice)                                                      \
    X(cuCtxPushCurrent_v2, CUcontext)                                                              \
    X(cuCtxPopCurrent_v2, CUcontext *)                                                             \
    X(cuStreamCreate, CUstream *, unsigned)                                                        \
    X(cuStreamSynchronize, CUstream)                                                               \
    X(cuStreamDestroy_v2, CUstream)                                                                \
    X(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                        \
    X(cuMemFree_v2, CUdeviceptr)                                                                   \
    X(cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t, CUstream)                                   \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                                   \
    X(cuMemFreeHost, void *)                                                                       \
    X(cuPointerGetAttributes, unsigned, CUpointer_attribute *, void **, CUdeviceptr)               \
    X(cuGraphCreate, CUgraph *, unsigned)                                                          \
    X(cuGraphAddKernelNode, CUgraphNode *, CUgraph, const CUgraphNode *, size_t,                   \
      const CUDA_KERNEL_NODE_PARAMS_v1 *)                                                          \
    X(cuGraphInstantiateWithFlags, CUgraphExec *, CUgraph, unsigned long long)                     \
    X(cuGraphExecKernelNodeSetParams, CUgraphExec, CUgraphNode,                                    \
      const CUDA_KERNEL_NODE_PARAMS_v1 *)                                                          \
    X(cuGraphLaunch, CUgraphExec, CUstream)                                                        \
    X(cuGraphExecDestroy, CUgraphExec)                                                             \
    X(cuGraphDestroy, CUgraph)                                                                     \
    X(cuModuleLoadData, CUmodule *, const void *)                                                  \
    X(cuModuleUnload, CUmodule)                                                                    \
    X(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                                   \
    X(cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)                                   \
    X(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,      \
      unsigned, CUstream, void **, void **)                                                        \
    X(cuLaunchHostFunc, CUstream, void (*)(void *), void *)                                        \
    X(cuEventCreate, CUevent *, unsigned)                                                          \
    X(cuEventRecord, CUevent, CUstream)                                                            \
    X(cuEventSynchronize, CUevent)                                                                 \
    X(cuEventElapsedTime, float *, CUevent, CUevent)                                               \
    X(cuEventDestroy_v2, CUevent)

#define KT_CUDA_MEMBER(name, ...) CUresult (*name)(__VA_ARGS__);
#define KT_CUDA_NAME(name, ...) #name,

typedef struct {
    KtDevice device;
    struct {
        KT_CUDA_FUNCTIONS(KT_CUDA_MEMBER)
    } api;
    CUdevice ordinal;
    CUcontext context;
    bool is_current;
    CUstream stream;
    CUevent *events;
    int event_count;
    uint64_t holds_reached; // by the stream
    _Atomic uint64_t holds_ended;
} KtCuda;

static bool kt_cuda_check(KtCuda *cuda, const char *function, CUresult result) {
    const char *words = NULL;
    if (result == CUDA_SUCCESS)
        return true;
    cuda->api.cuGetErrorString(result, &words);
    if (!*cuda->device.error) // a kernel can ask for too much, or fault
        cuda->device.blames_machine =
            result != CUDA_ERROR_INVALID_VALUE &&
            (result < CUDA_ERROR_ILLEGAL_ADDRESS || result > CUDA_ERROR_LAUNCH_FAILED);
    bool is_too_new =
        result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    kt_device_fail(&cuda->device, "%s failed: %s (CUDA error %d)%s", function,
                   words ? words : "unknown reason", (int)result,
                   is_too_new ? "; the driver may be older than the nvcc that built the code" : "");
    return false;
}

#define KT_CUDA(cuda, name, ...) kt_cuda_check(cuda, #name, (cuda)->api.name(__VA_ARGS__))

static int kt_cuda_attribute(KtCuda *cuda, CUdevice_attribute attribute) {
    int value = 0;
    KT_CUDA(cuda, cuDeviceGetAttribute, &value, attribute, cuda->ordinal);
    return value;
}

static void kt_cuda_find_device(KtDevice *device, KtDeviceFacts *facts) {
    static const char *const names[] = {KT_CUDA_FUNCTIONS(KT_CUDA_NAME) NULL};
    KtCuda *cuda = (KtCuda *)device;
    if (!kt_device_bind(device, "CUDA", "libcuda.so.1", names, &cuda->api))
        return;
    CUresult started = cuda->api.cuInit(0);
    if (started != CUDA_ERROR_NO_DEVICE && kt_cuda_check(cuda, "no CUDA device: cuInit", started))
        KT_CUDA(cuda, cuDeviceGetCount, &facts->count);
    int number = device->number = kt_device_choose(device, "CUDA", facts->count);
    if (number < 0 || !KT_CUDA(cuda, cuDeviceGet, &cuda->ordinal, number))
        return;
    KT_CUDA(cuda, cuDeviceGetName, facts->name, (int)sizeof facts->name - 1, cuda->ordinal);
    facts->capability = 10 * kt_cuda_attribute(cuda, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                        kt_cuda_attribute(cuda, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    facts->multiprocessors = kt_cuda_attribute(cuda, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    facts->block_threads = kt_cuda_attribute(cuda, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    facts->resident_threads =
        kt_cuda_attribute(cuda, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    facts->resident_blocks =
        kt_cuda_attribute(cuda, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
    facts->registers =
        kt_cuda_attribute(cuda, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
    facts->block_memory =
        kt_cuda_attribute(cuda, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    facts->resident_memory =
        kt_cuda_attribute(cuda, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    facts->cache_bytes = kt_cuda_attribute(cuda, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
}

static void kt_cuda_enter(KtDevice *device) {
    KtCuda *cuda = (KtCuda *)device;
    cuda->is_current = KT_CUDA(cuda, cuCtxPushCurrent_v2, cuda->context);
}

// A fault in a kernel shows only here.
static void kt_cuda_leave(KtDevice *device) {
    KtCuda *cuda = (KtCuda *)device;
    if (!cuda->is_current)
        return;
    CUcontext popped;
    if (cuda->stream)
        KT_CUDA(cuda, cuStreamSynchronize, cuda->stream);
    KT_CUDA(cuda, cuCtxPopCurrent_v2, &popped);
    cuda->is_current = false;
}

// The stream waits for the default stream, where a caller may still be making the inputs.
static void kt_cuda_open(KtDevice *device, int marks) {
    KtCuda *cuda = (KtCuda *)device;
    if (!(cuda->events = calloc((size_t)marks + 1, sizeof(CUevent))))
        kt_device_fail(device, "no memory for its events");
    if (!cuda->events || !KT_CUDA(cuda, cuDevicePrimaryCtxRetain, &cuda->context, cuda->ordinal))
        return;
    kt_cuda_enter(device);
    if (cuda->is_current && KT_CUDA(cuda, cuStreamCreate, &cuda->stream, CU_STREAM_DEFAULT))
        while (cuda->event_count < marks &&
               KT_CUDA(cuda, cuEventCreate, &cuda->events[cuda->event_count], CU_EVENT_DEFAULT))
            cuda->event_count++;
    kt_cuda_leave(device);
}

static void kt_cuda_close(KtDevice *device) {
    KtCuda *cuda = (KtCuda *)device;
    if (cuda->context) {
        kt_cuda_enter(device);
        for (int i = 0; i < cuda->event_count; i++)
            cuda->api.cuEventDestroy_v2(cuda->events[i]);
        if (cuda->stream)
            cuda->api.cuStreamDestroy_v2(cuda->stream);
        cuda->stream = NULL;
        kt_cuda_leave(device);
        cuda->api.cuDevicePrimaryCtxRelease_v2(cuda->ordinal);
    }
    free(cuda->events);
}

static void *kt_cuda_allocate(KtDevice *device, size_t bytes) {
    CUdeviceptr address = 0;
    KT_CUDA((KtCuda *)device, cuMemAlloc_v2, &address, bytes);
    return (void *)(uintptr_t)address;
}

static void kt_cuda_release(KtDevice *device, void *address) {
    KT_CUDA((KtCuda *)device, cuMemFree_v2, (uintptr_t)address);
}

static void kt_cuda_copy(KtDevice *device, void *to, const void *from, size_t bytes) {
    KtCuda *cuda = (KtCuda *)device;
    KT_CUDA(cuda, cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes, cuda->stream);
}

static void *kt_cuda_load(KtDevice *device, const KtImage *image) {
    CUmodule module = NULL;
    return KT_CUDA((KtCuda *)device, cuModuleLoadData, &module, image->bytes) ? module : NULL;
}

static void kt_cuda_unload(KtDevice *device, void *program) {
    KT_CUDA((KtCuda *)device, cuModuleUnload, program);
}

// A block gets over 48 KB of shared memory only if its function has asked for that.
static void *kt_cuda_find(KtDevice *device, void *program, const KtLaunch *launch) {
    KtCuda *cuda = (KtCuda *)device;
    CUfunction function = NULL;
    bool is_ready = KT_CUDA(cuda, cuModuleGetFunction, &function, program, launch->name) &&
                    KT_CUDA(cuda, cuFuncSetAttribute, function,
                            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch->local_bytes);
    return is_ready ? function : NULL;
}

// The driver copies each parameter from where it points.
static void kt_cuda_start(KtDevice *device, void *function, const KtLaunch *launch) {
    KtCuda *cuda = (KtCuda *)device;
    void *parameters[KT_MAX_BUFFERS + KT_MAX_SIZES];
    for (int i = 0; i < launch->buffer_count; i++)
        parameters[i] = (void *)&launch->buffers[i];
    for (int i = 0; i < launch->size_count; i++)
        parameters[launch->buffer_count + i] = (void *)&launch->sizes[i];
    KT_CUDA(cuda, cuLaunchKernel, function, (unsigned)launch->blocks, 1, 1,
            (unsigned)launch->threads, 1, 1, (unsigned)launch->local_bytes, cuda->stream,
            parameters, NULL);
}

// The stream waits while a thread of the driver's is in here. That must end by itself, because a
// launch blocks once the stream's queue is full.
static void kt_cuda_stall(void *argument) {
    KtCuda *cuda = argument;
    uint64_t hold = ++cuda->holds_reached;
    double end = kt_seconds() + 0.02;
    while (cuda->holds_ended < hold && kt_seconds() < end)
        nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

static void kt_cuda_hold(KtDevice *device) {
    KtCuda *cuda = (KtCuda *)device;
    if (device->is_held)
        KT_CUDA(cuda, cuLaunchHostFunc, cuda->stream, kt_cuda_stall, cuda);
    else
        cuda->holds_ended++;
}

static void kt_cuda_mark(KtDevice *device, int number) {
    KtCuda *cuda = (KtCuda *)device;
    KT_CUDA(cuda, cuEventRecord, cuda->events[number], cuda->stream);
}

static double kt_cuda_lap(KtDevice *device, int number) {
    KtCuda *cuda = (KtCuda *)device;
    CUevent start = cuda->events[number], end = cuda->events[number + 1];
    float milliseconds = 0;
    if (KT_CUDA(cuda, cuEventSynchronize, end))
        KT_CUDA(cuda, cuEventElapsedTime, &milliseconds, start, end);
    return 1e-3 * milliseconds;
}

// Memory from a pool has no context. A pointer that the driver does not know has no type.
static KtMemoryKind kt_cuda_locate(KtDevice *device, const void *address) {
    KtCuda *cuda = (KtCuda *)device;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_CONTEXT,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned type = 0;
    CUcontext context = NULL;
    int number = -1;
    void *answers[] = {&type, &context, &number};
    if (cuda->api.cuPointerGetAttributes(3, asked, answers, (uintptr_t)address) != CUDA_SUCCESS)
        return KT_OTHER_MEMORY;
    if (type == CU_MEMORYTYPE_DEVICE && number == device->number &&
        (!context || context == cuda->context))
        return KT_DEVICE_MEMORY;
    return type ? KT_OTHER_MEMORY : KT_PLAIN_MEMORY;
}

static void *kt_cuda_pin(KtDevice *device, size_t bytes) {
    void *memory = NULL;
    return KT_CUDA((KtCuda *)device, cuMemHostAlloc, &memory, bytes, 0) ? memory : NULL;
}

static void kt_cuda_unpin(KtDevice *device, void *memory) {
    KT_CUDA((KtCuda *)device, cuMemFreeHost, memory);
}

// A chain of kernels. It is built node by node, because capturing this stream would make any use of
// the default stream fail meanwhile, in every thread of the process.
typedef struct {
    CUgraph graph; // whose nodes name those of `executable`
    CUgraphExec executable;
    CUgraphNode nodes[];
} KtCudaGraph;

static CUDA_KERNEL_NODE_PARAMS_v1 kt_cuda_node(const KtNode *node, void **parameters) {
    for (int i = 0; i < node->count; i++)
        parameters[i] = (void *)&node->parameters[i];
    return (CUDA_KERNEL_NODE_PARAMS_v1){node->function,
                                        (unsigned)node->blocks,
                                        1,
                                        1,
                                        (unsigned)node->threads,
                                        1,
                                        1,
                                        (unsigned)node->local_bytes,
                                        parameters};
}

static void *kt_cuda_make_graph(KtDevice *device, const KtTape *tape) {
    KtCuda *cuda = (KtCuda *)device;
    KtCudaGraph *made = calloc(1, sizeof *made + (size_t)tape->count * sizeof(CUgraphNode));
    if (!made || !KT_CUDA(cuda, cuGraphCreate, &made->graph, 0)) {
        free(made);
        return NULL;
    }
    const KtNode *node = tape->nodes;
    for (int i = 0; i < tape->count && !*device->error; i++, node = kt_next_node(node)) {
        void *parameters[KT_MAX_BUFFERS + KT_MAX_SIZES];
        CUDA_KERNEL_NODE_PARAMS_v1 kernel = kt_cuda_node(node, parameters);
        KT_CUDA(cuda, cuGraphAddKernelNode, &made->nodes[i], made->graph,
                i ? &made->nodes[i - 1] : NULL, i > 0, &kernel);
    }
    if (!*device->error)
        KT_CUDA(cuda, cuGraphInstantiateWithFlags, &made->executable, made->graph, 0);
    return made;
}

static void kt_cuda_change_node(KtDevice *device, void *graph, int number, const KtNode *node) {
    KtCudaGraph *made = graph;
    void *parameters[KT_MAX_BUFFERS + KT_MAX_SIZES];
    CUDA_KERNEL_NODE_PARAMS_v1 kernel = kt_cuda_node(node, parameters);
    KT_CUDA((KtCuda *)device, cuGraphExecKernelNodeSetParams, made->executable, made->nodes[number],
            &kernel);
}

static void kt_cuda_start_graph(KtDevice *device, void *graph) {
    KtCuda *cuda = (KtCuda *)device;
    KT_CUDA(cuda, cuGraphLaunch, ((KtCudaGraph *)graph)->executable, cuda->stream);
}

static void kt_cuda_drop_graph(KtDevice *device, void *graph) {
    KtCudaGraph *made = graph;
    if (made->executable)
        KT_CUDA((KtCuda *)device, cuGraphExecDestroy, made->executable);
    KT_CUDA((KtCuda *)device, cuGraphDestroy, made->graph);
    free(made);
}

KT_LINKAGE const KtDriver *kt_cuda_driver(void) {
    static const KtDriver driver = {
        .bytes = sizeof(KtCuda),
        .find_device = kt_cuda_find_device,
        .open = kt_cuda_open,
        .close = kt_cuda_close,
        .enter = kt_cuda_enter,
        .leave = kt_cuda_leave,
        .allocate = kt_cuda_allocate,
        .release = kt_cuda_release,
        .write = kt_cuda_copy,
        .read = kt_cuda_copy,
        .load = kt_cuda_load,
        .unload = kt_cuda_unload,
        .find = kt_cuda_find,
        .start = kt_cuda_start,
        .hold = kt_cuda_hold,
        .mark = kt_cuda_mark,
        .lap = kt_cuda_lap,
        .locate = kt_cuda_locate,
        .pin = kt_cuda_pin,
        .unpin = kt_cuda_unpin,
        .make_graph = kt_cuda_make_graph,
        .change_node = kt_cuda_change_node,
        .start_graph = kt_cuda_start_graph,
        .drop_graph = kt_cuda_drop_graph,
    };
    return &driver;
}
