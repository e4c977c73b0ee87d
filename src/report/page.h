// The tuning report: one HTML page that needs no other file, no network and no script.
#pragma once

#include "base/tree.h"

// `run` is a tuning run as docs/report.md describes it.
void page_print(Text *html, const Tree *run);
