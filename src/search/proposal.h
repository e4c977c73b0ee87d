// A schedule that some part of the search would like to see measured.
#pragma once

#include "schedule/schedule.h"

typedef enum {
    ORIGIN_BASELINE, // the analytic schedule, or the stored best
    ORIGIN_EVOLVED,
    ORIGIN_RANDOM,
    ORIGIN_SIBLING, // from a tuned member of the task's family
    ORIGIN_DESCENT, // one step from the task's best
    ORIGIN_DONOR,   // from another model, or another platform
    ORIGIN_UKERNEL,
    ORIGIN_PLAYOFF, // it has had its trial, and is timed again at the end
    ORIGIN_COUNT,
} Origin;

static inline const char *origin_name(Origin origin) {
    return (const char *[ORIGIN_COUNT]){"baseline", "evolved", "random",  "sibling",
                                        "descent",  "donor",   "ukernel", "playoff"}[origin];
}

typedef struct {
    int task;
    Schedule schedule;
    Origin origin;
    double predicted; // its relative time according to the cost model; 0 if none was asked
    bool is_foreseen; // it belongs to a foresee round
} Proposal;

typedef List(Proposal) ProposalList;
