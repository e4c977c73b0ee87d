#include "package/cache.h"
#include "support/test.h"

// Four kernels in files that took 8, 4 and 2 s; the last file has two of them.
static BuildCache *cache_after_a_build(Arena *arena, double weight_seconds) {
    AssemblyKernel kernels[] = {{.symbol = "a"}, {.symbol = "b"}, {.symbol = "c"}, {.symbol = "d"}};
    int numbers[] = {2, 0, 1, 3};
    Source files[] = {{SOURCE_KERNELS, "0.c", "c", {numbers, 1}},
                      {SOURCE_KERNELS, "1.c", "a", {numbers + 1, 1}},
                      {SOURCE_KERNELS, "2.c", "b d", {numbers + 2, 2}},
                      {SOURCE_TABLES, "tables.c", "tables"}};
    Error error;
    BuildCache *cache = cache_create(arena, &error);
    assert_non_null(cache);
    cache_note_build(cache, &(Assembly){.kernels = {kernels, 4}}, &(SourceList){files, 4},
                     (double[]){8, 4, 2, 1}, weight_seconds);
    cache_note_build(cache, &(Assembly){.kernels = {kernels, 4}}, &(SourceList){files, 4},
                     (double[]){0, 0, 0, 0}, 0);
    return cache;
}

static void an_object_goes_by_its_text(void **state) {
    (void)state;
    Arena *arena = arena_create();
    BuildCache *cache = cache_after_a_build(arena, 0);
    Precompiled first = cache_first_kernels(cache);
    assert_int_equal(first.symbols.count, 4);
    assert_int_equal(first.objects.count, 3);
    assert_string_equal(first.objects.at[1], cache_object(cache, &(Source){.path = "0.c", "a"}));
    assert_string_not_equal(first.objects.at[1],
                            cache_object(cache, &(Source){.path = "1.c", "e"}));
    arena_destroy(arena);
}

static void a_build_saves_the_files_that_stay(void **state) {
    (void)state;
    const struct {
        double weight_seconds;
        int jobs;
        bool is_changed[4];
        double saved;
    } cases[] = {
        {0, 1, {0, 0, 0, 0}, 14},
        {0, 1, {1, 1, 1, 1}, 0},
        {0, 1, {0, 1, 0, 1}, 12}, // one file, however many of its kernels
        {6, 2, {1, 1, 0, 0}, 4},
        {0, 4, {0, 0, 1, 0}, 0},  // the longest file was all that the build waited for
        {20, 2, {0, 0, 0, 0}, 0}, // and here the weights
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Arena *arena = arena_create();
        BuildCache *cache = cache_after_a_build(arena, cases[i].weight_seconds);
        assert_true(cache_saved_seconds(cache, cases[i].is_changed, cases[i].jobs) ==
                    cases[i].saved);
        arena_destroy(arena);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_object_goes_by_its_text),
        cmocka_unit_test(a_build_saves_the_files_that_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
