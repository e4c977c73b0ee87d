// The type that code computes in, which decides how fast it can be. Dot products go by the type of
// their fields: int16 or int8.
#pragma once

#include "schedule/space.h"

// That of the stage with the most operations, as one of the space's algorithms computes the task.
// If any stage is on tensor cores, it is what they multiply: "float16" or "tf32".
const char *space_arithmetic_name(const Space *space, int algorithm);

bool space_has_one_arithmetic(const Space *space); // whichever algorithm is chosen

// Whether some algorithm takes dot products. Nothing else uses an instruction set's features.
bool space_has_dots(const Space *space);
