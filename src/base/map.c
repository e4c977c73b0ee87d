#include "base/map.h"

#include "base/hash.h"

#include <string.h>

typedef struct MapEntry {
    uint64_t hash;
    const void *key;
    size_t size;
    const void *value;
} MapEntry;

static MapEntry *probe(const Map *map, uint64_t hash, const void *key, size_t size) {
    for (size_t i = hash;; i++) {
        MapEntry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key ||
            (entry->hash == hash && entry->size == size && memcmp(entry->key, key, size) == 0))
            return entry;
    }
}

static void grow(Map *map) {
    Map old = *map;
    map->capacity = old.capacity ? 4 * old.capacity : 16;
    map->entries = arena_array(map->arena, MapEntry, map->capacity);
    for (size_t i = 0; i < old.capacity; i++) {
        const MapEntry *entry = &old.entries[i];
        if (entry->key)
            *probe(map, entry->hash, entry->key, entry->size) = *entry;
    }
}

void *map_find(const Map *map, const void *key, size_t size) {
    return map->count ? (void *)probe(map, hash_bytes(key, size), key, size)->value : NULL;
}

void map_insert(Map *map, const void *key, size_t size, const void *value) {
    if (4 * map->count >= 3 * map->capacity)
        grow(map);
    uint64_t hash = hash_bytes(key, size);
    MapEntry *entry = probe(map, hash, key, size);
    if (!entry->key) {
        *entry = (MapEntry){hash, arena_copy(map->arena, key, size), size, NULL};
        map->count++;
    }
    entry->value = value;
}

void *map_get(const Map *map, const void *object) {
    return map_find(map, &object, sizeof object);
}

void map_put(Map *map, const void *object, const void *value) {
    map_insert(map, &object, sizeof object, value);
}

void *map_get_named(const Map *map, const char *name) {
    return map_find(map, name, strlen(name) + 1);
}

void map_put_named(Map *map, const char *name, const void *value) {
    map_insert(map, name, strlen(name) + 1, value);
}

bool map_visit(Map *map, const void *object) {
    if (map_get(map, object))
        return false;
    map_put(map, object, object);
    return true;
}
