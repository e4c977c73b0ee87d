#include "lower/choice.h"

#include "schedule/synthesis.h"

static const Index *rank(Builder *builder, Marks marks) {
    Pool *pool = builder->pool;
    const Index *product = index_mul(pool, loops_let(builder, "occupancy", marks.occupancy),
                                     loops_let(builder, "padding", marks.padding));
    return loops_let(builder, "rank",
                     index_mul(pool, loops_let(builder, "rate", marks.rate), product));
}

const Index *choice_is(Builder *builder, const Space *space, const Schedule *schedule, int number) {
    Pool *pool = builder->pool;
    const Index *own = rank(builder, synthesis_marks(pool, space, schedule, number));
    const Index *is_best = index_constant(pool, 0);
    for (int i = 0; i <= schedule->other_count; i++) {
        if (i == number)
            continue;
        const Index *lead =
            index_sub(pool, own, rank(builder, synthesis_marks(pool, space, schedule, i)));
        is_best = index_both(pool, is_best, index_plus(pool, lead, -(i < number)));
    }
    return is_best;
}

const Phase *lower_choice(Builder *builder, const Space *space, const Schedule *schedule,
                          const Phase *const *phases) {
    Pool *pool = builder->pool;
    Phase *joined = builder_start_phase(builder);
    const Index *ranks[MAX_UKERNELS];
    for (int i = 0; i <= schedule->other_count; i++)
        ranks[i] = rank(builder, synthesis_marks(pool, space, schedule, i));
    for (int i = 0; i <= schedule->other_count; i++) {
        const Index *is_best = index_constant(pool, 0);
        for (int later = i + 1; later <= schedule->other_count; later++)
            is_best = index_both(pool, is_best, index_sub(pool, ranks[i], ranks[later]));
        loops_if(builder, is_best);
        if (phases[i])
            loops_splice(builder, phases[i]);
        if (index_always(is_best))
            break;
        loops_else(builder);
    }
    return joined;
}
