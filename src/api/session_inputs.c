// Giving a session's inputs their arrays.
#include "api/session_state.h"

#include <string.h>

Input *session_find_input(const Session *session, const char *name) {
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

bool session_has_shape(const Array *array, int rank, const int64_t *shape) {
    bool fits = rank == array->rank;
    for (int i = 0; fits && i < rank; i++)
        fits = shape[i] < 0 || shape[i] == array->shape[i];
    return fits;
}

bool session_check_shape(const OnnxPort *port, const Array *array, Error *error) {
    if (port->rank < 0 || session_has_shape(array, port->rank, port->shape))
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
    if (!session_check_shape(port, &array, error))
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
    Input *input = session_find_input(session, array->name);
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
