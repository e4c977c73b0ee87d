// Which members of a population are worth a trial.
#pragma once

#include "search/evolve.h"

// Writes up to `wanted` untried schedules to `chosen`, and returns how many there are.
int shortlist(const Study *study, const Population *population, int wanted, Random *random,
              Schedule *chosen);
