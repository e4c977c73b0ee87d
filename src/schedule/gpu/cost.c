// The analytic model of a GPU. A launch takes as long as its busiest multiprocessor, which works
// off its blocks in waves of as many as its registers, threads and memory hold. A wave is bound by
// the rate of instructions and bytes, or else, with too few blocks to hide it, by their latency.
//
// FTuner's measures are among the terms: `balance` is its occupancy, `recomputation` the inverse of
// its padding efficiency, and `compute_cycles` over `cycles` stands for its compute-to-memory
// ratio.
#include "schedule/gpu/cost.h"

#include "compute/reduction.h"
#include "schedule/gpu/attention.h"
#include "schedule/gpu/tensor.h"

#include <math.h>

double overlap(double a, double b) {
    return fmax(a, b) + 0.25 * fmin(a, b) * fmin(a, b) / fmax(fmax(a, b), 1);
}

double warps_of(const Gpu *gpu, double threads) {
    return ceil(threads / gpu->warp);
}

static double resident_blocks(const Gpu *gpu, const Launch *launch) {
    double threads = warps_of(gpu, launch->threads) * gpu->warp;
    double registers = 8 * ceil(fmin(launch->registers, THREAD_REGISTERS) / 8);
    double blocks = fmin(gpu->resident_threads, gpu->registers / registers) / threads;
    blocks = fmin(blocks, gpu->resident_memory / (launch->bytes + 1024));
    return fmax(floor(fmin(blocks, gpu->resident_blocks)), 1);
}

void time_launch(const Gpu *gpu, const Launch *launch, double device_bytes, StageCost *cost) {
    double mine = ceil(launch->blocks / gpu->multiprocessors),
           resident = resident_blocks(gpu, launch);
    double waves = floor(mine / resident), rest = mine - waves * resident;
    double cycles = waves * overlap(resident * launch->busy, launch->alone) +
                    (rest ? overlap(rest * launch->busy, launch->alone) : 0);
    cost->blocks = launch->blocks;
    cost->balance = launch->blocks / fmax(mine * gpu->multiprocessors, 1);
    cost->l1_footprint = launch->bytes;
    cost->l2_footprint =
        fmin(resident, mine) * launch->threads; // threads that hide each other's waits
    cost->l3_traffic = device_bytes;
    cost->cycles = LAUNCH_CYCLES + overlap(cycles, device_bytes / gpu->bytes_per_cycle);
}

double issue_cycles(const Gpu *gpu, double arithmetic, double others) {
    return overlap((arithmetic + others) / SCHEDULERS, arithmetic * gpu->warp / gpu->cores);
}

// The launch that adds up the parts of a split reduction.
static void add_second_launch(const Gpu *gpu, const Form *form, int split, Cost *cost,
                              StageCost *mine) {
    if (split < 2)
        return;
    double bytes = 2.0 * split * form->points * sizeof(float);
    mine->cycles += LAUNCH_CYCLES + 450 * ceil(split / 8.0 + 1) +
                    0.75 * bytes / (L2_BYTES_PER_CYCLE * gpu->multiprocessors);
    cost->phases++;
}

// Tiled stages ------------------------------------------------------------------------------------

// What one thread does for one slice.
typedef struct {
    double products, others; // instructions
    double local;            // cycles of the block's memory, for its warp
    double staged;           // registers
    double bytes;            // that the whole block asks L2 for
    double sums, registers;  // the second without the staged ones
    double issue;            // cycles of a multiprocessor for its warp's instructions
    double turns;            // of the loop over its steps
    double waiting;          // cycles for loads that nothing overlaps
} Slice;

static void add_operand(const Form *form, const Tiling *tiling, int side, Slice *slice) {
    const Matrix *operand = &form->operands[side];
    double steps = (double)tiling->depth / tiling->team,
           fetches = tiling_fetches(tiling, form, side);
    int lanes = tiling_fetch_lanes(tiling, form, side), run = tiling_run(tiling, side);
    double reads = steps * tiling->sums[side] / run,
           stores = fetches * (operand->along_steps ? lanes : 1);
    double addressing = (index_always(operand->condition) ? 2 : 62) + (operand->is_vector ? 0 : 14);
    slice->others += reads + stores + fetches * (1 + addressing);
    bool is_paired = tiling->spread[LEFT] % 2 == 0 && tiling->spread[RIGHT] % 2 == 0;
    slice->local += reads * (run == 1    ? 0.85
                             : is_paired ? 1.65
                                         : 3.2) +
                    fetches * lanes * (operand->along_steps ? 4.3 : 1);
    slice->staged += fetches * (lanes + (index_always(operand->condition) ? 1 : 3));
    double contiguous =
        sizeof(float) * (operand->along_steps ? tiling->depth : tiling->sides[side]);
    double waste = 1 + REQUEST_BYTES / contiguous;
    slice->bytes += waste * sizeof(float) * tiling->sides[side] * tiling->depth;
}

static Slice plain_slice(const Gpu *gpu, const Form *form, const Tiling *tiling,
                         const int32_t *decided) {
    Slice slice = {.others = 20,
                   .sums = tiling->sums[LEFT] * tiling->sums[RIGHT],
                   .turns = (double)tiling->depth / tiling->team};
    slice.products = slice.sums * slice.turns;
    for (int side = LEFT; side <= RIGHT; side++)
        add_operand(form, tiling, side, &slice);
    slice.others += 4 * (slice.turns / decided[DECIDE_UNROLL] - 1);
    // A long sum has a second register for each total: see lower/long_sum.h.
    bool has_parts = form->step_count / tiling->team / decided[DECIDE_SPLIT] > MOST_ROUNDINGS;
    slice.registers =
        slice.sums * (1 + has_parts) + 2.5 * (tiling->sums[LEFT] + tiling->sums[RIGHT]);
    slice.issue = issue_cycles(gpu, slice.products, slice.others);
    return slice;
}

// A fragment is four rows of the banks. Rounding one to TF32 takes up to two instructions a
// register.
static void add_tensor_operand(const Form *form, const Tiling *tiling, int side, Slice *slice) {
    const Matrix *operand = &form->operands[side];
    bool is_tf32 = form->fragments == TYPE_F32, is_padded = !index_always(operand->condition);
    double size = (double)type_size(form->fragments), piece = size * operand->copy_lanes;
    double bytes = size * tiling->sides[side] * tiling->depth;
    double copies = ceil(bytes / piece / tiling->threads);
    double fragments = slice->turns * tiling->sums[side];
    slice->others += fragments * (!is_tf32               ? 1
                                  : operand->along_steps ? 6
                                                         : 9) +
                     copies * ((is_padded ? 40 : 3) + (copies > COPIES_UNROLLED ? 22 : 0) +
                               (piece < COPY_BYTES ? 3 : 0));
    slice->local +=
        2.4 * fragments + copies * (0.8 * ceil(piece / 4) + (piece < COPY_BYTES ? 2.4 : 0));
    slice->staged += fmin(copies, COPIES_UNROLLED) * (is_padded ? 3 : 1);
    slice->waiting += piece < 4 ? MEMORY_LATENCY * ceil(copies / COPIES_UNROLLED) : 0;
    double line = size * (operand->along_steps ? tiling->depth : tiling->sides[side]);
    slice->bytes += bytes * (1 + REQUEST_BYTES / line);
}

// An instruction takes as long in TF32 as in float16, and has half the steps.
static Slice tensor_slice(const Gpu *gpu, const Form *form, const Tiling *tiling,
                          const int32_t *decided) {
    enum { SQUARE = FRAGMENT_SIDE * FRAGMENT_SIDE, FLOAT16_PRODUCTS = SQUARE / 2 * 16 };
    double squares = tiling->sums[LEFT] * tiling->sums[RIGHT];
    Slice slice = {.others = 20,
                   .sums = squares * SQUARE / WARP_THREADS,
                   .turns = (double)tiling->depth / tensor_steps(form)};
    slice.products = 2 * squares * slice.turns;
    for (int side = LEFT; side <= RIGHT; side++)
        add_tensor_operand(form, tiling, side, &slice);
    slice.others += 9 * (slice.turns / decided[DECIDE_UNROLL] - 1);
    slice.registers = slice.sums * (tensor_has_parts(form) ? 2 : 1) +
                      6 * (tiling->sums[LEFT] + tiling->sums[RIGHT]);
    slice.issue = overlap(slice.products * FLOAT16_PRODUCTS / gpu->tensor_rate,
                          (slice.products + slice.others) / SCHEDULERS);
    return slice;
}

// An operand that L2 cannot keep is read again for each wave that passes over it.
static double tiled_device_bytes(const Target *target, const Form *form, const double *blocks,
                                 int sweep) {
    int fast = sweep ? LEFT : RIGHT;
    double size = (double)type_size(form->fragments ? form->fragments : TYPE_F32);
    double swept = size * form->sides[fast] * form->step_count;
    double passes = fmin(blocks[!fast], blocks[LEFT] * blocks[RIGHT] / target->gpu.multiprocessors);
    return form->bytes + (2 * swept > (double)target->l2_bytes ? swept * fmax(passes - 1, 0) : 0);
}

// Weights come from the device's memory, and so the first blocks to ask for them wait longer. This
// is the share of those blocks.
static double cold_share(const Gpu *gpu, const Form *form, const double *blocks) {
    bool has_weights = form->operands[LEFT].is_packed || form->operands[RIGHT].is_packed;
    double readers = blocks[form->operands[LEFT].is_packed ? RIGHT : LEFT];
    double at_once = gpu->multiprocessors / (blocks[LEFT] * blocks[RIGHT]);
    return has_weights ? fmin(1, fmax(1 / readers, 2 * at_once)) : 0;
}

static void cost_tiled(const Target *target, const Form *form, const int32_t *decided,
                       StageCost *cost) {
    const Gpu *gpu = &target->gpu;
    Tiling tiling = gpu_tiling(form, decided);
    Slice slice = (form->fragments ? tensor_slice : plain_slice)(gpu, form, &tiling, decided);
    double sums = slice.sums, steps = slice.turns, issue = slice.issue;
    double blocks[2], warps = warps_of(gpu, tiling.threads);
    for (int side = LEFT; side <= RIGHT; side++)
        blocks[side] = ceil(form->sides[side] / tiling.sides[side]);
    double slices = ceil(form->step_count / tiling.depth / decided[DECIDE_SPLIT]);
    double products = form->points / fmax(form->sides[LEFT] * form->sides[RIGHT], 1);

    double busy =
        overlap(overlap(warps * issue, warps * slice.local), slice.bytes / L2_BYTES_PER_CYCLE);
    busy += 0.2 * slice.bytes / L2_BYTES_PER_CYCLE; // a busier L2 answers later
    // One warp cannot issue in every cycle: it waits for its own results.
    double chain = fmax(busy, SCHEDULERS * issue * (ceil(warps / SCHEDULERS) + 0.3)) +
                   BARRIER_LATENCY + 27 * steps / decided[DECIDE_UNROLL] + slice.waiting;
    double latency = MEMORY_LATENCY + COLD_LATENCY * cold_share(gpu, form, blocks);
    double alone = tiling.copies > 1 ? overlap(chain, latency / (tiling.copies - 1))
                                     : chain + latency + BARRIER_LATENCY;
    int run = form->fragments ? GPU_LANES : tiling_run(&tiling, RIGHT);
    double finish =
        sums * (form->nest->operations + (form->nest->loads + 3) / run + 0.7 * (tiling.team - 1)) +
        75;
    double stored = decided[DECIDE_SPLIT] > 1 ? sizeof(float)
                                              : (double)type_size(form->nest->stage->output->type);
    double ending = warps * finish / SCHEDULERS +
                    1.5 * stored * tiling.sides[LEFT] * tiling.sides[RIGHT] / L2_BYTES_PER_CYCLE;

    Launch launch = {
        .blocks = products * blocks[LEFT] * blocks[RIGHT] * decided[DECIDE_SPLIT],
        .threads = tiling.threads,
        .registers = BASE_REGISTERS + slice.registers + slice.staged,
        .bytes = (double)tiling.bytes,
        .busy = slices * busy + ending + BLOCK_CYCLES,
        .alone = chain + (slices - 1) * alone + fmax(ending, 4.6 * finish) + 0.6 * MEMORY_LATENCY +
                 latency + 10 * tiling.copies,
    };
    if (launch.registers + SPARE_REGISTERS >
        fmin(THREAD_REGISTERS, gpu->registers / launch.threads))
        launch.busy *= 4; // it may spill
    time_launch(gpu, &launch, tiled_device_bytes(target, form, blocks, decided[DECIDE_SWEEP]),
                cost);

    double mine = ceil(launch.blocks / gpu->multiprocessors);
    cost->operations = mine * warps * slices * slice.products;
    cost->loads = mine * warps * slices * slice.others;
    cost->tiles = mine * warps;
    cost->accumulators = sums;
    cost->steps = slices * steps;
    cost->recomputation = blocks[LEFT] * tiling.sides[LEFT] * blocks[RIGHT] * tiling.sides[RIGHT] /
                          fmax(form->sides[LEFT] * form->sides[RIGHT], 1);
    cost->l2_traffic = mine * slices * slice.bytes;
    cost->compute_cycles = mine * warps * slices * issue;
}

// Direct stages -----------------------------------------------------------------------------------

// The cache lines that one load of a warp touches.
static double lines_touched(const Gpu *gpu, const Form *form, double team, double slots,
                            double lanes, bool is_fused) {
    bool team_is_contiguous = is_fused || form->nest->vectoring == VECTOR_REDUCTION;
    double together =
        form->nest->transposes ? 1 : fmin(team_is_contiguous ? team : slots, gpu->warp);
    return gpu->warp / together * ceil(together * lanes * sizeof(float) / LINE_BYTES);
}

// Adds one stage's part to the launch of its phase, which has `rows` rows in all if it is fused.
static void add_direct(const Gpu *gpu, const Form *form, const int32_t *decided,
                       const int32_t *shape, double rows, Launch *launch, StageCost *cost) {
    const Nest *nest = form->nest;
    double team = fmax(shape[DECIDE_TEAM], 1), lanes = decided[DECIDE_WIDTH];
    bool along_steps = form->vectoring == VECTOR_REDUCTION;
    bool shares_steps =
        nest->reduction.reduce && (!rows || form->row_axes == nest->stage->axes.count);
    double points = along_steps ? 1 : lanes; // in a tile
    for (int i = 0; i < nest->stage->axes.count; i++)
        points *= nest->unrolled >> i & 1 ? (double)nest_extent(nest, i) : 1;
    double split = fmax(decided[DECIDE_SPLIT], 1), unroll = fmax(decided[DECIDE_UNROLL], 1);
    double tiles = rows && !shares_steps ? ceil(form->points / rows / points / team) : 1;
    double trips = !nest->reduction.reduce ? 0
                                           : ceil(form->step_count / (along_steps ? lanes : 1) /
                                                  (shares_steps ? team * split : 1));
    double addressing = nest->reduction.condition ? (unroll < trips || team > 1 ? 64 : 3) : 1;

    double arithmetic = tiles * (trips * lanes * (nest->term_operations + 1) +
                                 (nest->unrolled ? 1 : points) * nest->operations);
    double loads = tiles * (trips * nest->term_loads + nest->loads + 1);
    double others = loads + tiles * (trips * (addressing + 3 / unroll) + 25);
    double rounds = shares_steps ? ceil(log2(team) / 3) : 0, warps = warps_of(gpu, launch->threads);
    double lines = loads * lines_touched(gpu, form, team, shape[DECIDE_ROWS], lanes, rows);
    double issue = issue_cycles(gpu, arithmetic, others + 12 * rounds);
    double waits = tiles * (ceil(trips / unroll) + (nest->loads > 0));

    launch->blocks = split * ceil((rows ? rows : form->points / points) / shape[DECIDE_ROWS]);
    launch->registers = fmax(launch->registers, BASE_REGISTERS + 2 * points +
                                                    fmin(unroll, 8) * lanes * nest->term_loads);
    launch->busy += warps * overlap(0.6 * issue, 1.3 * lines);
    launch->alone += 1.4 * SCHEDULERS * issue +
                     waits * (nest->reads.count && rows ? CACHE_LATENCY : MEMORY_LATENCY) +
                     (1.4 * rounds + (rows > 0)) * BARRIER_LATENCY;

    double mine = ceil(launch->blocks / gpu->multiprocessors) * warps;
    *cost = (StageCost){.operations = mine * arithmetic,
                        .loads = mine * loads,
                        .tiles = mine * tiles,
                        .accumulators = points,
                        .steps = trips,
                        .recomputation = 1,
                        .l2_traffic = mine * lines * LINE_BYTES,
                        .compute_cycles = mine * issue};
}

// The stages of a fused phase share its time by their instructions.
static void cost_direct(const Gpu *gpu, const Form *forms, const Ukernel *ukernel, int first,
                        int last, StageCost *costs) {
    const int32_t *shape = ukernel->decisions[last];
    Launch launch = {.threads = shape[DECIDE_ROWS] * fmax(shape[DECIDE_TEAM], 1),
                     .busy = BLOCK_CYCLES};
    double rows = first < last ? forms[last].rows : 0, bytes = 0, instructions = 0;
    for (int i = first; i <= last; i++) {
        add_direct(gpu, &forms[i], ukernel->decisions[i], shape, rows, &launch, &costs[i]);
        bytes = fmax(bytes, forms[i].bytes);
        instructions += costs[i].compute_cycles;
    }
    for (int i = first; i <= last; i++) {
        time_launch(gpu, &launch, bytes, &costs[i]);
        costs[i].cycles *= instructions > 0 ? costs[i].compute_cycles / instructions : 1;
    }
}

// Mending reads the data once more. Then each vector of outputs judges its tile, and mostly finds
// nothing to do.
static double mending_cycles(const Gpu *gpu, const Pipeline *mending) {
    enum { JUDGING = 300 }; // instructions
    const Nest *measure = mending->nests.at, *gated = measure + mending->nests.count - 1;
    double warps = warps_of(gpu, gated->outputs / GPU_LANES);
    return mending->nests.count * (LAUNCH_CYCLES + 3 * MEMORY_LATENCY) +
           (measure->data_bytes / L2_BYTES_PER_CYCLE + warps * JUDGING / SCHEDULERS) /
               gpu->multiprocessors;
}

Cost gpu_cost(const Space *space, const Ukernel *ukernel) {
    const Pipeline *pipeline = space_pipeline(space, ukernel->algorithm);
    const Gpu *gpu = &space->target->gpu;
    Cost cost = {.stage_count = pipeline->nests.count};
    for (int first = 0, last; first < cost.stage_count; first = last + 1) {
        last = ukernel_phase_end(ukernel, first);
        const Form *form = &pipeline->forms[last];
        StageCost *mine = &cost.stages[last];
        if (form->kind == FORM_TILED)
            cost_tiled(space->target, form, ukernel->decisions[last], mine);
        else if (form->kind == FORM_ATTENTION)
            gpu_attention_cost(gpu, form, ukernel->decisions[last], mine);
        else if (form->kind == FORM_DIRECT)
            cost_direct(gpu, pipeline->forms, ukernel, first, last, cost.stages);
        else
            mine->cycles = LAUNCH_CYCLES + form->points * form->step_count * CACHE_LATENCY;
        cost.phases++;
        add_second_launch(gpu, form, ukernel->decisions[last][DECIDE_SPLIT], &cost, mine);
    }
    for (int i = 0; i < cost.stage_count; i++) {
        cost.stages[i].weight_traffic = pipeline->nests.at[i].weight_bytes;
        cost.cycles += cost.stages[i].cycles;
    }
    cost.cycles += pipeline->mending ? mending_cycles(gpu, pipeline->mending) : 0;
    cost.cycles *= gpu_attention_memory_price(space, pipeline);
    return cost;
}
