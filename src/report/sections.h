// The parts of the page, and how they read a run. Private to this folder.
#pragma once

#include "base/list.h"
#include "base/tree.h"
#include "report/html.h"

void section_latency(Text *html, const Tree *run);
void section_predictions(Text *html, const Tree *run);
void section_budget(Text *html, const Tree *run);
void section_families(Text *html, const Tree *run);
void section_kernels(Text *html, const Tree *run);
void section_donors(Text *html, const Tree *run);

static inline double number_in(const Tree *object, const char *key) {
    return tree_number(tree_get(object, key));
}

static inline int count_in(const Tree *object, const char *key) {
    return (int)tree_integer(tree_get(object, key));
}

static inline const char *string_in(const Tree *object, const char *key) {
    const char *string = tree_string(tree_get(object, key));
    return string ? string : "";
}

// Runs the next statement with `item` as each item of the list `key` in turn.
#define each_in(item, object, key)                                                                 \
    for (int item##_index = 0; item##_index < tree_count(tree_get(object, key)); item##_index++)   \
        for (const Tree *item = tree_at(tree_get(object, key), item##_index); item; item = NULL)

// The sum of a member over the run's tasks, of those that have it and are in `family` unless that
// is NULL.
double sum_over_tasks(const Tree *run, const char *family, const char *key);

// The style sheet's colour for a family, and the family's name with a dot of that colour.
int colour_of_family(const Tree *run, const char *family);
void add_family(Text *html, const Tree *run, const char *family);

// Table cells. A share is drawn as a bar.
void add_share_cell(Text *html, double share);
void add_gain_cell(Text *html, double before, double after);
void add_milliseconds_cell(Text *html, double milliseconds);

void add_milliseconds(Text *html, double milliseconds); // about three digits, and no exponent
