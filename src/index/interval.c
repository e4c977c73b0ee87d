#include "index/interval.h"

#include "base/number.h"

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
    if (index->kind == INDEX_SUM)
        return sum_interval(pool, index, intervals);
    if (index->kind == INDEX_VARIABLE) {
        const Interval *given = map_get(intervals, index);
        return given ? *given : whole;
    }
    if (!index->left || !index_is_constant(index->right))
        return whole;
    Interval left = index_interval(pool, index->left, intervals);
    int64_t divisor = index->right->constant;
    if (index->kind == INDEX_DIV)
        return (Interval){index_over(pool, left.first, divisor),
                          index_over(pool, left.last, divisor)};
    if (index->kind == INDEX_MOD && left.first == left.last)
        whole.first = whole.last = index_modulo(pool, left.first, divisor);
    return whole;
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
