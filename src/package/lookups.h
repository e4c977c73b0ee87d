// Where a task reads at positions that come from data.
#pragma once

#include "compute/task.h"

ExprList lookups_of(Arena *arena, const Task *task);

// Whether the position is computed from `tensor`, and whether it is a position in `tensor`.
bool lookup_selects_by(Arena *arena, const Expr *lookup, const Tensor *tensor);
bool lookup_selects_from(Arena *arena, const Expr *lookup, const Tensor *tensor);
