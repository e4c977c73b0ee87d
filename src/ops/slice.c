// Operators that take a part of a tensor, join tensors, or put a border round one.
#include "base/number.h"
#include "ops/build.h"
#include "ops/families.h"

#include <inttypes.h>

static int64_t clamped(int64_t value, int64_t low, int64_t high) {
    return min_of(max_of(value, low), high);
}

static Tensor *slice_axis(Node *node, Tensor *x, int axis, int64_t start, int64_t end,
                          int64_t step) {
    require(node, step != 0, "a step is zero");
    int64_t size = size_of(node, x, axis);
    if (size == 0)
        return x;
    step = clamped(step, -size, size);
    start += start < 0 ? size : 0;
    end += end < 0 ? size : 0;
    start = clamped(start, 0, step > 0 ? size : size - 1);
    int64_t count = step > 0 ? ceil_div(clamped(end, 0, size) - start, step)
                             : ceil_div(start - clamped(end, -1, size - 1), -step);
    return build_slice(node, x, axis, start, max_of(count, 0), step);
}

static void define_slice(Node *node) {
    Tensor *x = node_input(node, 0);
    Integers starts = node_moved_ints(node, "starts", 1, 10);
    Integers ends = node_moved_ints(node, "ends", 2, 10);
    Integers axes = node_moved_ints(node, "axes", 3, 10);
    Integers steps = node_integers(node, node_optional(node, 4));
    int count = starts.count;
    require(node,
            ends.count == count && (!axes.count || axes.count == count) &&
                (!steps.count || steps.count == count),
            "its starts, ends, axes and steps differ in length");
    node_axes(node, axes, rank_of(x));
    for (int i = 0; i < count; i++) {
        int axis = node_axis(node, axes.count ? axes.at[i] : i, rank_of(x));
        x = slice_axis(node, x, axis, starts.at[i], ends.at[i], steps.count ? steps.at[i] : 1);
    }
    node_output(node, 0, x);
}

static void define_split(Node *node) {
    Tensor *x = node_input(node, 0);
    int axis = node_axis(node, node_int(node, "axis", 0), rank_of(x));
    int count = node->output_names.count;
    int64_t size = size_of(node, x, axis), start = 0;
    Integers lengths = node_moved_ints(node, "split", 1, 13);
    require(node,
            node_int(node, "num_outputs", count) == count &&
                (!lengths.count || lengths.count == count),
            "the number of parts is not its number of outputs, %d", count);
    require(node, lengths.count || node->opset >= 18 || size % count == 0,
            "%" PRId64 " elements do not make %d equal parts", size, count);
    for (int i = 0; i < count; i++) {
        int64_t length =
            lengths.count ? lengths.at[i] : min_of(ceil_div(size, count), size - start);
        require(node,
                length >= 0 && length <= size - start && (i < count - 1 || start + length == size),
                "the parts do not add up to the axis' size, %" PRId64, size);
        node_output(node, i, build_slice(node, x, axis, start, length, 1));
        start += length;
    }
}

static void define_concat(Node *node) {
    node_needs(node, "axis");
    TensorList parts = {0};
    for (int i = 0; i < node->inputs.count; i++) {
        // PyTorch lets an empty vector join tensors of any shape, and starts its caches with one.
        Tensor *part = node_input(node, i);
        if (rank_of(part) != 1 || !is_empty(part))
            list_push(node->pool->arena, &parts, part);
    }
    if (parts.count == 0)
        list_push(node->pool->arena, &parts, node_input(node, 0));
    int axis = node_axis(node, node_int(node, "axis", 0), rank_of(parts.at[0]));
    node_output(node, 0, build_concat(node, parts.at, parts.count, axis));
}

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

// The element of [0, size) that stands at `at`.
static const Index *padded_source(Node *node, PadMode mode, const Index *at, const Index *size) {
    Pool *pool = node->pool;
    const Index *last = index_plus(pool, size, -1);
    if (mode == PAD_WRAP)
        return index_mod(pool, at, size);
    if (mode == PAD_EDGE || index_is(size, 1))
        return index_min(pool, index_max(pool, at, fixed(node, 0)), last);
    const Index *period = index_times(pool, last, 2);
    const Index *phase = index_mod(pool, at, period);
    return index_min(pool, phase, index_sub(pool, period, phase));
}

// Negative amounts cut the tensor first, so that a border repeats only what is left.
static Tensor *cut(Node *node, Tensor *x, int64_t *before, int64_t *after) {
    for (int i = 0; i < rank_of(x); i++) {
        int64_t start = -min_of(before[i], 0),
                count = size_of(node, x, i) - start + min_of(after[i], 0);
        require(node, count >= 0, "it removes more than all of axis %d", i);
        x = build_slice(node, x, i, start, count, 1);
        before[i] = max_of(before[i], 0);
        after[i] = max_of(after[i], 0);
    }
    return x;
}

static Tensor *pad(Node *node, Tensor *x, int64_t *before, int64_t *after, PadMode mode,
                   const Expr *fill) {
    Pool *pool = node->pool;
    if (mode != PAD_CONSTANT)
        x = cut(node, x, before, after);
    Indices shape = x->shape;
    for (int i = 0; i < shape.count; i++)
        shape.at[i] = index_plus(pool, shape.at[i], before[i] + after[i]);
    Indices axes = build_axes(node, &shape), position = axes;
    if (is_empty(x)) {
        Tensor *filled = build_stage(node, &axes, fill);
        require(node, mode == PAD_CONSTANT || is_empty(filled), "there is nothing to pad with");
        return filled;
    }
    const Index *inside = fixed(node, 0);
    for (int i = 0; i < shape.count; i++) {
        const Index *size = x->shape.at[i];
        if (!before[i] && !after[i])
            continue;
        position.at[i] = index_plus(pool, axes.at[i], -before[i]);
        if (mode == PAD_CONSTANT)
            inside = index_both(pool, inside, index_inside(pool, position.at[i], size));
        else
            position.at[i] = padded_source(node, mode, position.at[i], size);
    }
    return build_stage(node, &axes, expr_guard(pool, inside, load(node, x, &position), fill));
}

static void define_pad(Node *node) {
    Tensor *x = node_input(node, 0);
    PadMode mode = node_choice(node, "mode", "constant, reflect, edge, wrap");
    Integers pads = node_moved_ints(node, "pads", 1, 11);
    Integers axes = node_axes_or_all(node, node_integers(node, node_optional(node, 3)), rank_of(x));
    require(node, pads.count == 2 * axes.count, "it has %d pads for %d axes", pads.count,
            axes.count);
    int64_t amounts[2][MAX_RANK] = {0};
    for (int i = 0; i < pads.count; i++) {
        require(node, pads.at[i] >= -MAX_ELEMENTS && pads.at[i] <= MAX_ELEMENTS,
                "the pad %" PRId64 " is too large", pads.at[i]);
        amounts[i / axes.count][axes.at[i % axes.count]] = pads.at[i];
    }
    const Expr *fill =
        expr_number(node->pool, x->type, node->opset < 11 ? node_float(node, "value", 0) : 0);
    if (node_has_input(node, 2) && !is_empty(node_input(node, 2))) {
        require_type(node, node_input(node, 2), x->type);
        fill = load_scalar(node, node_scalar_input(node, 2));
    }
    node_output(node, 0, pad(node, x, amounts[0], amounts[1], mode, fill));
}

static void define_center_crop_pad(Node *node) {
    Tensor *x = node_input(node, 0);
    Indices sizes = node_sizes(node, node_input(node, 1));
    Integers axes = node_axes_or_all(node, node_ints(node, "axes"), rank_of(x));
    require(node, sizes.count == axes.count, "it has %d sizes for %d axes", (int)sizes.count,
            axes.count);
    int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    for (int i = 0; i < axes.count; i++) {
        int axis = (int)axes.at[i];
        int64_t growth = node_fixed(node, sizes.at[i]) - size_of(node, x, axis);
        before[axis] = growth / 2;
        after[axis] = growth - growth / 2;
    }
    node_output(node, 0,
                pad(node, x, before, after, PAD_CONSTANT, expr_number(node->pool, x->type, 0)));
}

static void define_trilu(Node *node) {
    Pool *pool = node->pool;
    Tensor *x = node_input(node, 0);
    require_rank(node, x, 2, MAX_RANK);
    const Expr *k = expr_number(pool, TYPE_I64, 0);
    if (node_has_input(node, 1)) {
        require_type(node, node_input(node, 1), TYPE_I64);
        k = load_scalar(node, node_scalar_input(node, 1));
    }
    Indices axes = build_axes(node, &x->shape);
    const Expr *diagonal =
        expr_index(pool, index_sub(pool, axes.at[axes.count - 1], axes.at[axes.count - 2]));
    const Expr *kept = node_flag(node, "upper", true) ? binary(node, OP_LE, k, diagonal)
                                                      : binary(node, OP_LE, diagonal, k);
    const Expr *body = choose(node, kept, load(node, x, &axes), expr_number(pool, x->type, 0));
    node_output(node, 0, build_stage(node, &axes, body));
}

const Operator slice_operators[] = {
    {ROW("CenterCropPad", 18, 2, define_center_crop_pad), .note = "Constant `shape`."},
    {ROW("Concat", 7, MANY, define_concat)},
    {ROW("Pad", 7, 4, define_pad), .note = "Constant `pads` and `axes`."},
    {ROW("Slice", 7, 5, define_slice), .note = "Constant `starts`, `ends`, `axes` and `steps`."},
    {ROW("Split", 7, 2, define_split), .note = "Constant `split`."},
    {ROW("Trilu", 14, 2, define_trilu)},
    {0},
};
