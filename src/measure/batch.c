#include "measure/batch.h"

#include "base/embedded.h"
#include "base/file.h"
#include "base/number.h"
#include "emit/emit.h"

#include <stdio.h>
#include <stdlib.h>

#define SECONDS_PER_PHASE 20.0 // a hundred times the usual
#define BATCH_FOLDER "batch-%d"

// Source size is a rough guide to compile time, so a core that finishes early needs more to take.
enum { UNITS_PER_JOB = 3 };

// Defines the function `name`_0.
static Text source_of(Arena *arena, const Kernel *kernel, int phase, const char *name) {
    Kernel alone = *kernel;
    alone.phases.at += phase;
    alone.phases.count = 1;
    Text source = {.arena = arena};
    emit_kernel(&source, &alone, name);
    return source;
}

Candidate candidate_create(Arena *arena, const Kernel *kernel) {
    Candidate candidate = {kernel, arena_array(arena, Routine, kernel->phases.count), 0, NULL};
    Text all = {.arena = arena_create()};
    text_add(&all, kernel->task->digest.hex);
    for (int i = 0; i < kernel->phases.count; i++) {
        Text source = source_of(all.arena, kernel, i, "phase");
        candidate.routines[i].hash = hash_bytes(source.bytes, source.size);
        text_add_bytes(&all, &candidate.routines[i].hash, sizeof(uint64_t));
    }
    candidate.hash = hash_bytes(all.bytes, all.size);
    arena_destroy(all.arena);
    return candidate;
}

bool candidate_is_built(const Candidate *candidate) {
    for (int i = 0; i < candidate->kernel->phases.count; i++)
        if (!*candidate->routines[i].place.library)
            return false;
    return true;
}

bool batch_write_headers(Arena *arena, const char *folder, Error *error) {
    for (const char *const *name = emit_headers; *name; name++)
        if (!file_write_text(path_join(arena, folder, *name), embedded_text(*name), error))
            return false;
    return true;
}

// One phase to compile, for every candidate that has it.
typedef struct {
    Routine routine;
    Text source;
    const char *failure;
} Piece;

// The pieces of one run of the compiler.
typedef struct {
    List(Piece *) pieces;
    size_t bytes;
    const char *library; // from the batch's folder
} Unit;

typedef List(Unit) UnitList;

struct Batch {
    Arena *arena;
    const char *folder;
    int number, files;
    List(Candidate *) candidates;
    List(Piece *) pieces;
    Map pieces_by_hash;
};

Batch *batch_create(Arena *arena, const char *folder, int number) {
    Batch batch = {arena, folder, number, .pieces_by_hash = {.arena = arena}};
    return arena_copy(arena, &batch, sizeof batch);
}

static Piece *piece_for(const Batch *batch, const Routine *routine) {
    return map_find(&batch->pieces_by_hash, &routine->hash, sizeof routine->hash);
}

void batch_add(Batch *batch, Candidate *candidate, const Candidate *earlier, const char *stem,
               int *serial) {
    list_push(batch->arena, &batch->candidates, candidate);
    for (int i = 0; i < candidate->kernel->phases.count; i++) {
        Routine *routine = &candidate->routines[i];
        for (int j = 0; earlier && j < earlier->kernel->phases.count; j++)
            if (earlier->routines[j].hash == routine->hash)
                *routine = earlier->routines[j];
        if (*routine->place.library || piece_for(batch, routine))
            continue;
        const char *name = arena_format(batch->arena, "%s%d", stem, (*serial)++);
        Piece *piece = arena_new(batch->arena, Piece);
        *piece = (Piece){.routine = {.hash = routine->hash, .batch = batch->number},
                         .source = source_of(batch->arena, candidate->kernel, i, name)};
        snprintf(piece->routine.place.symbol, sizeof piece->routine.place.symbol, "%s_0", name);
        list_push(batch->arena, &batch->pieces, piece);
        map_insert(&batch->pieces_by_hash, &routine->hash, sizeof routine->hash, piece);
    }
}

static void unit_add(Arena *arena, Unit *unit, Piece *piece) {
    list_push(arena, &unit->pieces, piece);
    unit->bytes += piece->source.size;
}

static int longest_first(const void *a, const void *b) {
    size_t x = (*(Piece *const *)a)->source.size, y = (*(Piece *const *)b)->source.size;
    return (x < y) - (x > y);
}

// Units with about the same amount of source. The first have the longest pieces.
static UnitList share_out(Batch *batch, int jobs) {
    qsort(batch->pieces.at, (size_t)batch->pieces.count, sizeof(Piece *), longest_first);
    UnitList units = {.count = (int)min_of(batch->pieces.count, (int64_t)UNITS_PER_JOB * jobs)};
    units.at = arena_array(batch->arena, Unit, units.count);
    list_each (piece, batch->pieces) {
        Unit *lightest = units.at;
        list_each (unit, units)
            lightest = unit->bytes < lightest->bytes ? unit : lightest;
        unit_add(batch->arena, lightest, *piece);
    }
    return units;
}

static bool prepare(Batch *batch, Unit *unit, Build *build, Error *error) {
    Arena *arena = batch->arena;
    const InstructionSet *isa = batch->candidates.at[0]->kernel->isa;
    Text source = {.arena = arena};
    emit_prelude(&source, isa);
    list_each (piece, unit->pieces)
        text_add(&source, text_string(&(*piece)->source));

    const char *stem =
        arena_format(arena, BATCH_FOLDER "/candidates-%d", batch->number, batch->files++);
    const char *path = arena_format(arena, "%s/%s.c", batch->folder, stem);
    unit->library = arena_format(arena, "%s.so", stem);
    *build = (Build){.kind = BUILD_LIBRARY,
                     .output = path_join(arena, batch->folder, unit->library),
                     .time_limit = SECONDS_PER_PHASE * unit->pieces.count};
    words_add_all(arena, &build->flags, isa->flags);
    words_add_all(arena, &build->flags, emit_flags);
    words_add_all(arena, &build->flags, (const char *[]){"-I", batch->folder, NULL});
    words_add_all(arena, &build->inputs, (const char *[]){path, "-lm", NULL});
    return folder_make(path_folder(arena, path), error) &&
           file_write_text(path, text_string(&source), error);
}

// A unit that fails may hold good pieces, so each of them goes to `again` as a unit of its own.
static void settle(const Batch *batch, const Unit *unit, const char *failure, UnitList *again) {
    list_each (each, unit->pieces) {
        Piece *piece = *each;
        if (!failure) {
            KtRoutine *place = &piece->routine.place;
            snprintf(place->library, sizeof place->library, "%s", unit->library);
        } else if (unit->pieces.count == 1) {
            piece->failure = failure;
        } else {
            Unit alone = {0};
            unit_add(batch->arena, &alone, piece);
            list_push(batch->arena, again, alone);
        }
    }
}

static void hand_out(const Batch *batch, Candidate *candidate) {
    for (int i = 0; i < candidate->kernel->phases.count; i++) {
        Routine *routine = &candidate->routines[i];
        const Piece *piece = *routine->place.library ? NULL : piece_for(batch, routine);
        if (piece)
            *routine = piece->routine;
        if (piece && piece->failure)
            candidate->failure = piece->failure;
    }
}

bool batch_build(Batch *batch, const Toolchain *toolchain, Cutoff cutoff, Error *error) {
    Toolchain hurried = *toolchain;
    hurried.is_cancelled = cutoff.is_interrupted;
    hurried.deadline = cutoff.deadline;
    UnitList units = batch->pieces.count ? share_out(batch, toolchain->jobs) : (UnitList){0};
    while (units.count) {
        Build *builds = arena_array(batch->arena, Build, units.count);
        for (int i = 0; i < units.count; i++)
            if (!prepare(batch, &units.at[i], &builds[i], error))
                return false;
        Error each_build_says;
        toolchain_build(batch->arena, &hurried, builds, units.count, &each_build_says);
        if (cutoff_seconds_left(cutoff) <= 0)
            return true; // a failure now is no fault of a candidate's
        UnitList again = {0};
        for (int i = 0; i < units.count; i++)
            settle(batch, &units.at[i], builds[i].failure, &again);
        units = again;
    }
    list_each (candidate, batch->candidates)
        hand_out(batch, *candidate);
    return true;
}

void batch_remove(const char *folder, int number) {
    Arena *arena = arena_create();
    folder_remove(arena_format(arena, "%s/" BATCH_FOLDER, folder, number));
    arena_destroy(arena);
}
