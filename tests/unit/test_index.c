// Index arithmetic against plain integers, and the simplifications that the compiler relies on.
#include "support/test.h"

#include "base/random.h"
#include "index/dimension.h"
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

static const Index *dimension(Pool *pool, int slot, int64_t min, int64_t max) {
    return index_dimension(pool, "d", min, max, &(Dimension){slot});
}

// The same draws, on two dimensions' sizes and on axes that they bound.
static Sample draw_sized(Sampler *s, const Sample *leaves, int depth) {
    Pool *pool = s->pool;
    if (depth == 0)
        return leaves[random_below(&s->random, 6)];
    Sample a = draw_sized(s, leaves, depth - 1), size = leaves[random_below(&s->random, 3)];
    Sample b = draw_sized(s, leaves, (int)random_below(&s->random, depth));
    int64_t n = 1 + random_below(&s->random, 4);
    if (random_below(&s->random, 3) == 0)
        size = (Sample){index_times(pool, size.index, n), size.value * n};
    int64_t high = quotient(a.value, size.value), low = a.value - high * size.value;
    switch (random_below(&s->random, 8)) {
    case 0:
    case 1:
        return (Sample){index_add(pool, index_mul(pool, a.index, size.index), b.index),
                        a.value * size.value + b.value};
    case 2: return (Sample){index_sub(pool, a.index, b.index), a.value - b.value};
    case 3: return (Sample){index_div(pool, a.index, size.index), high};
    case 4: return (Sample){index_mod(pool, a.index, size.index), low};
    case 5: return (Sample){index_over_up(pool, a.index, n), quotient(a.value + n - 1, n)};
    case 6:
        return (Sample){index_min(pool, a.index, b.index), a.value < b.value ? a.value : b.value};
    default:
        return (Sample){index_add(pool, index_times(pool, a.index, n), b.index),
                        a.value * n + b.value};
    }
}

static void sizes_keep_values_and_bounds(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 5000; seed++) {
        Sampler s = {.pool = pool_create(NULL), .random = {seed}};
        Pool *pool = s.pool;
        int64_t values[5] = {1 + random_below(&s.random, 9), random_below(&s.random, 9)};
        const Index *length = dimension(pool, 0, 1, 9), *past = dimension(pool, 1, 0, 8);
        Sample leaves[6] = {{length, values[0]},
                            {index_add(pool, length, past), values[0] + values[1]},
                            {index_over_up(pool, length, 2), (values[0] + 1) / 2}};
        list_push(pool->arena, &s.variables, length);
        list_push(pool->arena, &s.variables, past);
        for (int i = 0; i < 3; i++) {
            values[2 + i] = random_below(&s.random, leaves[i].value);
            leaves[3 + i] = (Sample){index_axis(pool, "i", leaves[i].index), values[2 + i]};
            list_push(pool->arena, &s.variables, leaves[3 + i].index);
        }
        Sample sample = draw_sized(&s, leaves, 3);
        assert_int_equal(index_evaluate(sample.index, &s.variables, values), sample.value);
        assert_true(sample.index->min <= sample.value && sample.value <= sample.index->max);
        assert_true(sample.value <= index_most(pool, sample.index));
        Interval all = index_interval(pool, sample.index, &(Map){.arena = pool->arena});
        assert_true(size_at(all.first, values) <= sample.value);
        assert_true(sample.value <= size_at(all.last, values));
        pool_destroy(pool);
    }
}

static void assert_free_reshape(Pool *pool, Indices from, Indices to) {
    assert_ptr_equal(indices_product(pool, &from), indices_product(pool, &to));
    Indices axes = indices_axes(pool, "i", &from);
    const Index *offset = indices_flatten(pool, &axes, &from);
    Indices position = indices_unflatten(pool, offset, &to);
    assert_ptr_equal(indices_flatten(pool, &position, &to), offset);
}

static void reshapes_of_run_time_sizes_are_free(void **state) {
    (void)state;
    Pool *pool = pool_create(NULL);
    const Index *batch = dimension(pool, 0, 1, 16), *length = dimension(pool, 1, 1, 512);
    const Index *total = index_add(pool, length, dimension(pool, 2, 0, 1023));
    const Index *heads = index_constant(pool, 12), *head = index_constant(pool, 64);
    const Index *width = index_constant(pool, 768);
    Indices shapes[] = {{3, {batch, total, width}},
                        {4, {batch, total, heads, head}},
                        {2, {index_mul(pool, total, batch), width}},
                        {4, {batch, heads, total, head}},
                        {3, {index_times(pool, batch, 12), total, head}}};
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++)
            assert_free_reshape(pool, shapes[i], shapes[j]);
    assert_free_reshape(pool, shapes[3], shapes[4]);
    assert_free_reshape(pool, shapes[4], shapes[3]);
    Indices image = {3, {batch, length, total}}, flat = {1, {indices_product(pool, &image)}};
    assert_free_reshape(pool, image, flat);
    assert_free_reshape(pool, flat, image);

    Indices axes = indices_axes(pool, "i", &shapes[1]);
    Indices position =
        indices_unflatten(pool, indices_flatten(pool, &axes, &shapes[1]), &shapes[1]);
    assert_true(indices_equal(&position, &axes));
    assert_ptr_equal(
        index_div(pool, indices_product(pool, &shapes[0]), index_times(pool, total, 64)),
        index_times(pool, batch, 12));
    pool_destroy(pool);
}

static void an_axis_is_known_to_stay_below_its_extent(void **state) {
    (void)state;
    Pool *pool = pool_create(NULL);
    const Index *length = dimension(pool, 0, 1, 512), *past = dimension(pool, 1, 0, 99);
    const Index *i = index_axis(pool, "i", length), *total = index_add(pool, past, length);
    assert_true(index_always(index_less(pool, index_add(pool, past, i), total)));
    assert_false(index_always(index_less(pool, index_plus(pool, i, 1), length)));
    const Index *half = index_axis(pool, "i", index_over_up(pool, length, 2));
    assert_true(index_always(index_less(pool, index_times(pool, half, 2), length)));
    assert_ptr_equal(index_over_up(pool, half->extent, 2), index_over_up(pool, length, 4));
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
        cmocka_unit_test(sizes_keep_values_and_bounds),
        cmocka_unit_test(reshapes_of_run_time_sizes_are_free),
        cmocka_unit_test(an_axis_is_known_to_stay_below_its_extent),
        cmocka_unit_test(a_child_pool_shares_its_parents_expressions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
