// How the devices of a tuning run have fared.
#include "api/tuning.h"

void tuning_describe_devices(const Tuning *tuning, Tree *report) {
    Tree *devices = tree_put_list(report, "devices");
    list_each (each, tuning->work.crew->workers) {
        const Worker *worker = *each;
        Tree *device = tree_put_object(devices, NULL);
        tree_put_string(device, "name", worker->name);
        tree_put_integer(device, "matches", worker->matches);
        tree_put_integer(device, "replaced", worker->accidents);
        tree_put_bool(device, "lost", worker->is_lost);
        if (worker->is_lost)
            options_note(tuning->options, "%s, so the others did its work", worker->reason.message);
    }
}
