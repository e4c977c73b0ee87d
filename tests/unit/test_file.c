#include "base/file.h"
#include "support/test.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void files_round_trip(void **state) {
    (void)state;
    Arena *arena = arena_create();
    Error error;
    const char *folder = path_join(arena, folder_temporary(arena, &error), "a b/'c'/");
    const char *path = path_join(arena, folder, "d");
    assert_false(file_write_text(path, "", &error));
    assert_contains(error.message, "a b/'c'/d: No such file");
    assert_true(folder_make(folder, &error) && folder_make(folder, &error));

    size_t size = 1;
    assert_true(file_write_text(path, "", &error));
    assert_non_null(file_map(arena, path, &size, &error));
    assert_int_equal(size, 0);
    assert_true(file_write(path, "x\0y", 3, &error));
    const void *mapped = file_map(arena, path, &size, &error);
    assert_int_equal(size, 3);
    assert_true(file_write_text(path, "new", &error));
    assert_memory_equal(mapped, "x\0y", 3);
    assert_string_equal(file_read(arena, path, NULL, &error), "new");

    assert_null(file_read(arena, folder, NULL, &error));
    assert_contains(error.message, "Is a directory");
    assert_false(folder_make(path_join(arena, path, "e"), &error));
    arena_destroy(arena);
}

static void a_pipe_is_read_to_its_end(void **state) {
    (void)state;
    Arena *arena = arena_create();
    char bytes[20000];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)(i % 251);
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], bytes, sizeof bytes), sizeof bytes);
    close(ends[1]);
    Error error;
    size_t size;
    const void *got = file_map(arena, arena_format(arena, "/dev/fd/%d", ends[0]), &size, &error);
    assert_int_equal(size, sizeof bytes);
    assert_memory_equal(got, bytes, size);
    close(ends[0]);
    arena_destroy(arena);
}

static void a_failed_write_leaves_the_old_file(void **state) {
    (void)state;
    Arena *arena = arena_create();
    Error error;
    const char *path = path_join(arena, folder_temporary(arena, &error), "file");
    assert_true(file_write_text(path, "old", &error));
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, usual.rlim_max});
    bool is_written = file_write_text(path, "much longer", &error);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_false(is_written);
    assert_contains(error.message, "File too large");
    assert_string_equal(file_read(arena, path, NULL, &error), "old");
    arena_destroy(arena);
}

static void paths_split(void **state) {
    (void)state;
    Arena *arena = arena_create();
    static const char *const cases[][3] = {
        {"a/b/c", "a/b", "c"}, {"c", ".", "c"}, {"/c", "/", "c"}, {"a/", "a", ""}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_string_equal(path_folder(arena, cases[i][0]), cases[i][1]);
        assert_string_equal(path_name(cases[i][0]), cases[i][2]);
    }
    arena_destroy(arena);
}

static void only_abandoned_temporary_folders_are_swept(void **state) {
    (void)state;
    Arena *outer = arena_create(), *inner = arena_create();
    Error error;
    const char *parent = folder_temporary(outer, &error);
    setenv("TMPDIR", parent, 1);
    const char *users = path_join(outer, parent, "kintune-source");
    const char *note = path_join(outer, users, "note");
    assert_true(folder_make(users, &error));
    const char *living = arena_string(outer, folder_temporary(inner, &error));
    if (fork() == 0) {
        setenv("PATH", users, 1); // as if its janitor were killed with it
        const char *folder = folder_temporary(arena_create(), &error);
        if (symlink(users, path_join(outer, folder, "link")) == 0)
            file_write_text(note, folder, &error);
        raise(SIGKILL);
    }
    wait(NULL);
    const char *abandoned = file_read(outer, note, NULL, &error);
    assert_true(file_is_folder(abandoned));

    assert_non_null(folder_temporary(inner, &error));
    assert_false(file_exists(abandoned));
    assert_true(file_exists(living) && file_exists(note));
    arena_destroy(inner);
    assert_false(file_exists(living));
    unsetenv("TMPDIR");
    arena_destroy(outer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_round_trip),
        cmocka_unit_test(a_pipe_is_read_to_its_end),
        cmocka_unit_test(a_failed_write_leaves_the_old_file),
        cmocka_unit_test(paths_split),
        cmocka_unit_test(only_abandoned_temporary_folders_are_swept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
