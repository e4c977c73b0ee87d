// Quotients and remainders. Both peel the same parts off the dividend, so that what is left of
// x / c and x % c can be joined again.
#include "base/number.h"
#include "index/dimension.h"
#include "index/polynomial.h"

#include <assert.h>
#include <inttypes.h>

// Every term that `unit` divides goes in `high`.
static Digits split(Pool *pool, const Index *index, int64_t unit) {
    Sum whole, high, low;
    sum_start(&whole, 0);
    sum_add(&whole, index, 1);
    sum_start(&high, floor_div(whole.constant, unit));
    sum_start(&low, floor_mod(whole.constant, unit));
    for (int i = 0; i < whole.count; i++) {
        IndexTerm term = whole.terms[i];
        if (term.factor % unit == 0)
            sum_add(&high, term.atom, term.factor / unit);
        else
            sum_add(&low, term.atom, term.factor);
    }
    return (Digits){sum_finish(pool, &high), sum_finish(pool, &low)};
}

// The largest divisor of `divisor` at which `index` splits without a carry, or 1.
static int64_t common_unit(Pool *pool, const Index *index, int64_t divisor, Digits *digits) {
    int64_t best = 1;
    for (int i = 0; i < index->term_count; i++) {
        int64_t unit = gcd_of(divisor, index->terms[i].factor);
        if (unit <= best)
            continue;
        Digits found = split(pool, index, unit);
        if (found.low->min >= 0 && found.low->max < unit) {
            best = unit;
            *digits = found;
        }
    }
    return best;
}

static int64_t constant_divisor(const Index *index, IndexKind kind) {
    return index->kind == kind && index_is_constant(index->right) ? index->right->constant : 0;
}

const Index *index_over(Pool *pool, const Index *a, int64_t b) {
    assert(b > 0);
    int64_t min = floor_div(a->min, b), max = floor_div(a->max, b);
    if (min == max)
        return index_constant(pool, min);
    Digits digits = split(pool, a, b);
    if (!index_is(digits.high, 0))
        return index_add(pool, digits.high, index_over(pool, digits.low, b));
    int64_t unit = common_unit(pool, a, b, &digits);
    if (unit > 1)
        return index_over(pool, digits.high, b / unit);
    int64_t inner = constant_divisor(a, INDEX_DIV);
    if (inner)
        return index_over(pool, a->left, bound_mul(inner, b));
    if (a->kind == INDEX_DIV && index_is_size(a->right))
        return index_div(pool, a->left, index_times(pool, a->right, b));
    // An image's side stays one quotient, however often it is halved.
    if (index_is_size(a) && a->term_count == 1 && a->terms[0].factor == 1 &&
        (inner = constant_divisor(a->terms[0].atom, INDEX_DIV)))
        return index_over(pool, index_plus(pool, a->terms[0].atom->left, a->constant * inner),
                          bound_mul(inner, b));
    int64_t period = constant_divisor(a, INDEX_MOD);
    if (period && period % b == 0)
        return index_modulo(pool, index_over(pool, a->left, b), period / b);
    return index_atom(pool, INDEX_DIV, a, index_constant(pool, b), min, max);
}

const Index *index_modulo(Pool *pool, const Index *a, int64_t b) {
    assert(b > 0);
    if (floor_div(a->min, b) == floor_div(a->max, b))
        return index_plus(pool, a, -b * floor_div(a->min, b));
    Digits digits = split(pool, a, b);
    if (!index_is(digits.high, 0))
        return index_modulo(pool, digits.low, b);
    int64_t unit = common_unit(pool, a, b, &digits);
    if (unit > 1) {
        const Index *high = index_modulo(pool, digits.high, b / unit);
        return index_add(pool, index_times(pool, high, unit), digits.low);
    }
    int64_t period = constant_divisor(a, INDEX_MOD);
    if (period && period % b == 0)
        return index_modulo(pool, a->left, b);
    return index_atom(pool, INDEX_MOD, a, index_constant(pool, b), 0, b - 1);
}

const Index *index_over_up(Pool *pool, const Index *a, int64_t b) {
    return index_over(pool, index_plus(pool, a, b - 1), b);
}

static bool split_by(Pool *pool, const Index *index, const Index *unit, Digits *digits) {
    if (!index_is_constant(unit))
        return polynomial_split(pool, index, unit, digits);
    if (unit->constant < 2)
        return false;
    *digits = split(pool, index, unit->constant);
    return digits->low->min >= 0 && digits->low->max < unit->constant;
}

// Splits `a` without a carry at the size `b` or at a factor of it, which is returned, with the
// other factor in `rest`. The factors worth trying are where an axis of `a` ends. NULL if none
// does.
static const Index *common_size(Pool *pool, const Index *a, const Index *b, Digits *digits,
                                const Index **rest) {
    if (!index_is_size(b))
        return NULL;
    for (int i = -1; i < a->term_count; i++) {
        const Index *unit = i < 0 ? b : a->terms[i].atom->extent;
        if (!unit)
            continue;
        unit = i < 0 ? unit : index_times(pool, unit, imaxabs(a->terms[i].factor));
        Digits of_b;
        if (split_by(pool, b, unit, &of_b) && index_is(of_b.low, 0) && of_b.high->max > 0 &&
            split_by(pool, a, unit, digits)) {
            *rest = of_b.high;
            return unit;
        }
    }
    return NULL;
}

const Index *index_div(Pool *pool, const Index *a, const Index *b) {
    if (b->min == b->max)
        return b->min > 0 ? index_over(pool, a, b->min) : index_constant(pool, 0);
    if (a == b || a->extent == b)
        return index_constant(pool, a == b);
    Digits digits;
    const Index *rest;
    if (common_size(pool, a, b, &digits, &rest))
        return index_div(pool, digits.high, rest);
    if (a->kind == INDEX_DIV && index_is_size(a->right) && index_is_size(b))
        return index_div(pool, a->left, index_mul(pool, a->right, b));
    int64_t least = max_of(b->min, 1);
    return index_atom(pool, INDEX_DIV, a, b,
                      min_of(floor_div(a->min, least), floor_div(a->min, b->max)),
                      max_of(floor_div(a->max, least), floor_div(a->max, b->max)));
}

const Index *index_mod(Pool *pool, const Index *a, const Index *b) {
    if (b->min == b->max)
        return b->min > 0 ? index_modulo(pool, a, b->min) : index_constant(pool, 0);
    if (a == b)
        return index_constant(pool, 0);
    if (a->extent == b || (a->min >= 0 && a->max < b->min))
        return a;
    Digits digits;
    const Index *rest, *unit = common_size(pool, a, b, &digits, &rest);
    if (unit)
        return index_add(pool, index_mul(pool, index_mod(pool, digits.high, rest), unit),
                         digits.low);
    return index_atom(pool, INDEX_MOD, a, b, 0, b->max - 1);
}
