// Index arithmetic against plain integers, and the simplifications that the compiler relies on.
#include "support/test.h"

#include "base/random.h"
#include "index/interval.h"

enum { VARIABLES = 3 };

typedef struct {
    const Index *index;
    int64_t value; // worked out beside it, without the simplifier
} Sample;

typedef struct {
    Pool *pool;
    Random random;
    IndexList variables;
    int64_t values[VARIABLES];
} Sampler;

static int64_t quotient(int64_t a, int64_t b) {
    return a >= 0 ? a / b : -((-a + b - 1) / b);
}

static Sample draw(Sampler *s, int depth) {
    static const int64_t NUMBERS[] = {1, 2, 3, 4, 6, 8, 12, 24};
    Pool *pool = s->pool;
    int64_t n = NUMBERS[random_below(&s->random, COUNT_OF(NUMBERS))];
    int64_t which = random_below(&s->random, VARIABLES);
    if (depth == 0)
        return (Sample){s->variables.at[which], s->values[which]};
    Sample a = draw(s, depth - 1), b = draw(s, (int)random_below(&s->random, depth));
    const Index *x = a.index, *y = b.index;
    switch (random_below(&s->random, 10)) {
    case 0: return (Sample){index_add(pool, index_times(pool, x, n), y), a.value * n + b.value};
    case 1: return (Sample){index_sub(pool, x, y), a.value - b.value};
    case 2: return (Sample){index_plus(pool, x, n - 5), a.value + n - 5};
    case 3: return (Sample){index_over(pool, x, n), quotient(a.value, n)};
    case 4: return (Sample){index_modulo(pool, x, n), a.value - n * quotient(a.value, n)};
    case 5: return (Sample){index_min(pool, x, y), a.value < b.value ? a.value : b.value};
    case 6: return (Sample){index_max(pool, x, y), a.value > b.value ? a.value : b.value};
    case 7: return (Sample){index_mul(pool, x, s->variables.at[which]), a.value * s->values[which]};
    case 8: {
        const Index *divisor = index_plus(pool, s->variables.at[0], 1);
        return (Sample){index_div(pool, x, divisor), quotient(a.value, s->values[0] + 1)};
    }
    default: { // two digits of x, joined again
        const Index *high = index_modulo(pool, index_add(pool, index_over(pool, x, n), y), 4);
        int64_t digit = quotient(a.value, n) + b.value;
        return (Sample){index_add(pool, index_times(pool, high, n), index_modulo(pool, x, n)),
                        (digit - 4 * quotient(digit, 4)) * n + a.value - n * quotient(a.value, n)};
    }
    }
}

static void simplifying_keeps_values_and_bounds(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 20000; seed++) {
        Sampler s = {.pool = pool_create(NULL), .random = {seed}};
        Indices variables = {0};
        Bounds near[VARIABLES];
        for (int i = 0; i < VARIABLES; i++) {
            int64_t least = i == 2 ? -3 : 0, most = 1 + random_below(&s.random, 30);
            indices_push(&variables, index_variable(s.pool, "v", least, most));
            list_push(s.pool->arena, &s.variables, variables.at[i]);
            s.values[i] = least + random_below(&s.random, most - least + 1);
            near[i] = (Bounds){s.values[i], s.values[i] + (s.values[i] < most)};
        }
        Sample sample = draw(&s, 4);
        assert_int_equal(index_evaluate(sample.index, &s.variables, s.values), sample.value);
        assert_true(sample.index->min <= sample.value && sample.value <= sample.index->max);
        Bounds bounds = index_bounds(sample.index, &variables, near);
        assert_true(bounds.first <= sample.value && sample.value <= bounds.last);

        Map values = {.arena = s.pool->arena};
        for (int i = 0; i < VARIABLES; i++)
            map_put(&values, variables.at[i], index_constant(s.pool, s.values[i]));
        assert_true(index_is(index_substitute(s.pool, sample.index, &values), sample.value));
        pool_destroy(s.pool);
    }
}

static void a_reshape_leaves_the_offset_as_it_was(void **state) {
    (void)state;
    Pool *pool = pool_create(NULL);
    Indices from = indices_of_numbers(pool, (int64_t[]){6, 10, 14}, 3);
    Indices to = indices_of_numbers(pool, (int64_t[]){4, 7, 1, 5, 6}, 5);
    Indices axes = indices_axes(pool, "i", &from);
    const Index *offset = indices_flatten(pool, &axes, &from);
    Indices position = indices_unflatten(pool, offset, &to);
    assert_ptr_equal(indices_flatten(pool, &position, &to), offset);
    pool_destroy(pool);
}

static void a_child_pool_shares_its_parents_expressions(void **state) {
    (void)state;
    Pool *parent = pool_create(NULL);
    const Index *length = index_variable(parent, "length", 1, 512);
    const Index *twice = index_times(parent, length, 2);
    Pool *child = pool_create(parent);
    assert_ptr_equal(index_add(child, length, length), twice);
    Text text = {.arena = child->arena};
    index_print(&text, index_over(child, index_plus(child, twice, 7), 2));
    assert_string_equal(text_string(&text), "length + 3");
    pool_destroy(child);
    pool_destroy(parent);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(simplifying_keeps_values_and_bounds),
        cmocka_unit_test(a_reshape_leaves_the_offset_as_it_was),
        cmocka_unit_test(a_child_pool_shares_its_parents_expressions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
