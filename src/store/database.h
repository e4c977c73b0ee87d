// The SQLite connection under the store. Private to this folder.
//
// The first failure is remembered and makes every later step do nothing, so a transaction is
// written as straight code and checked once, by database_end.
#pragma once

#include "store/store.h"

#include <sqlite3.h>

struct Store {
    sqlite3 *connection;
    const char *path;
    bool has_failed;
    Error failure;
};

void database_begin(Store *store, StoreMode mode);
bool database_end(Store *store, Error *error); // commits, or rolls back after a failure

// `types` has a letter for each parameter: `t` for text, `i` for an int64_t and `r` for a double.
// With `I` and `R`, zero is stored as NULL.
sqlite3_stmt *database_query(Store *store, const char *sql, const char *types, ...);

// Moves to the next row. After the last it releases the query and returns false.
bool database_next(Store *store, sqlite3_stmt *query);

// Runs a query to its end. Returns the first value of its last row, or 0.
int64_t database_finish(Store *store, sqlite3_stmt *query);

#define database_run(store, ...) database_finish(store, database_query(store, __VA_ARGS__))

const char *database_text(Arena *arena, sqlite3_stmt *query, int column); // "" for NULL
