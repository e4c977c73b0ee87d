#include "schedule/synthesis.h"

#include "base/number.h"
#include "schedule/cut.h"
#include "schedule/gpu/space.h"

#include <math.h>

// At the largest sizes, so that it does not depend on what the user calls typical.
static double work_of(const Nest *nest) {
    double work = indices_points(&nest->stage->axes);
    if (nest->reduction.reduce)
        work *= indices_points(nest->reduction.reduce->indices) * (nest->reduction.data ? 2 : 1);
    return work;
}

int synthesis_heaviest(const Algorithm *algorithm) {
    int heaviest = 0;
    for (int i = 1; i < algorithm->nests.count; i++)
        if (work_of(&algorithm->nests.at[i]) >= work_of(&algorithm->nests.at[heaviest]))
            heaviest = i;
    return heaviest;
}

int synthesis_last(const Space *space, const Schedule *ukernel) {
    int last = synthesis_heaviest(space_algorithm(space, ukernel->winograd));
    while (ukernel->stages[last][DECIDE_FUSE])
        last++;
    return last;
}

const Index *synthesis_extent(Pool *pool, const Space *space) {
    const Algorithm *direct = space_algorithm(space, 0);
    const Nest *nest = &direct->nests.at[synthesis_heaviest(direct)];
    const Index *rows = index_constant(pool, 1), *all = rows;
    for (int i = 0; i < nest->stage->axes.count; i++) {
        const Index *extent = nest->stage->axes.at[i]->extent;
        if (!nest_varies(nest, i))
            continue;
        all = index_mul(pool, all, extent);
        if (i != nest->columns && !(nest->weight_axes >> i & 1))
            rows = index_mul(pool, rows, extent);
    }
    const Expr *reduce = nest->reduction.reduce;
    for (int i = 0; reduce && i < reduce->indices->count; i++)
        if (!index_is_constant(reduce->indices->at[i]->extent))
            all = index_mul(pool, all, reduce->indices->at[i]->extent);
    return index_is_constant(rows) ? all : rows;
}

// A step from each sample's rate to the next, half way between them on a logarithmic scale.
static const Index *rate_of(Pool *pool, const Space *space, const Schedule *schedule, int ukernel) {
    const int32_t *rates = schedule->rates[ukernel], *extents = schedule->extents;
    const Index *extent = synthesis_extent(pool, space);
    const Index *rate = index_constant(pool, schedule->other_count ? rates[0] : FULL_MARKS);
    for (int i = 1; i < MAX_SAMPLES && extents[i]; i++) {
        int64_t border = (int64_t)sqrt((double)extents[i - 1] * extents[i]);
        const Index *beyond = index_flag(pool, index_plus(pool, extent, -border - 1));
        rate = index_add(pool, rate, index_times(pool, beyond, rates[i] - rates[i - 1]));
    }
    return rate;
}

static const Index *at_least_one(Pool *pool, const Index *index) {
    return index_max(pool, index, index_constant(pool, 1));
}

static const Index *scaled(Pool *pool, const Index *mark, const Index *used, const Index *paid) {
    return index_div(pool, index_mul(pool, mark, used), at_least_one(pool, paid));
}

static const Index *occupancy_of(Pool *pool, const Index *blocks, int processors) {
    const Index *places = index_times(pool, index_over_up(pool, blocks, processors), processors);
    return scaled(pool, index_constant(pool, FULL_MARKS), blocks, places);
}

// A direct stage has so many small blocks that its rate says all.
static Marks gpu_marks(Pool *pool, const Space *space, const Schedule *one, int stage,
                       const Index *rate) {
    const Form *form = &space_algorithm(space, one->winograd)->forms[stage];
    const Index *padding = index_constant(pool, FULL_MARKS);
    if (form->kind != FORM_TILED)
        return (Marks){rate, padding, padding};
    Tiling tiling = gpu_tiling(form, one->stages[stage]);
    const Index *blocks =
        index_times(pool, form_count(pool, &form->batch), one->stages[stage][DECIDE_SPLIT]);
    for (int side = LEFT; side <= RIGHT; side++) {
        const Index *extent = form->operands[side].extent;
        const Index *count = index_over_up(pool, extent, tiling.sides[side]);
        padding = scaled(pool, padding, extent, index_times(pool, count, tiling.sides[side]));
        blocks = index_mul(pool, blocks, count);
    }
    return (Marks){rate, occupancy_of(pool, blocks, space->target->gpu.multiprocessors), padding};
}

// Even blocks are padded to whole vectors, and the threads that share the axis all wait for the one
// that has a unit more.
static const Index *padded_extent(Pool *pool, const Space *space, const Nest *nest, const Cut *cuts,
                                  int axis) {
    const Cut *cut = &cuts[axis];
    if (!cut->is_even)
        return index_times(pool, cut->count, cut->most);
    const Index *sharers = index_constant(pool, space->threads);
    for (int i = 0; i < nest->stage->axes.count; i++)
        sharers = i == axis ? sharers : index_div(pool, sharers, at_least_one(pool, cuts[i].count));
    sharers = at_least_one(pool, index_min(pool, sharers, cut->count));
    const Index *spare = index_mod(pool, index_times(pool, cut->units, -1), sharers);
    bool has_lanes = axis == nest->columns && nest->vectoring == VECTOR_COLUMNS;
    int lanes = has_lanes ? space->target->isa->lanes : 1;
    const Index *vectors = index_over_up(pool, nest->stage->axes.at[axis]->extent, lanes);
    return index_add(pool, index_times(pool, vectors, lanes), index_times(pool, spare, cut->unit));
}

Marks synthesis_marks(Pool *pool, const Space *space, const Schedule *schedule, int ukernel) {
    Schedule one = schedule_ukernel(schedule, ukernel);
    int last = synthesis_last(space, &one);
    if (target_is_gpu(space->target))
        return gpu_marks(pool, space, &one, last, rate_of(pool, space, schedule, ukernel));
    const Nest *nest = &space_algorithm(space, one.winograd)->nests.at[last];
    Cut cuts[MAX_AXES];
    cut_axes(pool, space, nest, one.stages[last], cuts);

    const Index *padding = index_constant(pool, FULL_MARKS), *blocks = index_constant(pool, 1);
    for (int i = 0; i < nest->stage->axes.count; i++) {
        blocks = index_mul(pool, blocks, cuts[i].count);
        if (cuts[i].most > 1)
            padding = scaled(pool, padding, nest->stage->axes.at[i]->extent,
                             padded_extent(pool, space, nest, cuts, i));
    }
    return (Marks){rate_of(pool, space, schedule, ukernel),
                   occupancy_of(pool, blocks, space->threads), padding};
}

int synthesis_choice(Pool *pool, const Space *space, const Schedule *schedule,
                     const int64_t *dimensions) {
    int best = 0;
    int64_t greatest = -1;
    for (int i = 0; i <= schedule->other_count; i++) {
        Marks marks = synthesis_marks(pool, space, schedule, i);
        int64_t product = size_at(marks.rate, dimensions) * size_at(marks.occupancy, dimensions) *
                          size_at(marks.padding, dimensions);
        best = product > greatest ? i : best;
        greatest = max_of(greatest, product);
    }
    return best;
}
