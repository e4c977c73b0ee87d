#include "schedule/gpu/tensor.h"

enum { BANK_ROW_BYTES = 128, MAX_SIDE = 256, MAX_WARPS = 8 };

// More slices than usual are on their way only where those may be the deepest, in fragments.
enum { USUAL_AHEAD = 3, MAX_AHEAD = 7, DEEPEST = BANK_ROW_BYTES / FRAGMENT_BYTES };

// Each fragment's addition may lose two units in the last place of the sum. Over this many steps
// that comes to a quarter of TENSOR_CORE_ERROR.
enum { LONGEST_SUM = 1 << 14 };

Rewrite tensor_rewrite(Pool *pool, const StageList *stages, const InstructionSet *isa,
                       int parameter) {
    (void)parameter;
    if (isa->dialect != DIALECT_CUDA || tensor_cores_tolerance(stages) == 0)
        return (Rewrite){0};
    Pipeline pipeline = pipeline_create(pool, stages, VECTORS_OF_FLOATS);
    Form *forms = forms_create(pool, &pipeline, NULL);
    for (Form *form = forms; form < forms + pipeline.nests.count; form++) {
        tensor_adopt(pool, form);
        if (form->fragments)
            return (Rewrite){*stages};
    }
    return (Rewrite){0};
}

static bool is_multiple(Pool *pool, const Index *index, int unit) {
    return index_is(index_modulo(pool, index, unit), 0);
}

// The most elements that one aligned copy can take along these axes; 0 if they lie apart.
static int lanes_along(Pool *pool, const Matrix *operand, const Indices *axes, int most) {
    if (!matrix_is_contiguous(pool, operand, axes))
        return 0;
    const Index *last = axes->at[axes->count - 1];
    const Index *start =
        index_replace(pool, load_offset(pool, operand->source.load), last, index_constant(pool, 0));
    int lanes = index_uses(operand->condition, last) ? 1 : most;
    while (lanes > 1 &&
           !(is_multiple(pool, last->extent, lanes) && is_multiple(pool, start, lanes)))
        lanes /= 2;
    return lanes;
}

static void choose_copy(Pool *pool, const Form *form, Matrix *operand) {
    int most = COPY_BYTES / (int)type_size(form->fragments);
    int by_steps = operand->is_packed
                       ? most
                       : lanes_along(pool, operand, form->nest->reduction.reduce->indices, most);
    int by_side = lanes_along(pool, operand, &operand->side, most);
    operand->along_steps = by_steps >= by_side;
    operand->copy_lanes = (int)max_of(max_of(by_steps, by_side), 1);
}

void tensor_adopt(Pool *pool, Form *form) {
    Matrix *operands = form->operands;
    if (form->kind != FORM_TILED || !form->nest->stage->may_use_tensor_cores ||
        !operands[LEFT].side.count)
        return;
    Type type = operands[LEFT].source.load->type == operands[RIGHT].source.load->type
                    ? operands[LEFT].source.load->type
                    : TYPE_F32;
    for (int side = LEFT; side <= RIGHT; side++)
        if (operands[side].source.load->type != type && !operands[side].is_packed)
            return;
    form->fragments = type;
    for (int side = LEFT; side <= RIGHT; side++)
        choose_copy(pool, form, &operands[side]);
}

static Limits side_limits(const Matrix *operand, int64_t fragments, int64_t warps) {
    int64_t unit = fragments * FRAGMENT_SIDE;
    int64_t needed = round_up(power_above(operand->extent->max), unit);
    return multiples(unit, min_of(min_of(MAX_SIDE, needed), unit * warps), 64);
}

static Limits fragment_limits(const Matrix *operand, int64_t most) {
    most = min_of(most, MAX_FRAGMENTS);
    return multiples(1, min_of(most, ceil_div(operand->extent->max, FRAGMENT_SIDE)), 2);
}

// Each depends on those before it in the order of a tiled stage's repair.
Limits tensor_limits(const Gpu *gpu, const Form *form, const int32_t *decided, Decision decision) {
    const Matrix *left = &form->operands[LEFT], *right = &form->operands[RIGHT];
    int64_t rows = decided[DECIDE_ROWS], columns = decided[DECIDE_COLUMNS];
    int64_t width = max_of(decided[DECIDE_WIDTH], 1), steps = tensor_steps(form);
    int64_t squares = MAX_FRAGMENTS * MAX_FRAGMENTS / (tensor_has_parts(form) ? 2 : 1);
    int64_t room = gpu->block_memory / (max_of(rows + columns, 1) * FRAGMENT_BYTES); // in fragments
    switch (decision) {
    case DECIDE_WIDTH: return fragment_limits(right, squares);
    case DECIDE_HEIGHT: return fragment_limits(left, squares / width);
    case DECIDE_COLUMNS: return side_limits(right, width, MAX_WARPS);
    case DECIDE_ROWS:
        return side_limits(left, decided[DECIDE_HEIGHT],
                           MAX_WARPS / (columns / (width * FRAGMENT_SIDE)));
    case DECIDE_PREFETCH: {
        int64_t copies = min_of(room, ceil_div(form->steps->max, steps));
        int64_t ahead = min_of(max_of(room / DEEPEST - 1, USUAL_AHEAD), MAX_AHEAD);
        return (Limits){0, min_of(ahead, copies - 1), 0, 1};
    }
    case DECIDE_DEPTH: {
        int64_t most = min_of(DEEPEST, room / (1 + decided[DECIDE_PREFETCH]));
        return powers(steps, min_of(most * steps, power_above(form->steps->max)), 2 * steps);
    }
    case DECIDE_SPLIT: return split_limits(form, decided[DECIDE_DEPTH]);
    case DECIDE_UNROLL: return powers(1, decided[DECIDE_DEPTH] / steps, INT32_MAX);
    case DECIDE_SWEEP: return either(left->extent->max > rows && right->extent->max > columns);
    default: return (Limits){0};
    }
}

Tiling tensor_tiling(const Form *form, const int32_t *decided) {
    Tiling tiling = {.sides = {decided[DECIDE_ROWS], decided[DECIDE_COLUMNS]},
                     .sums = {decided[DECIDE_HEIGHT], decided[DECIDE_WIDTH]},
                     .team = 1,
                     .depth = decided[DECIDE_DEPTH],
                     .copies = 1 + decided[DECIDE_PREFETCH]};
    for (int side = LEFT; side <= RIGHT; side++)
        tiling.spread[side] = tiling.sides[side] / (tiling.sums[side] * FRAGMENT_SIDE);
    tiling.threads = tiling.spread[LEFT] * tiling.spread[RIGHT] * WARP_THREADS;
    tiling.bytes = (int64_t)type_size(form->fragments) * tiling.copies * tiling.depth *
                   (tiling.sides[LEFT] + tiling.sides[RIGHT]);
    return tiling;
}

int tensor_steps(const Form *form) {
    return FRAGMENT_BYTES / (int)type_size(form->fragments);
}

bool tensor_has_parts(const Form *form) {
    return form->steps->max > LONGEST_SUM;
}

// A slice is stored in lines, which run the way that it is copied. A warp reads one *unit* from
// each of several lines at once: 16 bytes from eight, or for float32 along the side, 32 bytes from
// four. Lines that would start in the same bank have their units rotated apart, so there is no
// padding.
const Index *tensor_offset(Pool *pool, const Form *form, const Tiling *tiling, int side,
                           const Index *place, const Index *step) {
    bool along_steps = form->operands[side].along_steps;
    const Index *line = along_steps ? place : step, *within = along_steps ? step : place;
    int64_t size = (int64_t)type_size(form->fragments);
    int64_t length = along_steps ? tiling->depth : tiling->sides[side];
    int64_t unit = along_steps ? COPY_BYTES / size : FRAGMENT_SIDE / 2;
    int64_t lines = BANK_ROW_BYTES / (unit * size), period = gcd_of(length / unit, lines);
    const Index *turn = index_over(pool, index_modulo(pool, line, lines), lines / period);
    const Index *number = index_over(pool, within, unit);
    number = index_add(pool, index_times(pool, index_over(pool, number, period), period),
                       index_modulo(pool, index_add(pool, number, turn), period));
    within = index_add(pool, index_times(pool, number, unit), index_modulo(pool, within, unit));
    return index_add(pool, index_times(pool, line, length), within);
}
