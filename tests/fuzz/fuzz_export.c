// The text that `kintune db export` writes and `kintune db merge` reads. What is accepted must
// export again as something that is.
#include "fuzz/fuzz.h"

#include "store/export.h"
#include "store/upkeep.h"

#include <assert.h>
#include <string.h>

// A database that does not exist is an empty one in memory.
static Store *read_export(Arena *arena, const void *bytes, size_t size, Error *error) {
    Store *store = store_open(arena, "/nonexistent/schedules.db", STORE_READ, error);
    const char *text = memcpy(arena_alloc(arena, size + 1), bytes, size);
    assert(store);
    return export_read(store, "export", text, size, error) ? store : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Arena *arena = arena_create();
    Error error;
    Store *store = read_export(arena, bytes, size, &error);
    if (store) {
        Text text = {.arena = arena};
        Tree *report = tree_create();
        bool is_sound = store_list(store, NULL, report, &error) &&
                        store_export(store, NULL, &text, report, &error) &&
                        read_export(arena, text.bytes, text.size, &error);
        assert(is_sound);
        tree_destroy(report);
    }
    arena_destroy(arena);
    return 0;
}
