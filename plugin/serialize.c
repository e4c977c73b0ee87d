#include "serialize.h"

// No operator takes its shape or its meaning from a larger constant, so a survey needs none.
enum { LARGEST_PARAMETER = 1 << 16 };

// The numbers of the fields of ONNX's messages.
enum { MODEL_IR_VERSION = 1, MODEL_GRAPH = 7, MODEL_OPSET = 8 };
enum { OPSET_DOMAIN = 1, OPSET_VERSION = 2 };
enum { GRAPH_NODE = 1, GRAPH_NAME = 2, GRAPH_INITIALIZER = 5 };
enum { GRAPH_INPUT = 11, GRAPH_OUTPUT = 12, GRAPH_ANNOTATION = 13 };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OPERATOR, NODE_ATTRIBUTE, NODE_DOMAIN = 7 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_KIND = 20 };
enum { TENSOR_SIZE = 1, TENSOR_ELEMENT = 2, TENSOR_NAME = 8, TENSOR_DATA = 9 };
enum { VALUE_NAME = 1, VALUE_TYPE = 2, TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2 };
enum { SHAPE_DIMENSION = 1, DIMENSION_SIZE = 1, DIMENSION_NAME = 2 };

// The kinds of attribute. The field that holds each has the next number.
enum { FLOAT = 1, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS };

enum { WIRE_NUMBER = 0, WIRE_BYTES = 2, WIRE_FLOAT = 5 };
enum { LENGTH_BYTES = 5 }; // a length is padded to the most, so that it can be filled in later

typedef struct {
    Job *job;
    Bytes *bytes;
    bool has_lost;        // something that cannot be read from the graph
    bool omits_subgraphs; // for want of room
} Writer;

void bytes_release(const OrtApi *api, void *bytes) {
    (void)api;
    free(((Bytes *)bytes)->at);
    *(Bytes *)bytes = (Bytes){0};
}

// Protocol buffers -------------------------------------------------------------------------------

static void put_raw(Writer *writer, const void *data, size_t size) {
    Bytes *bytes = writer->bytes;
    if (size > INT32_MAX - bytes->size)
        job_fail(writer->job, ORT_FAIL, "Kintune's part of the model is larger than 2 GiB");
    if (bytes->size + size > bytes->capacity) {
        bytes->capacity = 2 * (bytes->size + size);
        bytes->at = job_need(writer->job, realloc(bytes->at, bytes->capacity));
    }
    if (size)
        memcpy(bytes->at + bytes->size, data, size);
    bytes->size += size;
}

static void put_varint(Writer *writer, uint64_t number) {
    uint8_t digits[10];
    size_t count = 0;
    for (; number >= 0x80; number >>= 7)
        digits[count++] = (uint8_t)(number | 0x80);
    digits[count++] = (uint8_t)number;
    put_raw(writer, digits, count);
}

static void put_key(Writer *writer, int field, int wire) {
    put_varint(writer, (uint64_t)(field << 3 | wire));
}

static void put_number(Writer *writer, int field, int64_t number) {
    put_key(writer, field, WIRE_NUMBER);
    put_varint(writer, (uint64_t)number);
}

static void put_bytes(Writer *writer, int field, const void *data, size_t size) {
    put_key(writer, field, WIRE_BYTES);
    put_varint(writer, size);
    put_raw(writer, data, size);
}

static void put_string(Writer *writer, int field, const char *text) {
    put_bytes(writer, field, text, strlen(text));
}

// Starts a message inside the present one, and returns what `end` needs.
static size_t begin(Writer *writer, int field) {
    put_key(writer, field, WIRE_BYTES);
    put_raw(writer, (char[LENGTH_BYTES]){0}, LENGTH_BYTES);
    return writer->bytes->size;
}

static void end(Writer *writer, size_t start) {
    size_t length = writer->bytes->size - start;
    uint8_t *digits = (uint8_t *)writer->bytes->at + start - LENGTH_BYTES;
    for (int i = 0; i < LENGTH_BYTES; i++)
        digits[i] = (uint8_t)((length >> 7 * i & 0x7f) | (i < LENGTH_BYTES - 1 ? 0x80 : 0));
}

// Values -----------------------------------------------------------------------------------------

static void put_shape(Writer *writer, const Form *form) {
    size_t shape = begin(writer, TYPE_SHAPE);
    for (size_t axis = 0; axis < form->rank; axis++) {
        size_t dimension = begin(writer, SHAPE_DIMENSION);
        if (form->sizes[axis] >= 0)
            put_number(writer, DIMENSION_SIZE, form->sizes[axis]);
        else if (*form->names[axis])
            put_string(writer, DIMENSION_NAME, form->names[axis]);
        end(writer, dimension);
    }
    end(writer, shape);
}

static void put_declaration(Writer *writer, int field, const OrtValueInfo *value, bool with_shape) {
    size_t declaration = begin(writer, field);
    put_string(writer, VALUE_NAME, value_name(writer->job, value));
    Form form = value_form(writer->job, value);
    if (form.element) {
        size_t type = begin(writer, VALUE_TYPE), tensor = begin(writer, TYPE_TENSOR);
        put_number(writer, TYPE_ELEMENT, form.element);
        if (with_shape && form.has_shape)
            put_shape(writer, &form);
        end(writer, tensor);
        end(writer, type);
    }
    end(writer, declaration);
}

static void put_declarations(Writer *writer, int field, Values values, bool with_shapes) {
    for (size_t i = 0; i < values.count; i++)
        if (values.at[i])
            put_declaration(writer, field, values.at[i], with_shapes);
}

static void put_tensor(Writer *writer, int field, const char *name, const OrtValue *tensor) {
    Form form = tensor ? tensor_form(writer->job, tensor) : (Form){0};
    if (!form.element || form.element == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
        writer->has_lost = true;
        return;
    }
    const void *data;
    size_t size, start = begin(writer, field);
    ORT(writer->job, GetTensorData, tensor, &data);
    ORT(writer->job, GetTensorSizeInBytes, tensor, &size);
    for (size_t axis = 0; axis < form.rank; axis++)
        put_number(writer, TENSOR_SIZE, form.sizes[axis]);
    put_number(writer, TENSOR_ELEMENT, form.element);
    put_string(writer, TENSOR_NAME, name);
    put_bytes(writer, TENSOR_DATA, data, size);
    end(writer, start);
}

static void put_initializer(Writer *writer, const OrtValueInfo *value) {
    put_tensor(writer, GRAPH_INITIALIZER, value_name(writer->job, value),
               value_tensor(writer->job, value));
}

// Nodes ------------------------------------------------------------------------------------------

static void release_value(const OrtApi *api, void *value) {
    api->ReleaseValue(value);
}

static void put_tensor_attribute(Writer *writer, const OrtOpAttr *attribute) {
    OrtValue *tensor = NULL;
    if (ORT_TRY(writer->job, OpAttr_GetTensorAttributeAsOrtValue, attribute, &tensor) && tensor)
        job_defer(writer->job, release_value, tensor);
    put_tensor(writer, TENSOR + 1, "", tensor);
}

static void put_plain_attribute(Writer *writer, const OrtOpAttr *attribute, OrtOpAttrType type,
                                int kind) {
    size_t size = 0;
    ORT_TRY(writer->job, ReadOpAttr, attribute, type, NULL, 0, &size); // it fails, with the size
    void *data = job_alloc(writer->job, size + 1, 1);
    if (size)
        ORT(writer->job, ReadOpAttr, attribute, type, data, size, &size);
    if (kind == STRING)
        put_bytes(writer, kind + 1, data, size);
    for (size_t i = 0; kind == STRINGS && i < size; i += strlen((char *)data + i) + 1)
        put_string(writer, kind + 1, (char *)data + i);
    for (size_t i = 0; (kind == INT || kind == INTS) && i < size / sizeof(int64_t); i++)
        put_number(writer, kind + 1, ((int64_t *)data)[i]);
    for (size_t i = 0; (kind == FLOAT || kind == FLOATS) && i < size / sizeof(float); i++) {
        put_key(writer, kind + 1, WIRE_FLOAT);
        put_raw(writer, (float *)data + i, sizeof(float));
    }
}

static int kind_of(OrtOpAttrType type) {
    switch (type) {
    case ORT_OP_ATTR_FLOAT: return FLOAT;
    case ORT_OP_ATTR_INT: return INT;
    case ORT_OP_ATTR_STRING: return STRING;
    case ORT_OP_ATTR_TENSOR: return TENSOR;
    case ORT_OP_ATTR_GRAPH: return GRAPH;
    case ORT_OP_ATTR_FLOATS: return FLOATS;
    case ORT_OP_ATTR_INTS: return INTS;
    case ORT_OP_ATTR_STRINGS: return STRINGS;
    default: return 0;
    }
}

static void put_nodes(Writer *writer, Nodes nodes);

static void put_subgraph(Writer *writer, const OrtGraph *graph, const char *name) {
    Job *job = writer->job;
    size_t start = begin(writer, GRAPH + 1);
    put_string(writer, GRAPH_NAME, name);
    put_nodes(writer, graph_nodes(job, graph));
    Values initializers = graph_own_initializers(job, graph);
    for (size_t i = 0; i < initializers.count; i++)
        put_initializer(writer, initializers.at[i]);
    put_declarations(writer, GRAPH_INPUT, graph_inputs(job, graph), true);
    put_declarations(writer, GRAPH_OUTPUT, graph_outputs(job, graph), true);
    end(writer, start);
}

static const OrtGraph *subgraph_named(Job *job, const OrtNode *node, const char *name) {
    size_t count;
    ORT(job, Node_GetNumSubgraphs, node, &count);
    const OrtGraph **graphs = job_array(job, const OrtGraph *, count);
    const char **names = job_array(job, const char *, count);
    ORT(job, Node_GetSubgraphs, node, graphs, count, names);
    for (size_t i = 0; i < count; i++)
        if (strcmp(names[i], name) == 0)
            return graphs[i];
    job_fail(job, ORT_FAIL, "ONNX Runtime gives no sub-graph for the attribute '%s'", name);
}

typedef struct {
    const char *name;
    const OrtOpAttr *value;
} Attribute;

static void put_attribute(Writer *writer, const OrtNode *node, Attribute attribute) {
    OrtOpAttrType type;
    int kind = ORT_TRY(writer->job, OpAttr_GetType, attribute.value, &type) ? kind_of(type) : 0;
    size_t start = begin(writer, NODE_ATTRIBUTE);
    put_string(writer, ATTRIBUTE_NAME, attribute.name);
    put_number(writer, ATTRIBUTE_KIND, kind);
    if (!kind || (kind == GRAPH && writer->omits_subgraphs))
        writer->has_lost = true;
    else if (kind == TENSOR)
        put_tensor_attribute(writer, attribute.value);
    else if (kind == GRAPH)
        put_subgraph(writer, subgraph_named(writer->job, node, attribute.name), attribute.name);
    else
        put_plain_attribute(writer, attribute.value, type, kind);
    end(writer, start);
}

static int compare_attributes(const void *a, const void *b) {
    return strcmp(((const Attribute *)a)->name, ((const Attribute *)b)->name);
}

static void put_attributes(Writer *writer, const OrtNode *node) {
    Job *job = writer->job;
    size_t count;
    ORT(job, Node_GetNumAttributes, node, &count);
    const OrtOpAttr **values = job_array(job, const OrtOpAttr *, count);
    ORT(job, Node_GetAttributes, node, values, count);
    Attribute *attributes = job_array(job, Attribute, count);
    for (size_t i = 0; i < count; i++) {
        attributes[i].value = values[i];
        ORT(job, OpAttr_GetName, values[i], &attributes[i].name);
    }
    qsort(attributes, count, sizeof *attributes, compare_attributes); // they come from a hash table
    for (size_t i = 0; i < count; i++)
        put_attribute(writer, node, attributes[i]);
}

static void put_names(Writer *writer, int field, Values values) {
    for (size_t i = 0; i < values.count; i++)
        put_string(writer, field, value_name(writer->job, values.at[i]));
}

static void put_node(Writer *writer, const OrtNode *node) {
    const char *name, *operator_name, *domain;
    ORT(writer->job, Node_GetName, node, &name);
    ORT(writer->job, Node_GetOperatorType, node, &operator_name);
    ORT(writer->job, Node_GetDomain, node, &domain);
    size_t start = begin(writer, GRAPH_NODE);
    put_names(writer, NODE_INPUT, node_inputs(writer->job, node));
    put_names(writer, NODE_OUTPUT, node_outputs(writer->job, node));
    put_string(writer, NODE_NAME, name);
    put_string(writer, NODE_OPERATOR, operator_name);
    put_string(writer, NODE_DOMAIN, domain);
    put_attributes(writer, node);
    end(writer, start);
}

static void put_nodes(Writer *writer, Nodes nodes) {
    for (size_t i = 0; i < nodes.count; i++)
        put_node(writer, nodes.at[i]);
}

// Models -----------------------------------------------------------------------------------------

typedef struct {
    const char *domain;
    int64_t version;
} Opset;

static int compare_opsets(const void *a, const void *b) {
    return strcmp(((const Opset *)a)->domain, ((const Opset *)b)->domain);
}

// Returns the start of the graph.
static size_t begin_model(Writer *writer, const OrtGraph *graph) {
    enum { FREES_INITIALIZERS = 4 }; // before this version they had to be inputs too
    Job *job = writer->job;
    int64_t version;
    size_t count;
    ORT(job, Graph_GetOnnxIRVersion, graph, &version);
    put_number(writer, MODEL_IR_VERSION,
               version < FREES_INITIALIZERS ? FREES_INITIALIZERS : version);

    ORT(job, Graph_GetNumOperatorSets, graph, &count);
    const char **domains = job_array(job, const char *, count);
    int64_t *versions = job_array(job, int64_t, count);
    ORT(job, Graph_GetOperatorSets, graph, domains, versions, count);
    Opset *opsets = job_array(job, Opset, count);
    for (size_t i = 0; i < count; i++)
        opsets[i] = (Opset){domains[i], versions[i]};
    qsort(opsets, count, sizeof *opsets, compare_opsets);
    for (size_t i = 0; i < count; i++) {
        size_t opset = begin(writer, MODEL_OPSET);
        put_string(writer, OPSET_DOMAIN, opsets[i].domain);
        put_number(writer, OPSET_VERSION, opsets[i].version);
        end(writer, opset);
    }
    size_t start = begin(writer, MODEL_GRAPH);
    put_string(writer, GRAPH_NAME, "part");
    return start;
}

void serialize_outline(Job *job, const OrtGraph *graph, Bytes *bytes, bool *is_lost) {
    Writer writer = {job, bytes};
    size_t start = begin_model(&writer, graph);
    Nodes nodes = graph_nodes(job, graph);
    for (size_t i = 0; i < nodes.count; i++) {
        writer.has_lost = false;
        writer.omits_subgraphs =
            (double)bytes->size + node_inner_bytes(job, nodes.at[i]) > MOST_WEIGHT_BYTES;
        put_node(&writer, nodes.at[i]);
        put_declarations(&writer, GRAPH_ANNOTATION, node_outputs(job, nodes.at[i]), true);
        is_lost[i] = writer.has_lost;
    }
    put_declarations(&writer, GRAPH_INPUT, graph_inputs(job, graph), true);
    Values constants = nodes_constants(job, nodes);
    for (size_t i = 0; i < constants.count; i++) {
        Form form = value_form(job, constants.at[i]);
        put_declaration(&writer, GRAPH_ANNOTATION, constants.at[i], true);
        if (form_bytes(&form) <= LARGEST_PARAMETER)
            put_initializer(&writer, constants.at[i]);
    }
    end(&writer, start);
}

static void check_complete(const Writer *writer) {
    if (writer->has_lost)
        job_fail(writer->job, ORT_FAIL,
                 "ONNX Runtime does not give Kintune all the constants of its nodes");
}

void serialize_frame(Job *job, const OrtGraph *graph, Values constants, Values outputs,
                     Bytes *frame) {
    Writer writer = {job, frame};
    frame->graph_start = begin_model(&writer, graph);
    put_nodes(&writer, graph_nodes(job, graph));
    for (size_t i = 0; i < constants.count; i++)
        put_initializer(&writer, constants.at[i]);
    put_declarations(&writer, GRAPH_OUTPUT, outputs, false);
    check_complete(&writer);
}

void serialize_inputs(Job *job, Values inputs, const Names *shaped, Bytes *bytes) {
    Writer writer = {job, bytes};
    for (size_t i = 0; i < inputs.count; i++)
        put_declaration(&writer, GRAPH_INPUT, inputs.at[i],
                        !shaped || names_have(shaped, value_name(job, inputs.at[i])));
}

void serialize_model(Job *job, const Bytes *frame, Weights weights, const Bytes *inputs,
                     Bytes *model) {
    Writer writer = {job, model};
    model->size = 0;
    put_raw(&writer, frame->at, frame->size);
    for (size_t i = 0; i < weights.names->count; i++)
        put_tensor(&writer, GRAPH_INITIALIZER, weights.names->at[i], weights.tensors[i]);
    put_raw(&writer, inputs->at, inputs->size);
    end(&writer, frame->graph_start);
    check_complete(&writer);
}

// One weight at a time, so as not to hold all of them once more.
bool serialize_has_weights(Job *job, const Bytes *frame, Weights weights, const Bytes *model) {
    Bytes *weight = job_array(job, Bytes, 1);
    job_defer(job, bytes_release, weight);
    for (size_t i = 0, at = frame->size; i < weights.names->count; i++, at += weight->size) {
        weight->size = 0;
        put_tensor(&(Writer){job, weight}, GRAPH_INITIALIZER, weights.names->at[i],
                   weights.tensors[i]);
        if (!weight->size || weight->size > model->size - at ||
            memcmp(weight->at, model->at + at, weight->size) != 0)
            return false;
    }
    return true;
}
