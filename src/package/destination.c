// A new destination appears by one rename, and one that holds only an earlier build is exchanged
// for the new one in one step. Any other may be somebody's working folder, so it stays, and the
// files are renamed into it one by one under a lock, with the manifest last.
#include "package/destination.h"

#include "base/file.h"
#include "package/lock.h"
#include "package/manifest.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// What an earlier build wrote, or NULL if there is none.
static bool read_earlier(Arena *arena, const char *folder, Tree **earlier, Error *error) {
    *earlier = NULL;
    if (file_exists(folder) && !file_is_folder(folder))
        return fail(error, "cannot write the output to %s: it is not a folder", folder);
    if (!file_exists(path_join(arena, folder, MANIFEST_NAME)))
        return true;
    if (!(*earlier = manifest_read(folder, error)))
        return fail(error, "%s; remove it or choose another output folder", error->message);
    return true;
}

static bool is_listed(const Tree *manifest, const char *file) {
    const Tree *files = tree_get(manifest, "files");
    for (int i = 0; i < tree_count(files); i++) {
        const char *listed = tree_string(tree_at(files, i));
        if (listed && strcmp(listed, file) == 0)
            return true;
    }
    return false;
}

static bool may_write(Arena *arena, const char *folder, const Tree *earlier, const char *file,
                      Error *error) {
    const char *path = path_join(arena, folder, file);
    struct stat status;
    int fault = lstat(path, &status) == 0 ? 0 : errno;
    if (is_listed(earlier, file) || (fault && fault != ENOTDIR))
        return true;
    return fail(error,
                "%s is in the way and is not from an earlier build: move it or choose "
                "another output folder",
                fault ? path_folder(arena, path) : path);
}

const char *destination_nearest(Arena *arena, const char *path) {
    while (!file_exists(path) && strcmp(path, path_folder(arena, path)) != 0)
        path = path_folder(arena, path);
    return path;
}

static bool may_create(Arena *arena, const char *folder, Error *error) {
    const char *nearest = destination_nearest(arena, folder);
    if (!*folder)
        return fail(error, "the output folder has no name");
    if (!file_is_folder(nearest))
        return fail(error, "cannot write the output to %s: %s is not a folder", folder, nearest);
    if (access(nearest, W_OK | X_OK) != 0)
        return fail(error, "cannot write the output to %s: %s", folder, strerror(errno));
    return true;
}

bool package_check_destination(const char *folder, const char *name, Error *error) {
    Arena *arena = arena_create();
    const char *const files[] = {
        arena_format(arena, "%s.h", name),
        arena_format(arena, "%s.weights", name),
        arena_format(arena, "lib%s.so", name),
        "src/Makefile",
        "src/library.c",
        "src/tables.c",
    };
    Tree *earlier = NULL;
    bool is_free = package_check_name(name, error) && may_create(arena, folder, error) &&
                   read_earlier(arena, folder, &earlier, error);
    for (int i = 0; is_free && i < COUNT_OF(files); i++)
        is_free = may_write(arena, folder, earlier, files[i], error);
    tree_destroy(earlier);
    arena_destroy(arena);
    return is_free;
}

// The whole folder --------------------------------------------------------------------------------

// The folder's Makefile leaves objects and a static library, which are stale with their sources.
static bool is_from_build(Arena *arena, const Tree *earlier, const char *file) {
    if (!earlier)
        return false;
    size_t length = strlen(file);
    if (length > 2 && strcmp(file + length - 2, ".o") == 0)
        file = arena_format(arena, "%.*s.c", (int)length - 2, file);
    const char *archive = arena_format(arena, "lib%s.a", tree_string(tree_get(earlier, "name")));
    return is_listed(earlier, file) || !strcmp(file, MANIFEST_NAME) || !strcmp(file, archive);
}

static bool has_files_in(const Tree *manifest, const char *prefix) {
    const Tree *files = tree_get(manifest, "files");
    for (int i = 0; i < tree_count(files); i++) {
        const char *listed = tree_string(tree_at(files, i));
        if (listed && strncmp(listed, prefix, strlen(prefix)) == 0)
            return true;
    }
    return false;
}

// Looks at the part of `folder` whose paths begin with `prefix`: "", "src/" and so on.
static bool holds_only_build(Arena *arena, const char *folder, const char *prefix,
                             const Tree *earlier) {
    DIR *entries = opendir(path_join(arena, folder, prefix));
    if (!entries)
        return false;
    bool is_so = true;
    for (const struct dirent *entry; is_so && (entry = readdir(entries));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        const char *file = arena_format(arena, "%s%s", prefix, entry->d_name);
        const char *inner = arena_format(arena, "%s/", file);
        struct stat status;
        if (lstat(path_join(arena, folder, file), &status) != 0)
            is_so = false;
        else if (S_ISDIR(status.st_mode))
            is_so = has_files_in(earlier, inner) && holds_only_build(arena, folder, inner, earlier);
        else
            is_so = is_from_build(arena, earlier, file);
    }
    closedir(entries);
    return is_so;
}

static bool is_or_holds_working_folder(Arena *arena, const char *folder) {
    char *outer = realpath(folder, NULL), *working = realpath(".", NULL);
    const char *prefix = outer ? path_join(arena, outer, "") : "";
    bool is_so = working && strncmp(path_join(arena, working, ""), prefix, strlen(prefix)) == 0;
    free(outer);
    free(working);
    return is_so;
}

bool destination_is_replaceable(const char *folder) {
    struct stat status;
    if (lstat(folder, &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid())
        return false;
    Arena *arena = arena_create();
    Error ignored;
    Tree *earlier = NULL;
    bool is_so = !is_or_holds_working_folder(arena, folder) &&
                 read_earlier(arena, folder, &earlier, &ignored) && earlier &&
                 holds_only_build(arena, folder, "", earlier);
    tree_destroy(earlier);
    arena_destroy(arena);
    return is_so;
}

static bool exchange(const char *a, const char *b) {
    return renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE) == 0;
}

// Fails without a trace where the file system has no exchange.
static bool replace_folder(const char *folder, const char *built) {
    struct stat status;
    if (!destination_is_replaceable(folder) || stat(folder, &status) != 0 ||
        chown(built, (uid_t)-1, status.st_gid) != 0 || chmod(built, status.st_mode & 07777) != 0 ||
        !exchange(built, folder))
        return false;
    // A file that somebody has put there since the first look must not go with the old build.
    return destination_is_replaceable(built) || !exchange(built, folder);
}

// File by file ------------------------------------------------------------------------------------

typedef struct {
    Arena *arena;
    const char *folder, *built;
    const char *saved; // links to the files that were replaced, by their number
    List(const char *) files;
} Move;

static const char *saved_path(const Move *move, int number) {
    return arena_format(move->arena, "%s/%d", move->saved, number);
}

static bool move_file(const Move *move, int number, Error *error) {
    const char *path = path_join(move->arena, move->folder, move->files.at[number]);
    const char *saved = saved_path(move, number);
    if (!folder_make(path_folder(move->arena, path), error))
        return false;
    // Without hard links the name is missing for a moment.
    bool is_saved = !file_is_folder(path) &&
                    (link(path, saved) == 0 || errno == ENOENT || rename(path, saved) == 0);
    if (is_saved && rename(path_join(move->arena, move->built, move->files.at[number]), path) == 0)
        return true;
    error_set(error, "cannot write %s: %s", path, strerror(file_is_folder(path) ? EISDIR : errno));
    rename(saved, path);
    return false;
}

static bool move_all_or_none(const Move *move, Error *error) {
    if (!folder_make(move->saved, error))
        return false;
    int moved = 0;
    while (moved < move->files.count && move_file(move, moved, error))
        moved++;
    if (moved == move->files.count)
        return true;
    while (moved--) {
        const char *path = path_join(move->arena, move->folder, move->files.at[moved]);
        if (rename(saved_path(move, moved), path) != 0 && errno == ENOENT)
            unlink(path);
    }
    return false;
}

static void remove_leftovers(const Move *move, const Tree *earlier, const Tree *manifest) {
    const Tree *files = tree_get(earlier, "files");
    for (int i = 0; i < tree_count(files); i++) {
        const char *file = tree_string(tree_at(files, i));
        if (file && *file != '/' && !strstr(file, "..") && !is_listed(manifest, file))
            unlink(path_join(move->arena, move->folder, file));
    }
}

static bool replace_files(Arena *arena, const char *folder, const char *built, const Tree *manifest,
                          Error *error) {
    Move move = {arena, folder, built, .saved = arena_format(arena, "%s.old", built)};
    const Tree *files = tree_get(manifest, "files");
    Tree *earlier;
    bool is_done = read_earlier(arena, folder, &earlier, error);
    for (int i = 0; is_done && i < tree_count(files); i++) {
        list_push(arena, &move.files, tree_string(tree_at(files, i)));
        is_done = may_write(arena, folder, earlier, move.files.at[i], error);
    }
    list_push(arena, &move.files, MANIFEST_NAME);
    is_done = is_done && move_all_or_none(&move, error);
    if (is_done)
        remove_leftovers(&move, earlier, manifest);
    tree_destroy(earlier);
    return is_done;
}

bool destination_fill(const char *folder, const char *built, const Tree *manifest, Error *error) {
    Arena *arena = arena_create();
    bool is_filled = folder_make(path_folder(arena, folder), error);
    if (is_filled && (file_exists(folder) || rename(built, folder) != 0)) {
        int old_lock = folder_lock(folder, LOCK_EX), new_lock = folder_lock(built, LOCK_EX);
        is_filled =
            replace_folder(folder, built) || replace_files(arena, folder, built, manifest, error);
        folder_unlock(new_lock);
        folder_unlock(old_lock);
    }
    arena_destroy(arena);
    return is_filled;
}
