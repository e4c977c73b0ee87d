// How far an output is from what it should be.
#pragma once

#include "base/tree.h"
#include "formats/arrays.h"

// Appends an entry for the output to `list`, and fails with a description if it does not agree.
// Floats may differ by `tolerance` times the largest expected magnitude; NaNs, infinities and all
// other types must be equal.
bool compare_output(Tree *list, const Array *actual, const Array *expected, double tolerance,
                    Error *error);
