// The process in which the tuner runs kernels, so that one that crashes or hangs costs one trial.
// It is built with the user's compiler when tuning starts. worker.h has the protocol.
#include "worker.h"
#include "call.h"
#include "team.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LINE = 64, NOISE_FLOATS = 4099 };

typedef struct {
    KtKernel *kernel;
    void *libraries[KT_MAX_PHASES];
    KtPhase *phases[KT_MAX_PHASES];
} Slot;

typedef struct {
    KtTeam *team;
    int threads;
    char *region, *weights;
    size_t region_bytes, weight_bytes;
    size_t cursor; // in the weights: what follows it has been unused for longest
    Slot slots[KT_SLOTS];
    KtSamples samples;
    atomic_uint out_of_range;
    KtReply reply;
} Worker;

// Both end the process when the tuner has gone.
static void receive(void *bytes, size_t size) {
    if (fread(bytes, 1, size, stdin) != size)
        exit(EXIT_SUCCESS);
}

static void transmit(const void *bytes, size_t size) {
    if (fwrite(bytes, 1, size, stdout) != size || fflush(stdout) != 0)
        exit(EXIT_SUCCESS);
}

static void refuse(Worker *worker, const char *reason) {
    worker->reply.has_failed = 1;
    snprintf(worker->reply.reason, sizeof worker->reply.reason, "%s", reason ? reason : "");
}

static void reserve(Worker *worker, size_t bytes) {
    if (bytes <= worker->region_bytes)
        return;
    kt_release(worker->region, worker->region_bytes);
    worker->region = kt_allocate(bytes);
    worker->region_bytes = worker->region ? bytes : 0;
    if (!worker->region)
        refuse(worker, "it needs more memory than the limit");
}

static void fill_with_noise(char *bytes, size_t size) {
    float noise[NOISE_FLOATS];
    for (int i = 0; i < NOISE_FLOATS; i++)
        noise[i] = (float)(i * 1543 % NOISE_FLOATS) * (2.0F / NOISE_FLOATS) - 1;
    for (size_t done = 0; done < size; done += sizeof noise)
        memcpy(bytes + done, noise, size - done < sizeof noise ? size - done : sizeof noise);
}

static void touch(const volatile char *bytes, size_t size) {
    for (size_t offset = 0; offset < size; offset += LINE)
        (void)bytes[offset];
}

static void unload(const Slot *slot) {
    for (int i = 0; i < KT_MAX_PHASES; i++)
        if (slot->libraries[i])
            dlclose(slot->libraries[i]);
    free(slot->kernel);
}

static void load(Worker *worker, Slot *slot, size_t size) {
    Slot old = *slot; // closed last, because the new kernel is often in the same libraries
    *slot = (Slot){.kernel = malloc(size)};
    if (!slot->kernel)
        abort();
    receive(slot->kernel, size);
    for (uint32_t i = 0; i < slot->kernel->phase_count; i++) {
        const KtRoutine *routine = &slot->kernel->phases[i];
        if (!(slot->libraries[i] = dlopen(routine->library, RTLD_NOW)) ||
            !(slot->phases[i] = (KtPhase *)dlsym(slot->libraries[i], routine->symbol)))
            refuse(worker, dlerror());
    }
    unload(&old);
}

// Every thread keeps a cursor of its own, and all move alike.
static void *place(const Worker *worker, KtArgument argument, size_t *cursor) {
    if (!argument.cold_bytes)
        return worker->region + argument.offset;
    size_t start = *cursor + argument.cold_bytes <= worker->weight_bytes ? *cursor : 0;
    *cursor = start + (argument.cold_bytes + LINE - 1) / LINE * LINE;
    return worker->weights + start;
}

static void call_repeatedly(Worker *worker, const Slot *slot, int thread, size_t *cursor) {
    const KtKernel *kernel = slot->kernel;
    void *buffers[kernel->argument_count];
    int32_t out_of_range = 0;
    KtCall call = {
        .buffers = buffers,
        .shared = worker->region + kernel->shared,
        .scratch = worker->region + kernel->scratch + (size_t)thread * kernel->scratch_stride,
        .out_of_range = &out_of_range,
        .thread = thread,
        .threads = worker->threads,
    };
    for (uint32_t repeat = 0; repeat < worker->samples.repeats; repeat++) {
        for (uint32_t i = 0; i < kernel->argument_count; i++)
            buffers[i] = place(worker, kernel->arguments[i], cursor);
        for (uint32_t i = 0; i < kernel->phase_count; i++) {
            slot->phases[i](&call);
            kt_team_barrier(worker->team, thread);
        }
    }
    if (out_of_range)
        atomic_store(&worker->out_of_range, 1);
}

static void take_samples(KtTeam *team, int thread, void *argument) {
    Worker *worker = argument;
    size_t cursor = worker->cursor;
    kt_team_barrier(team, thread); // waking the team is not part of the first sample
    for (uint32_t i = 0; i < worker->samples.count; i++) {
        double start = thread == 0 ? kt_seconds() : 0;
        call_repeatedly(worker, &worker->slots[worker->samples.slots[i]], thread, &cursor);
        if (thread == 0)
            worker->reply.seconds[i] = (kt_seconds() - start) / worker->samples.repeats;
    }
    if (thread == 0)
        worker->cursor = cursor;
}

static void run(Worker *worker) {
    receive(&worker->samples, sizeof worker->samples);
    kt_team_run(worker->team, take_samples, worker);
    worker->reply.out_of_range = atomic_exchange(&worker->out_of_range, 0);
}

static void serve(Worker *worker, KtRequest request) {
    worker->reply = (KtReply){0};
    switch ((KtCommand)request.command) {
    case KT_RESERVE: reserve(worker, request.size); break;
    case KT_FILL: memset(worker->region + request.offset, (int)request.value, request.size); break;
    case KT_NOISE: fill_with_noise(worker->region + request.offset, request.size); break;
    case KT_WRITE: receive(worker->region + request.offset, request.size); break;
    case KT_READ: break;
    case KT_TOUCH: touch(worker->weights, worker->weight_bytes); break;
    case KT_LOAD: load(worker, &worker->slots[request.value], request.size); break;
    case KT_RUN: run(worker); break;
    }
    transmit(&worker->reply, sizeof worker->reply);
    if (request.command == KT_READ)
        transmit(worker->region + request.offset, request.size);
}

// Mapped as a model maps its own, so that the pages are of the same size.
static void map_weights(Worker *worker, const char *folder) {
    int file = chdir(folder) == 0 ? open(KT_WEIGHT_FILE, O_RDONLY) : -1;
    off_t size = file < 0 ? -1 : lseek(file, 0, SEEK_END);
    worker->weight_bytes = size > 0 ? (size_t)size : 0;
    if (size > 0)
        worker->weights = kt_map(file, worker->weight_bytes, worker->weight_bytes);
    if (!worker->weights)
        refuse(worker, "it cannot map its weights");
    if (file >= 0)
        close(file);
}

// The limit is on what it takes from now on.
static void limit_memory(unsigned long long bytes) {
    char pages[64];
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file)
        return;
    if (fgets(pages, sizeof pages, file)) {
        rlim_t limit = bytes + strtoull(pages, NULL, 10) * (rlim_t)sysconf(_SC_PAGESIZE);
        setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit});
    }
    fclose(file);
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    prctl(PR_SET_PDEATHSIG, SIGKILL); // a kernel that hangs would never see the input end
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});

    static Worker worker;
    worker.threads = (int)strtol(argv[1], NULL, 10);
    if (!(worker.team = kt_team_create(worker.threads)))
        refuse(&worker, "it cannot start its threads");
    map_weights(&worker, argv[3]);
    limit_memory(strtoull(argv[2], NULL, 10));
    transmit(&worker.reply, sizeof worker.reply);
    for (;;) {
        KtRequest request;
        receive(&request, sizeof request);
        serve(&worker, request);
    }
}
