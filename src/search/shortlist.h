// Which members of a population are worth a trial.
#pragma once

#include "search/population.h"
#include "search/round.h"

// Fills the round, as far as the population has untried members.
void shortlist(Round *round, const Population *population);
