// What all drivers have in common: failures, and the code that is loaded.
#include "device.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct KtFunction {
    KtFunction *next;
    void *handle;
    char name[];
};

KT_LINKAGE void kt_device_fail(KtDevice *device, const char *format, ...) {
    if (*device->error)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(device->error, sizeof device->error, format, arguments);
    va_end(arguments);
}

KT_LINKAGE bool kt_device_bind(KtDevice *device, const char *kind, const char *library,
                               const char *const *names, void *table) {
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        kt_device_fail(device, "no %s device: no driver is installed (%s)", kind, dlerror());
    for (size_t i = 0; handle && names[i]; i++) {
        void *address = dlsym(handle, names[i]);
        memcpy((char *)table + i * sizeof address, &address, sizeof address);
        if (!address)
            kt_device_fail(device, "the %s driver is too old: it lacks %s", kind, names[i]);
    }
    return !*device->error;
}

KT_LINKAGE int kt_device_choose(KtDevice *device, const char *kind, int count) {
    const char *text = getenv("KINTUNE_DEVICE");
    char *end = NULL;
    long number = device->number >= 0 ? device->number : text && *text ? strtol(text, &end, 10) : 0;
    if (count == 0)
        kt_device_fail(device, "no %s device: the driver finds none", kind);
    else if (device->number >= count)
        kt_device_fail(device, "there is no GPU %d; the last is number %d", device->number,
                       count - 1);
    else if ((end && *end) || number < 0 || number >= count)
        kt_device_fail(device, "KINTUNE_DEVICE is '%.40s', but the %s devices are numbered 0 to %d",
                       text, kind, count - 1);
    return *device->error ? -1 : (int)number;
}

static void kt_unload(KtDevice *device, KtProgram *program) {
    for (KtFunction *function = program->functions, *next; function; function = next) {
        next = function->next;
        if (device->driver->forget)
            device->driver->forget(device, function->handle);
        free(function);
    }
    if (program->handle)
        device->driver->unload(device, program->handle);
    *program = (KtProgram){0};
}

static KtProgram *kt_program_of(KtDevice *device, const KtImage *image) {
    KtProgram *oldest = device->programs;
    for (KtProgram *each = device->programs; each < device->programs + KT_MAX_PROGRAMS; each++) {
        if (each->handle && each->hash == image->hash)
            return each;
        oldest = each->last_use < oldest->last_use ? each : oldest;
    }
    kt_unload(device, oldest);
    oldest->hash = image->hash;
    return (oldest->handle = device->driver->load(device, image)) ? oldest : NULL;
}

static void *kt_function_of(KtDevice *device, KtProgram *program, const KtLaunch *launch) {
    const char *name = launch->name;
    program->last_use = ++device->launches;
    for (const KtFunction *each = program->functions; each; each = each->next)
        if (strcmp(each->name, name) == 0)
            return each->handle;
    KtFunction *function = malloc(sizeof *function + strlen(name) + 1);
    if (!function || !(function->handle = device->driver->find(device, program->handle, launch))) {
        kt_device_fail(device, "no memory for the kernel %s", name);
        free(function);
        return NULL;
    }
    memcpy(function->name, name, strlen(name) + 1);
    function->next = program->functions;
    program->functions = function;
    return function->handle;
}

KT_LINKAGE void kt_device_record(KtDevice *device, KtTape *tape) {
    if ((device->tape = tape))
        *tape = (KtTape){tape->nodes, .room = tape->room};
}

static void kt_add_to_tape(KtDevice *device, void *function, const KtLaunch *launch) {
    KtTape *tape = device->tape;
    int32_t count = launch->buffer_count + launch->size_count;
    size_t end = tape->bytes + kt_node_bytes(count);
    if (end > tape->room) {
        KtNode *larger = realloc(tape->nodes, 2 * end);
        if (!larger) {
            kt_device_fail(device, "no memory to record the kernel %s", launch->name);
            return;
        }
        tape->nodes = larger;
        tape->room = 2 * end;
    }
    KtNode *node = (KtNode *)((char *)tape->nodes + tape->bytes);
    *node =
        (KtNode){function, (int32_t)launch->blocks, launch->threads, launch->local_bytes, count};
    for (int i = 0; i < launch->buffer_count; i++)
        node->parameters[i] = (intptr_t)launch->buffers[i];
    for (int i = 0; i < launch->size_count; i++)
        node->parameters[launch->buffer_count + i] = launch->sizes[i];
    tape->bytes = end;
    tape->count++;
}

static void kt_launch(KtDevice *device, const KtLaunch *launch) {
    if (launch->buffer_count > KT_MAX_BUFFERS || launch->blocks > INT32_MAX)
        kt_device_fail(device, "the kernel %s has too many buffers or blocks", launch->name);
    KtProgram *program = *device->error ? NULL : kt_program_of(device, launch->image);
    void *function = program ? kt_function_of(device, program, launch) : NULL;
    if (function && !device->is_rehearsing && launch->blocks > 0)
        (device->tape ? kt_add_to_tape : device->driver->start)(device, function, launch);
}

static KtDevice *kt_find_device(const char *target, int number, KtDeviceFacts *facts, char *error,
                                size_t error_size) {
    const KtDriver *driver =
        strncmp(target, "cuda", 4) == 0 ? kt_cuda_driver() : kt_opencl_driver();
    KtDevice *device = calloc(1, driver->bytes);
    *facts = (KtDeviceFacts){0};
    if (device) {
        device->launch = kt_launch;
        device->driver = driver;
        device->number = number;
        driver->find_device(device, facts);
    }
    if (device && !*device->error)
        return device;
    snprintf(error, error_size, "%s", device ? device->error : "no memory for a device");
    free(device);
    return NULL;
}

KT_LINKAGE bool kt_device_describe(const char *target, int number, KtDeviceFacts *facts,
                                   char *error, size_t error_size) {
    KtDevice *device = kt_find_device(target, number, facts, error, error_size);
    bool is_found = device != NULL;
    free(device);
    return is_found;
}

KT_LINKAGE KtDevice *kt_device_open(const char *target, int marks, char *error, size_t error_size) {
    KtDeviceFacts facts;
    KtDevice *device = kt_find_device(target, -1, &facts, error, error_size);
    if (!device)
        return NULL;
    device->driver->open(device, marks);
    if (!*device->error)
        return device;
    snprintf(error, error_size, "cannot use %s: %s", facts.name, device->error);
    device->driver->close(device);
    free(device);
    return NULL;
}

KT_LINKAGE void kt_device_close(KtDevice *device) {
    if (!device)
        return;
    kt_device_begin(device);
    for (int i = 0; i < KT_MAX_PROGRAMS; i++)
        kt_unload(device, &device->programs[i]);
    kt_device_end(device);
    device->driver->close(device);
    free(device);
}

KT_LINKAGE void kt_device_begin(KtDevice *device) {
    *device->error = '\0';
    device->blames_machine = false;
    device->driver->enter(device);
}

KT_LINKAGE bool kt_device_end(KtDevice *device) {
    kt_device_hold(device, false);
    device->driver->leave(device);
    return !*device->error;
}

KT_LINKAGE void *kt_device_allocate(KtDevice *device, size_t bytes) {
    if (device->most_bytes && bytes > device->most_bytes)
        kt_device_fail(device, "it takes %zu bytes in one piece, and the device allows %zu", bytes,
                       device->most_bytes);
    return *device->error ? NULL : device->driver->allocate(device, bytes ? bytes : 1);
}

KT_LINKAGE void kt_device_release(KtDevice *device, void *address) {
    if (address)
        device->driver->release(device, address);
}

KT_LINKAGE void *kt_device_pin(KtDevice *device, size_t bytes) {
    if (*device->error)
        return NULL;
    bytes = bytes ? bytes : 1;
    void *memory = device->driver->pin ? device->driver->pin(device, bytes) : malloc(bytes);
    if (!memory)
        kt_device_fail(device, "no memory to stage its inputs and outputs");
    return memory;
}

KT_LINKAGE void kt_device_unpin(KtDevice *device, void *memory) {
    if (memory && device->driver->unpin)
        device->driver->unpin(device, memory);
    else
        free(memory);
}

KT_LINKAGE KtMemoryKind kt_device_locate(KtDevice *device, const void *address) {
    if (*device->error)
        return KT_OTHER_MEMORY;
    return device->driver->locate ? device->driver->locate(device, address) : KT_PLAIN_MEMORY;
}

KT_LINKAGE void kt_device_write(KtDevice *device, void *address, const void *from, size_t bytes) {
    if (bytes && !*device->error)
        device->driver->write(device, address, from, bytes);
}

KT_LINKAGE void kt_device_read(KtDevice *device, void *to, const void *address, size_t bytes) {
    if (bytes && !*device->error)
        device->driver->read(device, to, address, bytes);
}

KT_LINKAGE void kt_device_hold(KtDevice *device, bool holds) {
    if (holds == device->is_held || (holds && *device->error))
        return;
    device->is_held = holds;
    device->driver->hold(device);
}

KT_LINKAGE void kt_device_mark(KtDevice *device, int number) {
    if (!*device->error)
        device->driver->mark(device, number);
}

KT_LINKAGE double kt_device_lap(KtDevice *device, int number) {
    return *device->error ? 0 : device->driver->lap(device, number);
}
