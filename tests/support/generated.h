// Building generated source and loading it into the test.
#pragma once

#include "base/text.h"
#include "target/target.h"

// Builds each source, which may include the kernels' headers, into a library that stays loaded as
// long as `arena`. Sanitized tests get sanitized libraries. With no `libraries` it only compiles.
void generated_load(Arena *arena, const InstructionSet *isa, const Text *sources, int count,
                    void **libraries);

// Every vector width: with its own instruction set where the host has that, else as the portable
// code on the host's. Returns false past the last.
bool generated_target(int number, Arena *arena, Target *target);
