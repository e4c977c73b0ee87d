// Usage: fuzz_NAME MUTANTS FILE...
// Stands in for libFuzzer with any compiler: runs the target on each file, and on as many seeded
// mutants of it. A mutant that fails is in the file `mutant` afterwards.
#include "fuzz/fuzz.h"

#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma weak LLVMFuzzerCustomMutator

enum { GROWTH = 4096 };

static Random stream;

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room) {
    (void)room;
    size_t at = (size_t)random_below(&stream, (int64_t)size);
    if (size == 0 || random_below(&stream, 8) == 0)
        return at;
    if (random_below(&stream, 2))
        bytes[at] ^= 1 << random_below(&stream, 8);
    else
        bytes[at] = bytes[random_below(&stream, (int64_t)size)];
    return size;
}

// The target gets a copy of the exact size, so that reading past its end is seen.
static void try_bytes(Arena *arena, const void *bytes, size_t size) {
    LLVMFuzzerTestOneInput(arena_copy(arena, bytes, size), size);
}

static bool try_mutant(Arena *arena, const char *seed, size_t size, Error *error) {
    size_t room = size + GROWTH;
    uint8_t *bytes = memcpy(arena_alloc(arena, room), seed, size);
    size = LLVMFuzzerCustomMutator
               ? LLVMFuzzerCustomMutator(bytes, size, room, (unsigned)random_bits(&stream))
               : LLVMFuzzerMutate(bytes, size, room);
    if (!file_write("mutant", bytes, size, error))
        return false;
    try_bytes(arena, bytes, size);
    return true;
}

static bool replay(const char *path, long mutants, Error *error) {
    Arena *arena = arena_create();
    size_t size;
    const char *bytes = file_read(arena, path, &size, error);
    bool goes_on = bytes != NULL;
    if (bytes)
        try_bytes(arena, bytes, size);
    for (long i = 0; goes_on && i < mutants; i++)
        goes_on = try_mutant(arena, bytes, size, error);
    arena_destroy(arena);
    return goes_on;
}

int main(int argc, char **argv) {
    for (int i = 2; i < argc; i++) {
        Error error;
        fprintf(stderr, "%s\n", argv[i]);
        if (!replay(argv[i], strtol(argv[1], NULL, 10), &error)) {
            fprintf(stderr, "%s\n", error.message);
            return 1;
        }
    }
    return argc > 2 ? 0 : 2;
}
