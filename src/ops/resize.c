// Resizing, one axis at a time. Which elements to mix, and by how much, is worked out here and
// kept in small constant tables.
#include "base/number.h"
#include "ops/build.h"
#include "ops/families.h"

#include <math.h>

typedef enum { MODE_NEAREST, MODE_LINEAR, MODE_CUBIC } Mode;

typedef enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL,
    TF_CROP,
} Transform;

typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, AWAY_FROM_SCALE } Rounding;

typedef struct {
    Mode mode;
    Transform transform;
    Rounding rounding;
    bool antialias, exclude_outside;
    double cubic_a, outside_value;
} Method;

// Coordinates are float32, as in ONNX Runtime and PyTorch: the choice of a nearest element and the
// output's size both depend on how they round.
typedef struct {
    int64_t from, to;
    float scale, crop_start, crop_end;
} Stretch;

static float source_of(const Method *method, const Stretch *axis, int64_t index) {
    float x = (float)index, from = (float)axis->from, to = (float)axis->to, scale = axis->scale;
    switch (method->transform) {
    case HALF_PIXEL_SYMMETRIC:
        return from / 2 * (1 - to / (scale * from)) + (x + 0.5F) / scale - 0.5F;
    case PYTORCH_HALF_PIXEL: return axis->to > 1 ? (x + 0.5F) / scale - 0.5F : 0;
    case ALIGN_CORNERS: return axis->to > 1 ? x * (from - 1) / (to - 1) : 0;
    case ASYMMETRIC: return x / scale;
    case TF_HALF_PIXEL: return (x + 0.5F) / scale;
    case TF_CROP:
        if (axis->to == 1)
            return 0.5F * (axis->crop_start + axis->crop_end) * (from - 1);
        return axis->crop_start * (from - 1) +
               x * (axis->crop_end - axis->crop_start) * (from - 1) / (to - 1);
    default: return (x + 0.5F) / scale - 0.5F;
    }
}

static int64_t clamped_index(double index, int64_t size) {
    return (int64_t)fmin(fmax(index, 0), (double)size - 1);
}

static int64_t nearest_to(const Method *method, const Stretch *axis, int64_t index) {
    double x = source_of(method, axis, index);
    switch (method->rounding) {
    case PREFER_FLOOR: x = ceil(x - 0.5); break;
    case PREFER_CEIL: x = floor(x + 0.5); break;
    case FLOOR: x = floor(x); break;
    case CEIL: x = ceil(x); break;
    case AWAY_FROM_SCALE: x = axis->scale < 1 ? ceil(x) : floor(x); break;
    }
    return clamped_index(x, axis->from);
}

static Tensor *resize_nearest(Node *node, Tensor *x, int axis, const Method *method,
                              const Stretch *stretch) {
    int64_t *sources = arena_array(node->pool->arena, int64_t, stretch->to);
    int64_t repeats = max_of(stretch->to / stretch->from, 1);
    bool only_repeats = true;
    for (int64_t i = 0; i < stretch->to; i++) {
        sources[i] = nearest_to(method, stretch, i);
        only_repeats &= sources[i] == i / repeats;
    }
    const Index *size = fixed(node, stretch->to);
    if (!only_repeats)
        return build_gather(node, x, build_constant(node, TYPE_I64, &INDICES(size), sources), axis);
    Indices shape = replaced(&x->shape, axis, size);
    Indices axes = build_axes(node, &shape);
    Indices position = replaced(&axes, axis, index_over(node->pool, axes.at[axis], repeats));
    return build_stage(node, &axes, load(node, x, &position));
}

static double filter(const Method *method, double distance) {
    double d = fabs(distance), a = method->cubic_a;
    if (method->mode == MODE_LINEAR)
        return fmax(1 - d, 0);
    if (d <= 1)
        return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

// One row of the tables. With antialiasing the filter is as much wider as the axis shrinks.
static void weigh_taps(const Method *method, const Stretch *axis, double centre, double narrowing,
                       int64_t taps, int64_t *sources, double *weights) {
    int64_t reach = taps / 2;
    double first = floor(centre) + 1 - (double)reach, total = 0;
    for (int64_t t = 0; t < taps; t++) {
        double at = first + (double)t;
        sources[t] = clamped_index(at, axis->from);
        bool is_excluded = method->exclude_outside && (double)sources[t] != at;
        weights[t] = is_excluded ? 0 : filter(method, (at - centre) * narrowing);
        total += weights[t];
    }
    for (int64_t t = 0; t < taps && total != 0; t++)
        weights[t] /= total;
}

static Tensor *resize_filtered(Node *node, Tensor *x, int axis, const Method *method,
                               const Stretch *stretch) {
    Pool *pool = node->pool;
    double narrowing = method->antialias ? fmin(stretch->scale, 1) : 1;
    int64_t taps = 2 * (int64_t)ceil((method->mode == MODE_CUBIC ? 2 : 1) / narrowing);
    require(node, taps <= MAX_TABLE / stretch->to, "axis %d is too long to resize", axis);
    int64_t *sources = arena_array(pool->arena, int64_t, stretch->to * taps);
    double *weights = arena_array(pool->arena, double, stretch->to *taps);
    for (int64_t i = 0; i < stretch->to; i++)
        weigh_taps(method, stretch, source_of(method, stretch, i), narrowing, taps,
                   sources + i * taps, weights + i * taps);
    Indices table = INDICES(fixed(node, stretch->to), fixed(node, taps));
    Tensor *source_table = build_constant(node, TYPE_I64, &table, sources);
    Tensor *weight_table =
        build_cast(node, build_constant(node, TYPE_F64, &table, weights), x->type);

    Indices shape = replaced(&x->shape, axis, table.at[0]);
    Indices axes = build_axes(node, &shape);
    const Index *tap = index_axis(pool, "k", table.at[1]);
    const Index *source = index_axis(pool, "g", x->shape.at[axis]);
    Indices entry = INDICES(axes.at[axis], tap), position = replaced(&axes, axis, source);
    const Expr *term =
        binary(node, OP_MUL, load(node, x, &position), load(node, weight_table, &entry));
    return build_reduction(node, &axes, OP_ADD, &INDICES(tap),
                           expr_lookup(pool, source, load(node, source_table, &entry), term));
}

// Where a crop reaches past the input.
static Tensor *fill_outside(Node *node, Tensor *y, int axis, const Method *method,
                            const Stretch *stretch) {
    bool *outside = arena_array(node->pool->arena, bool, stretch->to), is_any = false;
    for (int64_t i = 0; i < stretch->to; i++) {
        float x = source_of(method, stretch, i);
        outside[i] = x < 0 || x > (float)(stretch->from - 1);
        is_any |= outside[i];
    }
    if (!is_any)
        return y;
    Tensor *table = build_constant(node, TYPE_BOOL, &INDICES(y->shape.at[axis]), outside);
    Indices axes = build_axes(node, &y->shape);
    const Expr *inside = load(node, y, &axes);
    return build_stage(node, &axes,
                       choose(node, load(node, table, &INDICES(axes.at[axis])),
                              number(node, inside, method->outside_value), inside));
}

static bool changes(const Stretch *axis) {
    return axis->from != axis->to || axis->scale != 1 || axis->crop_start != 0 ||
           axis->crop_end != 1;
}

static Tensor *resize(Node *node, Tensor *x, const Method *method, const Stretch *axes) {
    require(node, method->mode == MODE_NEAREST || type_is_float(x->type),
            "interpolating %s is not supported", type_name(x->type));
    Indices shape = x->shape;
    for (int i = 0; i < rank_of(x); i++)
        shape.at[i] = fixed(node, axes[i].to);
    require_valid_shape(node, &shape);
    if (index_is(indices_product(node->pool, &shape), 0))
        return build_filled(node, &shape, expr_number(node->pool, x->type, 0));
    require(node, !is_empty(x), "the input is empty");
    for (int i = 0; i < rank_of(x); i++)
        if (changes(&axes[i]))
            x = (method->mode == MODE_NEAREST ? resize_nearest : resize_filtered)(node, x, i,
                                                                                  method, &axes[i]);
    for (int i = 0; i < rank_of(x) && method->transform == TF_CROP; i++)
        if (changes(&axes[i]))
            x = fill_outside(node, x, i, method, &axes[i]);
    return x;
}

static void keep_sizes(Node *node, const Tensor *x, Stretch *stretches) {
    for (int i = 0; i < rank_of(x); i++)
        stretches[i] = (Stretch){size_of(node, x, i), size_of(node, x, i), 1, 0, 1};
}

static void set_size(Node *node, Stretch *axis, double size, float scale) {
    require(node, size >= 0 && size <= (double)MAX_TABLE, "the size %g is out of range", size);
    axis->to = (int64_t)size;
    axis->scale = scale;
}

static void stretch_by_scales(Node *node, Stretch *stretches, Integers axes, Reals scales) {
    require(node, scales.count == axes.count, "it has %d scales for %d axes", scales.count,
            axes.count);
    for (int i = 0; i < axes.count; i++) {
        Stretch *axis = &stretches[axes.at[i]];
        float scale = (float)scales.at[i];
        require(node, scale > 0, "the scale %g is not positive", scale);
        set_size(node, axis, floorf(scale * (float)axis->from), scale);
    }
}

static void stretch_to_sizes(Node *node, Stretch *stretches, Integers axes, Integers sizes,
                             int policy) {
    require(node, sizes.count == axes.count, "it has %d sizes for %d axes", sizes.count,
            axes.count);
    float least = INFINITY, most = 0;
    for (int i = 0; i < axes.count; i++) {
        Stretch *axis = &stretches[axes.at[i]];
        set_size(node, axis, (double)sizes.at[i],
                 axis->from ? (float)sizes.at[i] / (float)axis->from : 1);
        least = fminf(least, axis->scale);
        most = fmaxf(most, axis->scale);
    }
    float common = policy == 1 ? least : most;
    for (int i = 0; i < axes.count && policy; i++) {
        Stretch *axis = &stretches[axes.at[i]];
        set_size(node, axis, roundf(common * (float)axis->from), common);
    }
}

static void read_crop(Node *node, Stretch *stretches, Integers axes) {
    Reals region = node_reals(node, node_input(node, 1));
    require(node, region.count == 2 * axes.count, "'roi' has %d entries, but needs %d",
            region.count, 2 * axes.count);
    for (int i = 0; i < axes.count; i++) {
        stretches[axes.at[i]].crop_start = (float)region.at[i];
        stretches[axes.at[i]].crop_end = (float)region.at[axes.count + i];
    }
}

static Method read_method(Node *node) {
    Method method = {.mode = node_choice(node, "mode", "nearest, linear, cubic")};
    method.transform = node_choice(node, "coordinate_transformation_mode",
                                   "half_pixel, half_pixel_symmetric, pytorch_half_pixel, "
                                   "align_corners, asymmetric, tf_half_pixel_for_nn, "
                                   "tf_crop_and_resize");
    method.rounding =
        node_choice(node, "nearest_mode", "round_prefer_floor, round_prefer_ceil, floor, ceil");
    method.antialias = node_flag(node, "antialias", false);
    method.exclude_outside = node_flag(node, "exclude_outside", false);
    method.cubic_a = node_float(node, "cubic_coeff_a", -0.75);
    method.outside_value = node_float(node, "extrapolation_value", 0);
    return method;
}

// Also Resize at opset 10.
static void define_upsample(Node *node) {
    Tensor *x = node_input(node, 0);
    Method method = {
        .mode = node_choice(node, "mode", "nearest, linear, bilinear") ? MODE_LINEAR : MODE_NEAREST,
        .transform = ASYMMETRIC,
        .rounding = AWAY_FROM_SCALE,
    };
    Stretch stretches[MAX_RANK];
    keep_sizes(node, x, stretches);
    Reals scales =
        node->opset < 9 ? node_floats(node, "scales") : node_reals(node, node_input(node, 1));
    stretch_by_scales(node, stretches, node_axes_or_all(node, (Integers){0}, rank_of(x)), scales);
    node_output(node, 0, resize(node, x, &method, stretches));
}

static void define_resize(Node *node) {
    if (node->opset < 11) {
        define_upsample(node);
        return;
    }
    Tensor *x = node_input(node, 0);
    Method method = read_method(node);
    Integers axes = node_axes_or_all(node, node_ints(node, "axes"), rank_of(x));
    int policy = node_choice(node, "keep_aspect_ratio_policy", "stretch, not_larger, not_smaller");
    Stretch stretches[MAX_RANK];
    keep_sizes(node, x, stretches);
    if (method.transform == TF_CROP)
        read_crop(node, stretches, axes);
    Reals scales = node_reals(node, node_optional(node, 2));
    Integers sizes = node_integers(node, node_optional(node, 3));
    require(node, !scales.count || !sizes.count, "it has both scales and sizes");
    if (scales.count)
        stretch_by_scales(node, stretches, axes, scales);
    else
        stretch_to_sizes(node, stretches, axes, sizes, policy);
    node_output(node, 0, resize(node, x, &method, stretches));
}

const Operator resize_operators[] = {
    {ROW("Resize", 10, 4, define_resize),
     .note = "Constant `roi`, `scales` and `sizes`. Integers only with `nearest`."},
    {ROW("Upsample", 7, 2, define_upsample),
     .note = "Constant `scales`. Integers only with `nearest`."},
    {0},
};
