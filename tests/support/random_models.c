#include "support/random_models.h"

#include "support/narrow_models.h"

static Tensor *convolution(Maker *m) {
    int64_t groups = between(m, 0, 2) ? 1 : between(m, 2, 3);
    Window window = any_window(m, groups, groups * between(m, 1, 37));
    window.has_run_time_weights = between(m, 0, 4) == 0;
    return epilogue(
        m, slide(m, image(m, groups * between(m, 1, 11), (int)between(m, 1, 3)), window), 1);
}

static Tensor *three_by_three(Maker *m) {
    Window window = {3, 1, 1, between(m, 0, 2), 1, .filters = between(m, 2, 41)};
    return epilogue(m, slide(m, image(m, between(m, 8, 35), 2), window), 1);
}

// What Winograd's other forms take: a tall window on few channels, a wide one and a strided one.
// On a line they take any stride and dilation.
static Tensor *other_windows(Maker *m) {
    Window tall = {between(m, 5, 7), between(m, 1, 2), 1, between(m, 2, 3), 1, between(m, 8, 12)};
    Window wide = {between(m, 0, 2) ? between(m, 4, 5) : 2, 1, 1, 2, 1, between(m, 8, 19)};
    Window strided = {between(m, 3, 5), 2, 1, between(m, 0, 2), 1, between(m, 2, 20)};
    Indices shape = *AT(range(m, 0, 1, 2), size(m, 3, 4), range(m, 3, 18, 23), range(m, 3, 7, 15));
    if (m->has_ranges && between(m, 0, 1)) {
        shape = *AT(shape.at[0], size(m, 8, 11), range(m, 3, 70, 120));
        tall.taps = between(m, 2, 13);
        tall.dilation = between(m, 1, 3);
    }
    Tensor *x = epilogue(m, slide(m, input(m, &shape), tall), 1);
    return m->has_ranges ? x : slide(m, slide(m, x, wide), strided);
}

static Tensor *bottleneck(Maker *m) {
    int64_t wide = between(m, 9, 70);
    Tensor *x = pointwise(m, image(m, between(m, 2, 9), 2), wide);
    return pointwise(m, epilogue(m, slide(m, x, any_window(m, wide, wide)), 1), between(m, 2, 30));
}

static Tensor *pooling(Maker *m) {
    Window window = any_window(m, 1, 0);
    window.op = between(m, 0, 1) ? OP_MAX : OP_ADD;
    window.dilation = 1;
    Tensor *x = image(m, between(m, 1, 20), (int)between(m, 1, 2));
    return slide(m, between(m, 0, 1) ? x : slide(m, x, any_window(m, 1, between(m, 3, 30))),
                 window);
}

static Tensor *dense(Maker *m) {
    Tensor *x = input(m, AT(range(m, 0, 1, 3), range(m, 0, 1, 41),
                            index_times(m->pool, size(m, 1, 33), between(m, 1, 4))));
    return epilogue(m, multiply(m, x, size(m, 2, 130), true, between(m, 0, 1)), 2);
}

// Enough steps and columns for `pairs`: a dense layer, a convolution, or two in one task.
static Tensor *large_matrix(Maker *m) {
    int64_t steps = 4 * between(m, 12, 80), columns = between(m, 48, 100);
    switch (between(m, 0, 2)) {
    case 0: {
        Tensor *x = input(m, AT(range(m, 0, 1, 2), range(m, 0, 2, 30), size(m, steps, steps)));
        return epilogue(m, multiply(m, x, size(m, columns, columns), true, between(m, 0, 1)), 2);
    }
    case 1: {
        Window window = {3, 2, 1, between(m, 0, 1), 1, .filters = columns};
        return epilogue(m, slide(m, image(m, 4 * between(m, 2, 8), 2), window), 1);
    }
    default: {
        Tensor *x = pointwise(m, image(m, 48, 2), 64);
        return pointwise(m, slide(m, x, any_window(m, 64, 64)), columns);
    }
    }
}

static Tensor *product(Maker *m) {
    Type type = (Type[]){TYPE_F32, TYPE_F32, TYPE_F64, TYPE_I32}[between(m, 0, 3)];
    Tensor *x =
        source(m, false, type, AT(range(m, 0, 1, 3), range(m, 0, 1, 19), range(m, 0, 2, 70)));
    return multiply(m, x, range(m, 0, 1, between(m, 0, 1) ? 50 : 2), false, between(m, 0, 1));
}

// Mostly with a causal mask, and perhaps with a bias that the heads share.
static Tensor *masked(Maker *m, Tensor *scores) {
    Pool *pool = m->pool;
    Indices axes = indices_axes(pool, "i", &scores->shape);
    const Expr *score =
        expr_binary(pool, OP_DIV, expr_load(pool, scores, &axes), expr_number(pool, TYPE_F32, 0.7));
    if (between(m, 0, 1)) {
        Tensor *bias = source(m, !m->has_ranges && between(m, 0, 1), TYPE_F32,
                              AT(axes.at[1]->extent, axes.at[2]->extent));
        score = expr_binary(pool, OP_ADD, score, expr_load(pool, bias, AT(axes.at[1], axes.at[2])));
    }
    const Expr *ahead =
        expr_cast(pool, TYPE_I32, expr_index(pool, index_sub(pool, axes.at[2], axes.at[1])));
    const Expr *is_shown = expr_binary(pool, OP_LE, ahead, expr_number(pool, TYPE_I32, 0));
    const Expr *hidden = expr_number(pool, TYPE_F32, -1e30);
    return define(m, &axes, between(m, 0, 3) ? expr_select(pool, is_shown, score, hidden) : score);
}

static Tensor *attention(Maker *m) {
    Tensor *queries = input(m, AT(range(m, 0, 1, 3), range(m, 0, 4, 53), size(m, 3, 20)));
    const Index *keys = range(m, 0, 2, 70);
    if (m->has_ranges && between(m, 0, 1)) // as with a cache of earlier ones
        keys = index_add(m->pool, keys, queries->shape.at[1]);
    Tensor *scores = masked(m, multiply(m, queries, keys, false, true));
    return multiply(m, softmax(m, scores, 2), size(m, 2, 35), false, false);
}

static Tensor *normalisation(Maker *m) {
    Tensor *x = input(m, AT(range(m, 0, 1, 5), range(m, 0, 2, 21), size(m, 2, 150)));
    int64_t dimension = between(m, 0, 2) ? 2 : 1;
    Tensor *centred = combine(m, OP_SUB, x, map(m, OP_TANH, reduce(m, OP_ADD, x, dimension)));
    Tensor *spread =
        map(m, OP_SQRT, reduce(m, OP_ADD, combine(m, OP_MUL, centred, centred), dimension));
    return epilogue(m, combine(m, OP_DIV, centred, spread), 2);
}

static Tensor *branches(Maker *m) {
    Tensor *x = image(m, between(m, 8, 12), 2);
    Tensor *wide = slide(m, x, (Window){3, 1, 1, 1, 1, .filters = between(m, 2, 21)});
    return reduce(m, OP_MAX, concatenate(m, pointwise(m, x, between(m, 1, 21)), wide),
                  between(m, 1, 3));
}

// Operations with no vector form, and a lookup, in the middle of ones that have it.
static Tensor *mixture(Maker *m) {
    Pool *pool = m->pool;
    Indices axes = indices_axes(pool, "i", AT(range(m, 0, 1, 9), range(m, 0, 2, 45)));
    Indices shape = indices_extents(&axes), found = axes;
    int along = (int)between(m, 0, 1);
    found.at[along] = index_axis(pool, "k", range(m, 2, 2, 5));
    Indices table = indices_extents(&found);
    const Expr *position =
        expr_load(pool, source(m, false, TYPE_I64, AT(shape.at[along])), AT(axes.at[along]));
    const Expr *value =
        expr_lookup(pool, found.at[along], position, expr_load(pool, input(m, &table), &found));
    const Expr *chosen = expr_load(pool, source(m, false, TYPE_BOOL, &shape), &axes);
    value =
        expr_select(pool, chosen, expr_unary(pool, OP_SIN, value), expr_unary(pool, OP_ERF, value));
    return define(m, &axes, between(m, 0, 1) ? value : expr_cast(pool, TYPE_F64, value));
}

static Tensor *excitation(Maker *m) {
    Tensor *x = pointwise(m, image(m, between(m, 2, 9), 2), between(m, 5, 40));
    Tensor *gate = pointwise(m, reduce(m, OP_ADD, reduce(m, OP_MAX, x, 3), 2), x->shape.at[1]->max);
    return pointwise(m, combine(m, OP_MUL, x, gate), between(m, 2, 30));
}

static Tensor *long_softmax(Maker *m) {
    return softmax(m, input(m, AT(range(m, 0, 1, 4), range(m, 0, 1, 12), range(m, 0, 2, 200))),
                   between(m, 1, 2));
}

static Tensor *tiny_image(Maker *m, int64_t channels) {
    return input(m, AT(range(m, 0, 1, 2), index_constant(m->pool, channels), range(m, 1, 1, 4),
                       range(m, 1, 1, 4)));
}

// So many channels that the sums are taken in passes, on so few pixels that most touch the padding.
static Tensor *deep_and_tiny(Maker *m) {
    int64_t taps = between(m, 0, 2) ? 1 : between(m, 2, 3);
    Window window = {taps, between(m, 1, 2), 1, between(m, 1, 2), 1, .filters = between(m, 8, 40)};
    return epilogue(m, slide(m, tiny_image(m, 32 * between(m, 4, 16)), window), 1);
}

// Padding wider than the window, so that whole tiles and blocks see nothing else.
static Tensor *wide_padding(Maker *m) {
    int64_t channels = between(m, 1, 20), groups = between(m, 0, 2) ? 1 : channels;
    Window window = any_window(m, groups, between(m, 0, 4) ? groups * between(m, 1, 9) : 0);
    window.op = OP_ADD;
    window.padding = window.taps + between(m, 0, 4);
    Tensor *x = tiny_image(m, channels);
    return epilogue(m, slide(m, between(m, 0, 1) ? x : pointwise(m, x, channels), window), 1);
}

// Several groups fit in one vector.
static Tensor *narrow_groups(Maker *m) {
    int64_t groups = between(m, 2, 11), filters = 2 << between(m, 0, 1) * between(m, 0, 2);
    Tensor *x = image(m, groups * (between(m, 0, 2) ? filters : 1), (int)between(m, 1, 2));
    return epilogue(
        m, slide(m, pointwise(m, x, x->shape.at[1]->max), any_window(m, groups, groups * filters)),
        1);
}

// Interleaves the parts of each row, and takes the larger of that and a transposed matrix.
static Tensor *reordering(Maker *m) {
    Pool *pool = m->pool;
    Type type = between(m, 0, 2) ? TYPE_F32 : level_type(m);
    int64_t parts = between(m, 1, 4), length = between(m, 2, 20);
    Indices shape = *AT(range(m, 0, 3, 40), index_constant(pool, parts * length));
    Indices axes = indices_axes(pool, "i", &shape);
    const Index *woven =
        index_add(pool, index_times(pool, index_modulo(pool, axes.at[1], parts), length),
                  index_over(pool, axes.at[1], parts));
    const Expr *value = expr_load(pool, source(m, false, type, &shape), AT(axes.at[0], woven));
    Tensor *other = source(m, false, type, AT(shape.at[1], shape.at[0]));
    return define(
        m, &axes,
        expr_binary(pool, OP_MAX, value, expr_load(pool, other, AT(axes.at[1], axes.at[0]))));
}

// Often large enough for threads to share it.
static Tensor *running_maximum(Maker *m) {
    Pool *pool = m->pool;
    Tensor *x = input(m, AT(range(m, 0, 1, 9), size(m, 20, 70), range(m, 0, 2, 150)));
    Tensor *y = tensor_create(pool, "t", TYPE_F32, &x->shape);
    Indices axes = indices_axes(pool, "i", &x->shape), before = axes;
    int along = (int)between(m, 0, 2);
    before.at[along] = index_plus(pool, axes.at[along], -1);
    const Expr *next = expr_load(pool, x, &axes);
    const Expr *later = expr_binary(pool, OP_MAX, expr_load(pool, y, &before), next);
    Stage *stage = stage_define(pool, y, &axes, expr_guard(pool, before.at[along], later, next));
    stage->is_serial = true;
    return graph_add_stage(m->graph, stage);
}

static Graph *make(Maker maker, ModelKind kind) {
    static Tensor *(*const KINDS[MODEL_KINDS])(Maker *) = {
        convolution,
        three_by_three,
        bottleneck,
        pooling,
        dense,
        product,
        attention,
        normalisation,
        branches,
        mixture,
        excitation,
        long_softmax,
        deep_and_tiny,
        wide_padding,
        narrow_groups,
        reordering,
        running_maximum,
        other_windows,
        narrow_weights,
        large_matrix,
        half_values,
        levels_in_blocks,
        quantised_convolution,
        quantised_bottleneck,
        quantised_dense,
        rounded_data,
    };
    graph_add_output(maker.graph, "y", KINDS[kind](&maker));
    return maker.graph;
}

Graph *random_model(Pool *pool, ModelKind kind, Random *random) {
    return make((Maker){pool, graph_create(pool), random}, kind);
}

Graph *random_ranged_model(Pool *pool, ModelKind kind, Random *random) {
    return make((Maker){pool, graph_create(pool), random, true}, kind);
}
