// Gathers stages into tasks. Inside a task a schedule may compute the stages block by block, so
// that what passes between them stays in cache. The groups that this finds are the row-wise chains
// of softmax and normalisation; attention; and expand, depthwise, project.
#include "compute/reduction.h"
#include "passes/passes.h"

typedef enum {
    KIND_MAP,
    KIND_REDUCE,
    KIND_PRODUCT,   // a contraction of two run-time tensors
    KIND_WINDOW,    // pooling or a depthwise convolution
    KIND_POINTWISE, // a contraction with constant weights and no window
    KIND_STEM,      // a convolution over too few channels for another algorithm to apply
    KIND_ALONE,     // any other convolution, and serial stages
} Kind;

typedef struct {
    StageList stages; // last first, until the end
    bool is_row_wise; // nothing but maps, reductions and products
} Group;

static Kind kind_of(const Stage *stage) {
    Reduction reduction = reduction_find(stage->body);
    if (stage->is_serial || (reduction.reduce && !stage->axes.count))
        return KIND_ALONE;
    if (!reduction.reduce)
        return KIND_MAP;
    bool is_dense =
        reduction.data && !load_uses(reduction.data, stage->axes.at[stage->axes.count - 1]);
    if (!reduction_has_window(&reduction, &stage->axes))
        return !is_dense                                ? KIND_REDUCE
               : reduction.weights->tensor->is_constant ? KIND_POINTWISE
                                                        : KIND_PRODUCT;
    if (!is_dense)
        return KIND_WINDOW;
    for (int i = 0; i < reduction.reduce->indices->count; i++)
        if (reduction.reduce->indices->at[i]->extent->max >= 8)
            return KIND_ALONE;
    return KIND_STEM;
}

// A block of the reader must need only a part of the producer.
static bool divides_with(Arena *arena, const Stage *producer, const Stage *reader) {
    int first = 0;
    while (first < reader->axes.count && reader->axes.at[first]->max == 0)
        first++;
    ExprList loads = find_loads(arena, reader, producer->output);
    list_each (load, loads)
        if (first == reader->axes.count || !load_uses(*load, reader->axes.at[first]))
            return false;
    return !reader->is_serial;
}

static bool ends_row_chain(Arena *arena, const Stage *stage) {
    TensorList inputs = stage_inputs(arena, stage);
    list_each (input, inputs)
        if ((*input)->definition && !(*input)->data && kind_of((*input)->definition) == KIND_REDUCE)
            return true;
    return false;
}

static bool belongs(Arena *arena, const Stage *stage, const Stage *reader, const Group *group) {
    bool feeds_last = group->stages.count == 1 && kind_of(reader) == KIND_POINTWISE &&
                      reduction_find(reader->body).data->tensor == stage->output;
    switch (kind_of(stage)) {
    case KIND_MAP: return group->is_row_wise || (feeds_last && !ends_row_chain(arena, stage));
    case KIND_REDUCE:
    case KIND_PRODUCT: return group->is_row_wise;
    case KIND_WINDOW: return feeds_last;
    case KIND_POINTWISE:
    case KIND_STEM: return kind_of(reader) == KIND_WINDOW;
    default: return false;
    }
}

static Group *group_to_join(const Map *groups, const Stage *stage, const StageList *readers) {
    if (!readers || stage->output->whole || stage->output->is_cache ||
        !indices_equal(&stage->axes, &stage->position))
        return NULL;
    Group *group = map_get(groups, readers->at[0]);
    list_each (reader, *readers)
        if (map_get(groups, *reader) != group || !divides_with(groups->arena, stage, *reader) ||
            !belongs(groups->arena, stage, *reader, group))
            return NULL;
    return group->stages.count < MAX_STAGES ? group : NULL;
}

Groups group_stages(const Graph *graph) {
    Arena *arena = graph->pool->arena, *scratch = arena_create();
    Map readers = find_readers(scratch, graph), group_of = {.arena = scratch};
    for (int i = graph->stages.count - 1; i >= 0; i--) {
        Stage *stage = graph->stages.at[i];
        Group *group = group_to_join(&group_of, stage, map_get(&readers, stage->output));
        if (!group) {
            group = arena_new(scratch, Group);
            group->is_row_wise = true;
        }
        group->is_row_wise &= kind_of(stage) <= KIND_PRODUCT;
        list_push(scratch, &group->stages, stage);
        map_put(&group_of, stage, group);
    }

    Groups groups = {0};
    list_each (stage, graph->stages) {
        const Group *group = map_get(&group_of, *stage);
        if (group->stages.at[0] != *stage)
            continue;
        StageList stages = {0};
        for (int i = group->stages.count - 1; i >= 0; i--)
            list_push(arena, &stages, group->stages.at[i]);
        list_push(arena, &groups, stages);
    }
    arena_destroy(scratch);
    return groups;
}
