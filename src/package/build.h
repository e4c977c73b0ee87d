// Fills an empty folder from a blueprint.
#pragma once

#include "package/package.h"

// Returns the manifest, which is not written yet. Unless `is_standalone`, the library has no
// runtime and exports NAME_tables in place of the functions of NAME.h.
Tree *build_folder(const Blueprint *blueprint, const char *folder, bool is_standalone,
                   Error *error);
