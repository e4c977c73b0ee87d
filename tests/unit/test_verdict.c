// What `tune` says of a gain, on simulated machines whose true speed-up is known.
#include "support/test.h"
#include "tune/verdict.h"

#include <math.h>
#include <string.h>

enum { RUNS = 1000 };

// Spreads are those of the logarithm of a pair's ratio.
typedef struct {
    double speedup;
    double jitter;     // new for each pair
    double placement;  // new for each load
    double mood;       // it lasts for about five pairs
    double head_start; // of whichever is loaded or timed first
    double race_luck;  // the tuned build's, until it is loaded again
    double waiting;    // the share of time without a core
    double seconds;    // of an inference, if not 10 ms
} Machine;

typedef struct {
    ModelTimer timer;
    Machine machine;
    Random *random;
    double clock, loaded, bias, mood;
    int loads;
} Simulation;

static double normal(Random *random) {
    return sqrt(-2 * log(1 - random_unit(random))) * cos(2 * M_PI * random_unit(random));
}

static double now(ModelTimer *timer) {
    return ((Simulation *)timer)->clock;
}

static double delay(ModelTimer *timer) {
    const Simulation *run = (Simulation *)timer;
    return run->machine.waiting * (run->clock - run->loaded);
}

static bool load(ModelTimer *timer, bool is_tuned_first, Error *error) {
    (void)error;
    Simulation *run = (Simulation *)timer;
    run->loaded = run->clock += timer->pace.load;
    run->bias = run->machine.placement * normal(run->random) +
                (is_tuned_first ? -1 : 1) * run->machine.head_start;
    run->loads++;
    return true;
}

static bool time_pair(ModelTimer *timer, bool is_tuned_first, TimedPair *pair, Error *error) {
    (void)error;
    Simulation *run = (Simulation *)timer;
    run->clock += timer->pace.pair;
    run->mood = 0.8 * run->mood + 0.6 * run->machine.mood * normal(run->random);
    double noise = run->bias + run->mood + run->machine.jitter * normal(run->random) +
                   (is_tuned_first ? -1 : 1) * run->machine.head_start;
    double seconds = timer->pace.pair / 2;
    *pair = (TimedPair){seconds / run->machine.speedup * exp(noise), seconds};
    return true;
}

static Verdict simulate(Machine machine, double budget, double limit, Random *random) {
    Pace pace = {2 * (machine.seconds > 0 ? machine.seconds : 0.01), 0.1};
    Simulation run = {{pace, now, delay, load, time_pair}, machine, random};
    run.bias = machine.placement * normal(random) - machine.race_luck;
    Verdict verdict;
    assert_true(verdict_reach(&run.timer, budget, limit, &verdict, &(Error){0}));
    assert_true(run.clock <= verdict_seconds(pace, budget) + pace.pair + 1e-9);
    assert_true(verdict.finding != GAIN_FASTER || (run.loads >= 4 && verdict.is_accepted));
    return verdict;
}

static double share_found(GainFinding finding, Machine machine, double budget) {
    Random random = {1};
    int found = 0;
    for (int run = 0; run < RUNS; run++)
        found += simulate(machine, budget, 1, &random).finding == finding;
    return (double)found / RUNS;
}

static const Machine NOISY[] = {
    {1, .jitter = 0.002},
    {1, .jitter = 0.2},
    {1, .jitter = 0.005, .placement = 0.05},
    {1, .jitter = 0.005, .mood = 0.05},
    {1, .jitter = 0.005, .head_start = 0.03},
    {1, .jitter = 0.01, .race_luck = 0.12},
};

// A 95% interval lies wholly above the truth in 2.5% of runs.
static void noise_is_seldom_called_a_gain(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(NOISY); i++)
        assert_true(share_found(GAIN_FASTER, NOISY[i], 60) <= 0.035);
    assert_true(share_found(GAIN_FASTER, NOISY[2], 1) <= 0.035); // with the fewest rounds
}

static void the_interval_holds_the_truth(void **state) {
    (void)state;
    Random random = {1};
    for (int i = 0; i < COUNT_OF(NOISY); i++) {
        Machine machine = NOISY[i];
        machine.speedup = 2;
        int held = 0;
        for (int run = 0; run < RUNS; run++) {
            Verdict verdict = simulate(machine, 60, 1, &random);
            held += verdict.low < 2 && 2 < verdict.high;
        }
        assert_true(held >= 0.9 * RUNS);
    }
}

static void a_small_gain_is_found(void **state) {
    (void)state;
    assert_true(share_found(GAIN_FASTER, (Machine){1.03, 0.02, 0.01}, 60) > 0.95);
}

static void the_races_luck_is_not_reported(void **state) {
    (void)state;
    Verdict verdict = simulate((Machine){1.05, .race_luck = 0.2}, 60, 1, &(Random){1});
    assert_float_equal(verdict.untuned_seconds / verdict.tuned_seconds, 1.05, 1e-6);
    assert_false(simulate((Machine){0.95, .race_luck = 0.2}, 60, 1, &(Random){1}).is_accepted);
}

static const Tree *described(Arena *arena, Verdict verdict) {
    Tree *result = tree_hold(arena, tree_create());
    verdict_describe(verdict, result);
    return tree_get(result, "gain");
}

static void each_finding_has_its_words(void **state) {
    (void)state;
    static const struct {
        Machine machine;
        bool is_accepted;
        const char *finding, *words;
    } CASES[] = {
        {{1.25},
         true,
         "faster",
         "1.250x as fast as untuned (95% interval 1.244x to 1.256x) at n=8"},
        {{1}, true, "none", "no measurable gain (95% interval 0.995x to 1.005x) at n=8"},
        {{0.99}, false, "none", "no measurable gain (95% interval 0.985x to 0.995x) at n=8"},
        {{0.9}, false, "none", "no measurable gain at n=8"},
        {{1.25, .waiting = 0.5}, true, "busy", "too busy"},
        {{0.9, .waiting = 0.5}, false, "busy", "too busy"},
        {{1.25, .seconds = 3}, true, "untimed", "too little time"},
    };
    SCRATCH(arena);
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        Verdict verdict = simulate(CASES[i].machine, 60, 1.02, &(Random){1});
        verdict.sizes = "n=8";
        const Tree *gain = described(arena, verdict);
        assert_int_equal(verdict.is_accepted, CASES[i].is_accepted);
        assert_string_equal(string_in(gain, "finding"), CASES[i].finding);
        assert_contains(string_in(gain, "summary"), CASES[i].words);
        assert_int_equal(isfinite(number_in(gain, "speedup")) != 0, i == 0);
    }
}

static void a_search_that_finds_nothing_still_sees_a_busy_machine(void **state) {
    (void)state;
    for (int is_busy = 0; is_busy < 2; is_busy++) {
        Simulation run = {{{0.02, 0.1}, now, delay, load, time_pair},
                          {1, .waiting = 0.5 * is_busy},
                          &(Random){1}};
        Verdict verdict = {.untuned_seconds = 0.01};
        assert_true(verdict_on_machine(&run.timer, &verdict.finding, &(Error){0}));
        SCRATCH(arena);
        assert_contains(string_in(described(arena, verdict), "summary"),
                        is_busy ? "too busy" : "no faster build was found");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(noise_is_seldom_called_a_gain),
        cmocka_unit_test(the_interval_holds_the_truth),
        cmocka_unit_test(a_small_gain_is_found),
        cmocka_unit_test(the_races_luck_is_not_reported),
        cmocka_unit_test(each_finding_has_its_words),
        cmocka_unit_test(a_search_that_finds_nothing_still_sees_a_busy_machine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
