#include "index/polynomial.h"

#include "base/number.h"
#include "index/dimension.h"

enum { MOST_DIVISION_STEPS = 16 };

// What is left of the product `atom` without the factors of `by`; NULL if it lacks one.
static const Index *cofactor(Pool *pool, const Index *atom, const Index *by) {
    if (atom == by)
        return index_constant(pool, 1);
    if (atom->kind != INDEX_PRODUCT)
        return NULL;
    if (by->kind == INDEX_PRODUCT) {
        const Index *rest = cofactor(pool, atom, by->right);
        return rest ? cofactor(pool, rest, by->left) : NULL;
    }
    if (atom->right == by)
        return atom->left;
    const Index *rest = cofactor(pool, atom->left, by);
    return rest ? index_mul(pool, rest, atom->right) : NULL;
}

static Sum terms_of(const Index *index) {
    Sum sum;
    sum_start(&sum, 0);
    sum_add(&sum, index, 1);
    return sum;
}

// The last term of `index` that `lead` divides, over `lead`; NULL if there is none.
static const Index *next_quotient(Pool *pool, const Index *index, IndexTerm lead) {
    Sum sum = terms_of(index);
    for (int i = sum.count - 1; i >= 0; i--) {
        const Index *rest = cofactor(pool, sum.terms[i].atom, lead.atom);
        if (rest && sum.terms[i].factor % lead.factor == 0)
            return index_times(pool, rest, sum.terms[i].factor / lead.factor);
    }
    return NULL;
}

static bool is_digit(Pool *pool, const Index *low, const Index *unit) {
    return index_is(low, 0) || (index_always(low) && index_always(index_less(pool, low, unit)));
}

// Long division. Which term of the divisor leads decides the remainder, so each is tried.
bool polynomial_split(Pool *pool, const Index *index, const Index *unit, Digits *digits) {
    Sum divisor = terms_of(unit);
    *digits = (Digits){index_constant(pool, 0), index};
    for (int lead = divisor.count - 1; !is_digit(pool, digits->low, unit); lead--) {
        if (lead < 0)
            return false;
        *digits = (Digits){index_constant(pool, 0), index};
        const Index *part;
        for (int step = 0; step < MOST_DIVISION_STEPS &&
                           (part = next_quotient(pool, digits->low, divisor.terms[lead]));
             step++)
            *digits = (Digits){index_add(pool, digits->high, part),
                               index_sub(pool, digits->low, index_mul(pool, part, unit))};
        if (index_never(digits->low))
            *digits =
                (Digits){index_plus(pool, digits->high, -1), index_add(pool, digits->low, unit)};
    }
    return true;
}

static int64_t size_of(const Sum *sum) {
    int64_t size = 0;
    for (int i = 0; i < sum->count; i++)
        size += sum->terms[i].atom->size;
    return size;
}

// Writes the remainder as x - (x / s) * s, and keeps that if the quotient cancels.
static bool join_remainder(Pool *pool, Sum *sum, IndexTerm term, const Index *remainder) {
    if (remainder->kind != INDEX_MOD || !index_is_size(remainder->right) ||
        (term.atom == remainder && index_is_constant(remainder->right)))
        return false;
    const Index *x = remainder->left, *rest = cofactor(pool, term.atom, remainder);
    const Index *quotient = index_div(pool, x, remainder->right);
    Sum whole = terms_of(index_mul(pool, x, rest));
    Sum high = terms_of(index_mul(pool, index_mul(pool, quotient, remainder->right), rest));
    if (sum->count + whole.count + high.count > MAX_TERMS)
        return false;
    Sum joined = *sum;
    sum_add(&joined, term.atom, -term.factor);
    joined.constant += term.factor * (whole.constant - high.constant);
    for (int i = 0; i < whole.count; i++)
        sum_add(&joined, whole.terms[i].atom, term.factor * whole.terms[i].factor);
    for (int i = 0; i < high.count; i++)
        sum_add(&joined, high.terms[i].atom, -term.factor * high.terms[i].factor);
    if (size_of(&joined) >= size_of(sum))
        return false;
    *sum = joined;
    return true;
}

bool polynomial_join(Pool *pool, Sum *sum) {
    for (int i = 0; sum->count > 1 && i < sum->count; i++) {
        IndexTerm term = sum->terms[i];
        const Index *atom = term.atom;
        if (!atom->slots)
            continue;
        for (; atom->kind == INDEX_PRODUCT; atom = atom->left)
            if (join_remainder(pool, sum, term, atom->right))
                return true;
        if (join_remainder(pool, sum, term, atom))
            return true;
    }
    return false;
}

static const Index *extreme(Pool *pool, const Index *index, bool is_upper);

static const Index *extreme_of_sum(Pool *pool, const Sum *sum, bool is_upper) {
    const Index *bound = index_constant(pool, sum->constant);
    for (int i = 0; i < sum->count; i++) {
        IndexTerm term = sum->terms[i];
        const Index *part = extreme(pool, term.atom, is_upper == (term.factor > 0));
        bound = index_add(pool, bound, index_times(pool, part, term.factor));
    }
    return bound;
}

// A size that `index` does not pass.
static const Index *extreme(Pool *pool, const Index *index, bool is_upper) {
    const Index *left = index->left, *right = index->right;
    if (index_is_size(index))
        return index;
    if (index->slots && index->kind == INDEX_SUM) {
        Sum sum = terms_of(index);
        return extreme_of_sum(pool, &sum, is_upper);
    }
    if (is_upper && index->extent)
        return index_plus(pool, index->extent, -1);
    if (index->kind == INDEX_PRODUCT && left->min >= 0 && right->min >= 0)
        return index_mul(pool, extreme(pool, left, is_upper), extreme(pool, right, is_upper));
    if (index->kind == INDEX_DIV && index_is_size(right))
        return index_div(pool, extreme(pool, left, is_upper), right);
    if (index->kind == INDEX_MOD && index_is_size(right) && is_upper)
        return index_plus(pool, right, -1);
    if (index->kind == INDEX_MIN || index->kind == INDEX_MAX)
        return (index->kind == INDEX_MIN ? index_min : index_max)(
            pool, extreme(pool, left, is_upper), extreme(pool, right, is_upper));
    return index_constant(pool, is_upper ? index->max : index->min);
}

// c * (x / c) lies between x - c + 1 and x. NULL if no term is like that.
static const Index *undo_rounding(Pool *pool, const Sum *sum, bool is_upper) {
    for (int i = 0; i < sum->count; i++) {
        IndexTerm term = sum->terms[i];
        if (term.atom->kind != INDEX_DIV || !index_is_constant(term.atom->right) ||
            term.factor % term.atom->right->constant)
            continue;
        int64_t divisor = term.atom->right->constant, times = term.factor / divisor;
        Sum rest = *sum;
        sum_add(&rest, term.atom, -term.factor);
        sum_add(&rest, term.atom->left, times);
        rest.constant += is_upper == (times > 0) ? 0 : times * (1 - divisor);
        return sum_finish(pool, &rest);
    }
    return NULL;
}

void polynomial_narrow(Pool *pool, const Sum *sum, int64_t *min, int64_t *max) {
    bool adds = false, subtracts = false, has_axes = false;
    for (int i = 0; i < sum->count; i++) {
        if (sum->terms[i].atom->slots)
            *(sum->terms[i].factor > 0 ? &adds : &subtracts) = true;
        has_axes |= sum->terms[i].atom->has_axes;
    }
    if (!adds || !subtracts) // nothing can cancel
        return;
    const Index *(*bound)(Pool *, const Sum *, bool) = has_axes ? extreme_of_sum : undo_rounding;
    const Index *lower = bound(pool, sum, false), *upper = bound(pool, sum, true);
    if (lower && upper) {
        *min = max_of(*min, lower->min);
        *max = min_of(*max, upper->max);
    }
}
