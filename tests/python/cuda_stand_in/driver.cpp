// A stand-in for libcuda.so.1, written against the toolkit's cuda.h. It appends each call to the
// file $STAND_IN_LOG, and aborts at one that the header's documentation forbids.
//
// It takes nvcc's fat binaries and only records their launches. It also takes what emulate.py makes
// of the same source, and runs that on the CPU. Its memory is out of the host's reach in between.
//
// $STAND_IN_DEVICES is the number of devices, and $STAND_IN_CAPABILITY theirs; the one numbered
// $STAND_IN_OLD is an sm_75 of another name. Functions with $STAND_IN_FAIL in their names fail,
// with the code $STAND_IN_ERROR or else for want of memory. If $STAND_IN_EXCLUSIVE names a folder
// for locks, each device is in exclusive-process mode.
#include <cuda.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <vector>

typedef void Emulated(unsigned blocks, unsigned threads, unsigned shared_bytes, void **parameters);

struct CUctx_st {
    int users;
    int lock; // a file, in exclusive-process mode
};
struct CUstream_st {};
struct CUevent_st {
    double seconds = -1;
};
struct CUfunc_st {
    std::string name;
    CUmodule module;
    Emulated *emulated;
    unsigned most_shared_bytes = 48 << 10;
};
struct CUmod_st {
    void *library = nullptr;
    int file = -1;
    std::map<std::string, CUfunc_st> functions;
};

static bool is_initialised;
static CUctx_st contexts[8];
static thread_local std::vector<CUcontext> stack;
static std::set<const void *> handles; // that are alive
static std::map<char *, size_t> allocations, pinned;
static std::map<char *, CUcontext> owners; // of both

// A copy from or to pinned memory may take place at any time until its stream is awaited. So the
// source must stay as it is, and the result arrives only then.
struct PinnedCopy {
    char *host;
    std::string bytes;
    bool is_sent;
};
static std::map<CUstream, std::vector<PinnedCopy>> in_flight;

static int setting(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

static void require(bool holds, const char *function, const char *rule) {
    if (!holds) {
        fprintf(stderr, "stand-in: %s: %s\n", function, rule);
        abort();
    }
}

static bool record(const char *function, const char *format, ...) {
    if (FILE *log = getenv("STAND_IN_LOG") ? fopen(getenv("STAND_IN_LOG"), "a") : nullptr) {
        va_list arguments;
        va_start(arguments, format);
        fprintf(log, "%s ", function);
        vfprintf(log, format, arguments);
        fputs("\n", log);
        va_end(arguments);
        fclose(log);
    }
    return !getenv("STAND_IN_FAIL") || !strstr(function, getenv("STAND_IN_FAIL"));
}

#define REQUIRE(rule) require(rule, __func__, #rule)
#define CALL(...)                                                                                  \
    REQUIRE(is_initialised);                                                                       \
    if (!record(__func__, __VA_ARGS__))                                                            \
    return CUresult(setting("STAND_IN_ERROR", CUDA_ERROR_OUT_OF_MEMORY))
#define CALL_IN_CONTEXT(...)                                                                       \
    REQUIRE(!stack.empty() && stack.back()->users > 0);                                            \
    CALL(__VA_ARGS__)

template <typename T> static CUresult create(T **handle) {
    handles.insert(*handle = new T);
    return CUDA_SUCCESS;
}

template <typename T> static CUresult destroy(T *handle) {
    REQUIRE(handles.erase(handle));
    delete handle;
    return CUDA_SUCCESS;
}

struct DeviceAccess {
    static void protect(int access) {
        for (auto [start, bytes] : allocations)
            mprotect(start, bytes, access);
    }
    DeviceAccess() {
        protect(PROT_READ | PROT_WRITE);
    }
    ~DeviceAccess() {
        protect(PROT_NONE);
    }
};

// Of the block that holds the address, or null. What starts in a block must end in it.
static char *start_in(const std::map<char *, size_t> &blocks, CUdeviceptr address, size_t bytes) {
    for (auto [start, size] : blocks) {
        if ((char *)address >= start && (char *)address < start + size) {
            REQUIRE((char *)address + bytes <= start + size);
            return start;
        }
    }
    return nullptr;
}

static const char *side_of(CUdeviceptr address, size_t bytes) {
    return start_in(allocations, address, bytes) ? "device"
           : start_in(pinned, address, bytes)    ? "pinned"
                                                 : "host";
}

CUresult cuGetErrorString(CUresult error, const char **words) {
    *words = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "some other error";
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    is_initialised = setting("STAND_IN_DEVICES", 1) > 0;
    return !record(__func__, "") ? CUDA_ERROR_UNKNOWN
           : is_initialised      ? CUDA_SUCCESS
                                 : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
    CALL("");
    *count = setting("STAND_IN_DEVICES", 1);
    return CUDA_SUCCESS;
}

// A handle is not its ordinal.
enum { FIRST_HANDLE = 100 };

enum { MOST_SHARED_BYTES = 99 << 10 }; // of one block

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    CALL("%d", ordinal);
    REQUIRE(ordinal >= 0 && ordinal < setting("STAND_IN_DEVICES", 1));
    *device = FIRST_HANDLE + ordinal;
    return CUDA_SUCCESS;
}

static bool is_old(CUdevice device) {
    return device - FIRST_HANDLE == setting("STAND_IN_OLD", -1);
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    CALL("");
    REQUIRE(device >= FIRST_HANDLE);
    snprintf(name, size, is_old(device) ? "Old stand-in" : "Stand-in");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    CALL("%d", attribute);
    int capability = is_old(device) ? 75 : setting("STAND_IN_CAPABILITY", 80);
    const std::map<CUdevice_attribute, int> values = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, capability / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, capability % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 4},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, MOST_SHARED_BYTES},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 167936},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 1 << 20},
    };
    REQUIRE(device >= FIRST_HANDLE && values.count(attribute));
    *value = values.at(attribute);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    CALL("%d", device - FIRST_HANDLE);
    REQUIRE(device >= FIRST_HANDLE);
    CUcontext own = &contexts[device - FIRST_HANDLE];
    if (const char *folder = own->users ? nullptr : getenv("STAND_IN_EXCLUSIVE")) {
        own->lock = open((folder + ("/" + std::to_string(device))).c_str(),
                         O_CREAT | O_RDWR | O_CLOEXEC, 0600);
        if (flock(own->lock, LOCK_EX | LOCK_NB) != 0) {
            close(own->lock);
            return CUDA_ERROR_DEVICE_UNAVAILABLE;
        }
    }
    (*context = own)->users++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    CALL("%zu left", handles.size() + owners.size() + stack.size());
    REQUIRE(device >= FIRST_HANDLE && contexts[device - FIRST_HANDLE].users-- > 0);
    if (getenv("STAND_IN_EXCLUSIVE") && !contexts[device - FIRST_HANDLE].users)
        close(contexts[device - FIRST_HANDLE].lock);
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    CALL("");
    REQUIRE(context && context->users > 0);
    stack.push_back(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    CALL_IN_CONTEXT("");
    *context = stack.back();
    stack.pop_back();
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CALL_IN_CONTEXT("");
    REQUIRE(flags == CU_STREAM_DEFAULT);
    return create(stream);
}

// A host function has a thread of its own. What follows it does not wait, but notes that it would.
static struct {
    CUhostFn function;
    void *data;
    pthread_t thread;
} host_call;

static void finish_host_call() {
    if (host_call.function)
        pthread_join(host_call.thread, nullptr);
    host_call.function = nullptr;
}

static bool is_held() {
    if (host_call.function && pthread_tryjoin_np(host_call.thread, nullptr) == 0)
        host_call.function = nullptr;
    return host_call.function;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    CALL_IN_CONTEXT("");
    REQUIRE(handles.count(stream));
    finish_host_call();
    host_call = {function, data};
    auto call = [](void *) -> void * { return host_call.function(host_call.data), nullptr; };
    REQUIRE(pthread_create(&host_call.thread, nullptr, call, nullptr) == 0);
    usleep(200); // so that one which does not wait is over
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    CALL_IN_CONTEXT("");
    finish_host_call();
    REQUIRE(handles.count(stream));
    for (PinnedCopy &copy : in_flight[stream])
        if (copy.is_sent)
            REQUIRE(memcmp(copy.host, copy.bytes.data(), copy.bytes.size()) == 0);
    for (PinnedCopy &copy : in_flight[stream])
        if (!copy.is_sent)
            copy.bytes.copy(copy.host, copy.bytes.size());
    in_flight.erase(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    CALL_IN_CONTEXT("");
    return destroy(stream);
}

// Full of NaN, and followed by a page that stays out of reach.
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    CALL_IN_CONTEXT("%zu", bytes);
    REQUIRE(bytes > 0);
    char *start =
        (char *)mmap(nullptr, bytes + 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    allocations[start] = bytes;
    owners[start] = stack.back();
    DeviceAccess access;
    *address = (CUdeviceptr)memset(start, 0xff, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    CALL_IN_CONTEXT("");
    REQUIRE(allocations.count((char *)address));
    munmap((char *)address, allocations[(char *)address] + 4096);
    allocations.erase((char *)address);
    owners.erase((char *)address);
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    CALL_IN_CONTEXT("%zu", bytes);
    REQUIRE(bytes > 0 && flags == 0);
    char *start = (char *)(*memory = memset(malloc(bytes), 0xff, bytes));
    pinned[start] = bytes;
    owners[start] = stack.back();
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory) {
    CALL_IN_CONTEXT("");
    REQUIRE(pinned.erase((char *)memory));
    owners.erase((char *)memory);
    free(memory);
    return CUDA_SUCCESS;
}

// A pointer that the driver does not know has null attributes, and is no error.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *asked, void **answers,
                                CUdeviceptr address) {
    CALL_IN_CONTEXT("");
    char *on_device = start_in(allocations, address, 0), *on_host = start_in(pinned, address, 0);
    CUcontext owner = on_device || on_host ? owners[on_device ? on_device : on_host] : nullptr;
    for (unsigned i = 0; i < count; i++) {
        switch (asked[i]) {
        case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)answers[i] = owner; break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
            *(int *)answers[i] = owner ? int(owner - contexts) : 0;
            break;
        default:
            REQUIRE(asked[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
            *(unsigned *)answers[i] = on_device ? CU_MEMORYTYPE_DEVICE
                                      : on_host ? CU_MEMORYTYPE_HOST
                                                : 0;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    CALL_IN_CONTEXT("%s %s %zu", side_of(from, bytes), side_of(to, bytes), bytes);
    REQUIRE(handles.count(stream));
    DeviceAccess access;
    if (start_in(pinned, from, bytes))
        in_flight[stream].push_back({(char *)from, {(char *)from, bytes}, true});
    if (start_in(pinned, to, bytes))
        in_flight[stream].push_back({(char *)to, {(char *)from, bytes}, false});
    else
        memcpy((void *)to, (const void *)from, bytes);
    return CUDA_SUCCESS;
}

// An emulated image is its size, and then a shared library.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    REQUIRE((uintptr_t)image % 8 == 0);
    bool is_fat_binary = *(const uint32_t *)image == 0xba55ed50;
    CALL_IN_CONTEXT(is_fat_binary ? "fatbin" : "emulated");
    create(module);
    if (!is_fat_binary) {
        const ssize_t *size = (const ssize_t *)image;
        int file = (*module)->file = memfd_create("image", MFD_CLOEXEC);
        REQUIRE(write(file, size + 1, *size) == *size);
        (*module)->library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
        REQUIRE((*module)->library);
    }
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    CALL_IN_CONTEXT("");
    REQUIRE(handles.count(module));
    if (module->library) {
        dlclose(module->library);
        close(module->file);
    }
    return destroy(module);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CALL_IN_CONTEXT("%s", name);
    REQUIRE(handles.count(module));
    void *emulated =
        module->library ? dlsym(module->library, (std::string("run_") + name).c_str()) : nullptr;
    *function = &(module->functions[name] = {name, module, (Emulated *)emulated});
    return emulated || !module->library ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    CALL_IN_CONTEXT("%d", value);
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    REQUIRE(handles.count(function->module) && value >= 0 && value <= MOST_SHARED_BYTES);
    function->most_shared_bytes = value;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    CALL_IN_CONTEXT("%s %u %u", function->name.c_str(), blocks, threads);
    REQUIRE(handles.count(function->module) && handles.count(stream) && parameters && !extra);
    REQUIRE(blocks >= 1 && blocks <= INT32_MAX && threads >= 1 && threads <= 1024);
    REQUIRE(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1);
    REQUIRE(shared_bytes <= function->most_shared_bytes);
    DeviceAccess access;
    if (function->emulated)
        function->emulated(blocks, threads, shared_bytes, parameters);
    return CUDA_SUCCESS;
}

#include "graphs.hpp"

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CALL_IN_CONTEXT("");
    REQUIRE(!(flags & CU_EVENT_DISABLE_TIMING));
    return create(event);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    CALL_IN_CONTEXT(is_held() ? "held" : "idle");
    REQUIRE(handles.count(event) && handles.count(stream));
    auto now = std::chrono::steady_clock::now().time_since_epoch();
    event->seconds = std::chrono::duration<double>(now).count();
    return CUDA_SUCCESS;
}

static CUevent awaited;

CUresult cuEventSynchronize(CUevent event) {
    CALL_IN_CONTEXT("");
    REQUIRE(handles.count(awaited = event));
    return CUDA_SUCCESS;
}

// CUDA 13 has a _v2, and still exports the name that every earlier driver has.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    CALL_IN_CONTEXT("");
    REQUIRE(handles.count(start) && start->seconds >= 0 && end == awaited && end->seconds >= 0);
    *milliseconds = float(1e3 * (end->seconds - start->seconds));
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    CALL_IN_CONTEXT("");
    return destroy(event);
}
