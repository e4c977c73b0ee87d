// Running a model's steps on a thread team.
#include "model.h"
#include "team.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct KtContext {
    const KtModel *model;
    KtTeam *team;
    int threads;
    char *weights;
    char *memory; // the workspace, the shared buffer, and each thread's scratch
    size_t memory_bytes, shared_offset, scratch_offset, scratch_stride;
    double *step_seconds;
    atomic_int failed_step; // the first in which an index was out of range, or the step count
    char error[512];
    void *buffers[]; // one for each place
};

static size_t kt_whole_pages(uint64_t bytes) {
    return (bytes + 4095) / 4096 * 4096;
}

static bool kt_context_start(KtContext *context, const char *weights, KtMessage message) {
    const KtModel *model = context->model;
    if (!(context->weights = kt_weights_open(model, weights, message)))
        return false;
    context->shared_offset = kt_whole_pages(model->workspace_bytes);
    context->scratch_offset = context->shared_offset + kt_whole_pages(model->shared_bytes);
    context->scratch_stride = kt_whole_pages(model->scratch_bytes);
    context->memory_bytes =
        context->scratch_offset + (size_t)context->threads * context->scratch_stride;
    if (!(context->memory = kt_allocate(context->memory_bytes))) {
        snprintf(message.text, message.size, "no memory for a workspace of %zu bytes",
                 context->memory_bytes);
        return false;
    }
    if (!(context->team = kt_team_create(context->threads))) {
        snprintf(message.text, message.size, "cannot start %d threads", context->threads);
        return false;
    }
    for (int i = 0; i < model->place_count; i++) {
        KtPlace place = model->places[i];
        char *region = place.region == KT_WEIGHTS ? context->weights : context->memory;
        if (place.region < KT_FIRST_PORT)
            context->buffers[i] = region + place.offset;
    }
    return true;
}

KT_LINKAGE KtContext *kt_context_open(const KtModel *model, const char *weights, int threads,
                                      KtMessage message) {
    const char *missing = kt_missing_feature(model->instruction_set);
    if (missing) {
        snprintf(message.text, message.size,
                 "this CPU cannot run a model compiled for %s, which needs %s",
                 model->instruction_set, missing);
        return NULL;
    }
    if (threads < 0 || threads > KT_MAX_THREADS) {
        snprintf(message.text, message.size, "the thread count must be from 0 to %d, not %d",
                 KT_MAX_THREADS, threads);
        return NULL;
    }
    KtContext *context = calloc(1, sizeof *context + (size_t)model->place_count * sizeof(void *));
    if (!context) {
        snprintf(message.text, message.size, "no memory for a context");
        return NULL;
    }
    context->model = model;
    context->threads = threads ? threads : kt_default_threads();
    if (kt_context_start(context, weights, message))
        return context;
    kt_context_close(context);
    return NULL;
}

KT_LINKAGE void kt_context_close(KtContext *context) {
    if (!context)
        return;
    kt_team_destroy(context->team);
    kt_release(context->memory, context->memory_bytes);
    kt_release(context->weights, context->model->weight_bytes);
    free(context);
}

static void kt_note_failure(KtContext *context, int step) {
    int first = atomic_load(&context->failed_step);
    while (step < first && !atomic_compare_exchange_weak(&context->failed_step, &first, step))
        continue;
}

// Kernels stay in bounds whatever their data, so a bad index need not stop the team at once.
static void kt_run_steps(KtTeam *team, int thread, void *argument) {
    KtContext *context = argument;
    const KtModel *model = context->model;
    int32_t out_of_range = 0;
    KtCall call = {
        .shared = context->memory + context->shared_offset,
        .scratch =
            context->memory + context->scratch_offset + (size_t)thread * context->scratch_stride,
        .out_of_range = &out_of_range,
        .thread = thread,
        .threads = context->threads,
    };
    double *seconds = thread == 0 ? context->step_seconds : NULL;
    double last = seconds ? kt_seconds() : 0;
    for (int i = 0; i < model->step_count; i++) {
        call.buffers = context->buffers + model->steps[i].first_place;
        for (KtPhase *const *phase = model->steps[i].phases; *phase; phase++) {
            (*phase)(&call);
            kt_team_barrier(team, thread);
        }
        if (out_of_range)
            kt_note_failure(context, i);
        if (seconds) {
            double now = kt_seconds();
            seconds[i] = now - last;
            last = now;
        }
    }
}

static bool kt_bind_ports(KtContext *context, const void *const *inputs, void *const *outputs) {
    const KtModel *model = context->model;
    for (int i = 0; i < model->place_count; i++) {
        int port = model->places[i].region - KT_FIRST_PORT;
        if (port < 0)
            continue;
        bool is_input = port < model->input_count;
        const void *const *buffers = is_input ? inputs : (const void *const *)outputs;
        port -= is_input ? 0 : model->input_count;
        if (!buffers || !buffers[port]) {
            snprintf(context->error, sizeof context->error, "the buffer of %s %d is NULL",
                     is_input ? "input" : "output", port);
            return false;
        }
        context->buffers[i] = (char *)buffers[port] + model->places[i].offset;
    }
    return true;
}

KT_LINKAGE bool kt_context_run(KtContext *context, const void *const *inputs, void *const *outputs,
                               double *step_seconds) {
    const KtModel *model = context->model;
    context->error[0] = '\0';
    if (!kt_bind_ports(context, inputs, outputs))
        return false;
    context->step_seconds = step_seconds;
    atomic_store(&context->failed_step, model->step_count);
    if (!kt_team_run(context->team, kt_run_steps, context)) {
        snprintf(context->error, sizeof context->error, "cannot start %d threads after a fork",
                 context->threads);
        return false;
    }
    int failed = atomic_load(&context->failed_step);
    if (failed == model->step_count)
        return true;
    snprintf(context->error, sizeof context->error, "an index is out of range in node '%s'",
             model->steps[failed].node);
    return false;
}

KT_LINKAGE const char *kt_context_error(const KtContext *context) {
    return context->error;
}

KT_LINKAGE int kt_context_threads(const KtContext *context) {
    return context->threads;
}
