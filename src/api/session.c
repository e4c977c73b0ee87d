#include "api/session.h"

#include "api/ports.h"
#include "api/result.h"
#include "base/file.h"

#include <string.h>

// Each build has its own weights, so only a few are kept.
enum { MAX_VARIANTS = 4 };

typedef struct {
    OnnxPort port; // as declared, with the sizes that the options fix
    bool decides_shape;
    bool is_set;
    Array array;
    Arena *converted; // holds the array's data if it was given in another type
    Type noted_type;  // the last that a conversion was mentioned for
} Input;

// One build of the model.
typedef struct {
    Arena *arena;
    Package *package;

    // What each of the session's was built for. An axis that varies is -1, and `data` is there only
    // if it was compiled in.
    Array *inputs;
} Variant;

// Whether the build in use has the size that the caller expects, if it has run-time dimensions.
typedef enum { FIT_UNKNOWN, FIT_FOUND, FIT_REFUSED } Fit;

struct kintune_session {
    Arena *arena;
    const char *path;
    const kintune_options *options;
    List(Input) inputs;
    List(OnnxPort) outputs;
    Variant variants[MAX_VARIANTS]; // the one in use first
    int variant_count;
    Fit fit;
    const void **buffers;   // the package's inputs during a run
    const int64_t **shapes; // and while it is resized
    Tree *description;
};

static bool has_ranges(const Session *session) {
    return session->variant_count && package_info(session_package(session))->dimensions.count;
}

static OnnxPort present_port(const Session *session, const PackagePort *port) {
    return session->fit == FIT_FOUND ? port_of_package(port) : port_with_formulas(port);
}

static void describe_sizes(Session *session, const PackageInfo *info) {
    if (session->fit == FIT_FOUND)
        package_describe_sizes(session->description, info);
    else
        tree_put_copy(session->description, "dimensions", tree_get(info->manifest, "dimensions"));
    if (session->fit == FIT_REFUSED)
        tree_put_string(session->description, "sizes", NULL);
}

static void describe(Session *session) {
    tree_destroy(session->description);
    session->description = tree_create();
    const Variant *variant = session->variant_count ? session->variants : NULL;
    const PackageInfo *info = variant ? package_info(variant->package) : NULL;
    Tree *inputs = tree_put_list(session->description, "inputs");
    for (int i = 0, built = 0; i < session->inputs.count; i++) {
        OnnxPort port = session->inputs.at[i].port;
        if (variant && !variant->inputs[i].data) {
            port = present_port(session, &info->inputs.at[built++]);
        } else if (variant) {
            port.rank = variant->inputs[i].rank;
            memcpy(port.shape, variant->inputs[i].shape, sizeof port.shape);
        }
        tree_put_bool(port_describe(inputs, &port), "decides_shape",
                      session->inputs.at[i].decides_shape);
    }
    Tree *outputs = tree_put_list(session->description, "outputs");
    for (int i = 0; i < session->outputs.count; i++) {
        OnnxPort port =
            variant ? present_port(session, &info->outputs.at[i]) : session->outputs.at[i];
        port_describe(outputs, &port);
    }
    if (has_ranges(session))
        describe_sizes(session, info);
}

static void variant_destroy(Variant *variant) {
    package_destroy(variant->package);
    arena_destroy(variant->arena);
}

// Makes `package` the one in use. It has those of the session's inputs that decide no shape.
static void adopt(Session *session, Package *package) {
    Variant variant = {arena_create(), package, NULL};
    variant.inputs = arena_array(variant.arena, Array, session->inputs.count);
    const PackagePort *port = package_info(package)->inputs.at;
    for (int i = 0; i < session->inputs.count; i++) {
        const Input *input = &session->inputs.at[i];
        Array *built_for = &variant.inputs[i];
        if (input->decides_shape) {
            *built_for = input->array;
            built_for->data = arena_copy(variant.arena, built_for->data, array_bytes(built_for));
        } else {
            OnnxPort declared = port_with_formulas(port);
            *built_for = port_array(port++, NULL);
            memcpy(built_for->shape, declared.shape, sizeof declared.shape);
        }
    }
    if (session->variant_count == MAX_VARIANTS)
        variant_destroy(&session->variants[--session->variant_count]);
    memmove(session->variants + 1, session->variants,
            (size_t)session->variant_count++ * sizeof variant);
    session->variants[0] = variant;
}

// Opening ----------------------------------------------------------------------------------------

static void add_input(Session *session, OnnxPort port) {
    list_push(session->arena, &session->inputs, (Input){.port = port, .converted = arena_create()});
}

static bool lacks_option(const char *folder, const kintune_options *options, const char *name,
                         Error *error) {
    list_each (setting, options->settings) {
        if (strcmp(setting->name, name) == 0)
            return fail(error, "%s is compiled already, so --%s does not apply", folder, name);
    }
    return true;
}

static const FixedShape *shape_option(const kintune_options *options, const char *input) {
    list_each (shape, options->import.shapes) {
        if (strcmp(shape->input, input) == 0)
            return shape;
    }
    return NULL;
}

static OnnxPort fixed_by_options(OnnxPort port, const kintune_options *options) {
    for (int i = 0; i < port.rank; i++) {
        list_each (dimension, options->import.dimensions) {
            if (port.dimensions[i] && strcmp(port.dimensions[i], dimension->name) == 0)
                port.shape[i] = dimension->value;
        }
    }
    const FixedShape *shape = shape_option(options, port.name);
    if (shape) {
        port.rank = shape->rank;
        memcpy(port.shape, shape->shape, sizeof port.shape);
    }
    return port;
}

// "const" is let through, because it can tell verify where a constant's file has gone.
static bool open_folder(Session *session, Error *error) {
    static const char *const too_late[] = {"target", "schedule", "dump"};
    for (int i = 0; i < COUNT_OF(too_late); i++) {
        if (!lacks_option(session->path, session->options, too_late[i], error))
            return false;
    }
    Package *package = package_load(session->path, session->options->threads, error);
    if (!package || !ports_choose_size(package, session->path, session->options, error)) {
        package_destroy(package);
        return false;
    }
    list_each (port, package_info(package)->inputs)
        add_input(session, fixed_by_options(port_with_formulas(port), session->options));
    list_each (port, package_info(package)->outputs)
        list_push(session->arena, &session->outputs, port_with_formulas(port));
    adopt(session, package);
    return true;
}

static bool is_constant_option(const kintune_options *options, const char *input) {
    list_each (constant, options->constants) {
        if (strcmp(constant->name, input) == 0)
            return true;
    }
    return false;
}

// No array could be given for such an input. The importer says all that stands in the way.
static bool refuse_input_type(const Session *session, Error *error) {
    Pool *pool = pool_create(NULL);
    onnx_import(pool, session->path, NULL, NULL, error);
    pool_destroy(pool);
    return false;
}

static bool open_file(Session *session, Error *error) {
    OnnxInterface interface = {0};
    if (!onnx_read_interface(session->arena, session->path, &interface, error))
        return false;
    list_each (port, interface.inputs) {
        if (!port->type)
            return refuse_input_type(session, error);
        if (!is_constant_option(session->options, port->name))
            add_input(session, fixed_by_options(*port, session->options));
    }
    list_each (port, interface.outputs)
        list_push(session->arena, &session->outputs, fixed_by_options(*port, session->options));
    return true;
}

Session *session_open(const char *path, const kintune_options *options, Error *error) {
    Arena *arena = arena_create();
    Session *session = arena_new(arena, Session);
    *session = (Session){arena, arena_string(arena, path), .options = options};
    if (!(file_is_folder(path) ? open_folder(session, error) : open_file(session, error))) {
        kintune_session_close(session);
        return NULL;
    }
    session->buffers = arena_array(arena, const void *, session->inputs.count);
    session->shapes = arena_array(arena, const int64_t *, session->inputs.count);
    describe(session);
    return session;
}

kintune_error *kintune_session_open(const char *path, const kintune_options *options,
                                    kintune_session **session) {
    Error error;
    options = options_or_defaults(options);
    bool may_open = !file_is_folder(path) || lacks_option(path, options, "const", &error);
    *session = may_open ? session_open(path, options, &error) : NULL;
    return result_of(*session, &error);
}

void kintune_session_close(kintune_session *session) {
    if (!session)
        return;
    for (int i = 0; i < session->variant_count; i++)
        variant_destroy(&session->variants[i]);
    list_each (input, session->inputs)
        arena_destroy(input->converted);
    tree_destroy(session->description);
    arena_destroy(session->arena);
}

const kintune_report *kintune_session_describe(const kintune_session *session) {
    return session->description;
}

// Inputs -----------------------------------------------------------------------------------------

static Input *find_input(const Session *session, const char *name) {
    list_each (input, session->inputs) {
        if (strcmp(input->port.name, name) == 0)
            return input;
    }
    return NULL;
}

static bool fail_unknown(const Session *session, const char *name, Error *error) {
    Text names = {.arena = arena_create()};
    list_each (input, session->inputs)
        text_format(&names, "%s'%s'", names.size ? ", " : "", input->port.name);
    error_set(error, "the model has no input named '%s'; it has %s", name,
              names.size ? text_string(&names) : "none");
    arena_destroy(names.arena);
    return false;
}

static bool has_shape(const Array *array, int rank, const int64_t *shape) {
    bool fits = rank == array->rank;
    for (int i = 0; fits && i < rank; i++)
        fits = shape[i] < 0 || shape[i] == array->shape[i];
    return fits;
}

static bool check_shape(const OnnxPort *port, const Array *array, Error *error) {
    if (port->rank < 0 || has_shape(array, port->rank, port->shape))
        return true;
    Arena *arena = arena_create();
    error_set(error, "input '%s' has the shape %s, but the model takes %s", port->name,
              shape_text(arena, array->rank, array->shape, NULL),
              shape_text(arena, port->rank, port->shape, port->dimensions));
    arena_destroy(arena);
    return false;
}

static bool set_input(Session *session, Input *input, Array array, Error *error) {
    const OnnxPort *port = &input->port;
    input->is_set = false;
    arena_reset(input->converted);
    if (!check_shape(port, &array, error))
        return false;
    Type given = array.type;
    array.name = port->name;
    if (port->type && given != port->type) {
        if (!array_convert(input->converted, &array, port->type, error))
            return fail(error, "input '%s': %s", port->name, error->message);
        if (input->noted_type != given) {
            options_note(session->options, "converted input '%s' from %s to %s", port->name,
                         type_name(given), type_name(port->type));
        }
        input->noted_type = given;
    }
    input->array = array;
    input->is_set = true;
    return true;
}

bool session_take(Session *session, const Array *array, int position, Error *error) {
    Input *input = find_input(session, array->name);
    bool is_unnamed =
        !*array->name || strncmp(array->name, "arr_", 4) == 0; // as numpy.savez has it
    if (!input && is_unnamed && position >= 0 && position < session->inputs.count)
        input = &session->inputs.at[position];
    return input ? set_input(session, input, *array, error)
                 : fail_unknown(session, array->name, error);
}

static bool make_array(Array *array, const char *type, const int64_t *shape, Error *error) {
    if (!(array->type = package_type_named(type)))
        return fail(error, "input '%s' has the type %s, which Kintune lacks", array->name, type);
    if (array->rank < 0 || array->rank > MAX_RANK)
        return fail(error, "input '%s' must have from 0 to %d dimensions", array->name, MAX_RANK);
    double elements = 1;
    for (int i = 0; i < array->rank; i++) {
        array->shape[i] = shape[i];
        elements *= (double)shape[i];
        if (shape[i] < 0 || shape[i] > MAX_ELEMENTS || elements > (double)MAX_ELEMENTS)
            return fail(error, "input '%s' has a negative or too large a size", array->name);
    }
    if (!array->data && elements > 0)
        return fail(error, "the data of input '%s' is NULL", array->name);
    array->data = array->data ? array->data : "";
    return true;
}

kintune_error *kintune_session_set_input(kintune_session *session, const char *name,
                                         const char *type, int rank, const int64_t *shape,
                                         const void *data) {
    Error error;
    Array array = {.name = name, .rank = rank, .data = data};
    return result_of(make_array(&array, type, shape, &error) &&
                         session_take(session, &array, -1, &error),
                     &error);
}

bool session_read_inputs(Session *session, const char *name, const char *file, Error *error) {
    if (name) {
        Array array;
        if (!array_read(session->arena, file, &array, error))
            return false;
        array.name = name;
        return session_take(session, &array, -1, error);
    }
    ArrayList arrays = {0};
    if (!arrays_read(session->arena, file, &arrays, error))
        return false;
    for (int i = 0; i < arrays.count; i++) {
        if (!session_take(session, &arrays.at[i], i, error))
            return fail(error, "%s: %s", file, error->message);
    }
    return true;
}

kintune_error *kintune_session_read_inputs(kintune_session *session, const char *name,
                                           const char *file) {
    Error error;
    return result_of(session_read_inputs(session, name, file, &error), &error);
}

// Preparing --------------------------------------------------------------------------------------

static bool has_values(const Array *built_for, const void *data) {
    return !built_for->data || (data && memcmp(built_for->data, data, array_bytes(built_for)) == 0);
}

static bool suits_inputs(const Session *session, const Variant *variant) {
    for (int i = 0; i < session->inputs.count; i++) {
        const Input *input = &session->inputs.at[i];
        const Array *built_for = &variant->inputs[i];
        if (input->is_set && !(has_shape(&input->array, built_for->rank, built_for->shape) &&
                               has_values(built_for, input->array.data)))
            return false;
    }
    return true;
}

// Whether the options, or the way that the model uses it, settle a dimension.
static bool is_spoken_for(const Session *session, const char *name) {
    list_each (dimension, session->options->import.dimensions) {
        if (strcmp(dimension->name, name) == 0)
            return true;
    }
    list_each (input, session->inputs) {
        const OnnxPort *port = &input->port;
        for (int i = shape_option(session->options, port->name) ? 0 : 1; i < port->rank; i++) {
            if (port->dimensions[i] && strcmp(port->dimensions[i], name) == 0)
                return true;
        }
    }
    return false;
}

// Next to a range, only a batch is taken from the arrays. Any other free dimension may follow from
// the range, as a mask's length does, and only the importer can tell.
static void fix_batch(const Session *session, const Input *input, Compilation *work) {
    const OnnxPort *port = &input->port;
    Arena *arena = work->pool->arena;
    const char *name =
        port->dimensions[0] ? port->dimensions[0] : arena_format(arena, "%s.0", port->name);
    if (port->rank > 0 && port->shape[0] < 0 && !is_spoken_for(session, name))
        list_push(arena, &work->import.dimensions, (FixedDimension){name, input->array.shape[0]});
}

void session_specialise(const Session *session, Compilation *work) {
    list_each (input, session->inputs) {
        if (!input->is_set)
            continue;
        if (input->decides_shape) {
            list_push(work->pool->arena, &work->import.constants, input->array);
        } else if (shape_option(session->options, input->port.name)) {
            continue;
        } else if (input->port.rank >= 0 && ports_have_ranges(session->options)) {
            fix_batch(session, input, work);
        } else {
            FixedShape shape = {.input = input->port.name, .rank = input->array.rank};
            memcpy(shape.shape, input->array.shape, sizeof shape.shape);
            list_push(work->pool->arena, &work->import.shapes, shape);
        }
    }
}

// Says whether the import is worth trying again, with more inputs as constants.
static bool learn_deciding_inputs(Session *session, const OnnxObstacles *obstacles) {
    bool has_news = false;
    list_each (name, obstacles->deciding_inputs) {
        Input *input = find_input(session, *name);
        if (input && !input->decides_shape) {
            input->decides_shape = true;
            has_news = has_news || input->is_set;
        }
    }
    return has_news;
}

static Package *build(Session *session, Error *error) {
    for (;;) {
        Compilation work = compilation_start(session->path, session->options);
        session_specialise(session, &work);
        Blueprint blueprint;
        Package *package = NULL;
        if (compilation_import(&work, error) && compilation_design(&work, &blueprint, error))
            package = package_create(&blueprint, error);
        bool may_retry = !package && learn_deciding_inputs(session, &work.obstacles);
        compilation_finish(&work);
        if (!may_retry)
            return package;
    }
}

// The file is read again for each build, and may have been replaced.
static bool has_same_ports(const Session *session, const PackageInfo *info) {
    int port = 0;
    list_each (input, session->inputs) {
        if (input->decides_shape
                ? !input->is_set
                : port == info->inputs.count || info->inputs.at[port].type != input->port.type ||
                      strcmp(info->inputs.at[port++].name, input->port.name) != 0)
            return false;
    }
    return port == info->inputs.count && info->outputs.count == session->outputs.count;
}

static bool reuse_variant(Session *session) {
    for (int i = 0; i < session->variant_count; i++) {
        Variant variant = session->variants[i];
        if (suits_inputs(session, &variant)) {
            memmove(session->variants + 1, session->variants, (size_t)i * sizeof variant);
            session->variants[0] = variant;
            return true;
        }
    }
    return false;
}

static bool add_variant(Session *session, Error *error) {
    Package *package = build(session, error);
    bool is_built = package && (has_same_ports(session, package_info(package)) ||
                                fail(error, "%s has changed since it was opened", session->path));
    if (is_built)
        adopt(session, package);
    else
        package_destroy(package);
    return is_built;
}

// Resizes the build in use. With NULL `shapes` it takes those of the inputs that are set.
static bool resize(Session *session, const int64_t *const *shapes, Error *error) {
    const int64_t **shape = session->shapes;
    for (int i = 0; i < session->inputs.count; i++) {
        const Input *input = &session->inputs.at[i];
        if (!session->variants[0].inputs[i].data)
            *shape++ = shapes ? shapes[i] : input->is_set ? input->array.shape : NULL;
    }
    bool fits = package_fit(session_package(session), NULL, session->shapes, error);
    session->fit = fits ? FIT_FOUND : FIT_REFUSED;
    return fits;
}

bool session_prepare(Session *session, Error *error) {
    const Package *before = session_package(session);
    session->fit = FIT_UNKNOWN;
    bool is_reused = reuse_variant(session);
    bool is_ready = (is_reused || add_variant(session, error)) && resize(session, NULL, error);
    if (!is_reused || session_package(session) != before || has_ranges(session))
        describe(session);
    return is_ready;
}

kintune_error *kintune_session_prepare(kintune_session *session) {
    Error error;
    return result_of(session_prepare(session, &error), &error);
}

// A folder's build has a range even for a dimension that the options fix.
static bool check_declared(const Session *session, const int64_t *const *shapes, Error *error) {
    for (int i = 0; i < session->inputs.count; i++) {
        Array array = {.rank = session->variants[0].inputs[i].rank};
        if (array.rank && (!shapes || !shapes[i]))
            return fail(error, "the shape of input '%s' is NULL", session->inputs.at[i].port.name);
        for (int axis = 0; axis < array.rank; axis++)
            array.shape[axis] = shapes[i][axis];
        if (!check_shape(&session->inputs.at[i].port, &array, error))
            return false;
    }
    return true;
}

kintune_error *kintune_session_resize(kintune_session *session, const int64_t *const *input_shapes,
                                      int64_t *const *output_shapes) {
    Error error;
    session->fit = FIT_REFUSED;
    bool fits = (session->variant_count || fail(&error, "the session is not prepared")) &&
                check_declared(session, input_shapes, &error) &&
                resize(session, input_shapes, &error);
    for (int i = 0; fits && output_shapes && i < session->outputs.count; i++) {
        const PackagePort *port = &package_info(session_package(session))->outputs.at[i];
        if (output_shapes[i])
            memcpy(output_shapes[i], port->shape, (size_t)port->rank * sizeof *port->shape);
    }
    return result_of(fits, &error);
}

Package *session_package(const Session *session) {
    return session->variants[0].package;
}

// Running ----------------------------------------------------------------------------------------

static bool check_all_set(const Session *session, Error *error) {
    list_each (input, session->inputs) {
        if (!input->is_set)
            return fail(error, "input '%s' was not given", input->port.name);
    }
    return true;
}

// The caller's output buffers are for the present size, so other inputs must not change it.
static bool has_size_of_inputs(const Session *session) {
    const PackagePort *port = package_info(session_package(session))->inputs.at;
    for (int i = 0; i < session->inputs.count; i++) {
        if (session->variants[0].inputs[i].data)
            continue;
        if (!has_shape(&session->inputs.at[i].array, port->rank, port->shape))
            return false;
        port++;
    }
    return true;
}

static bool run(Session *session, const void *const *inputs, void *const *outputs, Error *error) {
    const Variant *variant = session->variants;
    if (!inputs && !check_all_set(session, error))
        return false;
    if (!session->variant_count || (has_ranges(session) && session->fit != FIT_FOUND) ||
        (!inputs && !(suits_inputs(session, variant) && has_size_of_inputs(session))))
        return fail(error, "the session is not prepared for these inputs");
    const void **buffer = session->buffers;
    for (int i = 0; i < session->inputs.count; i++) {
        const void *data = inputs ? inputs[i] : session->inputs.at[i].array.data;
        if (!variant->inputs[i].data)
            *buffer++ = data;
        else if (!has_values(&variant->inputs[i], data))
            return fail(error,
                        "input '%s' decides a shape and has changed: set it and prepare again",
                        session->inputs.at[i].port.name);
    }
    return package_run(variant->package, session->buffers, outputs, NULL, error);
}

kintune_error *kintune_session_run(kintune_session *session, const void *const *inputs,
                                   void *const *outputs) {
    Error error;
    return result_of(run(session, inputs, outputs, &error), &error);
}

bool session_evaluate(Session *session, Arena *arena, ArrayList *outputs, Error *error) {
    if (!check_all_set(session, error) || !session_prepare(session, error))
        return false;
    const PackageInfo *info = package_info(session_package(session));
    void **buffers = package_allocate_outputs(arena, info);
    for (int i = 0; i < info->outputs.count; i++) {
        memset(buffers[i], 0xff, info->outputs.at[i].bytes); // so that what is not written shows
        list_push(arena, outputs, port_array(&info->outputs.at[i], buffers[i]));
    }
    return run(session, NULL, buffers, error);
}

const void *const *session_buffers(const Session *session) {
    return session->buffers;
}

static bool write_outputs(const char *file, const ArrayList *outputs, Error *error) {
    const char *extension = strrchr(file, '.');
    if (!extension || strcmp(extension, ".npy") != 0)
        return arrays_write_npz(file, outputs, error);
    if (outputs->count != 1)
        return fail(error, "%s cannot hold the model's %d outputs: use .npz", file, outputs->count);
    return array_write_npy(file, outputs->at, error);
}

kintune_error *kintune_session_run_to_file(kintune_session *session, const char *file,
                                           kintune_report **report) {
    Error error;
    Arena *arena = arena_create();
    ArrayList outputs = {0};
    bool is_written =
        session_evaluate(session, arena, &outputs, &error) && write_outputs(file, &outputs, &error);
    arena_destroy(arena);
    return result_with_report(is_written, &error,
                              is_written ? tree_copy(session->description) : NULL, report);
}
