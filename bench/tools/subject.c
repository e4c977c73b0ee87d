#include "subject.h"

#include "backend/backend.h"
#include "formats/onnx.h"
#include "measure/real_measurer.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool add_dimension(Arena *arena, OnnxOptions *options, const char *text) {
    const char *equals = strchr(text, '=');
    if (!equals)
        return false;
    char *end;
    FixedDimension dimension = {arena_format(arena, "%.*s", (int)(equals - text), text),
                                strtoll(equals + 1, &end, 10)};
    if (strncmp(end, "..", 2) == 0) {
        SizeRange range = {dimension.value, strtoll(end + 2, &end, 10)};
        if (*end == '@')
            range.typical[range.typical_count++] = strtoll(end + 1, &end, 10);
        dimension = (FixedDimension){dimension.name, -1, arena_copy(arena, &range, sizeof range)};
    }
    list_push(arena, &options->dimensions, dimension);
    return end > equals + 1 && !*end;
}

// Tasks that differed only in their run-time dimensions may then be equal.
static Plan *fix_sizes(Pool *pool, const Plan *whole) {
    Plan *plan = arena_copy(pool->arena, &(Plan){.graph = whole->graph}, sizeof *plan);
    list_each (used, whole->tasks) {
        const Task *task = used->task;
        if (task->dimensions.count)
            task = task_at(pool, task, plan_graph_of(whole, task)->typical);
        int at = 0;
        while (at < plan->tasks.count && strcmp(plan->tasks.at[at].task->text, task->text) != 0)
            at++;
        if (at == plan->tasks.count)
            list_push(pool->arena, &plan->tasks, (PlanTask){task});
        plan->tasks.at[at].count += used->count;
    }
    return plan;
}

// By the analytic model, so that every program keeps the same ones.
static void keep_heaviest(Subject *subject, int most) {
    typedef struct {
        PlanTask used;
        Space *space;
        double cycles;
    } Weighed;
    spaces_learn_defaults(subject->spaces, subject->count);
    Weighed *all = arena_array(subject->pool->arena, Weighed, subject->count);
    double total = 0, kept = 0;
    for (int i = 0; i < subject->count; i++) {
        Space *space = subject->spaces[i];
        PlanTask used = subject->plan->tasks.at[i];
        all[i] =
            (Weighed){used, space, used.count * schedule_cost(space, &space->known_default).cycles};
        total += all[i].cycles;
    }
    array_sort(all, subject->count, each, -each->cycles);
    subject->count = subject->plan->tasks.count = most < subject->count ? most : subject->count;
    for (int i = 0; i < subject->count; i++) {
        subject->plan->tasks.at[i] = all[i].used;
        subject->spaces[i] = all[i].space;
        kept += all[i].cycles;
    }
    subject->coverage = kept / total;
}

typedef struct {
    OnnxOptions import;
    int heaviest;
    const char *target;
    TensorCores tensor_cores;
} Choice;

static bool load(Subject *subject, const char *path, const Choice *choice, Error *error) {
    Pool *pool = subject->pool;
    const OnnxModel *model = onnx_open(pool->arena, path, ONNX_MAP_DATA, error);
    Graph *graph = model ? onnx_import(pool, model, &choice->import, NULL, error) : NULL;
    if (graph)
        graph->tensor_cores = choice->tensor_cores;
    if (!graph || !(subject->plan = plan_create(graph, error)) ||
        !target_find(choice->target, &subject->target, error) ||
        !(subject->toolchain = toolchain_find(pool->arena, NULL, error)))
        return false;
    if (choice->heaviest)
        subject->plan = fix_sizes(pool, subject->plan);
    subject->count = subject->plan->tasks.count;
    subject->spaces = spaces_create(subject->plan, &subject->target, subject->threads);
    if (choice->heaviest)
        keep_heaviest(subject, choice->heaviest);
    return true;
}

Measurer *subject_measurer(const Subject *subject, Arena *arena, double deadline, Error *error) {
    const char *target = target_is_gpu(&subject->target) ? subject->target.isa->name : "native";
    MeasurerSetup setup = {.pool = subject->pool,
                           .plan = subject->plan,
                           .spaces = subject->spaces,
                           .machines = machines_open(
                               arena, &(MachinesSetup){target, .threads = subject->threads}, error),
                           .cutoff = {deadline}};
    return setup.machines ? real_measurer_create(arena, &setup) : NULL;
}

static bool choose_tensor_cores(Choice *choice, const char *name) {
    for (choice->tensor_cores = 0; choice->tensor_cores < TENSOR_CORES_COUNT;
         choice->tensor_cores++)
        if (strcmp(name, TENSOR_CORE_LEVELS[choice->tensor_cores]) == 0)
            return true;
    return false;
}

static bool read_option(Arena *arena, Choice *choice, int option) {
    switch (option) {
    case 'd': return add_dimension(arena, &choice->import, optarg);
    case 'h': return (choice->heaviest = (int)strtol(optarg, NULL, 10)) > 0;
    case 'g': return target_names_gpu(choice->target = optarg);
    case 't': return choose_tensor_cores(choice, optarg);
    default: return false;
    }
}

static bool read_options(Arena *arena, int argc, char **argv, Choice *choice) {
    static const struct option known[] = {{"dim", required_argument, NULL, 'd'},
                                          {"heaviest", required_argument, NULL, 'h'},
                                          {"gpu", required_argument, NULL, 'g'},
                                          {"tensor-cores", required_argument, NULL, 't'},
                                          {0}};
    for (int option; (option = getopt_long(argc, argv, "+", known, NULL)) != -1;)
        if (!read_option(arena, choice, option))
            return false;
    return true;
}

int subject_main(Tool tool, int argc, char **argv) {
    Subject subject = {pool_create(NULL), .coverage = 1};
    Choice choice = {.target = "native"};
    if (read_options(subject.pool->arena, argc, argv, &choice) &&
        argc == optind + 2 + tool.argument_count)
        subject.threads = (int)strtol(argv[optind + 1], NULL, 10);
    if (subject.threads < 1) {
        fprintf(stderr, "usage: %s [OPTION]... MODEL THREADS %s\nsubject.h lists the options.\n",
                argv[0], tool.usage);
        pool_destroy(subject.pool);
        return 2;
    }
    Tree *result = tree_create();
    Error error;
    bool is_done = load(&subject, argv[optind], &choice, &error) &&
                   tool.run(&subject, argv + optind + 2, result, &error);
    if (is_done) {
        Text text = {.arena = subject.pool->arena};
        tree_print(&text, result);
        puts(text_string(&text));
    } else {
        fprintf(stderr, "%s\n", error.message);
    }
    tree_destroy(result);
    pool_destroy(subject.pool);
    return !is_done;
}
