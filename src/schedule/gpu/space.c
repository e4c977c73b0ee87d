// What is legal on a GPU, and what is worth trying.
#include "schedule/gpu/space.h"

#include "schedule/gpu/attention.h"
#include "schedule/gpu/limits.h"
#include "schedule/gpu/tensor.h"

enum {
    MAX_HEIGHT = 8,
    MAX_WIDTH = 16,
    MAX_SIDE = 256,
    MAX_DEPTH = 64,
    MAX_TILED_TEAM = 8,
    MAX_UNROLL = 16,
    MAX_WINDOW = 32, // a direct stage may unroll so many steps, which saves it the divisions
    MAX_STAGED = 32, // floats that a thread holds between fetching and storing them
};

bool gpu_is_fused(const Ukernel *ukernel, int stage) {
    return ukernel->decisions[stage][DECIDE_FUSE] ||
           (stage && ukernel->decisions[stage - 1][DECIDE_FUSE]);
}

// Threads that fetch along the steps store down a column of the slice, which would put them all in
// one bank of the block's memory but for a gap.
static int pitch_of(const Form *form, int side, int extent) {
    return (int)(form->operands[side].along_steps ? round_up(extent, 2 * GPU_LANES) + GPU_LANES
                                                  : round_up(extent, GPU_LANES));
}

Tiling gpu_tiling(const Form *form, const int32_t *decided) {
    if (form->fragments)
        return tensor_tiling(form, decided);
    Tiling tiling = {.sides = {decided[DECIDE_ROWS], decided[DECIDE_COLUMNS]},
                     .sums = {decided[DECIDE_HEIGHT], decided[DECIDE_WIDTH]},
                     .team = decided[DECIDE_TEAM],
                     .depth = decided[DECIDE_DEPTH],
                     .copies = 1 + decided[DECIDE_PREFETCH]};
    for (int side = LEFT; side <= RIGHT; side++) {
        tiling.spread[side] = tiling.sides[side] / tiling.sums[side];
        tiling.pitches[side] = pitch_of(form, side, tiling.sides[side]);
    }
    tiling.threads = tiling.spread[LEFT] * tiling.spread[RIGHT] * tiling.team;
    int64_t slices =
        (int64_t)tiling.copies * tiling.depth * (tiling.pitches[LEFT] + tiling.pitches[RIGHT]);
    int64_t partial_sums = (int64_t)(tiling.team - 1) * tiling.sides[LEFT] * tiling.sides[RIGHT];
    tiling.bytes = max_of(slices, partial_sums) * (int64_t)sizeof(float);
    return tiling;
}

int tiling_fetch_lanes(const Tiling *tiling, const Form *form, int side) {
    const Matrix *operand = &form->operands[side];
    return operand->is_vector && (operand->along_steps || tiling->sides[side] % GPU_LANES == 0)
               ? GPU_LANES
               : 1;
}

int tiling_fetches(const Tiling *tiling, const Form *form, int side) {
    return (int)ceil_div(tiling->sides[side] * tiling->depth /
                             tiling_fetch_lanes(tiling, form, side),
                         tiling->threads);
}

int tiling_run(const Tiling *tiling, int side) {
    return tiling->sums[side] % GPU_LANES ? 1 : GPU_LANES;
}

// A block must fit the registers however many of them the compiler gives a thread.
static int64_t most_threads(const Gpu *gpu, bool needs_many_registers) {
    return min_of(gpu->block_threads, gpu->registers / (needs_many_registers ? 256 : 128));
}

static int64_t deepest(const Gpu *gpu, const Form *form, const int32_t *decided, int copies) {
    int64_t rows = decided[DECIDE_ROWS], columns = decided[DECIDE_COLUMNS];
    int64_t threads =
        rows / decided[DECIDE_HEIGHT] * (columns / decided[DECIDE_WIDTH]) * decided[DECIDE_TEAM];
    int64_t floats = pitch_of(form, LEFT, (int)rows) + pitch_of(form, RIGHT, (int)columns);
    return min_of(gpu->block_memory / (copies * floats * (int64_t)sizeof(float)),
                  min_of(MAX_STAGED * threads / (rows + columns), power_above(form->steps->max)));
}

// Each depends on those before it in REPAIR_ORDER.
static Limits tiled_limits(const Gpu *gpu, const Form *form, const int32_t *decided,
                           Decision decision) {
    int64_t rows = form->operands[LEFT].extent->max, columns = form->operands[RIGHT].extent->max;
    int64_t height = max_of(decided[DECIDE_HEIGHT], 1), width = max_of(decided[DECIDE_WIDTH], 1);
    int64_t threads = most_threads(gpu, height * width > 32);
    int64_t across = decided[DECIDE_COLUMNS] / width, down = decided[DECIDE_ROWS] / height;
    int64_t shallowest = max_of(GPU_LANES, decided[DECIDE_TEAM]);
    switch (decision) {
    case DECIDE_WIDTH: return powers(1, min_of(MAX_WIDTH, power_above(columns)), GPU_LANES);
    case DECIDE_HEIGHT: return multiples(1, min_of(MAX_HEIGHT, power_above(rows)), GPU_LANES);
    case DECIDE_COLUMNS:
        return multiples(width, min_of(min_of(MAX_SIDE, power_above(columns)), width * threads),
                         64);
    case DECIDE_ROWS:
        return multiples(height,
                         min_of(min_of(MAX_SIDE, round_up(power_above(rows), height)),
                                height * (threads / across)),
                         64);
    case DECIDE_TEAM: {
        int64_t tile_bytes =
            (int64_t)sizeof(float) * decided[DECIDE_ROWS] * decided[DECIDE_COLUMNS];
        return powers(1,
                      min_of(min_of(MAX_TILED_TEAM, form->steps->max),
                             min_of(threads / (across * down), 1 + gpu->block_memory / tile_bytes)),
                      1);
    }
    case DECIDE_DEPTH:
        return powers(shallowest,
                      min_of(MAX_DEPTH, deepest(gpu, form, decided, 1 + decided[DECIDE_PREFETCH])),
                      16);
    case DECIDE_SPLIT: return split_limits(form, decided[DECIDE_DEPTH]);
    case DECIDE_PREFETCH:
        return either(form->steps->max > shallowest &&
                      shallowest <= deepest(gpu, form, decided, 2));
    case DECIDE_UNROLL:
        return powers(1, min_of(MAX_UNROLL, decided[DECIDE_DEPTH] / decided[DECIDE_TEAM]),
                      MAX_UNROLL);
    case DECIDE_SWEEP:
        return either(rows > decided[DECIDE_ROWS] && columns > decided[DECIDE_COLUMNS]);
    default: return (Limits){0};
    }
}

static bool has_vectors(const Form *form, bool is_fused) {
    bool is_one_point = is_fused && form->row_axes == form->nest->stage->axes.count;
    return form->vectoring == VECTOR_REDUCTION ||
           (form->vectoring == VECTOR_COLUMNS && !is_one_point);
}

// The most threads that a slot can keep busy in any stage of the phase that ends with `stage`.
static int64_t largest_team(const Form *forms, const Ukernel *ukernel, int stage) {
    if (!gpu_is_fused(ukernel, stage))
        return forms[stage].steps->max;
    int64_t largest = 1;
    for (int i = stage; i == stage || (i >= 0 && ukernel->decisions[i][DECIDE_FUSE]); i--) {
        Indices row =
            form_axes(&forms[i], forms[i].row_axes, (int)forms[i].nest->stage->axes.count);
        largest = max_of(largest, row.count ? (int64_t)indices_points(&row) : forms[i].steps->max);
    }
    return largest;
}

static Limits direct_limits(const Gpu *gpu, const Form *forms, const Ukernel *ukernel, int stage,
                            Decision decision) {
    const Form *form = &forms[stage];
    const int32_t *decided = ukernel->decisions[stage];
    bool is_fused = gpu_is_fused(ukernel, stage), reduces = form->nest->reduction.reduce;
    int64_t threads = most_threads(gpu, form->nest->unrolled),
            team = max_of(decided[DECIDE_TEAM], 1);
    int64_t lanes = form->vectoring == VECTOR_REDUCTION ? decided[DECIDE_WIDTH] : 1;
    Limits none = {0};
    switch (decision) {
    case DECIDE_FUSE: return either(form->can_fuse);
    case DECIDE_WIDTH:
        return has_vectors(form, is_fused) ? (Limits){1, GPU_LANES, GPU_LANES, GPU_LANES - 1}
                                           : powers(1, 1, 1);
    case DECIDE_TEAM:
        return decided[DECIDE_FUSE] || !(is_fused || reduces)
                   ? none
                   : powers(1, min_of(threads, power_above(largest_team(forms, ukernel, stage))),
                            is_fused ? 32 : 1);
    case DECIDE_ROWS: {
        Indices axes =
            form_axes(form, 0, is_fused ? form->row_axes : (int)form->nest->stage->axes.count);
        int64_t slots = power_above((int64_t)indices_points(&axes));
        return decided[DECIDE_FUSE]
                   ? none
                   : powers(1, min_of(threads / team, slots), max_of(128 / team, 1));
    }
    case DECIDE_SPLIT: return reduces && !is_fused ? split_limits(form, 8 * team * lanes) : none;
    case DECIDE_UNROLL: {
        int64_t trips = ceil_div(form->steps->max,
                                 lanes * (is_fused ? 1 : team * max_of(decided[DECIDE_SPLIT], 1)));
        return reduces ? multiples(1, trips <= MAX_WINDOW ? trips : MAX_UNROLL, 4) : none;
    }
    default: return none;
    }
}

// Up to a warp shares a sum whose terms lie side by side, unless a gate would keep some of its
// threads from the barriers.
void gpu_decide_plainly(const Gpu *gpu, const Form *form, int32_t *decided) {
    enum { THREADS = 128, UNROLL = 8, FEWEST_TERMS = 16 };
    int64_t threads = min_of(THREADS, gpu->block_threads), team = 1;
    bool is_shared = form->nest->vectoring == VECTOR_REDUCTION && !form->nest->stage->gate;
    if (is_shared)
        team = power_below(min_of(form->steps->max / FEWEST_TERMS, min_of(gpu->warp, threads)));
    decided[DECIDE_ROWS] = (int32_t)(threads / team);
    decided[DECIDE_TEAM] = (int32_t)team;
    decided[DECIDE_WIDTH] =
        form->vectoring == (is_shared ? VECTOR_REDUCTION : VECTOR_COLUMNS) ? GPU_LANES : 1;
    decided[DECIDE_UNROLL] = UNROLL;
}

static Limits limits(const Space *space, const Ukernel *ukernel, int stage, Decision decision) {
    const Form *forms = space_pipeline(space, ukernel->algorithm)->forms;
    const Gpu *gpu = &space->target->gpu;
    switch (forms[stage].kind) {
    case FORM_TILED:
        return (forms[stage].fragments ? tensor_limits : tiled_limits)(
            gpu, &forms[stage], ukernel->decisions[stage], decision);
    case FORM_ATTENTION:
        return gpu_attention_limits(gpu, &forms[stage], ukernel->decisions[stage], decision);
    case FORM_DIRECT: return direct_limits(gpu, forms, ukernel, stage, decision);
    default: return (Limits){0};
    }
}

static int64_t nearest_legal(Limits range, int64_t value) {
    value = value < 1 && range.least ? range.usual : value;
    if (range.most)
        value = range.unit ? range.least + round_up(value - range.least, range.unit)
                           : power_below(value);
    return max_of(range.least, min_of(value, range.most));
}

// A direct stage's slots make room for its team, and a tiled stage's team fits into its tile.
static const Decision REPAIR_ORDER[2][9] = {
    [FORM_DIRECT] = {DECIDE_FUSE, DECIDE_WIDTH, DECIDE_TEAM, DECIDE_ROWS, DECIDE_SPLIT,
                     DECIDE_UNROLL, DECIDE_HEIGHT, DECIDE_COLUMNS, DECIDE_DEPTH},
    [FORM_TILED] = {DECIDE_WIDTH, DECIDE_HEIGHT, DECIDE_COLUMNS, DECIDE_ROWS, DECIDE_TEAM,
                    DECIDE_PREFETCH, DECIDE_DEPTH, DECIDE_SPLIT, DECIDE_UNROLL},
};

static void repair_decision(const Space *space, Ukernel *ukernel, int stage, Decision decision) {
    int32_t *value = &ukernel->decisions[stage][decision];
    *value = (int32_t)nearest_legal(limits(space, ukernel, stage, decision), *value);
}

void gpu_repair(const Space *space, const Pipeline *pipeline, Ukernel *ukernel) {
    int count = pipeline->nests.count;
    for (int stage = 0; stage < count; stage++) {
        const Decision *order = REPAIR_ORDER[pipeline->forms[stage].kind != FORM_DIRECT];
        uint32_t repaired = 0;
        for (int i = 0; i < COUNT_OF(*REPAIR_ORDER); i++) {
            repair_decision(space, ukernel, stage, order[i]);
            repaired |= 1U << order[i];
        }
        for (Decision decision = 0; decision < DECISION_COUNT; decision++)
            if (!(repaired >> decision & 1))
                repair_decision(space, ukernel, stage, decision);
    }
}

// FTuner's alignment and padding rules: a side is a power of two in threads, or cuts a fixed extent
// into a few blocks with next to nothing left over.
static bool is_good_side(const Index *extent, int64_t side, int64_t unit) {
    bool fits = false;
    for (int64_t blocks = 1; index_is_constant(extent) && blocks <= 4; blocks++)
        fits |= side == round_up(ceil_div(extent->max, blocks), unit);
    return fits || side / unit == power_below(side / unit) || side == 24 * unit ||
           side == 12 * unit;
}

static bool is_worth_trying(const Form *form, Decision decision, Limits range, int64_t value) {
    if (form->kind == FORM_TILED && (decision == DECIDE_ROWS || decision == DECIDE_COLUMNS))
        return is_good_side(form->operands[decision == DECIDE_COLUMNS].extent, value, range.unit);
    int64_t power = power_below(value);
    if (decision == DECIDE_SPLIT) // 1 2 3 4 6 8 9 12 16 ...: windows have 9 times a power of two
        return value == power || 2 * value == 3 * power || 8 * value == 9 * power;
    return form->fragments || value <= 1 || value == power ||
           (decision == DECIDE_UNROLL && value == range.most);
}

Choices gpu_choices(const Space *space, const Ukernel *ukernel, int stage, Decision decision) {
    const Form *form = &space_pipeline(space, ukernel->algorithm)->forms[stage];
    Limits range = limits(space, ukernel, stage, decision);
    Choices choices = {1, {(int32_t)range.least}};
    for (int64_t value = range.least; value < range.most;) {
        value += range.unit ? range.unit : value;
        if (is_worth_trying(form, decision, range, value))
            choices.at[choices.count++] = (int32_t)value;
    }
    return choices;
}

// A direct stage has so many small blocks that its rate says all.
Marks gpu_marks(Pool *pool, const Space *space, const Ukernel *ukernel, int stage) {
    const Form *form = &space_pipeline(space, ukernel->algorithm)->forms[stage];
    const Index *padding = index_constant(pool, FULL_MARKS);
    if (form->kind == FORM_ATTENTION)
        return gpu_attention_marks(pool, &space->target->gpu, form, ukernel->decisions[stage]);
    if (form->kind != FORM_TILED)
        return (Marks){NULL, padding, padding};
    Tiling tiling = gpu_tiling(form, ukernel->decisions[stage]);
    const Index *blocks =
        index_times(pool, form_count(pool, &form->batch), ukernel->decisions[stage][DECIDE_SPLIT]);
    for (int side = LEFT; side <= RIGHT; side++) {
        const Index *extent = form->operands[side].extent;
        const Index *count = index_over_up(pool, extent, tiling.sides[side]);
        padding = marks_scale(pool, padding, extent, index_times(pool, count, tiling.sides[side]));
        blocks = index_mul(pool, blocks, count);
    }
    return (Marks){NULL, marks_occupancy(pool, blocks, space->target->gpu.multiprocessors),
                   padding};
}
