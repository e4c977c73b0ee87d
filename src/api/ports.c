#include "api/ports.h"

#include <inttypes.h>
#include <string.h>

OnnxPort port_of_package(const PackagePort *port) {
    OnnxPort declared = {.name = port->name, .type = port->type, .rank = port->rank};
    memcpy(declared.shape, port->shape, sizeof declared.shape);
    return declared;
}

Array port_array(const PackagePort *port, const void *data) {
    Array array = {.name = port->name, .type = port->type, .rank = port->rank, .data = data};
    memcpy(array.shape, port->shape, sizeof array.shape);
    return array;
}

Tree *port_describe(Tree *list, const OnnxPort *port) {
    Tree *entry = tree_put_object(list, NULL);
    tree_put_string(entry, "name", port->name);
    tree_put_string(entry, "type", port->type ? type_name(port->type) : NULL);
    if (port->rank < 0) {
        tree_put_string(entry, "shape", NULL);
        return entry;
    }
    Tree *shape = tree_put_list(entry, "shape");
    for (int i = 0; i < port->rank; i++) {
        if (port->shape[i] >= 0)
            tree_put_integer(shape, NULL, port->shape[i]);
        else
            tree_put_string(shape, NULL, port->dimensions[i]);
    }
    return entry;
}

const char *shape_text(Arena *arena, int rank, const int64_t *shape, const char *const *names) {
    Text text = {.arena = arena};
    text_add(&text, "[");
    for (int i = 0; i < rank; i++) {
        text_add(&text, i ? ", " : "");
        if (shape[i] >= 0)
            text_format(&text, "%" PRId64, shape[i]);
        else
            text_add(&text, names && names[i] ? names[i] : "?");
    }
    text_add(&text, "]");
    return text_string(&text);
}

bool arrays_have_same_shape(const Array *a, const Array *b) {
    return a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}
