// Multiplying by lane. Where a multiply-add can take one lane of a register, as NEON's can, a
// register tile loads each row's data for several steps as one vector and broadcasts nothing. That
// takes a register for each row, so other tiles win than with broadcasts.
#pragma once

#include "schedule/nest.h"
#include "schedule/schedule.h"

// How many steps one load of the data serves: the lanes of a vector, or 1.
static inline int steps_per_load(const InstructionSet *isa, const Nest *nest,
                                 const int32_t *decided) {
    int height = decided[DECIDE_HEIGHT] ? decided[DECIDE_HEIGHT] : 1, width = decided[DECIDE_WIDTH];
    // With none to spare, compilers spill a sum to keep a constant of the epilogue.
    bool has_room = height * width + height + width < isa->registers;
    bool applies = isa->multiplies_by_lane && nest->streams_data && !nest->unrolled;
    return applies && has_room && decided[DECIDE_UNROLL] >= isa->lanes ? isa->lanes : 1;
}
