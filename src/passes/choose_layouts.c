// Orders each stage's axes, and stores its output in that order. The last axis is the one that gets
// vectorised.
//
// A contraction puts last the axis that its weights span, which is what makes a convolution's
// output channels-last. Every other stage follows its largest input, so the choice spreads through
// the graph without a single transposition.
#include "compute/reduction.h"
#include "passes/passes.h"

#include <math.h>

typedef struct {
    Pool *pool;
    Arena *scratch;
    Map pinned; // tensors that must stay row-major
    Map orders; // for each reordered tensor, the old dimension at each new one
} Layouts;

static const Expr *reorder_load(Pool *pool, const Expr *expr, void *orders) {
    const int *order = expr->kind == EXPR_LOAD ? map_get(orders, expr->tensor) : NULL;
    if (!order)
        return expr;
    Indices position = {0};
    for (int i = 0; i < expr->indices->count; i++)
        indices_push(&position, expr->indices->at[order[i]]);
    return expr_load(pool, expr->tensor, &position);
}

// The run-time load that spans most of the stage; among equals, one whose layout was chosen.
static const Expr *leading_load(Layouts *layouts, const Stage *stage) {
    ExprList loads = find_loads(layouts->scratch, stage, NULL);
    const Expr *leader = NULL;
    double most = 0;
    list_each (load, loads) {
        double span = (*load)->tensor->definition ? 1.5 : 1;
        for (int i = 0; i < stage->axes.count; i++)
            if (load_uses(*load, stage->axes.at[i]))
                span *= (double)stage->axes.at[i]->extent->max;
        if (!(*load)->tensor->is_constant && span > most) {
            leader = *load;
            most = span;
        }
    }
    return leader;
}

// How far one step along `axis` moves the load, on average and at the largest sizes. A position
// that is looked up is taken to move with the axes that it is looked up by.
static double slope(Layouts *layouts, const Stage *stage, const Expr *load, const Index *axis) {
    const Index *offset = load_offset(layouts->pool, load);
    ExprList nodes = stage_nodes(layouts->scratch, stage);
    list_each (node, nodes)
        if ((*node)->kind == EXPR_LOOKUP && expr_uses((*node)->args[0], axis))
            offset = index_replace(layouts->pool, offset, (*node)->index, axis);
    if (!index_uses(offset, axis))
        return 0;
    IndexList variables = {0};
    index_variables(layouts->scratch, offset, &variables);
    int64_t *values = arena_array(layouts->scratch, int64_t, variables.count);
    for (int i = 0; i < variables.count; i++)
        values[i] = variables.at[i]->dimension ? variables.at[i]->max : 0;
    int64_t start = index_evaluate(offset, &variables, values);
    for (int i = 0; i < variables.count; i++)
        values[i] = variables.at[i] == axis ? axis->max : values[i];
    return fabs((double)(index_evaluate(offset, &variables, values) - start)) / (double)axis->max;
}

// Sorts the axes that move `load` from the slowest to the fastest. The others keep their places.
static void follow(Layouts *layouts, const Stage *stage, const Expr *load, Indices *axes) {
    double slopes[MAX_AXES];
    for (int i = 0; i < axes->count; i++)
        slopes[i] = slope(layouts, stage, load, axes->at[i]);
    for (int i = 0; i < axes->count; i++) {
        for (int j = i + 1; slopes[i] > 0 && j < axes->count; j++) {
            if (slopes[j] <= slopes[i])
                continue;
            const Index *axis = axes->at[i];
            double steepness = slopes[i];
            axes->at[i] = axes->at[j];
            slopes[i] = slopes[j];
            axes->at[j] = axis;
            slopes[j] = steepness;
        }
    }
}

static bool slides(const Reduction *reduction, const Expr *load, const Index *axis) {
    if (reduction->condition && index_uses(reduction->condition, axis))
        return true;
    const Indices *reduced = reduction->reduce->indices;
    for (int i = 0; i < load->indices->count; i++) {
        int64_t stride;
        if (!index_stride(load->indices->at[i], axis, &stride) || stride == 0)
            continue;
        for (int r = 0; r < reduced->count; r++)
            if (index_uses(load->indices->at[i], reduced->at[r]))
                return true;
    }
    return false;
}

// The axis that a reduction wants vectorised, or -1 if its input's order is as good as any.
static int vector_axis(const Reduction *reduction, const Expr *leader, const Indices *axes) {
    int best = -1;
    for (int pass = 0; reduction->weights && pass < 2 && best < 0; pass++)
        for (int i = 0; i < axes->count; i++)
            if (load_uses(reduction->weights, axes->at[i]) &&
                (pass == 0 ? !load_uses(reduction->data, axes->at[i])
                           : reduction->weights->tensor->is_constant ||
                                 reduction_has_window(reduction, axes)))
                best = i;
    if (best >= 0 || !leader || !axes->count ||
        !slides(reduction, leader, axes->at[axes->count - 1]))
        return best;
    for (int i = 0; i < axes->count; i++)
        if (axes->at[i]->max >= 3 && !slides(reduction, leader, axes->at[i]))
            best = i;
    return best;
}

static bool is_batch_axis(const Reduction *reduction, const Index *vector, const Index *axis) {
    return reduction->weights && vector && !load_uses(reduction->data, vector) &&
           load_uses(reduction->weights, axis);
}

static Indices best_order(Layouts *layouts, const Stage *stage) {
    Indices order = {0}, axes = {0};
    for (int i = 0; i < stage->axes.count; i++)
        indices_push(stage->axes.at[i]->max == 0 ? &order : &axes, stage->axes.at[i]);
    Reduction reduction = reduction_find(stage->body);
    const Expr *leader = reduction.data ? reduction.data : leading_load(layouts, stage);
    int last = reduction.weights ? vector_axis(&reduction, NULL, &axes) : -1;
    const Index *vector = last >= 0 ? axes.at[last] : NULL;
    if (leader)
        follow(layouts, stage, leader, &axes);
    if (!vector && reduction.reduce && (last = vector_axis(&reduction, leader, &axes)) >= 0)
        vector = axes.at[last];
    // The batch of a product goes first, so that each of its matrices is in one piece.
    for (int is_batch = 1; is_batch >= 0; is_batch--)
        for (int i = 0; i < axes.count; i++)
            if (axes.at[i] != vector && is_batch == is_batch_axis(&reduction, vector, axes.at[i]))
                indices_push(&order, axes.at[i]);
    if (vector)
        indices_push(&order, vector);
    return order;
}

static void reorder_stage(Layouts *layouts, Stage *stage) {
    stage->axes = best_order(layouts, stage);
    Tensor *output = stage->output;
    if (map_get(&layouts->pinned, output) || indices_equal(&stage->axes, &stage->position))
        return;
    int *order = arena_array(layouts->scratch, int, stage->axes.count);
    for (int i = 0; i < stage->axes.count; i++)
        order[i] = indices_find(&stage->position, stage->axes.at[i]);
    map_put(&layouts->orders, output, order);
    stage->position = stage->axes;
    output->shape = indices_extents(&stage->axes);
    output->strides = indices_dense_strides(layouts->pool, &output->shape);
}

void choose_layouts(Graph *graph) {
    Arena *scratch = arena_create();
    Layouts layouts = {graph->pool, scratch, {.arena = scratch}, {.arena = scratch}};
    list_each (port, graph->outputs)
        map_visit(&layouts.pinned, port->tensor);
    list_each (stage, graph->stages)
        if ((*stage)->initial)
            map_visit(&layouts.pinned, (*stage)->initial);
    list_each (stage, graph->stages) {
        stage_rewrite(graph->pool, *stage, reorder_load, &layouts.orders);
        if (!(*stage)->is_serial && !(*stage)->output->is_cache)
            reorder_stage(&layouts, *stage);
    }
    arena_destroy(scratch);
}
