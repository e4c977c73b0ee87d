// Putting a build in its place without harm to what is there.
//
// A draft is built in a hidden folder on the destination's file system. A new destination appears
// by one rename. In one that exists, which may be somebody's working folder and hold their files,
// each file is renamed into place under a lock, and the manifest last.
#include "base/file.h"
#include "package/build.h"
#include "package/lock.h"
#include "package/manifest.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define DRAFT_PREFIX ".kintune-draft-"

struct Draft {
    Arena *arena;
    const char *destination;
    const char *home; // private, and locked while the draft lives
    int lock;
    const char *folder; // inside the home
    Tree *manifest;
};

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

// The folder itself, or the closest one above it that exists.
static const char *nearest_folder(Arena *arena, const char *path) {
    while (!file_exists(path) && strcmp(path, path_folder(arena, path)) != 0)
        path = path_folder(arena, path);
    return path;
}

static bool may_create(Arena *arena, const char *folder, Error *error) {
    const char *nearest = nearest_folder(arena, folder);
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

// Removes the drafts of processes that were killed. One without an output may be about to take its
// lock.
static void sweep_drafts(Arena *arena, const char *folder) {
    DIR *entries = opendir(folder);
    for (struct dirent *entry; entries && (entry = readdir(entries));) {
        if (strncmp(entry->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) != 0)
            continue;
        const char *path = path_join(arena, folder, entry->d_name);
        int lock = folder_lock(path, LOCK_EX | LOCK_NB);
        if (lock >= 0 && file_exists(path_join(arena, path, "output")))
            folder_remove(path);
        folder_unlock(lock);
    }
    if (entries)
        closedir(entries);
}

static bool make_home(Draft *draft, Error *error) {
    Arena *arena = draft->arena;
    char *nearest = realpath(nearest_folder(arena, draft->destination), NULL);
    char *home = nearest ? path_join(arena, nearest, DRAFT_PREFIX "XXXXXX") : NULL;
    free(nearest);
    if (!home || !mkdtemp(home))
        return fail(error, "cannot write the output to %s: %s", draft->destination,
                    strerror(errno));
    draft->home = home;
    draft->lock = folder_lock(home, LOCK_EX);
    draft->folder = path_join(arena, home, "output");
    sweep_drafts(arena, path_folder(arena, home));
    return folder_make(draft->folder, error);
}

static bool write_manifest(Draft *draft, Error *error) {
    Text text = {.arena = draft->arena};
    tree_print(&text, draft->manifest);
    text_add(&text, "\n");
    return file_write_text(path_join(draft->arena, draft->folder, MANIFEST_NAME),
                           text_string(&text), error);
}

Draft *draft_build(const Blueprint *blueprint, const char *destination, Error *error) {
    Arena *arena = arena_create();
    char *path = arena_string(arena, destination);
    for (size_t size = strlen(path); size > 1 && path[size - 1] == '/'; size--)
        path[size - 1] = '\0';
    Draft *draft = arena_new(arena, Draft);
    *draft = (Draft){.arena = arena, .destination = path, .lock = -1};
    if (package_check_destination(path, blueprint->name, error) && make_home(draft, error) &&
        (draft->manifest = build_folder(blueprint, draft->folder, true, error)) &&
        write_manifest(draft, error))
        return draft;
    draft_destroy(draft);
    return NULL;
}

const char *draft_folder(const Draft *draft) {
    return draft->folder;
}

static bool move_file(const Draft *draft, const char *file, Error *error) {
    const char *path = path_join(draft->arena, draft->destination, file);
    if (!folder_make(path_folder(draft->arena, path), error))
        return false;
    if (rename(path_join(draft->arena, draft->folder, file), path) != 0)
        return fail(error, "cannot write %s: %s", path, strerror(errno));
    return true;
}

static void remove_leftovers(const Draft *draft, const Tree *earlier) {
    const Tree *files = tree_get(earlier, "files");
    for (int i = 0; i < tree_count(files); i++) {
        const char *file = tree_string(tree_at(files, i));
        if (file && *file != '/' && !strstr(file, "..") && !is_listed(draft->manifest, file))
            unlink(path_join(draft->arena, draft->destination, file));
    }
}

static bool replace_files(const Draft *draft, Error *error) {
    const Tree *files = tree_get(draft->manifest, "files");
    Tree *earlier;
    bool is_done = read_earlier(draft->arena, draft->destination, &earlier, error);
    for (int i = 0; is_done && i < tree_count(files); i++) {
        is_done = may_write(draft->arena, draft->destination, earlier,
                            tree_string(tree_at(files, i)), error);
    }
    for (int i = 0; is_done && i < tree_count(files); i++)
        is_done = move_file(draft, tree_string(tree_at(files, i)), error);
    is_done = is_done && move_file(draft, MANIFEST_NAME, error);
    if (is_done)
        remove_leftovers(draft, earlier);
    tree_destroy(earlier);
    return is_done;
}

bool draft_publish(Draft *draft, Error *error) {
    if (!folder_make(path_folder(draft->arena, draft->destination), error))
        return false;
    if (!file_exists(draft->destination) && rename(draft->folder, draft->destination) == 0)
        return true;
    int lock = folder_lock(draft->destination, LOCK_EX);
    bool is_published = replace_files(draft, error);
    folder_unlock(lock);
    return is_published;
}

void draft_destroy(Draft *draft) {
    if (!draft)
        return;
    if (draft->home)
        folder_remove(draft->home);
    folder_unlock(draft->lock);
    tree_destroy(draft->manifest);
    arena_destroy(draft->arena);
}
