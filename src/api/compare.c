#include "api/compare.h"

#include "api/ports.h"

#include <float.h>
#include <math.h>

static double element(const Array *array, int64_t offset) {
    return scalar_cast(array->type, TYPE_F64, scalar_read(array->type, array->data, offset)).f;
}

static double difference(const Array *actual, const Array *expected, int64_t offset) {
    double a = element(actual, offset), b = element(expected, offset);
    if (!type_is_float(actual->type)) { // a double does not hold every 64-bit integer
        bool is_equal = scalar_read(actual->type, actual->data, offset).i ==
                        scalar_read(expected->type, expected->data, offset).i;
        return is_equal ? 0 : fmax(1, fabs(a - b));
    }
    if (a == b || (isnan(a) && isnan(b)))
        return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) : INFINITY;
}

static double allowance(Type type, double tolerance, double largest) {
    if (!type_is_float(type))
        return 0;
    // Two roundings of the result, which the half types make visible.
    double rounding = type == TYPE_F16 ? 0x1p-9 : type == TYPE_BF16 ? 0x1p-6 : 0;
    // Zeros give no scale, and denormals are flushed.
    return fmax(tolerance, rounding) * (largest > 0 ? largest : 1e-3) + FLT_MIN;
}

static bool compare_values(Tree *entry, const Array *actual, const Array *expected,
                           double tolerance, Error *error) {
    int64_t count = array_elements(expected), worst = 0, wrong = 0;
    double largest = 0, most = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = fabs(element(expected, i));
        largest = isfinite(value) ? fmax(largest, value) : largest;
    }
    double allowed = allowance(actual->type, tolerance, largest);
    for (int64_t i = 0; i < count; i++) {
        double distance = difference(actual, expected, i);
        wrong += distance > allowed;
        worst = distance > most ? i : worst;
        most = fmax(most, distance);
    }
    tree_put_number(entry, "largest", largest);
    tree_put_number(entry, "difference", most);
    tree_put_number(entry, "relative", largest > 0 ? most / largest : most);
    tree_put_integer(entry, "mismatches", wrong);
    if (!wrong)
        return true;

    int64_t position[MAX_RANK];
    for (int64_t axis = actual->rank - 1, rest = worst; axis >= 0; rest /= actual->shape[axis--])
        position[axis] = rest % actual->shape[axis];
    Arena *arena = arena_create();
    error_set(error,
              "%lld of %lld elements are off by more than %.3g; the worst, at %s, is %.9g "
              "and should be %.9g",
              (long long)wrong, (long long)count, allowed,
              shape_text(arena, actual->rank, position, NULL), element(actual, worst),
              element(expected, worst));
    arena_destroy(arena);
    return false;
}

static bool compare_forms(const Array *actual, const Array *expected, Error *error) {
    if (actual->type != expected->type) {
        return fail(error, "its type is %s and should be %s", type_name(actual->type),
                    type_name(expected->type));
    }
    if (arrays_have_same_shape(actual, expected))
        return true;
    Arena *arena = arena_create();
    error_set(error, "its shape is %s and should be %s",
              shape_text(arena, actual->rank, actual->shape, NULL),
              shape_text(arena, expected->rank, expected->shape, NULL));
    arena_destroy(arena);
    return false;
}

bool compare_output(Tree *list, const Array *actual, const Array *expected, double tolerance,
                    Error *error) {
    Tree *entry = tree_put_object(list, NULL);
    tree_put_string(entry, "name", actual->name);
    bool agrees = compare_forms(actual, expected, error) &&
                  compare_values(entry, actual, expected, tolerance, error);
    tree_put_bool(entry, "ok", agrees);
    return agrees || fail(error, "output '%s' does not agree: %s", actual->name, error->message);
}
