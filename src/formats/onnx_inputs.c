// The model's declared inputs, and the sizes and values that the user's options give them.
#include "formats/onnx_importer.h"

#include <inttypes.h>
#include <string.h>

static const Onnx__TensorType *tensor_type(const Onnx__Declaration *declaration) {
    return declaration->type ? declaration->type->tensor : NULL;
}

static OnnxPort describe_port(Arena *arena, const Onnx__Declaration *declaration) {
    OnnxPort port = {.name = arena_string(arena, declaration->name), .rank = -1};
    const Onnx__TensorType *type = tensor_type(declaration);
    if (!type || !type_is_known(type->element) || (type->shape && type->shape->n_dims > MAX_RANK))
        return port;
    port.type = type->element;
    port.rank = type->shape ? (int)type->shape->n_dims : -1;
    for (int i = 0; i < port.rank; i++) {
        const Onnx__Dimension *dimension = type->shape->dims[i];
        bool is_fixed = dimension->has_value && dimension->value >= 0;
        port.shape[i] = is_fixed ? dimension->value : -1;
        if (!is_fixed && *dimension->name && strcmp(dimension->name, "?") != 0)
            port.dimensions[i] = arena_string(arena, dimension->name);
    }
    return port;
}

static Map initializers_by_name(Arena *arena, const Onnx__Graph *graph) {
    Map initializers = {.arena = arena};
    for (size_t i = 0; i < graph->n_initializers; i++)
        map_put_named(&initializers, graph->initializers[i]->name, graph->initializers[i]);
    return initializers;
}

OnnxInterface describe_interface(Arena *arena, const Onnx__Model *model) {
    const Onnx__Graph *graph = model->graph;
    OnnxInterface interface = {.opset = opset_of((Opsets){model->opsets, model->n_opsets}, ""),
                               .node_count = (int)graph->n_nodes};
    Map initializers = initializers_by_name(arena, graph);
    for (size_t i = 0; i < graph->n_inputs; i++)
        if (!map_get_named(&initializers, graph->inputs[i]->name))
            list_push(arena, &interface.inputs, describe_port(arena, graph->inputs[i]));
    for (size_t i = 0; i < graph->n_outputs; i++)
        list_push(arena, &interface.outputs, describe_port(arena, graph->outputs[i]));
    return interface;
}

// The inputs while their sizes are being settled.
typedef struct {
    Importer *importer;
    OnnxInterface declared;
    Map sizes; // of named dimensions: an int64_t each
} Sizing;

static void note(const Importer *importer, const char *message) {
    if (importer->options->note)
        importer->options->note(importer->options->note_context, message);
}

static const char *shape_text(Arena *arena, const int64_t *shape, int rank,
                              const char *const *names) {
    Text text = {.arena = arena};
    text_add(&text, "[");
    for (int i = 0; i < rank; i++) {
        text_add(&text, i ? ", " : "");
        if (names && shape[i] < 0)
            text_add(&text, names[i] ? names[i] : "?");
        else
            text_format(&text, "%" PRId64, shape[i]);
    }
    text_add(&text, "]");
    return text_string(&text);
}

static const char *port_text(Arena *arena, const OnnxPort *port) {
    if (port->rank < 0)
        return arena_format(arena, "'%s'", port->name);
    return arena_format(arena, "'%s' %s", port->name,
                        shape_text(arena, port->shape, port->rank, port->dimensions));
}

static bool fail_unknown(const Sizing *sizing, const char *kind, const char *name) {
    Text inputs = {.arena = sizing->importer->scratch};
    list_each (port, sizing->declared.inputs)
        text_format(&inputs, "%s%s", inputs.size ? ", " : "", port_text(inputs.arena, port));
    return fail(sizing->importer->error, "the model has no %s '%s'; its inputs are: %s", kind, name,
                inputs.size ? text_string(&inputs) : "none");
}

static OnnxPort *find_input(const Sizing *sizing, const char *name) {
    list_each (port, sizing->declared.inputs)
        if (strcmp(port->name, name) == 0)
            return port;
    return NULL;
}

// Gives a size to the dimensions of this name that are still free, and says whether there were any.
static bool fill_dimension(Sizing *sizing, const char *name, int64_t size) {
    bool is_found = false;
    list_each (port, sizing->declared.inputs) {
        for (int i = 0; i < port->rank; i++) {
            if (port->shape[i] < 0 && port->dimensions[i] &&
                strcmp(port->dimensions[i], name) == 0) {
                port->shape[i] = size;
                is_found = true;
            }
        }
    }
    return is_found;
}

static bool fix_dimension(Sizing *sizing, const FixedDimension *fixed) {
    Error *error = sizing->importer->error;
    if (fixed->value < 0)
        return fail(error, "the dimension '%s' cannot be negative", fixed->name);
    const int64_t *earlier = map_get_named(&sizing->sizes, fixed->name);
    if (earlier)
        return *earlier == fixed->value ||
               fail(error, "the dimension '%s' is given two sizes", fixed->name);
    map_put_named(&sizing->sizes, fixed->name, &fixed->value);
    return fill_dimension(sizing, fixed->name, fixed->value) ||
           fail_unknown(sizing, "free dimension", fixed->name);
}

// Inputs may differ in a dimension of one name, as runtimes allow: exporters reuse names freely.
static bool fix_shape(Sizing *sizing, OnnxPort *port, const int64_t *shape, int rank) {
    Arena *scratch = sizing->importer->scratch;
    bool fits = port->rank < 0 || port->rank == rank;
    for (int i = 0; fits && i < rank; i++)
        fits =
            shape[i] >= 0 && (port->rank < 0 || port->shape[i] < 0 || port->shape[i] == shape[i]);
    if (!fits)
        return fail(sizing->importer->error, "the shape %s does not fit the input %s",
                    shape_text(scratch, shape, rank, NULL), port_text(scratch, port));
    port->rank = rank;
    memcpy(port->shape, shape, sizeof *shape * (size_t)rank);
    return true;
}

static bool apply_options(Sizing *sizing) {
    const OnnxOptions *options = sizing->importer->options;
    list_each (fixed, options->dimensions)
        if (!fix_dimension(sizing, fixed))
            return false;
    list_each (fixed, options->shapes) {
        OnnxPort *port = find_input(sizing, fixed->input);
        if (!port)
            return fail_unknown(sizing, "input", fixed->input);
        if (!fix_shape(sizing, port, fixed->shape, fixed->rank))
            return false;
    }
    list_each (constant, options->constants) {
        OnnxPort *port = find_input(sizing, constant->name);
        if (port && !fix_shape(sizing, port, constant->shape, constant->rank))
            return false;
    }
    list_each (port, sizing->declared.inputs)
        for (int i = 0; i < port->rank; i++)
            if (port->dimensions[i] && port->shape[i] >= 0)
                fill_dimension(sizing, port->dimensions[i], port->shape[i]);
    return true;
}

static void list_free_dimensions(const OnnxPort *port, Map *listed, Text *text) {
    if (port->rank < 0)
        text_format(text, "\n  the input '%s' has no declared shape: give it with --shape %s:SIZES",
                    port->name, port->name);
    for (int i = 1; i < port->rank; i++) {
        const char *name = port->dimensions[i];
        if (port->shape[i] >= 0 || (name && map_get_named(listed, name)))
            continue;
        if (!name) {
            text_format(text, "\n  dimension %d of the input %s: fix it with --shape %s:SIZES", i,
                        port_text(text->arena, port), port->name);
            continue;
        }
        map_put_named(listed, name, port);
        text_format(text, "\n  '%s' of the input %s: fix it with --dim %s=SIZE", name,
                    port_text(text->arena, port), name);
    }
}

static bool settle_free_dimensions(Sizing *sizing) {
    Arena *scratch = sizing->importer->scratch;
    Text text = {.arena = scratch};
    Map listed = {.arena = scratch};
    list_each (port, sizing->declared.inputs)
        list_free_dimensions(port, &listed, &text);
    if (text.size)
        return fail(sizing->importer->error, "the model has free dimensions:%s",
                    text_string(&text));
    list_each (port, sizing->declared.inputs) {
        if (port->rank == 0 || port->shape[0] >= 0)
            continue;
        const char *name = port->dimensions[0];
        note(sizing->importer,
             name
                 ? arena_format(
                       scratch,
                       "the batch dimension '%s' is taken as 1; change it with --dim %s=SIZE", name,
                       name)
                 : arena_format(
                       scratch,
                       "the batch dimension of '%s' is taken as 1; change it with --shape %s:SIZES",
                       port->name, port->name));
        if (name)
            fill_dimension(sizing, name, 1);
        port->shape[0] = 1;
    }
    return true;
}

static bool check_type(Importer *importer, const Onnx__Declaration *input) {
    const Onnx__TensorType *type = tensor_type(input);
    if (!type)
        return fail(importer->error,
                    "the input '%s' is not a tensor; other kinds are not supported", input->name);
    if (!type_is_known(type->element))
        return fail(importer->error,
                    "the input '%s' has the element type %s, which is not supported", input->name,
                    message_type_name(importer->scratch, type->element));
    if (type->shape && type->shape->n_dims > MAX_RANK)
        return fail(importer->error, "the input '%s' has %zu dimensions; the limit is %d",
                    input->name, type->shape->n_dims, MAX_RANK);
    return true;
}

static bool bind_constant(Scope *scope, const Array *given, Type type) {
    Importer *importer = scope->importer;
    Arena *arena = importer->graph->pool->arena;
    Array array = *given;
    array.name = arena_string(arena, given->name);
    if (!array_check_shape(array.shape, (size_t)array.rank, importer->error) ||
        !array_convert(arena, &array, type, importer->error)) {
        error_prefix(importer->error, "the constant '%s'", array.name);
        return false;
    }
    if (given->type == type)
        array.data = arena_copy(arena, given->data, array_bytes(given));
    else
        note(importer,
             arena_format(importer->scratch, "the constant '%s' is converted from %s to %s",
                          array.name, type_name(given->type), type_name(type)));
    return scope_define(scope, array.name, importer_constant(importer, &array));
}

static bool add_input(Scope *scope, const OnnxPort *port) {
    Graph *graph = scope->importer->graph;
    if (!array_check_shape(port->shape, (size_t)port->rank, scope->importer->error)) {
        error_prefix(scope->importer->error, "the input '%s'", port->name);
        return false;
    }
    Indices shape = indices_of_numbers(graph->pool, port->shape, port->rank);
    const char *name = arena_string(graph->pool->arena, port->name);
    return scope_define(scope, name,
                        value_of_tensor(graph, graph_add_input(graph, name, port->type, &shape)));
}

static bool bind_constants(Scope *scope, const Sizing *sizing, const Map *initializers) {
    list_each (constant, scope->importer->options->constants) {
        const OnnxPort *port = find_input(sizing, constant->name);
        const Onnx__Tensor *stored = map_get_named(initializers, constant->name);
        if (!port && !(stored && type_is_known(stored->data_type)))
            return fail_unknown(sizing, "input", constant->name);
        if (!bind_constant(scope, constant, port ? port->type : (Type)stored->data_type))
            return false;
    }
    return true;
}

bool import_inputs(Scope *scope) {
    Importer *importer = scope->importer;
    const Onnx__Graph *graph = importer->model->graph;
    Map initializers = initializers_by_name(importer->scratch, graph);
    for (size_t i = 0; i < graph->n_inputs; i++)
        if (!map_get_named(&initializers, graph->inputs[i]->name) &&
            !check_type(importer, graph->inputs[i]))
            return false;

    Sizing sizing = {importer,
                     describe_interface(importer->scratch, importer->model),
                     {.arena = importer->scratch}};
    if (!apply_options(&sizing) || !bind_constants(scope, &sizing, &initializers) ||
        !settle_free_dimensions(&sizing))
        return false;
    list_each (port, sizing.declared.inputs)
        if (!arrays_find(&importer->options->constants, port->name) && !add_input(scope, port))
            return false;
    return true;
}
