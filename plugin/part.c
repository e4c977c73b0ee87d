#include "part.h"

#include "reserve.h"

#include <stdatomic.h>
#include <stdio.h>

// Finding that Kintune cannot compile for some shapes takes as long as reading the model, so the
// latest such shapes are remembered. If it refuses so many before it runs any, it is not asked
// again.
enum { REMEMBERED = 16 };

typedef struct {
    OrtNodeComputeInfo base;
    const Provider *provider;
    Pieces pieces;
    kintune_options *options;
    kintune_session *session; // NULL if Kintune has refused the model outright
    Reserve reserve;

    pthread_mutex_t lock; // until the weights are settled
    Bytes model;          // that the session was opened with, until then
    atomic_bool has_settled_weights;

    _Atomic uint64_t refused[REMEMBERED]; // hashes of the inputs' forms
    atomic_size_t refusals;
    _Atomic uint64_t accepted; // the same of the latest run that Kintune made, or 0
} Part;

static void warn_of_refusal(const Part *part, const char *when, const char *reason) {
    host_log(part->provider->host, part->provider->logger, ORT_LOGGING_LEVEL_WARNING,
             "ONNX Runtime runs Kintune's nodes%s, because %s", when, reason);
}

static void open_session(Part *part) {
    kintune_session_close(part->session);
    part->session = NULL;
    kintune_error *error =
        kintune_session_open_bytes(part->model.at, part->model.size, part->options, &part->session);
    if (error)
        warn_of_refusal(part, "", kintune_error_message(error));
    kintune_error_free(error);
}

// Running ----------------------------------------------------------------------------------------

typedef struct {
    Part *part;
    OrtKernelContext *node;
    const void **data;
    int64_t *forms; // as kintune_session_call takes them
    uint64_t hash;  // of those; never 0
} Run;

static void gather_inputs(Job *job, Run *run) {
    const Ports *ports = &run->part->pieces.variables;
    const OrtValue **inputs = ports_read(job, ports, run->node);
    size_t count = ports->names.count, length = 0;
    Form *forms = job_array(job, Form, count);
    run->data = job_array(job, const void *, count);
    for (size_t i = 0; i < count; i++) {
        ORT(job, GetTensorData, inputs[i], &run->data[i]);
        run->data[i] = run->data[i] ? run->data[i] : ""; // an empty tensor has no memory
        forms[i] = tensor_form(job, inputs[i]);
        length += 2 + forms[i].rank;
    }
    int64_t *number = run->forms = job_array(job, int64_t, length);
    for (const Form *form = forms; form < forms + count; form++) {
        *number++ = form->element;
        *number++ = (int64_t)form->rank;
        number = mempcpy(number, form->sizes, form->rank * sizeof *number);
    }
    for (size_t i = 0; i < length; i++)
        run->hash = (run->hash ^ (uint64_t)run->forms[i]) * 0x100000001b3;
    run->hash = run->hash << 1 | 1;
}

// Kintune is on the stack here, so a failure must not jump. It fails the call instead.
static void *allocate_output(void *context, int number, int type, int rank, const int64_t *shape) {
    (void)type;
    Run *run = context;
    const OrtApi *api = run->part->provider->host->api;
    OrtValue *output = NULL;
    void *data = NULL;
    OrtStatus *status =
        api->KernelContext_GetOutput(run->node, (size_t)number, shape, (size_t)rank, &output);
    if (!status && output)
        status = api->GetTensorMutableData(output, &data);
    if (status)
        api->ReleaseStatus(status);
    return data;
}

static bool was_refused(Part *part, uint64_t hash) {
    bool was = !part->session || (part->refusals >= REMEMBERED && !part->accepted);
    for (int i = 0; !was && i < REMEMBERED; i++)
        was = part->refused[i] == hash;
    return was;
}

static void release_error(const OrtApi *api, void *error) {
    (void)api;
    kintune_error_free(error);
}

// The first run shows whether the session has the file's weights, which the part was opened with.
static void settle_weights(Job *job, void *context) {
    const Run *run = context;
    Part *part = run->part;
    const Pieces *pieces = &part->pieces;
    Weights weights = pieces_weights(job, pieces, run->node);
    job_defer(job, bytes_release, &part->model);
    if (!part->model.at || !serialize_has_weights(job, &pieces->frame, weights, &part->model)) {
        serialize_model(job, &pieces->frame, weights, &pieces->inputs, &part->model);
        open_session(part);
    }
    part->has_settled_weights = true;
}

static void compute(Job *job, void *context) {
    Run *run = context;
    Part *part = run->part;
    if (!part->has_settled_weights) {
        pthread_mutex_lock(&part->lock);
        OrtStatus *failure =
            part->has_settled_weights ? NULL : job_run(job->host, settle_weights, run);
        pthread_mutex_unlock(&part->lock);
        job_check(job, failure);
    }
    gather_inputs(job, run);
    if (was_refused(part, run->hash)) {
        reserve_run(job, part->provider, &part->reserve, run->node);
        return;
    }
    kintune_error *error =
        kintune_session_call(part->session, run->forms, run->data, allocate_output, run);
    if (!error) {
        part->accepted = run->hash;
        return;
    }
    job_defer(job, release_error, error);
    // If the inputs are at fault this fails too, in the words that ONNX Runtime's users know.
    reserve_run(job, part->provider, &part->reserve, run->node);
    if (run->hash == part->accepted) // the shapes were not the cause
        return;
    size_t earlier = part->refusals++;
    part->refused[earlier % REMEMBERED] = run->hash;
    if (!earlier)
        warn_of_refusal(part, " for some shapes", kintune_error_message(error));
}

static OrtStatus *on_compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *node) {
    (void)state;
    Run run = {(Part *)info, node};
    return job_run(run.part->provider->host, compute, &run);
}

static OrtStatus *on_create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context,
                                  void **state) {
    (void)context;
    *state = info;
    return NULL;
}

static void on_release_state(OrtNodeComputeInfo *info, void *state) {
    (void)info, (void)state;
}

// Creating ---------------------------------------------------------------------------------------

static void hear(void *context, const kintune_report *event) {
    const Provider *provider = ((const Part *)context)->provider;
    const char *kind = kintune_report_string(kintune_report_get(event, "kind"));
    if (strcmp(kind, "progress") != 0)
        host_log(provider->host, provider->logger,
                 strcmp(kind, "compile") == 0 ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_INFO,
                 "%s", kintune_report_string(kintune_report_get(event, "text")));
}

// One without a name goes by its place, as in x.0.
static const char *dimension_name(Job *job, const char *input, const Form *form, size_t axis) {
    if (*form->names[axis] && strcmp(form->names[axis], "?") != 0)
        return form->names[axis];
    size_t size = strlen(input) + 32;
    char *name = job_alloc(job, size, 1);
    snprintf(name, size, "%s.%zu", input, axis);
    return name;
}

static void choose_options(Job *job, Part *part, Values inputs) {
    Form *forms = job_array(job, Form, inputs.count);
    size_t most = 0, count = 0;
    const Names *names = &part->pieces.variables.names;
    for (size_t i = 0; i < inputs.count; i++) {
        forms[i] = value_form(job, inputs.at[i]);
        most += forms[i].rank;
    }
    const char **dimensions = job_array(job, const char *, most);
    for (size_t i = 0; i < inputs.count; i++)
        for (size_t axis = 0; axis < forms[i].rank; axis++)
            if (forms[i].sizes[axis] < 0)
                dimensions[count++] = dimension_name(job, names->at[i], &forms[i], axis);
    part->options = kintune_options_create();
    kintune_options_listen(part->options, hear, part);
    provider_apply_settings(job, part->provider, dimensions, count, part->options);
}

void part_create(Job *job, const Provider *provider, const OrtGraph *graph, const OrtNode *fused,
                 OrtNodeComputeInfo **info) {
    Part *part = job_need(job, calloc(1, sizeof *part));
    *part = (Part){{OLDEST_HOST, on_create_state, on_compute, on_release_state},
                   provider,
                   .reserve = {&part->pieces, PTHREAD_MUTEX_INITIALIZER},
                   .lock = PTHREAD_MUTEX_INITIALIZER};
    *info = &part->base;

    Pieces *pieces = &part->pieces;
    Shown shown = pieces_init(job, pieces, graph, fused, &provider->inputs);
    choose_options(job, part, shown.variables);
    serialize_model(job, &pieces->frame, shown.weights, &pieces->inputs, &part->model);
    open_session(part);
}

void part_destroy(OrtNodeComputeInfo *info) {
    Part *part = (Part *)info;
    if (!part)
        return;
    kintune_session_close(part->session);
    kintune_options_free(part->options);
    reserve_free(part->provider->host, &part->reserve);
    pieces_free(&part->pieces);
    free(part->model.at);
    free(part);
}
