// Cuts a task into phases and each phase into blocks, and gives every tensor its storage. A block
// is a box of the phase's last stage; each earlier stage computes the box that its readers need.
#include "lower/kernel.h"

#include "base/number.h"
#include "index/interval.h"
#include "lower/pointers.h"
#include "lower/tile.h"
#include "schedule/lanes.h"

#include <assert.h>

typedef struct {
    Kernel *kernel;
    Builder builder;
    const Space *space;
    const Schedule *schedule;
    const Algorithm *algorithm;
    Sweep sweeps[MAX_STAGES];
} Lowering;

static Storage *add_storage(Lowering *lowering, const Tensor *tensor, BufferHome home,
                            size_t place) {
    Arena *arena = lowering->builder.pool->arena;
    Buffer buffer = {tensor->name, tensor->type, home, place};
    Storage *storage = arena_new(arena, Storage);
    *storage = (Storage){arena_copy(arena, &buffer, sizeof buffer), .strides = tensor->strides};
    map_put(&lowering->builder.storage, tensor, storage);
    return storage;
}

static Storage *add_argument(Lowering *lowering, Argument argument) {
    Kernel *kernel = lowering->kernel;
    list_push(lowering->builder.pool->arena, &kernel->arguments, argument);
    return add_storage(lowering, argument.tensor, BUFFER_ARGUMENT,
                       (size_t)kernel->arguments.count - 1);
}

static void add_inputs(Lowering *lowering, const Sweep *sweep) {
    Stage reading = *sweep->nest->stage;
    reading.body = sweep->body;
    TensorList read = stage_inputs(lowering->builder.pool->arena, &reading);
    const TensorList *inputs = &lowering->kernel->task->inputs;
    list_each (tensor, read) {
        if (map_get(&lowering->builder.storage, *tensor))
            continue;
        int input = 0;
        while (input < inputs->count && inputs->at[input] != *tensor)
            input++;
        assert(input < inputs->count || (*tensor)->is_constant);
        add_argument(
            lowering,
            (Argument){input < inputs->count ? ARGUMENT_INPUT : ARGUMENT_PREPARED, input, *tensor});
    }
}

// Whether a reader walks from the end of this dimension straight on to its next start.
static bool is_walked_across(const Algorithm *algorithm, int stage, int dimension) {
    list_each (nest, algorithm->nests)
        list_each (read, nest->reads)
            if (read->producer == stage && read->position->at[dimension]->kind == INDEX_MOD)
                return true;
    return false;
}

// Rows are padded to whole vectors. Planes that lie a large power of two apart fall in the same
// cache sets, so they get a gap.
static void add_intermediate(Lowering *lowering, int stage, bool is_private) {
    Pool *pool = lowering->builder.pool;
    const Nest *nest = &lowering->algorithm->nests.at[stage];
    const Tensor *tensor = nest->stage->output;
    const Span *spans = lowering->sweeps[stage].spans;
    size_t *used = is_private ? &lowering->kernel->scratch_bytes : &lowering->kernel->shared_bytes;
    Storage *storage =
        add_storage(lowering, tensor, is_private ? BUFFER_SCRATCH : BUFFER_SHARED, *used);
    int64_t size = (int64_t)type_size(tensor->type), stride = 1;
    int rank = (int)tensor->shape.count;
    storage->is_padded = nest->vectoring == VECTOR_COLUMNS && tensor->type == TYPE_F32 &&
                         !is_walked_across(lowering->algorithm, stage, rank - 1);
    for (int i = rank - 1; i >= 0; i--) {
        if (i + 2 < rank && stride * size % 128 == 0 &&
            !is_walked_across(lowering->algorithm, stage, i + 1))
            stride += CACHE_LINE / size;
        storage->strides.at[i] = index_constant(pool, stride);
        stride *= is_private ? spans[i].most : tensor->shape.at[i]->max;
        if (i == rank - 1 && storage->is_padded)
            stride = round_up(stride, lowering->builder.lanes);
    }
    for (int i = 0; is_private && i < rank; i++)
        indices_push(&storage->origin, spans[i].start);
    *used += (size_t)round_up(stride * size, CACHE_LINE) + CACHE_LINE; // a reader may overrun
}

static Interval needed_by_readers(const Lowering *lowering, int stage, int last, int axis) {
    Pool *pool = lowering->builder.pool;
    Interval all = {0};
    for (int reader = stage + 1; reader <= last; reader++) {
        const Sweep *sweep = &lowering->sweeps[reader];
        const Indices *axes = &sweep->nest->stage->axes;
        Map intervals = {.arena = pool->arena};
        Interval box[MAX_AXES];
        for (int i = 0; i < axes->count; i++) {
            const Span *span = &sweep->spans[i];
            box[i] = (Interval){span->start,
                                index_plus(pool, index_add(pool, span->start, span->count), -1)};
            map_put(&intervals, axes->at[i], &box[i]);
        }
        list_each (read, sweep->nest->reads) {
            if (read->producer != stage)
                continue;
            Interval one = index_interval(pool, read->position->at[axis], &intervals);
            all.first = all.first ? index_min(pool, all.first, one.first) : one.first;
            all.last = all.last ? index_max(pool, all.last, one.last) : one.last;
        }
    }
    return all;
}

static Span producer_span(const Lowering *lowering, int stage, int last, int axis) {
    Pool *pool = lowering->builder.pool;
    const Sweep *sweep = &lowering->sweeps[stage];
    const Index *extent = sweep->nest->stage->axes.at[axis]->extent,
                *zero = index_constant(pool, 0);
    if (sweep->nest->unrolled >> axis & 1)
        return span_create(pool, zero, extent, extent->max);
    Interval needed = needed_by_readers(lowering, stage, last, axis);
    const Index *start = index_max(pool, needed.first, zero),
                *end = index_plus(pool, needed.last, 1);
    if (axis == sweep->nest->columns && sweep->nest->packs_weights) {
        start = index_times(pool, index_over(pool, start, sweep->panel), sweep->panel);
        end = index_times(pool, index_over_up(pool, end, sweep->panel), sweep->panel);
    }
    const Index *count = index_sub(pool, index_min(pool, end, extent), start);
    return span_create(pool, start, index_max(pool, count, zero), extent->max);
}

// The loop over this thread's blocks.
typedef struct {
    const Index *job, *first;
    Indices numbers, counts; // of the block along each axis, slowest first
} Blocks;

static Blocks open_blocks(Lowering *lowering, Sweep *sweep) {
    Builder *builder = &lowering->builder;
    Pool *pool = builder->pool;
    const Indices *axes = &sweep->nest->stage->axes;
    int order[MAX_AXES];
    block_order(sweep->nest, sweep->decided, order);
    Blocks blocks = {0};
    for (int i = 0; i < axes->count; i++)
        indices_push(&blocks.counts,
                     index_over_up(pool, axes->at[order[i]]->extent,
                                   block_extent(sweep->nest, sweep->decided, order[i])));
    const Index *jobs = indices_product(pool, &blocks.counts), *threads = builder->phase->threads;
    const Index *before = index_mul(pool, builder->phase->thread, jobs);
    blocks.first = loops_let(builder, "first", index_div(pool, before, threads));
    const Index *end =
        loops_let(builder, "end", index_div(pool, index_add(pool, before, jobs), threads));
    blocks.job = loops_variable(builder, "job", 0, jobs->max - 1);
    loops_range(builder, blocks.job, blocks.first, end);

    Indices position = indices_unflatten(pool, blocks.job, &blocks.counts);
    for (int i = 0; i < axes->count; i++) {
        indices_push(&blocks.numbers, loops_let(builder, "block", position.at[i]));
        const Index *extent = axes->at[order[i]]->extent;
        int64_t size = block_extent(sweep->nest, sweep->decided, order[i]);
        const Index *start = index_times(pool, blocks.numbers.at[i], size);
        const Index *count =
            index_min(pool, index_constant(pool, size), index_sub(pool, extent, start));
        sweep->spans[order[i]] = span_create(pool, start, count, size);
    }
    return blocks;
}

// A box that is the same as in the block before is still in its buffer.
static const Index *box_is_new(Pool *pool, const Blocks *blocks, const Sweep *sweep) {
    const Index *period = index_constant(pool, 1);
    for (int64_t i = blocks->numbers.count - 1; i >= 0; i--) {
        const Index *number = blocks->numbers.at[i];
        for (int axis = 0; !index_is_constant(number) && axis < sweep->nest->stage->axes.count;
             axis++)
            if (index_uses(sweep->spans[axis].start, number) ||
                index_uses(sweep->spans[axis].count, number))
                return index_max(pool, index_times(pool, index_mod(pool, blocks->job, period), -1),
                                 index_sub(pool, blocks->first, blocks->job));
        period = index_mul(pool, period, blocks->counts.at[i]);
    }
    return index_sub(pool, blocks->first, blocks->job);
}

static void lower_blocks(Lowering *lowering, int first, int last) {
    Builder *builder = &lowering->builder;
    Blocks blocks = open_blocks(lowering, &lowering->sweeps[last]);
    for (int stage = last - 1; stage >= first; stage--)
        for (int axis = 0; axis < lowering->sweeps[stage].nest->stage->axes.count; axis++)
            lowering->sweeps[stage].spans[axis] = producer_span(lowering, stage, last, axis);

    for (int stage = first; stage <= last; stage++) {
        Sweep *sweep = &lowering->sweeps[stage];
        const Index *is_new = stage < last ? box_is_new(builder->pool, &blocks, sweep) : NULL;
        for (int axis = 0; axis < sweep->nest->stage->axes.count; axis++)
            sweep->spans[axis] = span_name(builder, sweep->spans[axis]);
        if (sweep->nest->packs_weights)
            add_argument(lowering, (Argument){ARGUMENT_PREPARED, 0, pack_weights(sweep)})
                ->is_padded = true;
        add_inputs(lowering, sweep);
        if (stage + 1 < lowering->algorithm->nests.count)
            add_intermediate(lowering, stage, stage < last);
        loops_if(builder, is_new);
        sweep_box(sweep);
        loops_end(builder);
    }
    loops_end(builder);
}

Kernel *kernel_lower(Pool *pool, const Space *space, const Schedule *schedule) {
    Kernel *kernel = arena_new(pool->arena, Kernel);
    *kernel = (Kernel){.task = space->task, .isa = space->target->isa};
    Lowering *lowering = arena_new(pool->arena, Lowering);
    *lowering = (Lowering){kernel, builder_create(pool, kernel->isa->lanes), space, schedule,
                           .algorithm = space_algorithm(space, schedule->winograd)};
    add_argument(lowering, (Argument){ARGUMENT_OUTPUT, 0, space->task->output});

    for (int first = 0, stage = 0; stage < lowering->algorithm->nests.count; stage++) {
        const Nest *nest = &lowering->algorithm->nests.at[stage];
        const int32_t *decided = schedule->stages[stage];
        lowering->sweeps[stage] =
            (Sweep){&lowering->builder,
                    nest,
                    decided,
                    .panel = panel_width(space, nest, decided),
                    .steps_per_load = steps_per_load(kernel->isa, nest, decided),
                    .body = nest->stage->body,
                    .reduction = nest->reduction};
        if (decided[DECIDE_FUSE])
            continue;
        list_push(pool->arena, &kernel->phases, builder_start_phase(&lowering->builder));
        if (nest->stage->is_serial) {
            add_inputs(lowering, &lowering->sweeps[stage]);
            lower_serial(&lowering->builder, nest->stage);
        } else {
            lower_blocks(lowering, first, stage);
        }
        pointers_introduce(pool, lowering->builder.phase);
        first = stage + 1;
    }
    return kernel;
}
