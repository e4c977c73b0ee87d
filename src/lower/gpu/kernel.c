// Cuts a task into launches. Everything that passes between them lies in the kernel's shared
// buffer.
#include "lower/choice.h"
#include "lower/gpu/launch.h"
#include "lower/routine.h"
#include "lower/serial.h"

static void lower_plain_form(Launcher *launcher, const Form *form) {
    Pool *pool = launcher->builder->pool;
    int32_t decided[DECISION_COUNT] = {0};
    gpu_decide_plainly(launcher->gpu, form, decided);
    Outlet outlet = outlet_of(pool, form->nest->stage);
    lower_direct(launcher, form, decided, &outlet);
}

static void lower_plainly(Launcher *launcher, Stage *stage) {
    Pool *pool = launcher->builder->pool;
    Pipeline alone = pipeline_create(pool, &(StageList){&stage, 1, 1}, launcher->builder->vectors);
    lower_plain_form(launcher, forms_create(pool, &alone, NULL));
}

static void lower_form(Launcher *launcher, const Form *form, const int32_t *decided,
                       const Outlet *outlet) {
    (form->fragments            ? lower_tensor
     : form->kind == FORM_TILED ? lower_tiled
                                : lower_direct)(launcher, form, decided, outlet);
}

// A second launch combines the parts, not atomic operations, so the result is the same every time.
static void lower_split(Launcher *launcher, const Form *form, const int32_t *decided) {
    Pool *pool = launcher->builder->pool;
    const Stage *stage = form->nest->stage;
    const Expr *reduce = form->nest->reduction.reduce;
    const Index *part = index_axis(pool, "part", index_constant(pool, decided[DECIDE_SPLIT]));
    Indices position = {1, {part}};
    for (int i = 0; i < stage->axes.count; i++)
        indices_push(&position, stage->axes.at[i]);
    Indices shape = indices_extents(&position);
    Tensor *parts = tensor_create(pool, arena_format(pool->arena, "%s_parts", stage->output->name),
                                  reduce->type, &shape);
    launch_add_intermediate(launcher, parts);
    const Expr *place = expr_load(pool, parts, &position);
    lower_form(launcher, form, decided, &(Outlet){place, reduce, part});

    Stage *rest = arena_copy(pool->arena, stage, sizeof *stage);
    rest->body = expr_replace(pool, stage->body, reduce,
                              expr_reduce(pool, reduce->op, &(Indices){1, {part}}, place));
    lower_plainly(launcher, rest);
}

// A thread for each job.
static void lower_jobs(Launcher *launcher, const Stage *stage) {
    Builder *builder = launcher->builder;
    const Index *count = form_count(builder->pool, &stage->axes);
    int64_t bytes = (int64_t)routine_scratch_bytes(stage->call);
    launcher->kernel->shared_bytes = (size_t)(bytes * count->max);
    arguments_add_inputs(launcher->kernel, builder, stage);
    const Index *own = launch_open_threads(launcher, count);
    lower_job(builder, stage, own, BUFFER_SHARED, index_times(builder->pool, own, bytes));
    loops_end(builder);
    launch_close(launcher);
}

// A thread runs through the axes whose order matters, for one value of the others.
static void lower_in_order(Launcher *launcher, const Stage *stage) {
    Builder *builder = launcher->builder;
    Pool *pool = builder->pool;
    Stage rest = *stage;
    if (stage->initial) {
        Indices axes = indices_axes(pool, "i", &stage->output->shape);
        Stage copy = {.output = stage->output,
                      .axes = axes,
                      .position = axes,
                      .body = expr_load(pool, stage->initial, &axes)};
        lower_plainly(launcher, &copy);
        rest.initial = NULL;
    }
    Indices parallel = {0}, ordered = {0};
    for (int i = 0; i < stage->axes.count; i++)
        indices_push(scan_is_independent(pool->arena, stage, stage->axes.at[i]) ? &parallel
                                                                                : &ordered,
                     stage->axes.at[i]);
    const Index *count = form_count(pool, &parallel);
    arguments_add_inputs(launcher->kernel, builder, &rest);
    Map values = {.arena = pool->arena};
    form_locate(pool, &parallel, launch_open_threads(launcher, count), &values);
    stage_change_axes(pool, &rest, &ordered, &values);
    if (count->max > 0)
        lower_serial(builder, &rest);
    loops_end(builder);
    launch_close(launcher);
}

static void lower_stage(Launcher *launcher, const Form *form, const int32_t *decided) {
    Outlet outlet = form->kind == FORM_SERIAL
                        ? (Outlet){0}
                        : outlet_of(launcher->builder->pool, form->nest->stage);
    if (form->nest->stage->call)
        lower_jobs(launcher, form->nest->stage);
    else if (form->kind == FORM_SERIAL)
        lower_in_order(launcher, form->nest->stage);
    else if (form->kind == FORM_ATTENTION)
        lower_gpu_attention(launcher, form, decided);
    else if (decided[DECIDE_SPLIT] > 1)
        lower_split(launcher, form, decided);
    else
        lower_form(launcher, form, decided, &outlet);
}

static void lower_ukernel(Launcher *launcher, const Pipeline *pipeline, const Ukernel *ukernel) {
    int count = pipeline->nests.count;
    launcher->shared_bytes = 0;
    for (int i = 0; i + 1 < count; i++)
        launch_add_intermediate(launcher, pipeline->nests.at[i].stage->output);
    for (int first = 0, last; first < count; first = last + 1) {
        last = ukernel_phase_end(ukernel, first);
        if (first < last)
            lower_fused(launcher, pipeline->forms, ukernel, first, last);
        else
            lower_stage(launcher, &pipeline->forms[last], ukernel->decisions[last]);
    }
}

// The same launches follow every uKernel, and may use its memory again.
static void lower_mending(Launcher *launcher, const Pipeline *mending) {
    const Form *forms = forms_create(launcher->builder->pool, mending, NULL);
    launcher->shared_bytes = 0;
    launcher->setup = (Block){0};
    launcher->condition = NULL;
    for (int i = 0; i < mending->nests.count; i++) {
        if (i + 1 < mending->nests.count)
            launch_add_intermediate(launcher, mending->nests.at[i].stage->output);
        lower_plain_form(launcher, &forms[i]);
    }
}

// Each uKernel has launches of its own, and the host leaves out all but the chosen one's.
Kernel *gpu_lower(Pool *pool, const Space *space, const Schedule *schedule) {
    Kernel *kernel = arena_new(pool->arena, Kernel);
    *kernel = (Kernel){.task = space->task, .isa = space->target->isa};
    Builder builder = builder_create(pool, GPU_LANES, space->backend->vectors);
    builder.fuses_scalars = true;
    Launcher launcher = {kernel, &builder, &space->target->gpu,
                         .is_misaligned = space->is_misaligned, .packs = {.arena = pool->arena}};
    arguments_add(kernel, &builder, (Argument){ARGUMENT_OUTPUT, 0, space->task->output});
    const Pipeline *pipeline = space_pipeline(space, schedule->ukernels[0].algorithm);
    for (int i = 0; i < schedule->count; i++) {
        if (schedule->count > 1) {
            const Phase *host = builder_start_phase(&builder);
            launcher.condition = choice_is(&builder, space, schedule, i);
            launcher.setup = host->body;
        }
        lower_ukernel(&launcher, pipeline, &schedule->ukernels[i]);
    }
    if (pipeline->mending)
        lower_mending(&launcher, pipeline->mending);
    return kernel;
}
