#include "reserve.h"

void reserve_free(const Host *host, Reserve *reserve) {
    if (reserve->session)
        host->api->ReleaseSession(reserve->session);
}

static void release_environment(const OrtApi *api, void *environment) {
    api->ReleaseEnv(environment);
}

static void release_options(const OrtApi *api, void *options) {
    api->ReleaseSessionOptions(options);
}

typedef struct {
    Reserve *reserve;
    int threads;
    const OrtKernelContext *node;
} Opening;

// A process has one environment, so this is the one that the outer session keeps alive.
static void open_session(Job *job, void *context) {
    const Opening *opening = context;
    Reserve *reserve = opening->reserve;
    OrtEnv *environment;
    ORT(job, CreateEnv, ORT_LOGGING_LEVEL_WARNING, "Kintune", &environment);
    job_defer(job, release_environment, environment);
    OrtSessionOptions *options;
    ORT(job, CreateSessionOptions, &options);
    job_defer(job, release_options, options);
    ORT(job, SetIntraOpNumThreads, options, opening->threads);
    ORT(job, SetSessionLogSeverityLevel, options, ORT_LOGGING_LEVEL_FATAL); // the outer one logs

    const Pieces *pieces = reserve->pieces;
    Bytes *model = job_array(job, Bytes, 1);
    job_defer(job, bytes_release, model);
    serialize_model(job, &pieces->frame, pieces_weights(job, pieces, opening->node),
                    &pieces->loose_inputs, model);
    ORT(job, CreateSessionFromArray, environment, model->at, model->size, options,
        &reserve->session);
}

static void release_value(const OrtApi *api, void *place) {
    if (*(OrtValue **)place)
        api->ReleaseValue(*(OrtValue **)place);
}

static void copy_output(Job *job, const OrtValue *from, OrtKernelContext *node, size_t number) {
    Form form = tensor_form(job, from);
    OrtValue *to = NULL;
    const void *source;
    void *destination;
    size_t size;
    ORT(job, KernelContext_GetOutput, node, number, form.sizes, form.rank, &to);
    ORT(job, GetTensorSizeInBytes, from, &size);
    if (!to || !size)
        return;
    ORT(job, GetTensorData, from, &source);
    ORT(job, GetTensorMutableData, to, &destination);
    memcpy(destination, source, size);
}

void reserve_run(Job *job, const Provider *provider, Reserve *reserve, OrtKernelContext *node) {
    Opening opening = {reserve, provider_threads(provider), node};
    pthread_mutex_lock(&reserve->lock);
    OrtStatus *failure = reserve->session ? NULL : job_run(job->host, open_session, &opening);
    pthread_mutex_unlock(&reserve->lock);
    job_check(job, failure);

    const Ports *inputs = &reserve->pieces->variables;
    const Names *names = &reserve->pieces->outputs;
    OrtValue **outputs = job_array(job, OrtValue *, names->count);
    for (size_t i = 0; i < names->count; i++)
        job_defer(job, release_value, &outputs[i]);
    ORT(job, Run, reserve->session, NULL, (const char *const *)inputs->names.at,
        ports_read(job, inputs, node), inputs->names.count, (const char *const *)names->at,
        names->count, outputs);
    for (size_t i = 0; i < names->count; i++)
        copy_output(job, outputs[i], node, i);
}
