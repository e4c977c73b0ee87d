// ONNX's protobuf messages, parsed into an arena. Private to this folder.
#pragma once

#include "formats/arrays.h"

#include <onnx_schema.pb-c.h>

// NULL if the bytes are not such a message. Nothing in it points into them.
void *message_parse(Arena *arena, const ProtobufCMessageDescriptor *kind, const void *bytes,
                    size_t size);

// A model that has a graph. Any other file is named for what it seems to be.
Onnx__Model *message_read_model(Arena *arena, const char *path, Error *error);

// The files that hold tensors outside the model. Each is mapped once, for as long as the arena.
typedef struct {
    const char *folder;
    Map mapped;
} ExternalFiles;

// The data is the message's own or the mapped file's wherever that can be used as it lies.
bool message_tensor(Arena *arena, const Onnx__Tensor *tensor, ExternalFiles *files, Array *array,
                    Error *error);

const char *message_type_name(Arena *arena, int number); // also of the types that Kintune lacks
