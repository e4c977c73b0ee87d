#include "measure/expected.h"

#include "base/number.h"
#include "base/random.h"
#include "compute/evaluate.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_POINTS = 512, FEWEST_POINTS = 16 };
#define SAMPLE_FLOPS 2e7 // about 20 ms of the evaluator

static const struct {
    bool signed_values, signed_constants;
    double magnitude;
    int integers; // they are below this; 0 and 1 are valid as masks and as nearly any index
} recipes[RECIPE_COUNT] = {
    {true, true, 1, 2},   {true, false, 1, 2},   {true, true, 1, 1},
    {false, false, 1, 1}, {true, true, 0.05, 1}, {false, false, 0.05, 1},
};

// A matrix of weights is scaled so that its products sum to about 1, as trained weights are.
// Otherwise activation functions would saturate and hide what comes before them.
static double natural_magnitude(const Tensor *tensor) {
    int long_axes = 0;
    for (int i = 0; i < tensor->shape.count; i++)
        long_axes += tensor->shape.at[i]->max > 1;
    if (!tensor->is_constant || long_axes < 2)
        return 1;
    return fmin(1, 2 * pow((double)tensor_elements(tensor), -0.25));
}

static void *random_elements(Arena *arena, const Tensor *tensor, int recipe, Random *random) {
    void *elements = arena_alloc(arena, tensor_bytes(tensor));
    int64_t count = (int64_t)(tensor_bytes(tensor) / type_size(tensor->type));
    bool is_signed =
        tensor->is_constant ? recipes[recipe].signed_constants : recipes[recipe].signed_values;
    double magnitude = recipes[recipe].magnitude * natural_magnitude(tensor);
    double low = is_signed ? -magnitude : magnitude / 16;
    bool is_float = type_is_float(tensor->type);
    for (int64_t i = 0; i < count; i++) {
        Scalar value = is_float ? (Scalar){.f = low + (magnitude - low) * random_unit(random)}
                                : (Scalar){.i = random_below(random, recipes[recipe].integers)};
        if (tensor->type == TYPE_F32) // weights, by the million
            ((float *)elements)[i] = (float)value.f;
        else
            scalar_write(tensor->type, elements, i, value);
    }
    return elements;
}

const void **expected_inputs(Arena *arena, const Task *task, int recipe) {
    Random random = {(uint64_t)recipe};
    const void **inputs = arena_array(arena, const void *, task->inputs.count);
    for (int i = 0; i < task->inputs.count; i++)
        inputs[i] = random_elements(arena, task->inputs.at[i], recipe, &random);
    return inputs;
}

// The first and the last corner, then points that mix borders with the inside, then any points.
static int64_t coordinate(int point, int count, int64_t extent, Random *random) {
    if (point < 2)
        return point ? extent - 1 : 0;
    if (point >= count / 2 || random_below(random, 2))
        return random_below(random, extent);
    int64_t inset = min_of(random_below(random, 3) / 2, extent - 1);
    return random_below(random, 2) ? inset : extent - 1 - inset;
}

static int64_t *sample_points(Arena *arena, const Indices *extents, int count) {
    Random random = {1};
    int64_t *points = arena_array(arena, int64_t, count * extents->count), *next = points;
    for (int point = 0; point < count; point++)
        for (int axis = 0; axis < extents->count; axis++)
            *next++ = coordinate(point, count, index_value(extents->at[axis]), &random);
    return points;
}

static int64_t offset_of(const Tensor *tensor, const int64_t *position) {
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->shape.count; axis++)
        offset += position[axis] * index_value(tensor->strides.at[axis]);
    return offset;
}

static void sample_output(Arena *arena, Expected *expected) {
    const Tensor *tensor = expected->task->output;
    const int64_t *points = sample_points(arena, &tensor->shape, expected->count);
    for (int i = 0; i < expected->count; i++) {
        expected->offsets[i] = offset_of(tensor, points + i * tensor->shape.count);
        expected->values[i] = scalar_read(tensor->type, expected->output, expected->offsets[i]);
    }
}

static bool sample_stage(Arena *arena, const Stage *stage, const Map *data, Expected *expected,
                         Error *error) {
    Indices extents = indices_extents(&stage->axes);
    const int64_t *points = sample_points(arena, &extents, expected->count);
    if (!evaluate_points(stage, data, points, expected->count, expected->values, expected->offsets,
                         error))
        return false;
    int kept = 0;
    for (int i = 0; i < expected->count; i++) {
        if (expected->offsets[i] < 0)
            continue;
        Scalar stored; // rounded as the output's type rounds it
        scalar_write(stage->output->type, &stored, 0, expected->values[i]);
        expected->offsets[kept] = expected->offsets[i];
        expected->values[kept++] = scalar_read(stage->output->type, &stored, 0);
    }
    expected->count = kept;
    return true;
}

static int smallest_first(const void *a, const void *b) {
    double x = fabs(*(const double *)a), y = fabs(*(const double *)b);
    return (x > y) - (x < y);
}

static void summarise(Expected *expected) {
    double values[MOST_POINTS];
    int count = 0, zeros = 0, commonest = 0;
    for (int i = 0; i < expected->count; i++) {
        Scalar value = scalar_cast(expected->task->output->type, TYPE_F64, expected->values[i]);
        if (isfinite(value.f))
            values[count++] = value.f;
    }
    qsort(values, (size_t)count, sizeof *values, smallest_first);
    for (int i = 0, run = 0; i < count; i++) {
        run = i && values[i] == values[i - 1] ? run + 1 : 1;
        commonest = (int)max_of(commonest, run);
        zeros += values[i] == 0;
    }
    expected->variety = count ? (double)(count - commonest + 1) / expected->count : 0;
    // Of normally distributed values the largest is about 16 times the lower quartile. One much
    // larger than that is a masked score or a pole, and would excuse any error.
    if (zeros < count)
        expected->scale =
            fmin(fabs(values[count - 1]), 32 * fabs(values[zeros + (count - zeros) / 4]));
}

static void *evaluate_whole(Arena *arena, const Stage *stage, const Map *data, Error *error) {
    void *output = arena_alloc(arena, tensor_bytes(stage->output));
    return evaluate_stage(stage, data, output, error) ? output : NULL;
}

static bool evaluate(Arena *arena, Arena *scratch, bool is_whole, Expected *expected,
                     Error *error) {
    const Task *task = expected->task;
    const void **inputs = expected_inputs(scratch, task, expected->recipe);
    Map data = {.arena = scratch};
    for (int i = 0; i < task->inputs.count; i++)
        map_put(&data, task->inputs.at[i], inputs[i]);
    const Stage *last = task->stages.at[task->stages.count - 1];
    for (Stage *const *stage = task->stages.at; *stage != last; stage++) {
        const void *output = evaluate_whole(scratch, *stage, &data, error);
        if (!output)
            return false;
        map_put(&data, (*stage)->output, output);
    }

    int64_t elements = tensor_elements(task->output);
    double affordable = SAMPLE_FLOPS * (double)elements / fmax(stage_flops(last), 1);
    expected->count = elements ? (int)fmax(FEWEST_POINTS, fmin(MOST_POINTS, affordable)) : 0;
    if (!is_whole && !last->is_serial && elements > expected->count)
        return sample_stage(scratch, last, &data, expected, error);
    if (!(expected->output = evaluate_whole(arena, last, &data, error)))
        return false;
    sample_output(scratch, expected);
    return true;
}

bool expected_evaluate(Arena *arena, const Task *task, int recipe, bool is_whole,
                       Expected *expected, Error *error) {
    *expected = (Expected){.task = task,
                           .recipe = recipe,
                           .offsets = arena_array(arena, int64_t, MOST_POINTS),
                           .values = arena_array(arena, Scalar, MOST_POINTS)};
    Arena *scratch = arena_create();
    bool is_evaluated = evaluate(arena, scratch, is_whole, expected, error);
    arena_destroy(scratch);
    if (is_evaluated)
        summarise(expected);
    return is_evaluated;
}

bool expected_is_poison(const void *bytes, size_t size) {
    const unsigned char *byte = bytes;
    return !size || (*byte == POISON && memcmp(byte, byte + 1, size - 1) == 0);
}

// Winograd's F(4,3) is off by about 2e-5 of the largest output, and sums in another order by less.
// A half type may also round to the neighbouring value.
static double tolerance(const Expected *expected, double value) {
    Type type = expected->task->output->type;
    double rounding = type == TYPE_F16 ? 0x1p-9 : type == TYPE_BF16 ? 0x1p-6 : 0;
    return 1e-4 * (expected->scale + fabs(value)) + rounding * fabs(value) + 0x1p-120;
}

static bool is_near(const Expected *expected, const void *output, int64_t offset, Scalar want,
                    Error *error) {
    Type type = expected->task->output->type;
    Scalar got = scalar_read(type, output, offset);
    if (!type_is_float(type))
        return got.i == want.i || fail(error, "element %" PRId64 " is %" PRId64 ", not %" PRId64,
                                       offset, got.i, want.i);
    bool agrees = isfinite(want.f) ? fabs(got.f - want.f) <= tolerance(expected, want.f)
                                   : got.f == want.f || (isnan(got.f) && isnan(want.f));
    return agrees || fail(error, "element %" PRId64 " is %.8g, not %.8g", offset, got.f, want.f);
}

// `rest` is a copy of the output. Each element that passes is poisoned in it, which leaves the
// gaps.
static bool elements_match(const Expected *expected, char *rest, int axis, int64_t offset,
                           Error *error) {
    const Tensor *tensor = expected->task->output;
    if (axis < tensor->shape.count) {
        int64_t stride = index_value(tensor->strides.at[axis]);
        for (int64_t i = 0, extent = index_value(tensor->shape.at[axis]); i < extent; i++)
            if (!elements_match(expected, rest, axis + 1, offset + i * stride, error))
                return false;
        return true;
    }
    size_t size = type_size(tensor->type);
    char *element = rest + (size_t)offset * size;
    if (type_is_float(tensor->type) && expected_is_poison(element, size))
        return fail(error, "element %" PRId64 " was not written, or came from outside the inputs",
                    offset);
    if (expected->output && !is_near(expected, rest, offset,
                                     scalar_read(tensor->type, expected->output, offset), error))
        return false;
    memset(element, POISON, size);
    return true;
}

bool expected_matches(const Expected *expected, const void *output, Error *error) {
    Arena *arena = arena_create();
    size_t bytes = tensor_bytes(expected->task->output);
    char *rest = arena_copy(arena, output, bytes);
    bool matches =
        elements_match(expected, rest, 0, 0, error) &&
        (expected_is_poison(rest, bytes) || fail(error, "it wrote between its elements"));
    arena_destroy(arena);
    for (int i = 0; matches && i < expected->count; i++)
        matches = is_near(expected, output, expected->offsets[i], expected->values[i], error);
    return matches;
}
