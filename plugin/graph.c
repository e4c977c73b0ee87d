#include "graph.h"

// ONNX Runtime has two functions for each list: one counts it, and one fills it.
#define READER(List, name, Owner, owner, count_them, get_them)                                     \
    List name(Job *job, const Owner *owner) {                                                      \
        List list = {0};                                                                           \
        ORT(job, count_them, owner, &list.count);                                                  \
        list.at = job_alloc(job, list.count, sizeof(void *));                                      \
        ORT(job, get_them, owner, list.at, list.count);                                            \
        return list;                                                                               \
    }

READER(Nodes, graph_nodes, OrtGraph, graph, Graph_GetNumNodes, Graph_GetNodes)
READER(Values, graph_inputs, OrtGraph, graph, Graph_GetNumInputs, Graph_GetInputs)
READER(Values, graph_outputs, OrtGraph, graph, Graph_GetNumOutputs, Graph_GetOutputs)
READER(Values, node_inputs, OrtNode, node, Node_GetNumInputs, Node_GetInputs)
READER(Values, node_captures, OrtNode, node, Node_GetNumImplicitInputs, Node_GetImplicitInputs)
READER(Values, node_outputs, OrtNode, node, Node_GetNumOutputs, Node_GetOutputs)

Values graph_own_initializers(Job *job, const OrtGraph *graph) {
    Values all = {0};
    ORT(job, Graph_GetNumInitializers, graph, &all.count);
    all.at = job_array(job, const OrtValueInfo *, all.count);
    ORT(job, Graph_GetInitializers, graph, all.at, all.count);
    Values own = {all.at};
    for (size_t i = 0; i < all.count; i++) {
        bool is_outer;
        ORT(job, ValueInfo_IsFromOuterScope, all.at[i], &is_outer);
        if (!is_outer)
            own.at[own.count++] = all.at[i];
    }
    return own;
}

double node_inner_bytes(Job *job, const OrtNode *node) {
    size_t count;
    ORT(job, Node_GetNumSubgraphs, node, &count);
    if (!count)
        return 0;
    const OrtGraph **graphs = job_array(job, const OrtGraph *, count);
    ORT(job, Node_GetSubgraphs, node, graphs, count, NULL);
    double bytes = 0;
    for (const OrtGraph **graph = graphs; graph < graphs + count; graph++) {
        Values own = graph_own_initializers(job, *graph);
        for (size_t i = 0; i < own.count; i++) {
            Form form = value_form(job, own.at[i]);
            bytes += form_bytes(&form);
        }
        Nodes nodes = graph_nodes(job, *graph);
        for (size_t i = 0; i < nodes.count; i++)
            bytes += node_inner_bytes(job, nodes.at[i]);
    }
    return bytes;
}

const char *value_name(Job *job, const OrtValueInfo *value) {
    const char *name = "";
    if (value)
        ORT(job, GetValueInfoName, value, &name);
    return name;
}

bool value_is_constant(Job *job, const OrtValueInfo *value) {
    bool is_constant = false;
    if (value)
        ORT(job, ValueInfo_IsConstantInitializer, value, &is_constant);
    return is_constant;
}

const OrtValue *value_tensor(Job *job, const OrtValueInfo *constant) {
    const OrtValue *tensor = NULL;
    ORT_TRY(job, ValueInfo_GetInitializerValue, constant, &tensor);
    return tensor;
}

void names_copy(Job *job, Values values, Names *names) {
    names->at = job_need(job, calloc(values.count + 1, sizeof *names->at));
    for (; names->count < values.count; names->count++)
        names->at[names->count] = job_need(job, strdup(value_name(job, values.at[names->count])));
}

bool names_have(const Names *names, const char *name) {
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->at[i], name) == 0)
            return true;
    return false;
}

void names_free(Names *names) {
    for (size_t i = 0; i < names->count; i++)
        free(names->at[i]);
    free(names->at);
    *names = (Names){0};
}

typedef struct {
    const char *name;
    const OrtValueInfo *value;
} Named;

static int compare_names(const void *a, const void *b) {
    return strcmp(((const Named *)a)->name, ((const Named *)b)->name);
}

Values nodes_constants(Job *job, Nodes nodes) {
    Values *reads = job_array(job, Values, 2 * nodes.count);
    size_t most = 0, count = 0;
    for (size_t i = 0; i < nodes.count; i++) {
        reads[2 * i] = node_inputs(job, nodes.at[i]);
        reads[2 * i + 1] = node_captures(job, nodes.at[i]);
        most += reads[2 * i].count + reads[2 * i + 1].count;
    }
    Named *found = job_array(job, Named, most);
    for (const Values *list = reads; list < reads + 2 * nodes.count; list++)
        for (size_t i = 0; i < list->count; i++)
            if (value_is_constant(job, list->at[i]))
                found[count++] = (Named){value_name(job, list->at[i]), list->at[i]};
    qsort(found, count, sizeof *found, compare_names);
    Values constants = {job_array(job, const OrtValueInfo *, count)};
    for (size_t i = 0; i < count; i++)
        if (i == 0 || compare_names(&found[i - 1], &found[i]) != 0)
            constants.at[constants.count++] = found[i].value;
    return constants;
}

// Version 1.23 cannot tell a scalar from a tensor of unknown rank.
static bool has_no_axes(Job *job, const OrtTensorTypeAndShapeInfo *info) {
#if ORT_API_VERSION >= 24
    return job->host->version >= 24 && job->host->api->TensorTypeAndShape_HasShape(info);
#else
    (void)job, (void)info;
    return false;
#endif
}

static Form read_form(Job *job, const OrtTensorTypeAndShapeInfo *info) {
    Form form = {0};
    ORT(job, GetTensorElementType, info, &form.element);
    ORT(job, GetDimensionsCount, info, &form.rank);
    form.sizes = job_array(job, int64_t, form.rank);
    ORT(job, GetDimensions, info, form.sizes, form.rank);
    return form;
}

Form value_form(Job *job, const OrtValueInfo *value) {
    const OrtTypeInfo *type = NULL;
    const OrtTensorTypeAndShapeInfo *info = NULL;
    enum ONNXType kind = ONNX_TYPE_UNKNOWN;
    if (value && ORT_TRY(job, GetValueInfoTypeInfo, value, &type) && type)
        ORT(job, GetOnnxTypeFromTypeInfo, type, &kind);
    if (kind != ONNX_TYPE_TENSOR)
        return (Form){0};
    ORT(job, CastTypeInfoToTensorInfo, type, &info);
    Form form = read_form(job, info);
    form.has_shape = form.rank || has_no_axes(job, info);
    form.names = job_array(job, const char *, form.rank);
    ORT(job, GetSymbolicDimensions, info, form.names, form.rank);
    for (size_t axis = 0; axis < form.rank; axis++)
        form.names[axis] = form.names[axis] ? form.names[axis] : "";
    return form;
}

static void release_info(const OrtApi *api, void *info) {
    api->ReleaseTensorTypeAndShapeInfo(info);
}

Form tensor_form(Job *job, const OrtValue *tensor) {
    OrtTensorTypeAndShapeInfo *info;
    ORT(job, GetTensorTypeAndShape, tensor, &info);
    job_defer(job, release_info, info);
    Form form = read_form(job, info);
    form.has_shape = true;
    return form;
}

size_t element_bytes(ONNXTensorElementDataType element) {
    switch (element) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return 1;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16: return 2;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return 4;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64:
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE: return 8;
    default: return 0;
    }
}

double form_bytes(const Form *form) {
    double bytes = element_bytes(form->element) ? (double)element_bytes(form->element) : 1;
    for (size_t axis = 0; axis < form->rank; axis++)
        bytes *= (double)form->sizes[axis];
    return bytes;
}
