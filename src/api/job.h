// The way from a model file to a blueprint, which compile, tune, inspect and sessions share.
//
//     Job job = job_start(model, options);
//     if (job_import(&job, error) && job_plan(&job, error) && job_choose_schedules(&job, error))
//         ...
//     job_finish(&job);
#pragma once

#include "api/options.h"
#include "package/package.h"

typedef struct {
    const char *model;
    const kintune_options *options; // never NULL
    Pool *pool;                     // owns all that follows
    OnnxOptions import;             // a caller may add to it before job_import

    // From job_import.
    Graph *graph;
    OnnxObstacles obstacles;

    // From job_plan.
    Target target;
    int threads;
    Plan *plan;
    Space **spaces; // one for each task of the plan

    // From job_choose_schedules.
    Schedule *schedules; // one for each task of the plan
    int stored;          // how many came from the database

    Tree *origin; // made by the first job_blueprint
} Job;

Job job_start(const char *model, const kintune_options *options); // `options` may be NULL
void job_finish(Job *job);

bool job_import(Job *job, Error *error);
bool job_plan(Job *job, Error *error);

// For each task: the option "schedule", else the database's best, else the analytic choice. It
// never creates or changes the database.
bool job_choose_schedules(Job *job, Error *error);

// What to build for these schedules. It points into the job.
Blueprint job_blueprint(Job *job, const Schedule *schedules);

// Prints the schedules, loops and source of a blueprint, as far as the option "dump" asks for them.
void job_dump(const Job *job, const Blueprint *blueprint);

// Puts "model", "output", "target", "threads" and "tasks" into a report.
void job_report(const Job *job, const char *folder, Tree *report);
