// src/tables.c of an output folder, which defines the KtModel NAME_tables.
#pragma once

#include "package/assembly.h"

const char *tables_text(Arena *arena, const Assembly *assembly);
