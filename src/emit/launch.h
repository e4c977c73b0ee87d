// Inside emit/: what surrounds the statements of a GPU's phase.
#pragma once

#include "emit/dialect.h"
#include "lower/kernel.h"

// The device's half of a file's first lines, and the start of the host's half.
void launch_prelude(Text *text, const Spelling *spelling);

// The start of the device's function, up to its first statement.
void launch_open_kernel(Text *text, const Spelling *spelling, const Kernel *kernel,
                        const Phase *phase, const char *name);

// The statements of the host's function that launch it.
void launch_call(Text *text, const Kernel *kernel, const Grid *grid, const char *name);
