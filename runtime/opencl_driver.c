// Any device of OpenCL 1.2 or later, through the installed loader.
//
// OpenCL has no addresses, so one is made up: the number of an allocation above an offset into it.
// A kernel takes the two apart for each of its buffers.
#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The part of CL/cl.h that is used. A test compiles this file after the real header instead.
#ifndef CL_VERSION_1_2
typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

enum {
    CL_SUCCESS = 0,
    CL_DEVICE_NOT_AVAILABLE = -2,
    CL_MEM_OBJECT_ALLOCATION_FAILURE = -4,
    CL_OUT_OF_HOST_MEMORY = -6,
    CL_INVALID_BUFFER_SIZE = -61,
    CL_COMPLETE = 0,
    CL_DEVICE_TYPE_CPU = 1 << 1,
    CL_DEVICE_TYPE_GPU = 1 << 2,
    CL_DEVICE_TYPE_ACCELERATOR = 1 << 3,
    CL_MEM_READ_WRITE = 1 << 0,
    CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 7,
    CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002,
    CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
    CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005,
    CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
    CL_DEVICE_SINGLE_FP_CONFIG = 0x101B,
    CL_DEVICE_GLOBAL_MEM_CACHE_SIZE = 0x101E,
    CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
    CL_DEVICE_NAME = 0x102B,
    CL_DRIVER_VERSION = 0x102D,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    CL_KERNEL_COMPILE_WORK_GROUP_SIZE = 0x11B1,
    CL_KERNEL_LOCAL_MEM_SIZE = 0x11B2,
};
#endif

#define KT_OPENCL_FUNCTIONS(X)                                                                     \
    X(clGetPlatformIDs, cl_int, cl_uint, cl_platform_id *, cl_uint *)                              \
    X(clGetDeviceIDs, cl_int, cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *)        \
    X(clGetDeviceInfo, cl_int, cl_device_id, cl_uint, size_t, void *, size_t *)                    \
    X(clCreateContext, cl_context, const intptr_t *, cl_uint, const cl_device_id *,                \
      void (*)(const char *, const void *, size_t, void *), void *, cl_int *)                      \
    X(clReleaseContext, cl_int, cl_context)                                                        \
    X(clCreateCommandQueue, cl_command_queue, cl_context, cl_device_id, cl_ulong, cl_int *)        \
    X(clReleaseCommandQueue, cl_int, cl_command_queue)                                             \
    X(clFinish, cl_int, cl_command_queue)                                                          \
    X(clCreateBuffer, cl_mem, cl_context, cl_ulong, size_t, void *, cl_int *)                      \
    X(clReleaseMemObject, cl_int, cl_mem)                                                          \
    X(clEnqueueWriteBuffer, cl_int, cl_command_queue, cl_mem, cl_uint, size_t, size_t,             \
      const void *, cl_uint, const cl_event *, cl_event *)                                         \
    X(clEnqueueReadBuffer, cl_int, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *,      \
      cl_uint, const cl_event *, cl_event *)                                                       \
    X(clCreateProgramWithSource, cl_program, cl_context, cl_uint, const char **, const size_t *,   \
      cl_int *)                                                                                    \
    X(clBuildProgram, cl_int, cl_program, cl_uint, const cl_device_id *, const char *,             \
      void (*)(cl_program, void *), void *)                                                        \
    X(clGetProgramBuildInfo, cl_int, cl_program, cl_device_id, cl_uint, size_t, void *, size_t *)  \
    X(clReleaseProgram, cl_int, cl_program)                                                        \
    X(clCreateKernel, cl_kernel, cl_program, const char *, cl_int *)                               \
    X(clReleaseKernel, cl_int, cl_kernel)                                                          \
    X(clGetKernelWorkGroupInfo, cl_int, cl_kernel, cl_device_id, cl_uint, size_t, void *,          \
      size_t *)                                                                                    \
    X(clCreateUserEvent, cl_event, cl_context, cl_int *)                                           \
    X(clSetUserEventStatus, cl_int, cl_event, cl_int)                                              \
    X(clReleaseEvent, cl_int, cl_event)                                                            \
    X(clEnqueueBarrierWithWaitList, cl_int, cl_command_queue, cl_uint, const cl_event *,           \
      cl_event *)                                                                                  \
    X(clSetKernelArg, cl_int, cl_kernel, cl_uint, size_t, const void *)                            \
    X(clEnqueueNDRangeKernel, cl_int, cl_command_queue, cl_kernel, cl_uint, const size_t *,        \
      const size_t *, const size_t *, cl_uint, const cl_event *, cl_event *)

#define KT_OPENCL_MEMBER(name, result, ...) result (*name)(__VA_ARGS__);
#define KT_OPENCL_NAME(name, ...) #name,

enum { KT_MAX_LISTED = 64, KT_MAX_ALLOCATIONS = 8, KT_OFFSET_BITS = 44 };

typedef struct {
    KtDevice device;
    struct {
        KT_OPENCL_FUNCTIONS(KT_OPENCL_MEMBER)
    } api;
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;
    cl_mem allocations[KT_MAX_ALLOCATIONS]; // the first stays NULL
    double *laps, lap_start;
    cl_event gate; // that the queue waits for, or NULL
} KtOpenCl;

static bool kt_opencl_check(KtOpenCl *cl, const char *function, cl_int status) {
    bool is_full = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
                   status == CL_INVALID_BUFFER_SIZE;
    if (!*cl->device.error)
        cl->device.blames_machine = is_full || status == CL_DEVICE_NOT_AVAILABLE;
    if (status != CL_SUCCESS)
        kt_device_fail(&cl->device, "%s failed%s (OpenCL error %d)", function,
                       is_full ? ": out of memory" : "", (int)status);
    return status == CL_SUCCESS;
}

#define KT_OPENCL(cl, name, ...) kt_opencl_check(cl, #name, (cl)->api.name(__VA_ARGS__))

// Adds the devices of one type to `ids`, and returns the new count. Finding none is no failure.
static int kt_opencl_list(const KtOpenCl *cl, cl_ulong type, cl_device_id *ids, int count) {
    cl_platform_id platforms[KT_MAX_LISTED];
    cl_uint platform_count = 0;
    if (cl->api.clGetPlatformIDs(KT_MAX_LISTED, platforms, &platform_count) != CL_SUCCESS)
        return count;
    for (cl_uint i = 0; i < platform_count && i < KT_MAX_LISTED && count < KT_MAX_LISTED; i++) {
        cl_uint room = (cl_uint)(KT_MAX_LISTED - count), found = 0;
        if (cl->api.clGetDeviceIDs(platforms[i], type, room, ids + count, &found) == CL_SUCCESS)
            count += (int)(found < room ? found : room);
    }
    return count;
}

// Hosts are little-endian, so a narrower answer is right too.
static int64_t kt_opencl_number(KtOpenCl *cl, cl_uint what) {
    int64_t number = 0;
    KT_OPENCL(cl, clGetDeviceInfo, cl->id, what, sizeof number, &number, NULL);
    return number;
}

// The driver refuses a buffer that is too small for its answer.
static void kt_opencl_text(KtOpenCl *cl, cl_uint what, char *text, size_t size) {
    char whole[1024] = "";
    KT_OPENCL(cl, clGetDeviceInfo, cl->id, what, sizeof whole - 1, whole, NULL);
    snprintf(text, size, "%.*s", (int)size - 1, whole);
}

// A block is a line of threads, and each direction has a limit of its own.
static int kt_opencl_block_threads(KtOpenCl *cl) {
    size_t sides[16] = {0}, all = (size_t)kt_opencl_number(cl, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    KT_OPENCL(cl, clGetDeviceInfo, cl->id, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sides, sides,
              NULL);
    return (int)(sides[0] < all ? sides[0] : all);
}

static void kt_opencl_find_device(KtDevice *device, KtDeviceFacts *facts) {
    static const char *const names[] = {KT_OPENCL_FUNCTIONS(KT_OPENCL_NAME) NULL};
    KtOpenCl *cl = (KtOpenCl *)device;
    if (!kt_device_bind(device, "OpenCL", "libOpenCL.so.1", names, &cl->api))
        return;
    cl_device_id ids[KT_MAX_LISTED];
    int gpus = kt_opencl_list(cl, CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR, ids, 0);
    int all = kt_opencl_list(cl, CL_DEVICE_TYPE_CPU, ids, gpus);
    int number = kt_device_choose(device, "OpenCL", all);
    if (number < 0)
        return;
    cl->id = ids[number];
    kt_opencl_text(cl, CL_DEVICE_NAME, facts->name, sizeof facts->name);
    kt_opencl_text(cl, CL_DRIVER_VERSION, facts->driver, sizeof facts->driver);
    device->most_bytes = (size_t)kt_opencl_number(cl, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    facts->is_cpu = number >= gpus;
    facts->count = gpus ? gpus : all;
    facts->multiprocessors = (int)kt_opencl_number(cl, CL_DEVICE_MAX_COMPUTE_UNITS);
    facts->block_threads = kt_opencl_block_threads(cl);
    facts->block_memory = (int)kt_opencl_number(cl, CL_DEVICE_LOCAL_MEM_SIZE);
    facts->cache_bytes = kt_opencl_number(cl, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);
}

static void kt_opencl_open(KtDevice *device, int marks) {
    KtOpenCl *cl = (KtOpenCl *)device;
    cl_int status;
    if (!(cl->laps = calloc((size_t)marks + 1, sizeof *cl->laps)))
        kt_device_fail(device, "no memory for its clock");
    cl->context = cl->api.clCreateContext(NULL, 1, &cl->id, NULL, NULL, &status);
    if (!kt_opencl_check(cl, "clCreateContext", status))
        return;
    cl->queue = cl->api.clCreateCommandQueue(cl->context, cl->id, 0, &status);
    kt_opencl_check(cl, "clCreateCommandQueue", status);
}

static void kt_opencl_close(KtDevice *device) {
    KtOpenCl *cl = (KtOpenCl *)device;
    if (cl->queue)
        cl->api.clReleaseCommandQueue(cl->queue);
    if (cl->context)
        cl->api.clReleaseContext(cl->context);
    free(cl->laps);
}

static void kt_opencl_enter(KtDevice *device) {
    (void)device;
}

static void kt_opencl_wait(KtDevice *device) {
    KtOpenCl *cl = (KtOpenCl *)device;
    KT_OPENCL(cl, clFinish, cl->queue);
}

static cl_mem *kt_opencl_allocation(KtOpenCl *cl, const void *address) {
    return &cl->allocations[(uintptr_t)address >> KT_OFFSET_BITS];
}

static uint64_t kt_opencl_offset(const void *address) {
    return (uintptr_t)address & (((uint64_t)1 << KT_OFFSET_BITS) - 1);
}

static void *kt_opencl_allocate(KtDevice *device, size_t bytes) {
    KtOpenCl *cl = (KtOpenCl *)device;
    uintptr_t number = 1;
    while (number < KT_MAX_ALLOCATIONS && cl->allocations[number])
        number++;
    cl_int status = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    if (number < KT_MAX_ALLOCATIONS)
        cl->allocations[number] =
            cl->api.clCreateBuffer(cl->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
    return kt_opencl_check(cl, "clCreateBuffer", status) ? (void *)(number << KT_OFFSET_BITS)
                                                         : NULL;
}

static void kt_opencl_release(KtDevice *device, void *address) {
    KtOpenCl *cl = (KtOpenCl *)device;
    cl_mem *allocation = kt_opencl_allocation(cl, address);
    KT_OPENCL(cl, clReleaseMemObject, *allocation);
    *allocation = NULL;
}

static void kt_opencl_write(KtDevice *device, void *address, const void *from, size_t bytes) {
    KtOpenCl *cl = (KtOpenCl *)device;
    KT_OPENCL(cl, clEnqueueWriteBuffer, cl->queue, *kt_opencl_allocation(cl, address), false,
              kt_opencl_offset(address), bytes, from, 0, NULL, NULL);
}

static void kt_opencl_read(KtDevice *device, void *to, const void *address, size_t bytes) {
    KtOpenCl *cl = (KtOpenCl *)device;
    KT_OPENCL(cl, clEnqueueReadBuffer, cl->queue, *kt_opencl_allocation(cl, address), false,
              kt_opencl_offset(address), bytes, to, 0, NULL, NULL);
}

static void kt_opencl_explain(KtOpenCl *cl, cl_program program, cl_int status) {
    size_t size = 0;
    cl->api.clGetProgramBuildInfo(program, cl->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log)
        cl->api.clGetProgramBuildInfo(program, cl->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    if (log && strstr(log, "float64_needs_cl_khr_fp64")) // what opencl.inc then calls the type
        kt_device_fail(&cl->device, "it computes in float64, and the device lacks cl_khr_fp64");
    kt_device_fail(&cl->device, "the OpenCL driver cannot compile the kernels (error %d):\n%s",
                   (int)status, log ? log : "");
    free(log);
}

static void *kt_opencl_load(KtDevice *device, const KtImage *image) {
    KtOpenCl *cl = (KtOpenCl *)device;
    const char *source = image->bytes;
    const char *flags =
        kt_opencl_number(cl, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
            ? "-w -cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt"
            : "-w -cl-std=CL1.2";
    cl_int status;
    cl_program program =
        cl->api.clCreateProgramWithSource(cl->context, 1, &source, &image->size, &status);
    if (!kt_opencl_check(cl, "clCreateProgramWithSource", status))
        return NULL;
    if ((status = cl->api.clBuildProgram(program, 1, &cl->id, flags, NULL, NULL)) == CL_SUCCESS)
        return program;
    kt_opencl_explain(cl, program, status);
    cl->api.clReleaseProgram(program);
    return NULL;
}

static void kt_opencl_unload(KtDevice *device, void *program) {
    KT_OPENCL((KtOpenCl *)device, clReleaseProgram, program);
}

// The kernel may have been built for another device. Its registers can lower the limit too.
static bool kt_opencl_fits(KtOpenCl *cl, cl_kernel kernel, const char *name) {
    size_t threads[3] = {0}, most_threads = 0;
    cl_ulong bytes = 0, most_bytes = (cl_ulong)kt_opencl_number(cl, CL_DEVICE_LOCAL_MEM_SIZE);
    KT_OPENCL(cl, clGetKernelWorkGroupInfo, kernel, cl->id, CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
              sizeof threads, threads, NULL);
    KT_OPENCL(cl, clGetKernelWorkGroupInfo, kernel, cl->id, CL_KERNEL_WORK_GROUP_SIZE,
              sizeof most_threads, &most_threads, NULL);
    KT_OPENCL(cl, clGetKernelWorkGroupInfo, kernel, cl->id, CL_KERNEL_LOCAL_MEM_SIZE, sizeof bytes,
              &bytes, NULL);
    if (threads[0] > most_threads || bytes > most_bytes)
        kt_device_fail(&cl->device,
                       "the kernel %s needs work-groups of %zu threads and %zu bytes, and the "
                       "device allows it %zu and %zu; compile the model where that device is",
                       name, threads[0], (size_t)bytes, most_threads, (size_t)most_bytes);
    return !*cl->device.error;
}

static void *kt_opencl_find(KtDevice *device, void *program, const KtLaunch *launch) {
    KtOpenCl *cl = (KtOpenCl *)device;
    cl_int status;
    cl_kernel kernel = cl->api.clCreateKernel(program, launch->name, &status);
    if (!kt_opencl_check(cl, "clCreateKernel", status))
        return NULL;
    if (kt_opencl_fits(cl, kernel, launch->name))
        return kernel;
    cl->api.clReleaseKernel(kernel);
    return NULL;
}

static void kt_opencl_forget(KtDevice *device, void *function) {
    KT_OPENCL((KtOpenCl *)device, clReleaseKernel, function);
}

static void kt_opencl_start(KtDevice *device, void *function, const KtLaunch *launch) {
    KtOpenCl *cl = (KtOpenCl *)device;
    cl_uint next = 0;
    for (int i = 0; i < launch->buffer_count; i++) {
        const cl_mem *allocation = kt_opencl_allocation(cl, launch->buffers[i]);
        uint64_t offset = kt_opencl_offset(launch->buffers[i]);
        KT_OPENCL(cl, clSetKernelArg, function, next++, sizeof(cl_mem), allocation);
        KT_OPENCL(cl, clSetKernelArg, function, next++, sizeof offset, &offset);
    }
    for (int i = 0; i < launch->size_count; i++)
        KT_OPENCL(cl, clSetKernelArg, function, next++, sizeof(int64_t), &launch->sizes[i]);
    size_t threads = (size_t)launch->threads, all = (size_t)launch->blocks * threads;
    if (!*device->error)
        KT_OPENCL(cl, clEnqueueNDRangeKernel, cl->queue, function, 1, NULL, &all, &threads, 0, NULL,
                  NULL);
}

static void kt_opencl_close_gate(KtOpenCl *cl) {
    cl_int status;
    cl->gate = cl->api.clCreateUserEvent(cl->context, &status);
    if (kt_opencl_check(cl, "clCreateUserEvent", status))
        KT_OPENCL(cl, clEnqueueBarrierWithWaitList, cl->queue, 1, &cl->gate, NULL);
}

static void kt_opencl_open_gate(KtOpenCl *cl) {
    if (!cl->gate)
        return;
    cl->lap_start = kt_seconds();
    KT_OPENCL(cl, clSetUserEventStatus, cl->gate, CL_COMPLETE);
    KT_OPENCL(cl, clReleaseEvent, cl->gate);
    cl->gate = NULL;
}

// A mark waits for the queue, so that is held from each mark to the next.
static void kt_opencl_hold(KtDevice *device) {
    kt_opencl_open_gate((KtOpenCl *)device);
}

// By the host's clock, as drivers differ in what they report for a marker in the queue.
static void kt_opencl_mark(KtDevice *device, int number) {
    KtOpenCl *cl = (KtOpenCl *)device;
    kt_opencl_open_gate(cl);
    kt_opencl_wait(device);
    double now = kt_seconds();
    if (number > 0)
        cl->laps[number - 1] = now - cl->lap_start;
    cl->lap_start = now;
    if (device->is_held)
        kt_opencl_close_gate(cl);
}

static double kt_opencl_lap(KtDevice *device, int number) {
    return ((KtOpenCl *)device)->laps[number];
}

KT_LINKAGE const KtDriver *kt_opencl_driver(void) {
    static const KtDriver driver = {
        .bytes = sizeof(KtOpenCl),
        .find_device = kt_opencl_find_device,
        .open = kt_opencl_open,
        .close = kt_opencl_close,
        .enter = kt_opencl_enter,
        .leave = kt_opencl_wait,
        .allocate = kt_opencl_allocate,
        .release = kt_opencl_release,
        .write = kt_opencl_write,
        .read = kt_opencl_read,
        .load = kt_opencl_load,
        .unload = kt_opencl_unload,
        .find = kt_opencl_find,
        .forget = kt_opencl_forget,
        .start = kt_opencl_start,
        .hold = kt_opencl_hold,
        .mark = kt_opencl_mark,
        .lap = kt_opencl_lap,
    };
    return &driver;
}
