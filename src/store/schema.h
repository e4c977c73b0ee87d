// The format of the database. Private to this folder.
#pragma once

enum { SCHEMA_APPLICATION = 0x4b544442, SCHEMA_VERSION = 1 }; // "KTDB"

// Entry N takes a database from version N to N + 1; an empty one has version 0. A released entry
// never changes.
extern const char *const schema_migrations[SCHEMA_VERSION];
