#include "measure/batch.h"

#include "base/embedded.h"
#include "base/file.h"
#include "base/number.h"
#include "emit/emit.h"

#include <math.h>
#include <stdlib.h>

#define SECONDS_PER_KERNEL 20.0 // a hundred times the usual

bool batch_write_headers(Arena *arena, const char *folder, Error *error) {
    for (const char *const *name = emit_headers; *name; name++)
        if (!file_write_text(path_join(arena, folder, *name), embedded_text(*name), error))
            return false;
    return true;
}

typedef struct {
    Candidate *candidate;
    Text source;
} Piece;

// The kernels of one run of the compiler.
typedef struct {
    List(Piece) pieces;
    size_t bytes;
} Unit;

typedef List(Unit) UnitList;

typedef struct {
    Arena *arena;
    Toolchain toolchain;
    const char *folder;
    Cutoff cutoff;
    int files;
} Batch;

static void unit_add(Arena *arena, Unit *unit, Piece piece) {
    list_push(arena, &unit->pieces, piece);
    unit->bytes += piece.source.size;
}

static int longest_first(const void *a, const void *b) {
    size_t x = ((const Piece *)a)->source.size, y = ((const Piece *)b)->source.size;
    return (x < y) - (x > y);
}

// One unit for each core, with about the same amount of source, so that all finish together.
static UnitList share_out(const Batch *batch, Candidate *candidates, int offered) {
    Piece *pieces = arena_array(batch->arena, Piece, offered);
    int count = 0;
    for (Candidate *candidate = candidates; candidate < candidates + offered; candidate++) {
        if (!candidate->kernel)
            continue;
        pieces[count] = (Piece){candidate, {.arena = batch->arena}};
        emit_kernel(&pieces[count++].source, candidate->kernel, candidate->name);
    }
    qsort(pieces, (size_t)count, sizeof *pieces, longest_first);

    UnitList units = {.count = (int)min_of(count, batch->toolchain.jobs)};
    units.at = arena_array(batch->arena, Unit, units.count);
    for (int i = 0; i < count; i++) {
        Unit *lightest = units.at;
        list_each (unit, units)
            lightest = unit->bytes < lightest->bytes ? unit : lightest;
        unit_add(batch->arena, lightest, pieces[i]);
    }
    return units;
}

static bool prepare(Batch *batch, const Unit *unit, Build *build, Error *error) {
    Arena *arena = batch->arena;
    const InstructionSet *isa = unit->pieces.at[0].candidate->kernel->isa;
    Text source = {.arena = arena};
    emit_prelude(&source, isa);
    list_each (piece, unit->pieces)
        text_add(&source, text_string(&piece->source));

    const char *stem = arena_format(arena, "%s/candidates-%d", batch->folder, batch->files++);
    *build = (Build){
        .kind = BUILD_LIBRARY,
        .output = arena_format(arena, "%s.so", stem),
        .time_limit = fmin(SECONDS_PER_KERNEL * unit->pieces.count,
                           fmax(cutoff_seconds_left(batch->cutoff), 1e-3)),
    };
    words_add_all(arena, &build->flags, isa->flags);
    words_add_all(arena, &build->flags, emit_flags);
    words_add_all(arena, &build->flags,
                  (const char *[]){"-I", path_folder(arena, batch->folder), NULL});
    words_add_all(arena, &build->inputs,
                  (const char *[]){arena_format(arena, "%s.c", stem), "-lm", NULL});
    return file_write_text(build->inputs.at[0], text_string(&source), error);
}

// A unit that fails may hold good kernels, so each of them goes to `again` as a unit of its own.
static void settle(const Batch *batch, const Unit *unit, const Build *build, UnitList *again) {
    list_each (piece, unit->pieces) {
        if (!build->failure) {
            piece->candidate->library = build->output;
        } else if (unit->pieces.count == 1) {
            piece->candidate->failure =
                cutoff_seconds_left(batch->cutoff) > 0 ? build->failure : NULL;
        } else {
            Unit alone = {0};
            unit_add(batch->arena, &alone, *piece);
            list_push(batch->arena, again, alone);
        }
    }
}

bool batch_build(Arena *arena, const Toolchain *toolchain, const char *folder,
                 Candidate *candidates, int count, Cutoff cutoff, Error *error) {
    Batch batch = {.arena = arena, .toolchain = *toolchain, .folder = folder, .cutoff = cutoff};
    batch.toolchain.is_cancelled = cutoff.is_interrupted;
    UnitList waiting = share_out(&batch, candidates, count);
    for (int next = 0; next < waiting.count && cutoff_seconds_left(cutoff) > 0;) {
        int running = (int)min_of(waiting.count - next, toolchain->jobs);
        const Unit *units = arena_copy(arena, waiting.at + next, sizeof(Unit) * (size_t)running);
        Build *builds = arena_array(arena, Build, running);
        for (int i = 0; i < running; i++)
            if (!prepare(&batch, &units[i], &builds[i], error))
                return false;
        Error each_build_says;
        toolchain_build(arena, &batch.toolchain, builds, running, &each_build_says);
        for (int i = 0; i < running; i++)
            settle(&batch, &units[i], &builds[i], &waiting);
        next += running;
    }
    return true;
}
