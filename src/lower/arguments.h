// Inside lower/: giving tensors their storage, and a kernel its arguments.
#pragma once

#include "lower/builder.h"
#include "lower/kernel.h"

// With the tensor's own strides, in a buffer called `name`.
Storage *storage_add(Builder *builder, const Tensor *tensor, const char *name, BufferHome home,
                     size_t place);

Storage *arguments_add(Kernel *kernel, Builder *builder, Argument argument);

// Adds what the stage reads and has no storage yet: the task's inputs, and constants made of them.
void arguments_add_inputs(Kernel *kernel, Builder *builder, const Stage *stage);
