// Growable arrays in an arena. A zeroed list is empty. Pushing may move the items.
#pragma once

#include "base/arena.h"

#define List(T)                                                                                    \
    struct {                                                                                       \
        T *at;                                                                                     \
        int count, capacity;                                                                       \
    }

// Returns `items`, or a larger copy when there is no room for one more.
void *list_reserve(Arena *arena, void *items, int count, int *capacity, size_t item_size);

// The pushed value must not itself push to `list`.
#define list_push(arena, list, ...)                                                                \
    do {                                                                                           \
        (list)->at = list_reserve(arena, (void *)(list)->at, (list)->count, &(list)->capacity,     \
                                  sizeof(__typeof__(*(list)->at)));                                \
        (list)->at[(list)->count] = (__VA_ARGS__);                                                 \
        (list)->count++;                                                                           \
    } while (0)

// Runs the next statement with `item` pointing at each item in turn.
#define list_each(item, list)                                                                      \
    for (__typeof__(*(list).at) *item = (list).at; item && item < (list).at + (list).count; item++)

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
