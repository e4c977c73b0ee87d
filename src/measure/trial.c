#include "measure/trial.h"

#include <stdio.h>

void trial_fail(Trial *trial, Outcome outcome, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(trial->note, sizeof trial->note, format, arguments);
    va_end(arguments);
    trial->outcome = outcome;
}
