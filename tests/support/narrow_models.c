#include "support/narrow_models.h"

Tensor *narrow_weights(Maker *m) {
    int64_t taps = between(m, 0, 1) ? 1 : 3, channels = between(m, 8, 12);
    int64_t groups = between(m, 0, 3) ? 1 : channels;
    Window window = {taps,     1,      1,
                     taps / 2, groups, .filters = groups > 1 ? groups : between(m, 2, 20)};
    window.narrow = (Type[]){TYPE_F16, TYPE_BF16, TYPE_I8}[between(m, 0, 2)];
    return epilogue(m, slide(m, image(m, channels, 2), window), 1);
}

static Tensor *times_weights(Maker *m, const Index *rows, Tensor *weights) {
    Pool *pool = m->pool;
    Indices axes = indices_axes(pool, "i", AT(rows, weights->shape.at[0]));
    const Index *step = index_axis(pool, "r", weights->shape.at[1]);
    const Expr *x = expr_load(pool, input(m, AT(rows, step->extent)), AT(axes.at[0], step));
    const Expr *term = expr_binary(pool, OP_MUL, x, expr_load(pool, weights, AT(axes.at[1], step)));
    return define(m, &axes, expr_reduce(pool, OP_ADD, AT(step), term));
}

Tensor *half_values(Maker *m) {
    Tensor *weights = source(m, true, TYPE_F32, AT(size(m, 100, 130), size(m, 165, 200)));
    weights->packed_as = between(m, 0, 1) ? TYPE_F16 : TYPE_BF16;
    random_fill(weights, (void *)weights->data, m->random);
    weights->packed_as = 0;
    return times_weights(m, range(m, 1, 1, between(m, 0, 1) ? 1 : 9), weights);
}

// Levels of so many bits, with a scale for each block, and perhaps a zero point.
static Tensor *dequantised(Maker *m, int bits) {
    Pool *pool = m->pool;
    int64_t block = 16 << between(m, 0, 3);
    Indices blocks = *AT(size(m, 4, 70), size(m, block > 16 ? 3 : 5, 7));
    Indices axes =
        indices_axes(pool, "i", AT(blocks.at[0], index_times(pool, blocks.at[1], block)));
    Indices shape = indices_extents(&axes),
            in_blocks = *AT(axes.at[0], index_over(pool, axes.at[1], block));
    Tensor *levels = source(m, true, level_type(m), &shape);
    int8_t *bytes = (int8_t *)levels->data;
    for (int64_t i = 0; i < tensor_elements(levels); i++)
        bytes[i] = (int8_t)((levels->type == TYPE_U8 ? (uint8_t)bytes[i] : bytes[i]) >> (8 - bits));
    const Expr *zero = expr_number(pool, TYPE_F32, (double)between(m, 0, 2));
    if (between(m, 0, 1))
        zero = expr_load(pool, source(m, true, TYPE_F32, &blocks), &in_blocks);
    const Expr *steps =
        expr_binary(pool, OP_SUB, expr_cast(pool, TYPE_F32, expr_load(pool, levels, &axes)), zero);
    const Expr *scale = expr_load(pool, source(m, true, TYPE_F32, &blocks), &in_blocks);
    return define(m, &axes, expr_binary(pool, OP_MUL, steps, scale));
}

Tensor *levels_in_blocks(Maker *m) {
    Tensor *weights = dequantised(m, 2 << between(m, 0, 2));
    return epilogue(m, times_weights(m, range(m, 0, 1, between(m, 0, 2) ? 25 : 1), weights), 1);
}

Tensor *rounded_data(Maker *m) {
    Tensor *y = times_weights(m, range(m, 0, 1, between(m, 0, 2) ? 25 : 1),
                              dequantised(m, 2 << between(m, 0, 1)));
    y->definition->data_block = 16 << between(m, 0, 2);
    return y;
}

// From int32 sums, by operations that all round alike wherever they are computed.
static Tensor *requantise(Maker *m, Tensor *sums, double scale) {
    Pool *pool = m->pool;
    Type type = level_type(m);
    Indices axes = indices_axes(pool, "i", &sums->shape);
    const Expr *x = expr_cast(pool, TYPE_F32, expr_load(pool, sums, &axes));
    x = expr_unary(pool, OP_ROUND,
                   expr_binary(pool, OP_MUL, x, expr_number(pool, TYPE_F32, scale)));
    for (Op op = OP_MAX; op >= OP_MIN; op--)
        x = expr_binary(pool, op, x,
                        expr_number(pool, TYPE_F32, (double)scalar_identity(op, type).i));
    return define(m, &axes, expr_cast(pool, type, x));
}

static Tensor *slide_levels(Maker *m, Tensor *x, Window window, Type sum) {
    window.narrow = level_type(m);
    window.sum = sum;
    return slide(m, x, window);
}

Tensor *quantised_convolution(Maker *m) {
    int64_t groups = between(m, 0, 2) ? 1 : 2;
    int64_t channels = between(m, 0, 1) ? 4 * between(m, 1, 5) : between(m, 3, 21);
    Tensor *x = image_of(m, level_type(m), groups * channels, (int)between(m, 1, 2));
    return slide_levels(m, x, any_window(m, groups, groups * between(m, 2, 30)),
                        between(m, 0, 1) ? TYPE_I32 : TYPE_F32);
}

Tensor *quantised_bottleneck(Maker *m) {
    int64_t wide = between(m, 9, 40);
    Window windows[] = {{1, 1, 1, 0, 1, .filters = wide},
                        any_window(m, wide, wide),
                        {1, 1, 1, 0, 1, .filters = between(m, 2, 20)}};
    Tensor *x = image_of(m, level_type(m), between(m, 4, 9), 2);
    for (int i = 0; i < COUNT_OF(windows); i++)
        x = requantise(m, slide_levels(m, x, windows[i], TYPE_I32), 0x1p-9);
    return x;
}

Tensor *quantised_dense(Maker *m) {
    Pool *pool = m->pool;
    Indices axes = indices_axes(pool, "i", AT(range(m, 0, 1, 25), size(m, 2, 70)));
    const Index *step = index_axis(pool, "r", size(m, 4, 300));
    Tensor *x = source(m, false, level_type(m), AT(axes.at[0]->extent, step->extent));
    Tensor *w = source(m, true, level_type(m), AT(step->extent, axes.at[1]->extent));
    const Expr *term = expr_binary(
        pool, OP_MUL, centred(m, expr_load(pool, x, AT(axes.at[0], step)), NULL, TYPE_I32),
        centred(m, expr_load(pool, w, AT(step, axes.at[1])), axes.at[1], TYPE_I32));
    return define(m, &axes, expr_reduce(pool, OP_ADD, AT(step), term));
}
