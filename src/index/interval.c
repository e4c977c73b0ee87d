#include "index/interval.h"

#include "base/number.h"
#include "index/dimension.h"
#include "index/sum.h"

static Interval sum_interval(Pool *pool, const Index *sum, const Map *intervals) {
    const Index *first = index_constant(pool, sum->constant), *last = first;
    for (int i = 0; i < sum->term_count; i++) {
        int64_t factor = sum->terms[i].factor;
        Interval term = index_interval(pool, sum->terms[i].atom, intervals);
        first =
            index_add(pool, first, index_times(pool, factor > 0 ? term.first : term.last, factor));
        last =
            index_add(pool, last, index_times(pool, factor > 0 ? term.last : term.first, factor));
    }
    return (Interval){first, last};
}

Interval index_interval(Pool *pool, const Index *index, const Map *intervals) {
    Interval whole = {index_constant(pool, index->min), index_constant(pool, index->max)};
    if (index_is_size(index))
        return (Interval){index, index};
    if (index->kind == INDEX_SUM)
        return sum_interval(pool, index, intervals);
    if (index->kind == INDEX_VARIABLE) {
        const Interval *given = map_get(intervals, index);
        if (index->extent)
            whole.last = index_plus(pool, index->extent, -1);
        return given ? *given : whole;
    }
    Interval left = index_interval(pool, index->left, intervals);
    if (index->kind == INDEX_PRODUCT && index->left->min >= 0 && index->right->min >= 0) {
        Interval right = index_interval(pool, index->right, intervals);
        return (Interval){index_mul(pool, left.first, right.first),
                          index_mul(pool, left.last, right.last)};
    }
    const Index *divisor = index->right;
    if (!index_is_size(divisor))
        return whole;
    if (index->kind == INDEX_DIV)
        return (Interval){index_div(pool, left.first, divisor),
                          index_div(pool, left.last, divisor)};
    if (index->kind == INDEX_MOD && left.first == left.last)
        whole.first = whole.last = index_mod(pool, left.first, divisor);
    else if (index->kind == INDEX_MOD)
        whole.last = index_plus(pool, divisor, -1);
    return whole;
}

// x / c - y / c is at most (x - y) / c, rounded up. NULL unless the two terms are like that.
static const Index *most_apart(Pool *pool, IndexTerm x, IndexTerm y) {
    if (x.atom->kind != INDEX_DIV || y.atom->kind != INDEX_DIV || x.factor <= 0 ||
        x.factor != -y.factor || x.atom->right != y.atom->right)
        return NULL;
    int64_t apart = max_of(index_most(pool, index_sub(pool, x.atom->left, y.atom->left)), 0);
    return index_constant(pool, ceil_div(apart, max_of(x.atom->right->min, 1)));
}

static const Index *with_term(Pool *pool, const Index *sum, IndexTerm term, const Index *value) {
    return index_add(pool, sum, index_times(pool, index_sub(pool, value, term.atom), term.factor));
}

int64_t index_most(Pool *pool, const Index *index) {
    Sum sum;
    sum_start(&sum, 0);
    sum_add(&sum, index, 1);
    for (int i = 0; i < sum.count; i++) {
        IndexTerm term = sum.terms[i];
        if (term.atom->kind != INDEX_MIN && term.atom->kind != INDEX_MAX)
            continue;
        int64_t left = index_most(pool, with_term(pool, index, term, term.atom->left));
        int64_t right = index_most(pool, with_term(pool, index, term, term.atom->right));
        bool is_least = (term.atom->kind == INDEX_MIN) == (term.factor > 0);
        return min_of(index->max, is_least ? min_of(left, right) : max_of(left, right));
    }
    for (int i = 0; i < sum.count * sum.count; i++) {
        IndexTerm x = sum.terms[i / sum.count], y = sum.terms[i % sum.count];
        const Index *apart = most_apart(pool, x, y);
        if (apart) {
            const Index *rest = with_term(pool, index, x, index_add(pool, y.atom, apart));
            return min_of(index->max, index_most(pool, rest));
        }
    }
    return index->max;
}

Bounds index_bounds(const Index *index, const Indices *variables, const Bounds *bounds) {
    Bounds whole = {index->min, index->max};
    if (index->kind == INDEX_SUM) {
        whole = (Bounds){index->constant, index->constant};
        for (int i = 0; i < index->term_count; i++) {
            int64_t factor = index->terms[i].factor;
            Bounds term = index_bounds(index->terms[i].atom, variables, bounds);
            whole.first += factor * (factor > 0 ? term.first : term.last);
            whole.last += factor * (factor > 0 ? term.last : term.first);
        }
        return whole;
    }
    if (index->kind == INDEX_VARIABLE) {
        int place = indices_find(variables, index);
        return place >= 0 ? bounds[place] : whole;
    }
    if (!index->left || !index_is_constant(index->right))
        return whole;
    Bounds left = index_bounds(index->left, variables, bounds);
    int64_t divisor = index->right->constant;
    if (index->kind == INDEX_DIV)
        return (Bounds){floor_div(left.first, divisor), floor_div(left.last, divisor)};
    if (index->kind == INDEX_MOD && left.first == left.last)
        whole.first = whole.last = floor_mod(left.first, divisor);
    return whole;
}
