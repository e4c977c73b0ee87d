// Inside lower/: the last step for a CPU, in which addresses become pointers plus constants.
#pragma once

#include "lower/loops.h"

// Addresses that differ by a constant share one pointer, which is set as far out as its variables
// allow. One that moves evenly with a loop is set before that loop and advanced by it.
//
// A C compiler can find the same, but gcc spends more than half of its time on the search.
void pointers_introduce(Pool *pool, Phase *phase);
