#include "search/population.h"

#include <assert.h>
#include <stdlib.h>

Population population_create(Arena *arena, int capacity) {
    return (Population){.schedules = arena_array(arena, Schedule, capacity),
                        .scores = arena_array(arena, float, capacity),
                        .capacity = capacity,
                        .members = {.arena = arena}};
}

int population_admit(Population *population, Schedule schedule) {
    uint64_t hash = trial_hash(&schedule);
    const Schedule *member = map_find(&population->members, &hash, sizeof hash);
    if (member)
        return (int)(member - population->schedules);
    assert(population->count < population->capacity);
    population->schedules[population->count] = schedule;
    map_insert(&population->members, &hash, sizeof hash, &population->schedules[population->count]);
    return population->count++;
}

bool population_score(Population *population, const CostModel *model, const Study *study,
                      Error *error) {
    int first = population->scored;
    population->scored = population->count;
    return model_predict(model, study, population->schedules + first, population->count - first,
                         population->scores + first, error);
}

// Ties go to the earlier member, so that the order does not depend on the C library.
static int by_score(const void *a, const void *b, void *context) {
    const float *scores = context;
    int x = *(const int *)a, y = *(const int *)b;
    return scores[x] != scores[y] ? (scores[x] < scores[y]) - (scores[x] > scores[y]) : x - y;
}

int *population_rank(Arena *arena, const Population *population) {
    int *order = arena_array(arena, int, population->count);
    for (int i = 0; i < population->count; i++)
        order[i] = i;
    qsort_r(order, (size_t)population->count, sizeof *order, by_score, population->scores);
    return order;
}
