// Checking the values of run-time dimensions, and working out what depends on them.
#include "model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

KT_LINKAGE KtSizes *kt_sizes_create(const KtModel *model) {
    size_t ports = (size_t)model->input_count + (size_t)model->output_count;
    size_t formulas = model->ranges.formula_count ? (size_t)model->ranges.formula_count : 1;
    size_t axes = 0;
    for (size_t i = 0; i < ports; i++)
        axes += (size_t)model->ports[i].rank;
    KtSizes *sizes =
        calloc(1, sizeof *sizes + ports * sizeof(KtPort) + (formulas + axes) * sizeof(int64_t));
    if (!sizes)
        return NULL;
    sizes->is_set = model->ranges.dimension_count == 0;
    sizes->formulas = (int64_t *)(sizes->ports + ports);
    sizes->shapes = sizes->formulas + formulas;
    for (size_t i = 0; i < ports; i++)
        sizes->ports[i] = model->ports[i];
    return sizes;
}

static bool kt_are_in_range(const KtRanges *ranges, const int64_t *dimensions, KtMessage message) {
    for (int i = 0; i < ranges->dimension_count; i++) {
        const KtDimension *range = &ranges->dimensions[i];
        if (!dimensions) {
            snprintf(message.text, message.size, "the sizes are NULL");
            return false;
        }
        if (dimensions[i] < range->min || dimensions[i] > range->max) {
            snprintf(message.text, message.size,
                     "dimension '%s' is %" PRId64 ", outside the range %" PRId64 "..%" PRId64
                     " that the model was compiled for",
                     range->name, dimensions[i], range->min, range->max);
            return false;
        }
    }
    return true;
}

static void kt_describe_unmet(const KtRanges *ranges, const int64_t *dimensions, const char *text,
                              KtMessage message) {
    int used = snprintf(message.text, message.size, "the model does not work with");
    for (int i = 0; i < ranges->dimension_count && (size_t)used < message.size; i++) {
        used += snprintf(message.text + used, message.size - (size_t)used, "%s %s=%" PRId64,
                         i ? "," : "", ranges->dimensions[i].name, dimensions[i]);
    }
    if ((size_t)used < message.size)
        snprintf(message.text + used, message.size - (size_t)used, ": %s", text);
}

static void kt_shape_ports(KtSizes *sizes, const KtModel *model) {
    const int32_t *formula = model->ranges.port_formulas;
    int64_t *extent = sizes->shapes;
    for (int i = 0; i < model->input_count + model->output_count; i++) {
        KtPort *port = &sizes->ports[i];
        port->bytes = (size_t)sizes->formulas[*formula++];
        port->shape = extent;
        for (int axis = 0; axis < port->rank; axis++)
            *extent++ = sizes->formulas[*formula++];
    }
}

KT_LINKAGE bool kt_sizes_set(KtSizes *sizes, const KtModel *model, const int64_t *dimensions,
                             KtMessage message) {
    const KtRanges *ranges = &model->ranges;
    if (!ranges->dimension_count)
        return true;
    sizes->is_set = false;
    if (!kt_are_in_range(ranges, dimensions, message))
        return false;
    for (int i = 0; i < ranges->dimension_count; i++)
        sizes->formulas[1 + i] = dimensions[i];
    ranges->evaluate(sizes->formulas);
    for (int i = 0; i < ranges->requirement_count; i++) {
        if (sizes->formulas[ranges->requirements[i].condition] < 0) {
            kt_describe_unmet(ranges, dimensions, ranges->requirements[i].text, message);
            return false;
        }
    }
    kt_shape_ports(sizes, model);
    sizes->is_set = true;
    return true;
}
