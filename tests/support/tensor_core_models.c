#include "support/model_maker.h"

// Its largest factor of two decides how wide the copies are.
static int64_t some_units(Maker *m, int64_t least, int64_t most) {
    int64_t unit = 1 << between(m, 0, 3);
    return unit * between(m, (least + unit - 1) / unit, most / unit);
}

// The first reads its input along the side, and stores it for the second to read along the steps.
static Tensor *two_convolutions(Maker *m) {
    Indices shape = *AT(range(m, 0, 1, 2), size(m, 8, 20), range(m, 1, 3, 9),
                        index_constant(m->pool, some_units(m, 4, 8)));
    Tensor *x = pointwise(m, input(m, &shape), some_units(m, 8, 24));
    Window window = {3, between(m, 1, 2), between(m, 1, 2), between(m, 0, 2), 1, between(m, 2, 40)};
    return epilogue(m, slide(m, x, window), 1);
}

static Tensor *first_convolution(Maker *m) {
    int64_t groups = between(m, 1, 2);
    Window window = {between(m, 2, 3), 2, 1, 1, groups, groups * between(m, 2, 20)};
    return epilogue(m, slide(m, image(m, groups * between(m, 2, 5), 2), window), 1);
}

static Tensor *dense_layer(Maker *m) {
    Tensor *x = input(
        m, AT(range(m, 0, 20, 90), size(m, 1, 1), index_constant(m->pool, some_units(m, 40, 150))));
    return epilogue(m, multiply(m, x, size(m, 20, 100), true, between(m, 0, 1)), 2);
}

static Tensor *two_products(Maker *m) {
    const Index *steps = index_times(m->pool, range(m, 0, 8, 12), 1 << between(m, 0, 3));
    Tensor *x = input(m, AT(size(m, 1, 2), range(m, 0, 4, 40), steps));
    x = softmax(m, multiply(m, x, range(m, 0, 16, 40), false, true), 2);
    return multiply(m, x, index_constant(m->pool, some_units(m, 8, 40)), false, false);
}

static Tensor *long_product(Maker *m) {
    const Index *steps = index_times(m->pool, range(m, 0, 2100, 2200), 8);
    return multiply(m, input(m, AT(size(m, 1, 1), size(m, 2, 5), steps)), size(m, 2, 5), false,
                    true);
}

Graph *random_tensor_model(Pool *pool, int kind, bool has_ranges, Random *random) {
    static Tensor *(*const KINDS[TENSOR_KINDS / 2])(Maker *) = {
        two_convolutions, first_convolution, dense_layer, two_products, long_product};
    Maker maker = {pool, graph_create(pool), random, has_ranges, kind % 2 == 0};
    maker.graph->tensor_cores = maker.is_float16 ? TENSOR_CORES_FLOAT16 : TENSOR_CORES_TF32;
    graph_add_output(maker.graph, "y", KINDS[kind / 2](&maker));
    return maker.graph;
}
