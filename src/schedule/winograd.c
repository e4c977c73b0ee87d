#include "schedule/winograd.h"

#include "compute/reduction.h"

#include <math.h>

enum { TAPS = 3, MAX_SIZE = 6, LEAST_CHANNELS = 8 };

// The interpolation points are 0, these with both signs, and infinity. For F(4, 3) they lose fewer
// digits than the textbook's 1 and 2.
static const double PAIRS[][2] = {[2] = {1}, [4] = {0.625, 1.5}};

static double point(int tile, int number) {
    return number == 0 ? 0 : PAIRS[tile][(number - 1) / 2] * (number % 2 ? 1 : -1);
}

// The product of (x - p) over the finite points p other than point `number`, lowest power first.
static void polynomial(int tile, int number, double *coefficients) {
    for (int power = 0; power < MAX_SIZE; power++)
        coefficients[power] = power == 0;
    for (int other = 0; other <= tile; other++)
        for (int power = MAX_SIZE - 1; other != number && power >= 0; power--)
            coefficients[power] =
                (power ? coefficients[power - 1] : 0) - point(tile, other) * coefficients[power];
}

static double filter_factor(int tile, int number, int tap) {
    if (number > tile)
        return tap == TAPS - 1;
    double factor = pow(point(tile, number), tap);
    for (int other = 0; other <= tile; other++)
        factor /= other == number ? 1 : point(tile, number) - point(tile, other);
    return factor;
}

static const Expr *scale_add(Pool *pool, const Expr *value, double factor, const Expr *sum) {
    return expr_fma(pool, value, expr_number(pool, TYPE_F32, factor), sum);
}

// The terms from power `top` down in steps of two, over the top one's coefficient. Points p and -p
// get the same expression, so it is computed once.
static const Expr *half_sum(Pool *pool, const double *coefficients, int top, const Expr **in) {
    const Expr *sum = in[top];
    for (int power = top - 2; power >= 0; power -= 2)
        if (coefficients[power] != 0)
            sum = scale_add(pool, in[power], coefficients[power] / coefficients[top], sum);
    return sum;
}

typedef void Transform(Pool *pool, int tile, const Expr **in, const Expr **out);

static void transform_input(Pool *pool, int tile, const Expr **in, const Expr **out) {
    for (int number = 0; number < tile + 2; number++) {
        double coefficients[MAX_SIZE];
        polynomial(tile, number, coefficients);
        int top = number > tile ? tile + 1 : tile;
        out[number] = half_sum(pool, coefficients, top, in);
        if (coefficients[top - 1] != 0)
            out[number] = scale_add(pool, half_sum(pool, coefficients, top - 1, in),
                                    coefficients[top - 1], out[number]);
    }
}

static void transform_output(Pool *pool, int tile, const Expr **in, const Expr **out) {
    for (int power = 0; power < tile; power++) {
        out[power] = power == 0          ? in[0]
                     : power == tile - 1 ? in[tile + 1]
                                         : expr_number(pool, TYPE_F32, 0);
        for (int number = 1; number <= tile; number += 2) {
            const Expr *pair =
                expr_binary(pool, power % 2 ? OP_SUB : OP_ADD, in[number], in[number + 1]);
            out[power] = scale_add(pool, pair, pow(point(tile, number), power), out[power]);
        }
    }
}

static const Expr *pick(Pool *pool, const Index *axis, const Expr **choices) {
    const Expr *picked = choices[axis->max];
    for (int64_t i = axis->max - 1; i >= 0; i--)
        picked = expr_guard(pool, index_less(pool, axis, index_constant(pool, i + 1)), choices[i],
                            picked);
    return picked;
}

// Element (y, x) of `square` transformed along both of its sides.
static const Expr *transform_square(Pool *pool, int tile, Transform *transform,
                                    const Expr *square[][MAX_SIZE], const Index *y,
                                    const Index *x) {
    const Expr *across[MAX_SIZE][MAX_SIZE] = {{0}}, *column[MAX_SIZE] = {0}, *down[MAX_SIZE] = {0};
    for (int i = 0; i < tile + 2; i++)
        transform(pool, tile, square[i], across[i]);
    for (int i = 0; i < tile + 2; i++)
        column[i] = pick(pool, x, across[i]);
    transform(pool, tile, column, down);
    return pick(pool, y, down);
}

typedef struct {
    Pool *pool;
    int tile;
    const Stage *stage;
    Reduction sum;
    const Index *sides[2], *taps[2]; // the output axes that slide, and their reduction axes
    const Index *channel, *filter;
    Indices grid; // for each of the stage's axes but the filter, the number of tiles along it
} Convolution;

static bool moves_with(const Index *index, const Index *side, const Index *tap) {
    int64_t by_side, by_tap;
    return index_stride(index, side, &by_side) && index_stride(index, tap, &by_tap) &&
           by_side == by_tap;
}

// Whether the data and the padding depend on `side` and `tap` only through their sum.
static bool is_window(const Convolution *conv, const Index *side, const Index *tap) {
    const Expr *data = conv->sum.data;
    IndexList parts = {0};
    if (conv->sum.condition)
        index_conjuncts(conv->pool->arena, conv->sum.condition, &parts);
    for (int i = 0; i < data->indices->count; i++)
        list_push(conv->pool->arena, &parts, data->indices->at[i]);
    list_each (part, parts)
        if (!moves_with(*part, side, tap))
            return false;
    return index_is(tap->extent, TAPS) && load_uses(data, side);
}

static bool match(Convolution *conv) {
    const Indices *axes = &conv->stage->axes;
    const Reduction *sum = &conv->sum;
    if (conv->stage->is_serial || !sum->weights || !sum->weights->tensor->is_constant ||
        !reduction_has_fixed_weights(sum) || sum->reduce->type != TYPE_F32 ||
        sum->reduce->indices->count != 3 || axes->count < 3)
        return false;
    conv->filter = axes->at[axes->count - 1];
    int windows = 0;
    for (int r = 0; r < 3; r++) {
        const Index *step = sum->reduce->indices->at[r], *side = NULL;
        for (int i = 0; i + 1 < axes->count; i++)
            side = is_window(conv, axes->at[i], step) ? axes->at[i] : side;
        if (side && windows < 2) {
            conv->sides[windows] = side;
            conv->taps[windows++] = step;
        } else {
            conv->channel = step;
        }
    }
    for (int i = 0; i + 1 < axes->count; i++) {
        const Index *axis = axes->at[i];
        if (load_uses(sum->weights, axis))
            return false;
        bool slides = axis == conv->sides[0] || axis == conv->sides[1];
        indices_push(&conv->grid, index_over_up(conv->pool, axis->extent, slides ? conv->tile : 1));
    }
    return windows == 2 && !conv->filter->slots && conv->sides[0] != conv->sides[1] &&
           conv->channel->extent->max >= LEAST_CHANNELS && !load_uses(sum->data, conv->filter) &&
           !(sum->condition && (index_uses(sum->condition, conv->filter) ||
                                index_uses(sum->condition, conv->channel)));
}

// Gives the stage's axes, but the filter, at position (y, x) of tile number `tile`.
static Map locate(const Convolution *conv, const Index *tile, const Index *y, const Index *x) {
    Pool *pool = conv->pool;
    Map values = {.arena = pool->arena};
    Indices corner = indices_unflatten(pool, tile, &conv->grid);
    for (int i = 0; i < corner.count; i++) {
        const Index *axis = conv->stage->axes.at[i], *value = corner.at[i];
        if (axis == conv->sides[0] || axis == conv->sides[1])
            value = index_add(pool, index_times(pool, value, conv->tile),
                              axis == conv->sides[0] ? y : x);
        map_put(&values, axis, value);
    }
    return values;
}

// Whether the position in `values` is less than `margin` past the end of both sides.
static const Index *within(const Convolution *conv, const Map *values, int margin) {
    const Index *condition = index_constant(conv->pool, 0);
    for (int i = 0; i < 2; i++) {
        const Index *end = index_plus(conv->pool, conv->sides[i]->extent, margin);
        condition = index_both(conv->pool, condition,
                               index_less(conv->pool, map_get(values, conv->sides[i]), end));
    }
    return condition;
}

// Axes over the transformed square, then two more.
static Indices square_axes(const Convolution *conv, const Index *third, const Index *fourth) {
    const Index *size = index_constant(conv->pool, conv->tile + 2);
    return indices_axes(conv->pool, "i", &(Indices){4, {size, size, third, fourth}});
}

static Stage *input_stage(const Convolution *conv) {
    Pool *pool = conv->pool;
    Indices axes = square_axes(conv, indices_product(pool, &conv->grid), conv->channel->extent);
    const Expr *square[MAX_SIZE][MAX_SIZE], *zero = expr_number(pool, TYPE_F32, 0);
    for (int y = 0; y < conv->tile + 2; y++) {
        for (int x = 0; x < conv->tile + 2; x++) {
            Map values = locate(conv, axes.at[2], index_constant(pool, y), index_constant(pool, x));
            map_put(&values, conv->taps[0], index_constant(pool, 0));
            map_put(&values, conv->taps[1], index_constant(pool, 0));
            map_put(&values, conv->channel, axes.at[3]);
            const Index *inside = within(conv, &values, TAPS - 1);
            if (conv->sum.condition)
                inside =
                    index_both(pool, inside, index_substitute(pool, conv->sum.condition, &values));
            square[y][x] =
                expr_guard(pool, inside, expr_substitute(pool, conv->sum.data, &values), zero);
        }
    }
    const Expr *body =
        transform_square(pool, conv->tile, transform_input, square, axes.at[0], axes.at[1]);
    return stage_create(pool, "inputs", &axes, body);
}

// A constant, computed when the weights are prepared.
static Tensor *transformed_filters(const Convolution *conv) {
    Pool *pool = conv->pool;
    int size = conv->tile + 2;
    Indices shape = indices_of_numbers(pool, (int64_t[]){size, size, TAPS, TAPS}, 4);
    Tensor *table = tensor_create(pool, "factors", TYPE_F32, &shape);
    float *factors = arena_array(pool->arena, float, tensor_elements(table));
    for (int i = 0; i < tensor_elements(table); i++) {
        int position = i / (TAPS * TAPS), tap = i % (TAPS * TAPS);
        factors[i] = (float)(filter_factor(conv->tile, position / size, tap / TAPS) *
                             filter_factor(conv->tile, position % size, tap % TAPS));
    }
    table->is_constant = true;
    table->data = factors;

    Indices square = square_axes(conv, conv->filter->extent, conv->channel->extent);
    Indices axes = {4, {conv->filter, conv->channel, square.at[0], square.at[1]}};
    Indices taps = {2, {conv->taps[0], conv->taps[1]}};
    Indices position = {4, {square.at[0], square.at[1], taps.at[0], taps.at[1]}};
    const Expr *term =
        expr_binary(pool, OP_MUL, conv->sum.weights, expr_load(pool, table, &position));
    Tensor *filters =
        stage_create(pool, "filters", &axes, expr_reduce(pool, OP_ADD, &taps, term))->output;
    filters->is_constant = true;
    return filters;
}

static Stage *product_stage(const Convolution *conv, Tensor *inputs) {
    Pool *pool = conv->pool;
    Indices axes = square_axes(conv, inputs->shape.at[2], conv->filter->extent);
    const Index *y = axes.at[0], *x = axes.at[1];
    const Index *channel = index_axis(pool, "r", conv->channel->extent);
    const Expr *data = expr_load(pool, inputs, &(Indices){4, {y, x, axes.at[2], channel}});
    const Expr *weights =
        expr_load(pool, transformed_filters(conv), &(Indices){4, {axes.at[3], channel, y, x}});
    return stage_create(pool, "products", &axes,
                        expr_reduce(pool, OP_ADD, &(Indices){1, {channel}},
                                    expr_binary(pool, OP_MUL, data, weights)));
}

static Stage *output_stage(const Convolution *conv, Tensor *products) {
    Pool *pool = conv->pool;
    const Index *size = index_constant(pool, conv->tile);
    Indices axes = indices_axes(pool, "i", &(Indices){3, {products->shape.at[2], size, size}});
    indices_push(&axes, conv->filter);
    const Expr *square[MAX_SIZE][MAX_SIZE];
    for (int y = 0; y < conv->tile + 2; y++)
        for (int x = 0; x < conv->tile + 2; x++)
            square[y][x] = expr_load(pool, products,
                                     &(Indices){4,
                                                {index_constant(pool, y), index_constant(pool, x),
                                                 axes.at[0], conv->filter}});
    Stage *stage = arena_copy(pool->arena, conv->stage, sizeof *stage);
    stage->body = expr_replace(
        pool, stage->body, conv->sum.reduce,
        transform_square(pool, conv->tile, transform_output, square, axes.at[1], axes.at[2]));
    Map values = locate(conv, axes.at[0], axes.at[1], axes.at[2]);
    stage_change_axes(pool, stage, &axes, &values);
    stage->condition = within(conv, &values, 0);
    return stage;
}

StageList winograd_stages(Pool *pool, const Stage *stage, int tile) {
    Convolution conv = {.pool = pool, .tile = tile, .stage = stage};
    conv.sum = reduction_find(stage->body);
    StageList stages = {0};
    if (!match(&conv))
        return stages;
    Stage *inputs = input_stage(&conv), *products = product_stage(&conv, inputs->output);
    list_push(pool->arena, &stages, inputs);
    list_push(pool->arena, &stages, products);
    list_push(pool->arena, &stages, output_stage(&conv, products->output));
    return stages;
}
