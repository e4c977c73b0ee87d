// Test data for a task, what the evaluator makes of it, and how near a kernel must come.
#pragma once

#include "base/error.h"
#include "compute/task.h"

// Every byte of an output starts as this, which is a NaN in every float type.
enum { POISON = 0xff };

// No one kind of random data suits every task: a square root wants positive values, and an index
// must be in range. Recipes are tried in order; the first has signed values.
enum { RECIPE_COUNT = 6 };

// One buffer for each input of the task; the same every time.
const void **expected_inputs(Arena *arena, const Task *task, int recipe);

typedef struct {
    const Task *task;
    int recipe;

    // The evaluator's values at the borders and at random points.
    int count;
    int64_t *offsets;
    Scalar *values;

    double scale;   // what errors are measured against: the largest value that is not an outlier
    double variety; // from 0 to 1: the share of values that are finite and not the commonest one

    const void *output; // all of a right output, or NULL while there is none
} Expected;

// Fails if the data makes a lookup go out of range. With `is_whole` it also computes `output`,
// which takes as long as running the task on the evaluator.
bool expected_evaluate(Arena *arena, const Task *task, int recipe, bool is_whole,
                       Expected *expected, Error *error);

// Fails, with the first fault, unless every element has been written and is right as far as
// `expected` knows, and the gaps between elements are still poison.
bool expected_matches(const Expected *expected, const void *output, Error *error);

bool expected_is_poison(const void *bytes, size_t size);
