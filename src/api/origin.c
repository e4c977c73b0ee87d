#include "api/origin.h"

#include "base/file.h"
#include "base/hash.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// The digest of the digests of each megabyte, so that a model need not be in memory twice.
static Digest file_digest(const char *path) {
    enum { PIECE = 1 << 20 };
    Text digests = {.arena = arena_create()};
    char *piece = arena_alloc(digests.arena, PIECE);
    struct stat status;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rbe") : NULL;
    for (size_t size = PIECE; file && size == PIECE;) {
        size = fread(piece, 1, PIECE, file);
        text_add(&digests, hash_digest(piece, size).hex);
    }
    if (file)
        fclose(file);
    Digest digest = hash_digest(text_string(&digests), digests.size);
    arena_destroy(digests.arena);
    return digest;
}

// Only the folder is resolved: the file may be a link, with its external data beside the link.
static void put_file(Tree *entry, const char *path) {
    Arena *arena = arena_create();
    char *folder = realpath(path_folder(arena, path), NULL);
    tree_put_string(entry, "path", folder ? path_join(arena, folder, path_name(path)) : path);
    tree_put_string(entry, "digest", file_digest(path).hex);
    free(folder);
    arena_destroy(arena);
}

Tree *origin_create(const char *model, const kintune_options *options) {
    Tree *origin = tree_create();
    put_file(tree_put_object(origin, "model"), model);
    Tree *shapes = tree_put_list(origin, "shape"), *dimensions = tree_put_list(origin, "dim");
    list_each (setting, options->settings) {
        if (strcmp(setting->name, "shape") == 0)
            tree_put_string(shapes, NULL, setting->value);
        if (strcmp(setting->name, "dim") == 0)
            tree_put_string(dimensions, NULL, setting->value);
    }
    Tree *constants = tree_put_list(origin, "const");
    list_each (constant, options->constants) {
        Tree *entry = tree_put_object(constants, NULL);
        tree_put_string(entry, "name", constant->name);
        put_file(entry, constant->value);
    }
    return origin;
}

// `given` is where the user says the file is, or NULL. `option` is how they would say so.
static const char *find_file(const Tree *entry, const char *given, const char *option,
                             const kintune_options *options, Error *error) {
    const char *path = given ? given : tree_string(tree_get(entry, "path"));
    const char *digest = tree_string(tree_get(entry, "digest"));
    if (!path) {
        error_set(error, "the manifest does not say what it was compiled from: give %s", option);
    } else if (!given && !file_exists(path)) {
        error_set(error, "it was compiled from %s, which is no longer there: give %s", path,
                  option);
    } else if (!digest || !file_exists(path) || strcmp(file_digest(path).hex, digest) == 0) {
        return path;
    } else if (given) {
        options_note(options, "%s is not the file that the folder was compiled from", path);
        return path;
    } else {
        error_set(error, "%s has changed since it was compiled: compile it again, or give %s", path,
                  option);
    }
    return NULL;
}

static bool restore_list(const Tree *origin, const char *name, kintune_options *options,
                         Error *error) {
    const Tree *values = tree_get(origin, name);
    for (int i = 0; i < tree_count(values); i++) {
        if (!options_set(options, name, tree_string(tree_at(values, i)), error))
            return false;
    }
    return true;
}

static bool restore_constant(const Tree *entry, kintune_options *options, Error *error) {
    const char *name = tree_string(tree_get(entry, "name")), *given = NULL;
    if (!name)
        return fail(error, "the manifest is damaged: a constant has no name");
    list_each (constant, options->constants) {
        if (strcmp(constant->name, name) == 0)
            given = constant->value;
    }
    const char *option = arena_format(options->arena, "--const %s=FILE", name);
    const char *path = find_file(entry, given, option, options, error);
    if (!path || given)
        return path;
    return options_set(options, "const", arena_format(options->arena, "%s=%s", name, path), error);
}

const char *origin_restore(const Tree *origin, kintune_options *options, Error *error) {
    const Tree *constants = tree_get(origin, "const");
    for (int i = 0; i < tree_count(constants); i++) {
        if (!restore_constant(tree_at(constants, i), options, error))
            return NULL;
    }
    if (!restore_list(origin, "shape", options, error) ||
        !restore_list(origin, "dim", options, error))
        return NULL;
    return find_file(tree_get(origin, "model"), options->model, "--model FILE", options, error);
}
