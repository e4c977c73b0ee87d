// A tensor message's elements: raw bytes, one of the typed lists, or a part of another file.
#include "base/file.h"
#include "formats/elements.h"
#include "formats/onnx_message.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *bytes;
    size_t size;
} Span;

static const char *external_entry(const Onnx__Tensor *tensor, const char *key) {
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (strcmp(tensor->external_data[i]->key, key) == 0)
            return tensor->external_data[i]->value;
    return NULL;
}

// Leaves `number` as it is when the key is absent.
static bool external_number(const Onnx__Tensor *tensor, const char *key, size_t *number,
                            Error *error) {
    const char *text = external_entry(tensor, key);
    if (!text)
        return true;
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (errno || end == text || *end || value < 0)
        return fail(error, "its external data has the %s '%s'", key, text);
    *number = (size_t)value;
    return true;
}

// Only the text is judged. Links are followed, because model caches are made of them.
static bool stays_inside(const char *location) {
    if (*location == '/')
        return false;
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && memcmp(part, "..", 2) == 0)
            return false;
        part += length;
    }
    return true;
}

static const Span *external_file(Arena *arena, ExternalFiles *files, const char *location,
                                 Error *error) {
    Span *file = map_get_named(&files->mapped, location);
    if (file)
        return file;
    file = arena_new(arena, Span);
    file->bytes = file_map(arena, path_join(arena, files->folder, location), &file->size, error);
    if (!file->bytes) {
        error_prefix(error, "its data is in a file that must lie beside the model");
        return NULL;
    }
    map_put_named(&files->mapped, location, file);
    return file;
}

static bool external_span(Arena *arena, const Onnx__Tensor *tensor, ExternalFiles *files,
                          Span *span, Error *error) {
    const char *location = external_entry(tensor, "location");
    if (!location || !*location)
        return fail(error, "its external data has no location");
    if (!stays_inside(location))
        return fail(error, "the external data location '%s' is outside the model's folder",
                    location);
    size_t offset = 0;
    if (!external_number(tensor, "offset", &offset, error) ||
        !external_number(tensor, "length", &span->size, error))
        return false;
    const Span *file = external_file(arena, files, location, error);
    if (!file)
        return false;
    if (offset > file->size || span->size > file->size - offset)
        return fail(error, "'%s' is truncated: it has %zu bytes, but %zu are needed from %zu on",
                    location, file->size, span->size, offset);
    span->bytes = file->bytes + offset;
    return true;
}

// Lists of wide integers hold the narrow types, and the bits of the half types.
static Span narrowed(Arena *arena, const void *list, size_t count, Type from, size_t width) {
    Type to = width == 1 ? TYPE_U8 : (width == 2 ? TYPE_U16 : TYPE_U32);
    void *bytes = arena_alloc(arena, count * width);
    for (int64_t i = 0; i < (int64_t)count; i++)
        scalar_write(to, bytes, i, scalar_cast(from, to, scalar_read(from, list, i)));
    return (Span){bytes, count * width};
}

static Span listed_span(Arena *arena, const Onnx__Tensor *tensor, Type type) {
    size_t width = type_size(type);
    switch (type) {
    case TYPE_F32: return (Span){(char *)tensor->float_data, tensor->n_float_data * width};
    case TYPE_F64: return (Span){(char *)tensor->double_data, tensor->n_double_data * width};
    case TYPE_I64: return (Span){(char *)tensor->int64_data, tensor->n_int64_data * width};
    case TYPE_U64: return (Span){(char *)tensor->uint64_data, tensor->n_uint64_data * width};
    case TYPE_U32:
        return narrowed(arena, tensor->uint64_data, tensor->n_uint64_data, TYPE_U64, width);
    default: return narrowed(arena, tensor->int32_data, tensor->n_int32_data, TYPE_I32, width);
    }
}

bool message_tensor(Arena *arena, const Onnx__Tensor *tensor, ExternalFiles *files, Array *array,
                    Error *error) {
    if (!type_is_known(tensor->data_type))
        return fail(error, "the element type %s is not supported",
                    message_type_name(arena, tensor->data_type));
    if (tensor->has_segment)
        return fail(error, "tensors in segments are not supported");
    if (!array_check_shape(tensor->dims, tensor->n_dims, error))
        return false;
    *array = (Array){.name = tensor->name, .type = tensor->data_type, .rank = (int)tensor->n_dims};
    for (int i = 0; i < array->rank; i++)
        array->shape[i] = tensor->dims[i];

    Span span = {.size = array_bytes(array)};
    if (tensor->is_external) {
        if (!external_span(arena, tensor, files, &span, error))
            return false;
    } else if (tensor->raw_data.len) {
        span = (Span){(char *)tensor->raw_data.data, tensor->raw_data.len};
    } else {
        span = listed_span(arena, tensor, array->type);
    }
    if (span.size != array_bytes(array))
        return fail(error, "it has %zu bytes of data, but its shape needs %zu", span.size,
                    array_bytes(array));
    array_adopt(arena, array, span.bytes);
    return true;
}
