// Moves a stage into its only reader when nothing would be computed twice. Element-wise chains
// become one stage, and a reduction takes the chain after it as its epilogue.
#include "compute/reduction.h"
#include "passes/passes.h"

// Keeps the time for a long chain linear, and each kernel's code small.
enum { MAX_BODY_NODES = 96 };

// Each reshape in a chain multiplies the index arithmetic of what is fused through it.
enum { MAX_POSITION_SIZE = 256 };

typedef struct {
    Pool *pool;
    Arena *scratch; // reset for each attempt
    Map readers;    // only their counts are kept current
} Fusion;

static bool contains(const ExprList *nodes, const Expr *expr) {
    list_each (node, *nodes)
        if (*node == expr)
            return true;
    return false;
}

static bool has_kind(const ExprList *nodes, ExprKind kind) {
    list_each (node, *nodes)
        if ((*node)->kind == kind)
            return true;
    return false;
}

// Whether the reader visits the elements in the order they are made, by axes that can be split to
// match the producer's.
static bool walks_alike(Pool *pool, const Stage *reader, const Expr *load) {
    Indices shape = indices_extents(&reader->axes), ours = indices_dense_strides(pool, &shape);
    const Indices *theirs = &load->tensor->strides;
    if (indices_product(pool, &shape) != indices_product(pool, &load->tensor->shape) ||
        indices_dot(pool, &reader->axes, &ours) != load_offset(pool, load))
        return false;
    for (int i = 0; i < ours.count; i++)
        for (int j = 0; j < theirs->count; j++)
            if (!index_is(index_mod(pool, ours.at[i], theirs->at[j]), 0) &&
                !index_is(index_mod(pool, theirs->at[j], ours.at[i]), 0))
                return false;
    return true;
}

static bool is_conditional(Fusion *fusion, const ExprList *nodes, const Expr *load) {
    list_each (node, *nodes) {
        if ((*node)->kind != EXPR_GUARD && (*node)->kind != EXPR_LOOKUP)
            continue;
        ExprList inside = expr_nodes(fusion->scratch, *node);
        if (contains(&inside, load))
            return true;
    }
    return false;
}

static bool should_fuse(Fusion *fusion, const Stage *reader, const Expr *load) {
    const Stage *producer = load->tensor->definition;
    ExprList ours = expr_nodes(fusion->scratch, reader->body);
    ExprList theirs = expr_nodes(fusion->scratch, producer->body);
    int64_t size = 0;
    for (int i = 0; i < load->indices->count; i++)
        size += load->indices->at[i]->size;
    if (ours.count + theirs.count > MAX_BODY_NODES || size > MAX_POSITION_SIZE)
        return false;
    if (has_kind(&theirs, EXPR_REDUCE))
        return !has_kind(&ours, EXPR_REDUCE) && !is_conditional(fusion, &ours, load) &&
               walks_alike(fusion->pool, reader, load);
    if (producer->body->kind == EXPR_LOAD) // a view that inline_views chose to leave
        return false;

    double uses = indices_points(&reader->axes);
    Reduction reduction = reduction_find(reader->body);
    if (load == reduction.data || load == reduction.weights)
        return false;
    list_each (node, ours) {
        if ((*node)->kind != EXPR_REDUCE)
            continue;
        ExprList inside = expr_nodes(fusion->scratch, *node);
        uses *= contains(&inside, load) ? indices_points((*node)->indices) : 1;
    }
    // Every index that the model looks up is checked, even if its result is then not used.
    double made = indices_points(&producer->axes);
    return has_kind(&theirs, EXPR_LOOKUP) ? uses == made && !is_conditional(fusion, &ours, load)
                                          : uses <= made;
}

// Messages and profiles name a fused stage after its weightiest part.
static int prominence(Fusion *fusion, const Stage *stage) {
    ExprList nodes = expr_nodes(fusion->scratch, stage->body);
    return 2 * has_kind(&nodes, EXPR_LOOKUP) + has_kind(&nodes, EXPR_REDUCE);
}

static void fuse(Fusion *fusion, Stage *reader, const Expr *load) {
    const Stage *producer = load->tensor->definition;
    TensorList inputs = stage_inputs(fusion->scratch, producer);
    list_each (input, inputs) {
        StageList *readers = map_get(&fusion->readers, *input);
        readers->count -= find_loads(fusion->scratch, reader, *input).count > 0;
    }
    if (prominence(fusion, producer) > prominence(fusion, reader)) {
        reader->node = producer->node;
        reader->operator_name = producer->operator_name;
    }
    const Expr *value = stage_inline(fusion->pool, producer, load->indices);
    reader->body = expr_replace(fusion->pool, reader->body, load, value);
    load->tensor->definition = NULL;
}

static bool fuse_one(Fusion *fusion, Stage *reader) {
    arena_reset(fusion->scratch);
    TensorList inputs = stage_inputs(fusion->scratch, reader);
    list_each (input, inputs) {
        const Stage *producer = (*input)->definition;
        const StageList *readers = map_get(&fusion->readers, *input);
        if (!producer || (*input)->data || (*input)->is_cache || producer->is_serial ||
            readers->count != 1 || !indices_equal(&producer->axes, &producer->position))
            continue;
        ExprList loads = find_loads(fusion->scratch, reader, *input);
        if (loads.count == 1 && should_fuse(fusion, reader, loads.at[0])) {
            fuse(fusion, reader, loads.at[0]);
            return true;
        }
    }
    return false;
}

// From the outputs back, so that both branches of x * f(x) have joined by the time x is looked at.
void fuse_stages(Graph *graph) {
    Arena *arena = arena_create();
    Fusion fusion = {graph->pool, arena_create(), find_readers(arena, graph)};
    for (int i = graph->stages.count - 1; i >= 0; i--) {
        Stage *stage = graph->stages.at[i];
        while (stage->output->definition && !stage->is_serial && fuse_one(&fusion, stage)) {
        }
    }
    arena_destroy(fusion.scratch);
    arena_destroy(arena);
    remove_dead_stages(graph);
}
