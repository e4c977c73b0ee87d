#include "measure/local.h"

#include "base/file.h"
#include "measure/check.h"
#include "schedule/cost.h"

#include <assert.h>
#include <math.h>

#define SAMPLE_SECONDS 250e-6 // a shorter kernel is repeated until a sample is this long
#define HANG_SECONDS 1.0      // what a run may take on top of 50 times the best's time
#define OVERRUN_SECONDS 0.2   // a check cannot be cut off, and may end this much too late

enum { SLOT_CANDIDATE, SLOT_BEST, MOST_REPEATS = 2000 };

typedef struct {
    Pool *pool; // owns the candidate; NULL while the task has no best
    Candidate candidate;
    double seconds;
    Reference reference;
} Best;

typedef struct {
    Measurer measurer;
    LocalSetup setup;
    const char *folder;
    Worker *worker;
    Best *bests;
    Arena *lasting;
    Map codes; // from the digest of a kernel to the hash of the first schedule that gave it
    int batches, functions; // so far; the loader takes libraries of one name for the same
    List(int) kept;         // the batches whose files are still there

    // The current batch.
    Arena *arena;
    Trial *trials;
    int count;
    Pool **pools;
    Candidate *candidates;

    // The trial that is being timed.
    uint32_t repeats;
    double pair_seconds;
} Local;

static double local_now(Measurer *measurer) {
    (void)measurer;
    return clock_now();
}

static double local_seconds_left(Measurer *measurer) {
    return cutoff_seconds_left(((Local *)measurer)->setup.cutoff);
}

static bool holds_a_best(const Local *local, int batch) {
    for (const Best *best = local->bests; best < local->bests + local->setup.plan->tasks.count;
         best++)
        for (int i = 0; best->pool && i < best->candidate.kernel->phases.count; i++)
            if (best->candidate.routines[i].batch == batch)
                return true;
    return false;
}

static void drop_batch(Local *local) {
    for (int i = 0; i < local->count; i++)
        pool_destroy(local->pools[i]);
    arena_reset(local->arena);
    local->count = 0;
    for (int i = local->kept.count - 1; i >= 0; i--) {
        if (holds_a_best(local, local->kept.at[i]))
            continue;
        batch_remove(local->folder, local->kept.at[i]);
        local->kept.at[i] = local->kept.at[--local->kept.count];
    }
}

static uint64_t find_twin(Local *local, const Trial *trial, uint64_t code) {
    const uint64_t *first = map_find(&local->codes, &code, sizeof code);
    uint64_t hash = trial_hash(&trial->schedule);
    if (!first)
        map_insert(&local->codes, &code, sizeof code,
                   arena_copy(local->lasting, &hash, sizeof hash));
    return first && !trial->is_baseline ? *first : 0;
}

static bool local_build(Measurer *measurer, Trial *trials, int count, Error *error) {
    Local *local = (Local *)measurer;
    drop_batch(local);
    local->trials = trials;
    local->count = count;
    local->pools = arena_array(local->arena, Pool *, count);
    local->candidates = arena_array(local->arena, Candidate, count);
    Batch *batch = batch_create(local->arena, local->folder, ++local->batches);
    list_push(local->lasting, &local->kept, local->batches);
    for (int i = 0; i < count; i++) {
        Trial *trial = &trials[i];
        const Best *best = &local->bests[trial->task];
        Pool *pool = local->pools[i] = pool_create(local->setup.pool);
        local->candidates[i] = candidate_create(
            pool->arena, kernel_lower(pool, local->setup.spaces[trial->task], &trial->schedule));
        if (!(trial->twin = find_twin(local, trial, local->candidates[i].hash)))
            batch_add(batch, &local->candidates[i], best->pool ? &best->candidate : NULL,
                      trial->is_baseline ? "baseline" : "trial", &local->functions);
    }
    if (!batch_build(batch, local->setup.toolchain, local->setup.cutoff, error))
        return false;
    for (int i = 0; i < count; i++)
        if (local->candidates[i].failure)
            trial_fail(&trials[i], OUTCOME_UNBUILT, "%s", local->candidates[i].failure);
    return true;
}

static Candidate *candidate_of(const Local *local, const Trial *trial) {
    assert(trial >= local->trials && trial < local->trials + local->count);
    return &local->candidates[trial - local->trials];
}

// For one call. A baseline has only the analytic model to go by, so it gets a wide margin.
static double time_limit(const Local *local, const Trial *trial) {
    if (!trial->is_baseline)
        return HANG_SECONDS + 50 * local->bests[trial->task].seconds;
    Cost cost = schedule_cost(local->setup.spaces[trial->task], &trial->schedule);
    return 5 * HANG_SECONDS + cost.cycles * 1e-6;
}

// Values do not change a kernel's speed, as long as they are finite. Zero is a valid index.
static void fill_arguments(Worker *worker, const Kernel *kernel, const Span *spans) {
    for (int i = 0; i < kernel->arguments.count; i++) {
        const Argument *argument = &kernel->arguments.at[i];
        KtCommand command = argument->tensor->type == TYPE_F32 ? KT_NOISE : KT_FILL;
        if (argument->kind != ARGUMENT_OUTPUT && spans[i].bytes)
            worker_ask(worker, (KtRequest){command, 0, spans[i].offset, spans[i].bytes}, NULL);
    }
}

// Loads the two kernels and runs each once, which takes their page faults and warms their inputs.
static void warm_up(Local *local, const Trial *trial) {
    Worker *worker = local->worker;
    const Best *best = &local->bests[trial->task];
    const Candidate *candidates[KT_SLOTS] = {
        [SLOT_CANDIDATE] = candidate_of(local, trial), [SLOT_BEST] = &best->candidate};
    int count = trial->is_baseline ? 1 : 2;
    Layout layout = layout_load(local->arena, worker, candidates, count, true);
    // The compiler has just swept the caches. A model this small would find its weights in L3.
    if ((int64_t)worker->weight_bytes <= local->setup.target->l3_bytes)
        worker_ask(worker, (KtRequest){.command = KT_TOUCH}, NULL);
    for (int slot = 0; slot < count; slot++)
        fill_arguments(worker, candidates[slot]->kernel, layout.arguments[slot]);

    KtSamples samples = {2, 1, {SLOT_CANDIDATE, trial->is_baseline ? SLOT_CANDIDATE : SLOT_BEST}};
    KtReply reply = worker_run(worker, samples, time_limit(local, trial), local->setup.cutoff);
    double seconds = trial->is_baseline ? reply.seconds[1] : best->seconds;
    local->repeats = (uint32_t)fmin(ceil(SAMPLE_SECONDS / fmax(seconds, 1e-9)), MOST_REPEATS);
    local->pair_seconds = (reply.seconds[0] + reply.seconds[1]) * local->repeats;
}

static bool local_time(Measurer *measurer, Trial *trial, int pairs, Error *error) {
    Local *local = (Local *)measurer;
    assert(2 * pairs <= KT_MAX_SAMPLES && trial->pair_count + pairs <= MAX_PAIRS);
    if (!candidate_is_built(candidate_of(local, trial)))
        return true;
    if (!worker_begin(local->worker, error))
        return false;
    if (!trial->pair_count)
        warm_up(local, trial);

    // The two take turns at going first, so that a drift favours neither.
    KtSamples samples = {.repeats = local->repeats};
    for (int pair = trial->pair_count; pair < trial->pair_count + pairs; pair++) {
        if (!trial->is_baseline && pair % 2)
            samples.slots[samples.count++] = SLOT_BEST;
        samples.slots[samples.count++] = SLOT_CANDIDATE;
        if (!trial->is_baseline && !(pair % 2))
            samples.slots[samples.count++] = SLOT_BEST;
    }
    double limit = time_limit(local, trial) + 10 * pairs * local->pair_seconds;
    KtReply reply = worker_run(local->worker, samples, limit, local->setup.cutoff);
    if (!worker_end(local->worker, trial))
        return true;
    for (uint32_t i = 0; i < samples.count; i++) {
        TimedPair *pair = &trial->pairs[trial->pair_count + (int)(trial->is_baseline ? i : i / 2)];
        *(samples.slots[i] == SLOT_BEST ? &pair->reference : &pair->candidate) =
            fmax(reply.seconds[i], 1e-9);
    }
    trial->pair_count += pairs;
    return true;
}

static bool local_check(Measurer *measurer, Trial *trial, Error *error) {
    Local *local = (Local *)measurer;
    Best *best = &local->bests[trial->task];
    const Task *task = candidate_of(local, trial)->kernel->task;
    if (check_seconds(&best->reference, task) > local_seconds_left(measurer) + OVERRUN_SECONDS)
        return true;
    return check_candidate(local->worker, &best->reference, candidate_of(local, trial),
                           best->pool ? &best->candidate : NULL, time_limit(local, trial), trial,
                           error);
}

static void local_promote(Measurer *measurer, Trial *trial) {
    Local *local = (Local *)measurer;
    Best *best = &local->bests[trial->task];
    Pool **pool = &local->pools[trial - local->trials];
    pool_destroy(best->pool);
    *best = (Best){*pool, *candidate_of(local, trial), trial->seconds, best->reference};
    *pool = NULL;
}

// What an inference reads of its weights. A task reads no more floats than it computes or copies,
// which leaves out most of a table of embeddings. A few times L3 is as cold as any more.
static size_t hot_weight_bytes(const LocalSetup *setup) {
    double total = 0;
    for (int i = 0; i < setup->plan->tasks.count; i++) {
        Pool *pool = pool_create(setup->pool);
        Schedule schedule = schedule_default(setup->spaces[i]);
        const Kernel *kernel = kernel_lower(pool, setup->spaces[i], &schedule);
        double bytes = 0;
        list_each (argument, kernel->arguments)
            bytes += layout_is_weight(argument) ? (double)tensor_bytes(argument->tensor) : 0;
        double most = 4 * kernel->task->flops + (double)tensor_bytes(kernel->task->output);
        total += setup->plan->tasks.at[i].count * fmin(bytes, most);
        pool_destroy(pool);
    }
    return (size_t)fmin(total, fmin(4 * (double)setup->target->l3_bytes, 512 << 20));
}

// Room for two kernels that each keep a few forms of the largest task's tensors.
static size_t memory_limit(const Plan *plan) {
    size_t most = 0;
    list_each (used, plan->tasks) {
        size_t bytes = 0;
        list_each (input, used->task->inputs)
            bytes += tensor_bytes(*input);
        list_each (stage, used->task->stages)
            bytes += tensor_bytes((*stage)->output);
        most = bytes > most ? bytes : most;
    }
    return 10 * most + ((size_t)512 << 20);
}

static void release(void *object) {
    Local *local = object;
    drop_batch(local);
    arena_destroy(local->arena);
    for (int i = 0; i < local->setup.plan->tasks.count; i++) {
        pool_destroy(local->bests[i].pool);
        arena_destroy(local->bests[i].reference.arena);
    }
}

Measurer *local_measurer(Arena *arena, const LocalSetup *setup, Error *error) {
    const char *folder = folder_temporary(arena, error);
    if (!folder || !batch_write_headers(arena, folder, error))
        return NULL;
    Local *local = arena_new(arena, Local);
    *local = (Local){
        .measurer = {setup->toolchain->jobs, local_now, local_seconds_left, local_build, local_time,
                     local_check, local_promote},
        .setup = *setup,
        .folder = folder,
        .bests = arena_array(arena, Best, setup->plan->tasks.count),
        .lasting = arena,
        .codes = {.arena = arena},
        .arena = arena_create(),
    };
    for (int i = 0; i < setup->plan->tasks.count; i++)
        local->bests[i].reference.arena = arena_create();
    arena_defer(arena, release, local);
    local->worker = worker_create(arena, setup->toolchain, folder, setup->threads,
                                  hot_weight_bytes(setup), memory_limit(setup->plan), error);
    return local->worker ? &local->measurer : NULL;
}
