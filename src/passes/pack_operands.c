// Copies a run-time operand into vector order when a reduction would otherwise gather each of its
// elements many times: attention's keys, or the channels-first input of a pooling layer.
// Constants need no stage, as lowering packs them at compile time.
#include "compute/reduction.h"
#include "passes/passes.h"

// Fewer reads of each element than this do not pay for the copy.
enum { LEAST_REUSE = 3 };

typedef struct {
    Pool *pool;
    Stage *stage;
    Indices loops;       // the stage's axes and its reduction's
    const Index *vector; // the axis that gets vectorised
} Packing;

static bool pays(const Packing *packing, const Indices *copied) {
    return indices_typical_points(&packing->loops) >= LEAST_REUSE * indices_typical_points(copied);
}

// For a sliding window: the same tensor with the vector's dimension last.
static Stage *transpose(const Packing *packing, const Expr *load, const Expr **packed) {
    Pool *pool = packing->pool;
    Indices axes = indices_axes(pool, "i", &load->tensor->shape), order = {0}, position = {0};
    for (int is_vector = 0; is_vector < 2; is_vector++) {
        for (int i = 0; i < axes.count; i++) {
            if (index_uses(load->indices->at[i], packing->vector) == is_vector) {
                indices_push(&order, axes.at[i]);
                indices_push(&position, load->indices->at[i]);
            }
        }
    }
    if (indices_equal(&order, &axes) || !pays(packing, &axes))
        return NULL;
    Stage *copy = stage_derive(pool, packing->stage, &order, expr_load(pool, load->tensor, &axes));
    *packed = expr_load(pool, copy->output, &position);
    return copy;
}

// Otherwise: just the elements that are read, by the loops that read them.
static Stage *tabulate(const Packing *packing, const Expr *load, const Expr **packed) {
    Indices variables = {0};
    for (int i = 0; i < packing->loops.count; i++)
        if (packing->loops.at[i] != packing->vector && load_uses(load, packing->loops.at[i]))
            indices_push(&variables, packing->loops.at[i]);
    indices_push(&variables, packing->vector);
    if (!pays(packing, &variables))
        return NULL;
    return stage_tabulate(packing->pool, packing->stage, load, &variables, packed);
}

static void pack_load(const Packing *packing, const Expr *load, bool slides, StageList *stages) {
    int64_t stride;
    if (!load || load->kind != EXPR_LOAD || load->type != TYPE_F32 || load->tensor->is_constant ||
        (index_stride(load_offset(packing->pool, load), packing->vector, &stride) &&
         (stride == 0 || stride == 1)))
        return;
    const Expr *packed = NULL;
    Stage *copy = slides ? transpose(packing, load, &packed) : tabulate(packing, load, &packed);
    if (copy) {
        list_push(packing->pool->arena, stages, copy);
        packing->stage->body = expr_replace(packing->pool, packing->stage->body, load, packed);
    }
}

static void pack_stage(Pool *pool, Stage *stage, StageList *stages) {
    Reduction reduction = reduction_find(stage->body);
    if (stage->is_serial || !reduction.reduce || !stage->axes.count ||
        stage->axes.count + reduction.reduce->indices->count > MAX_AXES)
        return;
    Packing packing = {pool, stage, stage->axes, stage->axes.at[stage->axes.count - 1]};
    for (int i = 0; i < reduction.reduce->indices->count; i++)
        indices_push(&packing.loops, reduction.reduce->indices->at[i]);
    bool slides = reduction_has_window(&reduction, &stage->axes);
    pack_load(&packing, reduction.data ? reduction.data : reduction.term, slides, stages);
    pack_load(&packing, reduction.weights, slides, stages);
}

void pack_operands(Graph *graph) {
    StageList stages = {0};
    list_each (stage, graph->stages) {
        pack_stage(graph->pool, *stage, &stages);
        list_push(graph->pool->arena, &stages, *stage);
    }
    graph->stages = stages;
}
