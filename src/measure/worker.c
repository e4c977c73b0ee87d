#include "measure/worker.h"

#include "base/embedded.h"
#include "base/file.h"
#include "base/number.h"

#include <math.h>
#include <string.h>

#define CHORE_SECONDS 60.0 // for anything but running kernels
#define GLANCE_SECONDS 0.05

static const Cutoff never = {INFINITY, NULL};

static bool build_program(Arena *arena, const Toolchain *toolchain, const char *folder,
                          const char *program, Error *error) {
    static const char *const files[] = {"call.h", "system.h", "system.c", "team.h",
                                        "team.c", "worker.h", "worker.c"};
    Build build = {.kind = BUILD_PROGRAM, .output = program};
    for (int i = 0; i < COUNT_OF(files); i++) {
        const char *path = path_join(arena, folder, files[i]);
        if (!file_write_text(path, embedded_text(files[i]), error))
            return false;
        if (strstr(files[i], ".c"))
            list_push(arena, &build.inputs, path);
    }
    words_add_all(arena, &build.flags,
                  (const char *[]){"-std=c11", "-O2", "-D_GNU_SOURCE", "-pthread", NULL});
    words_add_all(arena, &build.inputs, (const char *[]){"-ldl", "-lm", NULL});
    return toolchain_build(arena, toolchain, &build, 1, error);
}

// Small values, so that sums of their products stay in the range that real activations have.
static bool write_weights(const char *path, size_t bytes, Error *error) {
    Arena *arena = arena_create();
    size_t count = bytes / sizeof(float);
    float *weights = arena_array(arena, float, count);
    for (size_t i = 0; i < count; i++)
        weights[i] = (float)(int32_t)((uint32_t)i * 2654435761U) * 0x1p-35F;
    bool is_written = file_write(path, weights, bytes, error);
    arena_destroy(arena);
    return is_written;
}

static void stop(void *object) {
    Worker *worker = object;
    process_stop(&worker->process, NULL);
}

Worker *worker_create(Arena *arena, const Toolchain *toolchain, const char *folder, int threads,
                      size_t weight_bytes, size_t memory_limit, Error *error) {
    Worker *worker = arena_new(arena, Worker);
    worker->threads = threads;
    worker->weight_bytes = (size_t)round_up((int64_t)weight_bytes + 1, 4096);
    const char *program = path_join(arena, folder, "kintune-worker");
    const char *weights = path_join(arena, folder, KT_WEIGHT_FILE);
    words_add_all(arena, &worker->command,
                  (const char *[]){program, arena_format(arena, "%d", threads),
                                   arena_format(arena, "%zu", memory_limit), folder, NULL});
    arena_defer(arena, stop, worker);
    bool is_ready = build_program(arena, toolchain, folder, program, error) &&
                    write_weights(weights, worker->weight_bytes, error) &&
                    worker_begin(worker, error);
    return is_ready ? worker : NULL;
}

// Whatever went wrong may have damaged the process, so it is never used again.
static void give_up(Worker *worker, Outcome trouble, const char *reason) {
    process_stop(&worker->process, &worker->reason);
    if (reason)
        error_set(&worker->reason, "%s", reason);
    worker->has_trouble = true;
    worker->trouble = trouble;
}

static KtReply await_reply(Worker *worker, double time_limit, Cutoff cutoff) {
    KtReply reply = {0};
    // Glances are counted instead of time, so that suspending the machine is not a hang.
    for (int glances = 0; !worker->has_trouble; glances++) {
        ProcessState state =
            process_receive(&worker->process, &reply, sizeof reply, GLANCE_SECONDS);
        if (state == PROCESS_ANSWERED && !reply.has_failed)
            break;
        if (state == PROCESS_ANSWERED) {
            reply.reason[sizeof reply.reason - 1] = '\0';
            give_up(worker, OUTCOME_CRASHED, reply.reason);
        } else if (state == PROCESS_ENDED) {
            give_up(worker, OUTCOME_CRASHED, NULL);
        } else if (glances * GLANCE_SECONDS > time_limit) {
            give_up(worker, OUTCOME_HUNG, "");
            error_set(&worker->reason, "not done after %.2g s", time_limit);
        } else if (cutoff_seconds_left(cutoff) <= 0) {
            give_up(worker, OUTCOME_NONE, "time ran out");
        }
    }
    return reply;
}

bool worker_begin(Worker *worker, Error *error) {
    worker->has_trouble = false;
    if (worker->process.id)
        return true;
    if (!process_start(&worker->process, &worker->command, error))
        return fail(error, "%s; set TMPDIR to a folder that allows programs", error->message);
    await_reply(worker, CHORE_SECONDS, never);
    return !worker->has_trouble ||
           fail(error, "the process that times kernels does not start: %s", worker->reason.message);
}

static void send_request(Worker *worker, KtRequest request, const void *bytes) {
    if (!worker->has_trouble && !(process_send(&worker->process, &request, sizeof request) &&
                                  process_send(&worker->process, bytes, bytes ? request.size : 0)))
        give_up(worker, OUTCOME_CRASHED, NULL);
}

void worker_ask(Worker *worker, KtRequest request, void *bytes) {
    bool reads = request.command == KT_READ;
    send_request(worker, request, reads ? NULL : bytes);
    await_reply(worker, CHORE_SECONDS, never);
    if (reads && request.size && !worker->has_trouble &&
        process_receive(&worker->process, bytes, request.size, CHORE_SECONDS) != PROCESS_ANSWERED)
        give_up(worker, OUTCOME_CRASHED, NULL);
}

KtReply worker_run(Worker *worker, KtSamples samples, double time_limit, Cutoff cutoff) {
    send_request(worker, (KtRequest){.command = KT_RUN, .size = sizeof samples}, &samples);
    return await_reply(worker, time_limit, cutoff);
}

bool worker_end(const Worker *worker, Trial *trial) {
    if (worker->has_trouble && worker->trouble)
        trial_fail(trial, worker->trouble, "%s", worker->reason.message);
    return !worker->has_trouble;
}
