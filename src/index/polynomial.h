// Inside index/: the rules that only run-time dimensions call for. With them, sums are polynomials:
// a row of a [batch, length, 768] tensor starts at 768*(b*length) + 768*i.
#pragma once

#include "index/sum.h"

// index = unit * high + low
typedef struct {
    const Index *high, *low;
} Digits;

// Whether `index` can be written in these digits with 0 <= low < unit, where `unit` is a size.
bool polynomial_split(Pool *pool, const Index *index, const Index *unit, Digits *digits);

// Replaces one pair (x / s) * s + x % s by x, where s or a factor of both is not a number.
bool polynomial_join(Pool *pool, Sum *sum);

// Narrows the bounds of a sum by what ties its variables together: an axis stays below its extent.
void polynomial_narrow(Pool *pool, const Sum *sum, int64_t *min, int64_t *max);
