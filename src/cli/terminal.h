// Notes, progress and dumps on their way to the user, and Ctrl-C on its way to the job.
#pragma once

#include "kintune.h"

#include <stdbool.h>
#include <stdio.h>

typedef struct {
    FILE *dumps;
    bool is_live;      // standard error is a terminal, so one line is redrawn in place
    bool line_is_open; // that line is showing
    double last_shown; // when progress was
    char topic[4];     // how that line began
} Terminal;

void terminal_attach(Terminal *terminal, kintune_options *options, FILE *dumps);
void terminal_clear(Terminal *terminal); // removes the progress line

// The first SIGINT, SIGTERM or SIGHUP interrupts the job, and a second ends the program. Unless
// `is_patient`, it also ends by itself a moment after the first.
void terminal_catch_signals(kintune_options *options, bool is_patient);

// Stops catching. Returns the signal that came, or 0.
int terminal_release_signals(void);
