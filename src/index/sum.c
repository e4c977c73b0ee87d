#include "index/sum.h"

#include "base/number.h"
#include "index/polynomial.h"

#include <assert.h>
#include <string.h>

#define UNBOUNDED (2 * INDEX_LIMIT)

static int64_t saturate(int64_t value) {
    return max_of(-UNBOUNDED, min_of(value, UNBOUNDED));
}

int64_t bound_mul(int64_t a, int64_t b) {
    int64_t product;
    if (__builtin_mul_overflow(a, b, &product))
        return (a < 0) != (b < 0) ? -UNBOUNDED : UNBOUNDED;
    return saturate(product);
}

static int compare_numbers(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

int index_compare(const Index *a, const Index *b) {
    if (a == b)
        return 0;
    int order = compare_numbers(a->kind, b->kind);
    if (!order)
        order = compare_numbers(a->term_count, b->term_count);
    for (int i = 0; !order && i < a->term_count; i++) {
        order = index_compare(a->terms[i].atom, b->terms[i].atom);
        if (!order)
            order = compare_numbers(a->terms[i].factor, b->terms[i].factor);
    }
    if (!order && a->left)
        order = index_compare(a->left, b->left);
    if (!order && a->right)
        order = index_compare(a->right, b->right);
    return order ? order : compare_numbers(a->constant, b->constant);
}

const Index *index_atom(Pool *pool, IndexKind kind, const Index *left, const Index *right,
                        int64_t min, int64_t max) {
    if (min == max)
        return index_constant(pool, min);
    Index atom = {.kind = kind, .min = min, .max = max, .left = left, .right = right};
    atom.size = 1 + left->size + right->size;
    atom.slots = left->slots | right->slots;
    atom.has_axes = left->has_axes | right->has_axes;
    return pool_intern(pool, &atom, sizeof atom);
}

void sum_start(Sum *sum, int64_t constant) {
    sum->constant = constant;
    sum->count = 0;
}

static void add_atom(Sum *sum, const Index *atom, int64_t factor) {
    int i = 0;
    while (i < sum->count && index_compare(sum->terms[i].atom, atom) < 0)
        i++;
    IndexTerm *term = &sum->terms[i];
    size_t later = (size_t)(sum->count - i);
    if (!later || index_compare(term->atom, atom) != 0) {
        assert(sum->count < MAX_TERMS);
        memmove(term + 1, term, later * sizeof *term);
        *term = (IndexTerm){atom, factor};
        sum->count++;
    } else if ((term->factor += factor) == 0) {
        memmove(term, term + 1, (later - 1) * sizeof *term);
        sum->count--;
    }
}

void sum_add(Sum *sum, const Index *index, int64_t factor) {
    if (factor == 0)
        return;
    if (index->min == index->max) {
        sum->constant += bound_mul(factor, index->min);
    } else if (index->kind == INDEX_SUM) {
        sum->constant += bound_mul(factor, index->constant);
        for (int i = 0; i < index->term_count; i++)
            add_atom(sum, index->terms[i].atom, bound_mul(factor, index->terms[i].factor));
    } else {
        add_atom(sum, index, factor);
    }
}

static bool is_constant_mod(const Index *atom) {
    return atom->kind == INDEX_MOD && index_is_constant(atom->right);
}

static bool has_unit_term(const Index *index, const Index *atom) {
    for (int i = 0; i < index->term_count; i++)
        if (index_compare(index->terms[i].atom, atom) == 0 && index->terms[i].factor == 1)
            return true;
    return index_compare(index, atom) == 0;
}

// What c * high + x % c comes to when `high` is x / c, or (x / c + y) % d. Otherwise NULL.
static const Index *join_digits(Pool *pool, const Index *high, const Index *low) {
    const Index *x = low->left;
    int64_t c = low->right->constant;
    const Index *quotient = index_over(pool, x, c);
    if (index_compare(high, quotient) == 0)
        return x;
    if (!is_constant_mod(high) || !has_unit_term(high->left, quotient))
        return NULL;
    const Index *carried = index_times(pool, index_sub(pool, high->left, quotient), c);
    return index_modulo(pool, index_add(pool, x, carried), c * high->right->constant);
}

// Undoes one unflattening, which is what makes a reshape free.
static bool join_one_pair(Pool *pool, Sum *sum) {
    for (int i = 0; i < sum->count; i++) {
        IndexTerm low = sum->terms[i];
        for (int j = 0; is_constant_mod(low.atom) && j < sum->count; j++) {
            IndexTerm high = sum->terms[j];
            if (high.factor != bound_mul(low.factor, low.atom->right->constant))
                continue;
            const Index *joined = join_digits(pool, high.atom, low.atom);
            if (joined) {
                add_atom(sum, low.atom, -low.factor);
                add_atom(sum, high.atom, -high.factor);
                sum_add(sum, joined, low.factor);
                return true;
            }
        }
    }
    return false;
}

const Index *sum_finish(Pool *pool, Sum *sum) {
    while (join_one_pair(pool, sum) || polynomial_join(pool, sum)) {
    }
    if (sum->count == 0)
        return index_constant(pool, sum->constant);
    if (sum->count == 1 && sum->constant == 0 && sum->terms[0].factor == 1)
        return sum->terms[0].atom;

    Index head = {.kind = INDEX_SUM, .term_count = sum->count, .constant = sum->constant};
    head.min = head.max = sum->constant;
    for (int i = 0; i < sum->count; i++) {
        IndexTerm term = sum->terms[i];
        int64_t a = bound_mul(term.atom->min, term.factor);
        int64_t b = bound_mul(term.atom->max, term.factor);
        head.min = saturate(head.min + min_of(a, b));
        head.max = saturate(head.max + max_of(a, b));
        head.size += term.atom->size;
        head.slots |= term.atom->slots;
        head.has_axes |= term.atom->has_axes;
    }
    if (head.slots)
        polynomial_narrow(pool, sum, &head.min, &head.max);
    char bytes[sizeof head + sizeof sum->terms];
    size_t term_bytes = (size_t)sum->count * sizeof(IndexTerm);
    memcpy(bytes, &head, sizeof head);
    memcpy(bytes + sizeof head, sum->terms, term_bytes);
    return pool_intern(pool, bytes, sizeof head + term_bytes);
}
