// Inside index/: building the canonical linear form that every constructor ends in.
#pragma once

#include "index/index.h"

enum { MAX_TERMS = 4 * MAX_AXES };

typedef struct {
    int64_t constant;
    int count;
    IndexTerm terms[MAX_TERMS]; // in the order of index_compare
} Sum;

void sum_start(Sum *sum, int64_t constant);
void sum_add(Sum *sum, const Index *index, int64_t factor);
const Index *sum_finish(Pool *pool, Sum *sum);

// Interns an operation on two operands as it is, with the bounds given.
const Index *index_atom(Pool *pool, IndexKind kind, const Index *left, const Index *right,
                        int64_t min, int64_t max);

// A total order that depends only on structure and on the order in which variables were made.
int index_compare(const Index *a, const Index *b);

// Bounds saturate instead of overflowing.
int64_t bound_mul(int64_t a, int64_t b);
