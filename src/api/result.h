// Handing a result across the public interface.
#pragma once

#include "base/tree.h"
#include "kintune.h"

// NULL if `succeeded`, else a copy of the error.
kintune_error *result_of(bool succeeded, const Error *error);

// The same, and gives `tree`, which may be NULL, to the caller if they want it or else destroys it.
kintune_error *result_with_report(bool succeeded, const Error *error, Tree *tree,
                                  kintune_report **report);
