// Timing a task among its neighbours, and matching the way that threads divide their work.
#include "support/test.h"
#include "support/workshop.h"

#include "backend/backend.h"
#include "measure/layout.h"
#include "measure/neighbours.h"
#include "measure/real_measurer.h"
#include "search/splits.h"

#include <math.h>

enum { ROWS = 40, LAYERS = 3 };
static const int64_t WIDTHS[LAYERS + 1] = {8, 16, 24, 32};

static Plan *plan_of_chain(Pool *pool) {
    Plan *plan = plan_create(workshop_chain(pool, ROWS, WIDTHS, LAYERS, false), &(Error){0});
    assert_int_equal(plan->tasks.count, LAYERS);
    return plan;
}

static void neighbours_are_those_that_pass_a_tensor(void **state) {
    (void)state;
    Workshop *shop = workshop_create((int64_t[]){16, 24}, 2); // side by side
    const Neighbours *apart = neighbours_find(shop->arena, shop->plan);
    assert_int_equal(apart[0].sides[SIDE_AFTER].bytes + apart[1].sides[SIDE_BEFORE].bytes, 0);

    const Neighbours *chain = neighbours_find(shop->arena, plan_of_chain(shop->pool));
    assert_int_equal(chain[0].sides[SIDE_BEFORE].bytes + chain[2].sides[SIDE_AFTER].bytes, 0);
    const Handover *sides = chain[1].sides;
    assert_int_equal(sides[SIDE_BEFORE].task, 0);
    assert_int_equal(sides[SIDE_BEFORE].bytes, sizeof(float[ROWS][16]));
    assert_int_equal(sides[SIDE_AFTER].task, 2);
    assert_int_equal(sides[SIDE_AFTER].bytes, sizeof(float[ROWS][24]));
    pool_destroy(shop->pool);
}

static void a_candidate_pays_for_slowing_the_next_kernel(void **state) {
    (void)state;
    assert_float_equal(handover_charge(0.9, 1, 0.2), 1.1, 1e-6);
    assert_float_equal(handover_charge(1.1, 1, -0.2), 0.9, 1e-6);
    assert_true(handover_charge(1, 1, -50) > 0);

    Handover large = {.bytes = 1 << 20};
    assert_true(handover_matters(&large, SIDE_AFTER, 1e-3, 1e-3));
    assert_true(handover_matters(&large, SIDE_BEFORE, 1e-3, 4e-3));
    assert_false(handover_matters(&large, SIDE_AFTER, 1e-3, 4e-3));
    assert_false(handover_matters(&large, SIDE_AFTER, 1, 1));
    assert_false(handover_matters(&(Handover){0}, SIDE_AFTER, 1e-6, 1e-6));
}

static const float *read_floats(Arena *arena, Worker *worker, ByteRange range) {
    void *values = arena_alloc(arena, range.bytes);
    worker_ask(worker, (KtRequest){KT_READ, 0, range.offset, range.bytes}, values);
    return values;
}

static ByteRange output_of(const Layout *layout, int slot, const Candidate *candidate) {
    int i = 0;
    while (candidate->kernel->arguments.at[i].kind != ARGUMENT_OUTPUT)
        i++;
    return layout->arguments[slot][i];
}

// With every input and weight the same number c, a layer multiplies by c and by its depth.
static void data_flow_through_the_company(void **state) {
    (void)state;
    Pool *pool = pool_create(NULL);
    Arena *arena = pool->arena;
    Error error;
    const Plan *plan = plan_of_chain(pool);
    Machines *machines = machines_open(arena, &(MachinesSetup){"native", .threads = 2}, &error);
    assert_non_null(machines);
    Space **spaces = spaces_create(plan, &machines->target, 2);
    Candidate *layers[LAYERS];
    for (int i = 0; i < LAYERS; i++) {
        Ukernel direct = ukernel_undecided(ALGORITHM_DIRECT);
        Schedule schedule = schedule_of(ukernel_complete(spaces[i], &direct));
        layers[i] = candidate_create(pool, spaces[i], &schedule, "layer");
    }
    assert_true(phases_build(arena, phases_create(arena), (CandidateList){layers, LAYERS}, machines,
                             (Cutoff){INFINITY}, &error));
    Worker *worker = machines->workers.at[0];
    worker_configure(worker, 4096, 0, (Cutoff){INFINITY});
    assert_true(worker_begin(worker, &error));
    Company company = {{layers[0], layers[2]}, neighbours_find(arena, plan)[1]};
    Layout layout = layout_load_among(arena, worker, plan->tasks.at[1].task,
                                      (const Candidate *[]){layers[1]}, 1, false, &company);
    worker_ask(worker, (KtRequest){KT_FILL, 0x3f, 0, layout.bytes}, NULL);
    KtSamples samples = {.count = 1, .repeats = 2, .has_neighbour = {1, 1}};
    KtReply reply = worker_run(worker, samples, 60, (Cutoff){INFINITY});
    assert_true(reply.seconds[0] > 0 && reply.next_seconds[0] > 0);

    ByteRange last = output_of(&layout, KT_SLOTS + SIDE_AFTER, layers[2]);
    const float *y = read_floats(arena, worker, last);
    double c = 0x1.7e7e7ep-1; // four bytes of 0x3f
    for (int i = 0; i < ROWS * WIDTHS[LAYERS]; i++)
        assert_float_equal(y[i], pow(c, 4) * 8 * 16 * 24, 0.1);
    for (int i = 0; i < LAYERS; i++)
        pool_destroy(layers[i]->pool);
    pool_destroy(pool);
}

// Matching splits --------------------------------------------------------------------------------

typedef struct {
    Workshop *shop;
    double swap_price;
} Machine;

static double with_swaps(Script *script, int task, const Schedule *schedule) {
    const Machine *machine = script->context;
    return 1e-3 * (splits_columns(machine->shop->spaces[task], schedule) ? machine->swap_price : 1);
}

static void rows_are_divided_only_where_that_pays(void **state) {
    (void)state;
    for (int pays = 0; pays < 2; pays++) {
        Machine machine = {workshop_create((int64_t[]){128, 1}, 2), pays ? 1.1 : 0.9};
        Workshop *shop = machine.shop;
        Space *space = shop->spaces[0];
        assert_true(schedule_parse(space,
                                   "direct | rows=48 columns=64 split=1 height=6 width=2 "
                                   "sweep=1 depth=128 unroll=4",
                                   &space->known_default, &shop->error));
        space->knows_default = true;
        assert_true(splits_columns(space, &space->known_default));

        Script script = script_create(with_swaps, &machine);
        SearchSetup setup = {shop->plan,
                             shop->spaces,
                             "layers",
                             {workshop_open(shop, STORE_WRITE), shop->platform, "cc"},
                             DEFAULT_METHOD};
        Search *search = search_open(shop->arena, &setup, &shop->error);
        assert_true(search_start(search, &script.measurer, 0, &shop->error));
        for (int run = 0; run < 2; run++) // the second has nothing new to try
            assert_true(splits_match(search, 10, 10, &shop->error));
        assert_int_equal(search->counts.trials, 1);
        assert_int_equal(splits_columns(space, &search->studies[0].best), !pays);
        pool_destroy(shop->pool);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(neighbours_are_those_that_pass_a_tensor),
        cmocka_unit_test(a_candidate_pays_for_slowing_the_next_kernel),
        cmocka_unit_test(data_flow_through_the_company),
        cmocka_unit_test(rows_are_divided_only_where_that_pays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
