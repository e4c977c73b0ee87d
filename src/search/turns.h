// Whose turn it is: Ansor's task scheduler, and FamilySeer's foresee tuning on top of it.
//
// Every task first has one round. After that a round goes to the task with the most potential, and
// is followed by a smaller *foresee* round for the most promising other member of its family, whose
// cost model has just learnt something.
#pragma once

#include "search/study.h"

// Ansor's measure of a task's potential: the expected change in latency from one more round of
// studies[which]; zero or less.
double gradient_of(const Study *studies, int count, int which);

typedef struct {
    int task; // -1 when every study is retired
    int trials;
    bool is_foreseen;
} Turn;

// Set the first four and zero the rest.
typedef struct {
    Study *studies;
    int count;
    int round;   // trials in a round...
    int foresee; // ...and in a foresee round; 0 for none

    int warmed;         // the studies before this one have had their first round
    const Study *cause; // the study whose round a foresee round is to follow
} Turns;

// Counts the round as the study's.
Turn turns_next(Turns *turns);
