// The printer: kernels as source text. It makes no decision.
#pragma once

#include "lower/kernel.h"

// The first lines of a file of kernels. They include the embedded files in emit_headers, which
// must be on the include path.
void emit_prelude(Text *text, const InstructionSet *isa);
extern const char *const emit_headers[]; // ends with NULL

// What the C compiler needs for such a file besides the instruction set's flags and -fPIC. Timed
// and shipped code must be built with the same. Kernels may call libm, memcpy and memset.
extern const char *const emit_flags[]; // ends with NULL

// Defines the KtPhase functions `name`_0, `name`_1, ..., one for each phase, with external linkage.
// For a GPU, each launches a function of the same name on the device, which the text also defines.
void emit_kernel(Text *text, const Kernel *kernel, const char *name);

// Defines `name`_0, which runs that phase of a kernel in another file. Only for a CPU.
void emit_alias(Text *text, const char *name, const char *kernel_name, int phase);

// The last lines of a file for a GPU: what its driver loads. See measure/images.h.
void emit_image(Text *text, const char *bytes, size_t size);
