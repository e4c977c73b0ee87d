#include "fuzz/fuzz.h"

#include "base/file.h"

#include <assert.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static Arena *lasting;

static void remove_folder(void) {
    arena_destroy(lasting);
}

// Written in place, which is many times as fast as file_write.
const char *fuzz_file(const char *name, const void *bytes, size_t size) {
    static const char *folder;
    static char path[PATH_MAX];
    if (!folder) {
        Error error;
        folder = folder_temporary(lasting = arena_create(), &error);
        assert(folder);
        atexit(remove_folder);
    }
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    bool is_written =
        write(file, bytes, size) == (ssize_t)size && ftruncate(file, (off_t)size) == 0;
    assert(is_written);
    close(file);
    return path;
}

void fuzz_touch(const void *bytes, size_t size) {
    Arena *arena = arena_create();
    arena_copy(arena, bytes, size);
    arena_destroy(arena);
}
