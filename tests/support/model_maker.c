#include "support/model_maker.h"

#include "compute/levels.h"

static int64_t random_integer(Type type, Random *random) {
    if (!type_holds_levels(type))
        return random_below(random, 2);
    int64_t level =
        random_below(random, 3) ? random_below(random, 256) : 255 * random_below(random, 2);
    return level + scalar_identity(OP_MAX, type).i;
}

void random_fill(const Tensor *tensor, void *elements, Random *random) {
    for (size_t i = 0; i < tensor_bytes(tensor) / type_size(tensor->type); i++) {
        Scalar value;
        if (type_is_float(tensor->type))
            value = scalar_cast(TYPE_F64, tensor->packed_as ? tensor->packed_as : tensor->type,
                                (Scalar){.f = 2 * random_unit(random) - 1});
        else if (tensor->type == TYPE_I32 && tensor->is_constant)
            value.i = (int32_t)random_bits(random);
        else
            value.i = random_integer(tensor->type, random);
        scalar_write(tensor->type, elements, (int64_t)i, value);
    }
}

int64_t between(Maker *m, int64_t least, int64_t most) {
    return least + random_below(m->random, most - least + 1);
}

const Index *size(Maker *m, int64_t least, int64_t most) {
    return index_constant(m->pool, between(m, least, most));
}

const Index *range(Maker *m, int64_t floor, int64_t least, int64_t most) {
    if (!m->has_ranges || (m->graph->dimensions.count && between(m, 0, 3) == 0))
        return size(m, least, most);
    int64_t max = between(m, (least + most + 1) / 2, most + 1);
    max = max > floor ? max : floor + 1;
    int64_t min = between(m, 0, 2) ? floor : between(m, floor, max - 1);
    int64_t typical = between(m, min, max);
    return graph_add_dimension(m->graph, "d", min, max, &typical, (int)between(m, 0, 1));
}

static Tensor *stored(Maker *m, bool is_constant, Type type, const Indices *shape) {
    if (!is_constant)
        return graph_add_input(m->graph, "x", type, shape);
    Tensor *tensor = tensor_create(m->pool, "w", type, shape);
    void *data = arena_alloc(m->pool->arena, tensor_bytes(tensor));
    random_fill(tensor, data, m->random);
    return graph_add_constant(m->graph, "w", type, shape, data);
}

Tensor *define(Maker *m, const Indices *axes, const Expr *body) {
    Tensor *tensor = graph_add_stage(m->graph, stage_create(m->pool, "t", axes, body));
    tensor->stands_for_float16 = m->is_float16;
    return tensor;
}

Tensor *source(Maker *m, bool is_constant, Type type, const Indices *shape) {
    if (!m->is_float16)
        return stored(m, is_constant, type, shape);
    Indices axes = indices_axes(m->pool, "i", shape);
    const Expr *half = expr_load(m->pool, stored(m, is_constant, TYPE_F16, shape), &axes);
    return define(m, &axes, expr_cast(m->pool, type, half));
}

Tensor *input(Maker *m, const Indices *shape) {
    return source(m, false, TYPE_F32, shape);
}

Tensor *combine(Maker *m, Op op, Tensor *a, Tensor *b) {
    Indices axes = indices_axes(m->pool, "i", &a->shape), theirs = axes;
    for (int i = 0; i < axes.count; i++)
        theirs.at[i] = index_is(b->shape.at[i], 1) ? index_constant(m->pool, 0) : axes.at[i];
    return define(
        m, &axes,
        expr_binary(m->pool, op, expr_load(m->pool, a, &axes), expr_load(m->pool, b, &theirs)));
}

Tensor *map(Maker *m, Op op, Tensor *a) {
    Indices axes = indices_axes(m->pool, "i", &a->shape);
    return define(m, &axes, expr_unary(m->pool, op, expr_load(m->pool, a, &axes)));
}

Tensor *reduce(Maker *m, Op op, Tensor *a, int64_t dimension) {
    Indices shape = a->shape;
    shape.at[dimension] = index_constant(m->pool, 1);
    Indices axes = indices_axes(m->pool, "i", &shape), position = axes;
    position.at[dimension] = index_axis(m->pool, "r", a->shape.at[dimension]);
    return define(
        m, &axes,
        expr_reduce(m->pool, op, AT(position.at[dimension]), expr_load(m->pool, a, &position)));
}

Tensor *epilogue(Maker *m, Tensor *a, int channel) {
    Indices shape = a->shape;
    for (int i = 0; i < shape.count; i++)
        shape.at[i] = i == channel ? shape.at[i] : index_constant(m->pool, 1);
    a = combine(m, OP_ADD, a, source(m, true, TYPE_F32, &shape));
    if (between(m, 0, 2) == 0)
        a = combine(m, OP_ADD, a, input(m, &a->shape));
    return between(m, 0, 2) ? a : map(m, OP_ABS, a);
}

Type level_type(Maker *m) {
    return between(m, 0, 1) ? TYPE_U8 : TYPE_I8;
}

const Expr *centred(Maker *m, const Expr *load, const Index *along, Type type) {
    Indices position = along && between(m, 0, 1) ? *AT(along) : (Indices){0};
    Indices shape = indices_extents(&position);
    Tensor *zero = source(m, load->tensor->is_constant || between(m, 0, 1), load->type, &shape);
    Levels levels = {load, between(m, 0, 2)
                               ? expr_cast(m->pool, TYPE_I32, expr_load(m->pool, zero, &position))
                               : expr_number(m->pool, TYPE_I32, 0)};
    return levels_decode(m->pool, levels, type);
}

Tensor *slide(Maker *m, Tensor *x, Window window) {
    Pool *pool = m->pool;
    Indices shape = x->shape, steps = {0};
    shape.at[1] = window.filters ? index_constant(pool, window.filters) : shape.at[1];
    int64_t reach = (window.taps - 1) * window.dilation;
    for (int i = 2; i < shape.count; i++) {
        while (shape.at[i]->min + 2 * window.padding <= reach)
            window.padding++;
    }
    for (int i = 2; i < shape.count; i++)
        shape.at[i] = index_over_up(pool, index_plus(pool, shape.at[i], 2 * window.padding - reach),
                                    window.stride);
    Indices axes = indices_axes(pool, "i", &shape), position = axes, in_filter = {1, {axes.at[1]}};
    if (window.filters) {
        const Index *channel =
            index_axis(pool, "r", index_over(pool, x->shape.at[1], window.groups));
        const Index *group = index_over(pool, axes.at[1], window.filters / window.groups);
        position.at[1] = index_add(pool, index_mul(pool, group, channel->extent), channel);
        indices_push(&steps, channel);
        indices_push(&in_filter, channel);
    }
    const Index *inside = index_constant(pool, 0);
    for (int i = 2; i < shape.count; i++) {
        const Index *tap = index_axis(pool, "r", index_constant(pool, window.taps));
        const Index *start =
            index_plus(pool, index_times(pool, axes.at[i], window.stride), -window.padding);
        position.at[i] = index_add(pool, start, index_times(pool, tap, window.dilation));
        inside = index_both(pool, inside, index_inside(pool, position.at[i], x->shape.at[i]));
        indices_push(&steps, tap);
        indices_push(&in_filter, tap);
    }
    const Expr *term = expr_load(pool, x, &position);
    Op op = window.filters ? OP_ADD : window.op;
    if (window.filters) {
        Indices filter_shape = indices_extents(&in_filter);
        Tensor *weights = source(m, !window.has_run_time_weights,
                                 window.narrow ? window.narrow : TYPE_F32, &filter_shape);
        const Expr *weight = expr_load(pool, weights, &in_filter);
        term = window.sum ? expr_binary(pool, OP_MUL, centred(m, term, NULL, window.sum),
                                        centred(m, weight, axes.at[1], window.sum))
                          : expr_binary(pool, OP_MUL, term, expr_cast(pool, TYPE_F32, weight));
    }
    term = expr_guard(pool, inside, term,
                      expr_constant(pool, term->type, scalar_identity(op, term->type)));
    return define(m, &axes, expr_reduce(pool, op, &steps, term));
}

Tensor *image_of(Maker *m, Type type, int64_t channels, int sides) {
    Indices shape = *AT(range(m, 0, 1, 2), index_constant(m->pool, channels));
    for (int i = 0; i < sides; i++)
        indices_push(&shape, range(m, between(m, 1, 3), 2, sides == 1 ? 90 : sides == 2 ? 19 : 6));
    return source(m, false, type, &shape);
}

Tensor *image(Maker *m, int64_t channels, int sides) {
    return image_of(m, TYPE_F32, channels, sides);
}

Window any_window(Maker *m, int64_t groups, int64_t filters) {
    int64_t taps = between(m, 1, 5);
    return (Window){taps,   between(m, 1, 2),  between(m, 0, 3) ? 1 : 2, between(m, 0, taps / 2),
                    groups, .filters = filters};
}

Tensor *pointwise(Maker *m, Tensor *x, int64_t filters) {
    return epilogue(m, slide(m, x, (Window){1, 1, 1, 0, 1, .filters = filters}), 1);
}

Tensor *multiply(Maker *m, Tensor *a, const Index *columns, bool is_constant, bool is_transposed) {
    Pool *pool = m->pool;
    Indices axes = indices_axes(pool, "i", AT(a->shape.at[0], a->shape.at[1], columns));
    const Index *step = index_axis(pool, "r", a->shape.at[2]);
    const Index *batch = is_constant ? index_axis(pool, "i", index_constant(pool, 1)) : axes.at[0];
    Indices position = is_transposed ? *AT(batch, axes.at[2], step) : *AT(batch, step, axes.at[2]);
    Indices shape = indices_extents(&position);
    const Expr *term =
        expr_binary(pool, OP_MUL, expr_load(pool, a, AT(axes.at[0], axes.at[1], step)),
                    expr_load(pool, source(m, is_constant, a->type, &shape), &position));
    return define(m, &axes, expr_reduce(pool, OP_ADD, AT(step), term));
}

Tensor *softmax(Maker *m, Tensor *x, int64_t dimension) {
    Tensor *powers = map(m, OP_EXP, combine(m, OP_SUB, x, reduce(m, OP_MAX, x, dimension)));
    return combine(m, OP_DIV, powers, reduce(m, OP_ADD, powers, dimension));
}

Tensor *concatenate(Maker *m, Tensor *a, Tensor *b) {
    Pool *pool = m->pool;
    Indices shape = a->shape;
    shape.at[1] = index_add(pool, a->shape.at[1], b->shape.at[1]);
    Indices axes = indices_axes(pool, "i", &shape), later = axes;
    later.at[1] = index_sub(pool, axes.at[1], a->shape.at[1]);
    return define(m, &axes,
                  expr_guard(pool, index_less(pool, axes.at[1], a->shape.at[1]),
                             expr_load(pool, a, &axes), expr_load(pool, b, &later)));
}
