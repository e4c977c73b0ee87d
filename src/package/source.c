#include "package/source.h"

#include "base/embedded.h"
#include "base/number.h"
#include "emit/emit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// Enough files to keep many cores busy, and each large enough to be worth starting a compiler.
enum { MAX_KERNEL_FILES = 12, KERNEL_FILE_BYTES = 24 << 10 };

static const char *const runtime_files[] = {
    "context.c", "system.c", "system.h", "team.c", "team.h", "weights.c", "model.h", NULL,
};

Words source_flags(Arena *arena, const Assembly *assembly, SourceKind kind) {
    Words flags = {0};
    if (kind == SOURCE_KERNELS) {
        words_add_all(arena, &flags, emit_flags);
        words_add_all(arena, &flags, assembly->blueprint->target->isa->flags);
    } else {
        words_add_all(arena, &flags, (const char *const[]){"-std=c11", "-O1", NULL});
    }
    return flags;
}

// Kernels ----------------------------------------------------------------------------------------

typedef struct {
    int number;
    Text text;
} Printed;

static int longest_first(const void *left, const void *right) {
    const Printed *a = left, *b = right;
    if (a->text.size != b->text.size)
        return a->text.size < b->text.size ? 1 : -1;
    return a->number - b->number;
}

static Printed print_kernel(Arena *arena, const Assembly *assembly, int number) {
    const AssemblyKernel *entry = &assembly->kernels.at[number];
    const Task *task = entry->kernel->task;
    Printed printed = {number, {.arena = arena}};
    text_format(&printed.text, "\n// Task %s (%s)\n// Schedule: %s\n", task->digest.hex,
                task->kernel_class, entry->schedule);
    emit_kernel(&printed.text, entry->kernel, entry->symbol);
    return printed;
}

// Each kernel, from the longest down, goes to the file that is shortest so far.
static void add_kernel_files(Arena *arena, const Assembly *assembly, SourceList *sources) {
    int count = assembly->kernels.count;
    Printed *kernels = arena_array(arena, Printed, count);
    int64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        kernels[i] = print_kernel(arena, assembly, i);
        bytes += (int64_t)kernels[i].text.size;
    }
    qsort(kernels, (size_t)count, sizeof *kernels, longest_first);

    int file_count =
        (int)min_of(min_of(count, MAX_KERNEL_FILES), ceil_div(bytes, KERNEL_FILE_BYTES));
    Text files[MAX_KERNEL_FILES];
    for (int i = 0; i < file_count; i++) {
        files[i] = (Text){.arena = arena};
        emit_prelude(&files[i], assembly->blueprint->target->isa);
    }
    for (int i = 0; i < count; i++) {
        Text *shortest = files;
        for (Text *file = files; file < files + file_count; file++)
            shortest = file->size < shortest->size ? file : shortest;
        text_add(shortest, text_string(&kernels[i].text));
    }
    for (int i = 0; i < file_count; i++) {
        const char *path = arena_format(arena, "src/kernels_%d.c", i);
        list_push(arena, sources, (Source){SOURCE_KERNELS, path, text_string(&files[i])});
    }
}

// Tables -----------------------------------------------------------------------------------------

// C has no empty arrays, so every table ends with a row of zeros.
static const char end_of_table[] = "    {0},\n};\n";

static void print_phases(Text *text, const AssemblyKernel *entry) {
    text_add(text, "\n");
    for (int i = 0; i < entry->kernel->phases.count; i++)
        text_format(text, "KtPhase %s_%d;\n", entry->symbol, i);
    text_format(text, "static KtPhase *const %s[] = {", entry->symbol);
    for (int i = 0; i < entry->kernel->phases.count; i++)
        text_format(text, "%s_%d, ", entry->symbol, i);
    text_add(text, "0};\n");
}

static void print_port_rows(Text *text, const PortList *ports) {
    list_each (port, *ports) {
        const Tensor *tensor = port->tensor;
        text_add(text, "    {");
        text_add_quoted(text, port->name);
        text_format(text, ", \"%s\", %d, (const int64_t[]){", type_name(tensor->type),
                    (int)tensor->shape.count);
        for (int i = 0; i < tensor->shape.count; i++)
            text_format(text, "%" PRId64 ", ", index_value(tensor->shape.at[i]));
        text_format(text, "0}, %zu},\n", (size_t)tensor_elements(tensor) * type_size(tensor->type));
    }
}

static void print_steps(Text *text, const Assembly *assembly) {
    text_add(text, "\nstatic const KtStep steps[] = {\n");
    int first_place = 0;
    list_each (call, assembly->blueprint->plan->calls) {
        const AssemblyKernel *entry = &assembly->kernels.at[call->task];
        text_format(text, "    {%s, %d, ", entry->symbol, first_place);
        text_add_quoted(text, call->node ? call->node : "");
        text_add(text, "},\n");
        first_place += entry->kernel->arguments.count;
    }
    text_add(text, end_of_table);
}

static void print_places(Text *text, const Assembly *assembly) {
    text_add(text, "\n// One line for each step.\nstatic const KtPlace places[] = {\n");
    const KtPlace *place = assembly->places.at;
    list_each (call, assembly->blueprint->plan->calls) {
        text_add(text, "   ");
        for (int i = 0; i < assembly->kernels.at[call->task].kernel->arguments.count; i++, place++)
            text_format(text, " {%d, %" PRIu64 "},", place->region, place->offset);
        text_add(text, "\n");
    }
    text_add(text, end_of_table);
}

static void print_model(Text *text, const Assembly *assembly) {
    const Blueprint *blueprint = assembly->blueprint;
    const Plan *plan = blueprint->plan;
    text_format(text, "\nconst KtModel %s_tables = {\n", blueprint->name);
    text_format(text, "    .instruction_set = \"%s\",\n", blueprint->target->isa->name);
    text_format(text, "    .weights_name = \"%s.weights\",\n", blueprint->name);
    text_format(text, "    .identity = \"%s\",\n", assembly->identity.hex);
    text_format(text, "    .weight_bytes = %zu,\n", assembly->weight_bytes);
    text_format(text, "    .hot_weight_bytes = %zu,\n", assembly->hot_weight_bytes);
    text_format(text, "    .workspace_bytes = %zu,\n", plan->workspace_bytes);
    text_format(text, "    .shared_bytes = %zu,\n", assembly->shared_bytes);
    text_format(text, "    .scratch_bytes = %zu,\n", assembly->scratch_bytes);
    text_format(text, "    .input_count = %d,\n", plan->graph->inputs.count);
    text_format(text, "    .output_count = %d,\n", plan->graph->outputs.count);
    text_format(text, "    .step_count = %d,\n", plan->calls.count);
    text_format(text, "    .place_count = %d,\n", assembly->places.count);
    text_add(text, "    .ports = ports,\n    .steps = steps,\n    .places = places,\n};\n");
}

static const char *tables_text(Arena *arena, const Assembly *assembly) {
    const Graph *graph = assembly->blueprint->plan->graph;
    Text text = {.arena = arena};
    text_add(&text,
             "// Generated by Kintune: the order of the kernels, and where their buffers are.\n"
             "#include \"model.h\"\n");
    list_each (entry, assembly->kernels)
        print_phases(&text, entry);
    text_add(&text, "\nstatic const KtPort ports[] = {\n");
    print_port_rows(&text, &graph->inputs);
    print_port_rows(&text, &graph->outputs);
    text_add(&text, end_of_table);
    print_steps(&text, assembly);
    print_places(&text, assembly);
    print_model(&text, assembly);
    return text_string(&text);
}

// Templates --------------------------------------------------------------------------------------

static void describe_ports(Text *text, const char *kind, const PortList *ports) {
    for (int i = 0; i < ports->count; i++) {
        text_format(text, "// %s %d: ", kind, i);
        text_add_quoted(text, ports->at[i].name);
        text_format(text, ", %s ", type_name(ports->at[i].tensor->type));
        indices_print(text, &ports->at[i].tensor->shape);
        text_add(text, "\n");
    }
}

static const char *joined(Arena *arena, Words words) {
    Text text = {.arena = arena};
    list_each (word, words)
        text_format(&text, "%s%s", text.size ? " " : "", *word);
    return text_string(&text);
}

static Map template_values(Arena *arena, const Assembly *assembly, const SourceList *kernels) {
    const Blueprint *blueprint = assembly->blueprint;
    const Graph *graph = blueprint->plan->graph;
    Text ports = {.arena = arena}, objects = {.arena = arena};
    describe_ports(&ports, "Input", &graph->inputs);
    describe_ports(&ports, "Output", &graph->outputs);
    for (int i = 0; i < kernels->count; i++)
        text_format(&objects, "kernels_%d.o ", i);
    text_add(&objects, "library.o tables.o");

    const char *const values[][2] = {
        {"NAME", blueprint->name},
        {"VERSION", KINTUNE_VERSION},
        {"TARGET", blueprint->target->isa->name},
        {"THREADS", arena_format(arena, "%d", blueprint->threads)},
        {"INPUTS", arena_format(arena, "%d", graph->inputs.count)},
        {"OUTPUTS", arena_format(arena, "%d", graph->outputs.count)},
        {"STEPS", arena_format(arena, "%d", blueprint->plan->calls.count)},
        {"PORTS", text_string(&ports)},
        {"OBJECTS", text_string(&objects)},
        {"KERNEL_FLAGS", joined(arena, source_flags(arena, assembly, SOURCE_KERNELS))},
        {"OTHER_FLAGS", joined(arena, source_flags(arena, assembly, SOURCE_LIBRARY))},
    };
    Map map = {.arena = arena};
    for (int i = 0; i < COUNT_OF(values); i++)
        map_put_named(&map, values[i][0], values[i][1]);
    return map;
}

// Replaces each @KEY@. What is put in is not searched again, so users' text stays text.
static const char *fill(Arena *arena, const char *template_name, const Map *values) {
    Text text = {.arena = arena};
    for (const char *rest = embedded_text(template_name); *rest;) {
        size_t size = *rest == '@' ? strspn(rest + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_") : 0;
        if (size && rest[size + 1] == '@') {
            char key[32] = {0};
            memcpy(key, rest + 1, size);
            text_add(&text, map_get_named(values, key));
            rest += size + 2;
        } else {
            text_add_bytes(&text, rest++, 1);
        }
    }
    return text_string(&text);
}

static void add_templates(Arena *arena, const Assembly *assembly, SourceList *sources) {
    Map values = template_values(arena, assembly, sources);
    const Source filled[] = {
        {SOURCE_LIBRARY, "src/library.c", fill(arena, "library.in", &values)},
        {SOURCE_MAKEFILE, "src/Makefile", fill(arena, "makefile.in", &values)},
        {SOURCE_INCLUDED, arena_format(arena, "%s.h", assembly->blueprint->name),
         fill(arena, "header.in", &values)},
    };
    for (int i = 0; i < COUNT_OF(filled); i++)
        list_push(arena, sources, filled[i]);
}

static void add_embedded(Arena *arena, const char *const *names, SourceList *sources) {
    for (; *names; names++) {
        const char *path = arena_format(arena, "src/runtime/%s", *names);
        list_push(arena, sources, (Source){SOURCE_INCLUDED, path, embedded_text(*names)});
    }
}

SourceList sources_create(Arena *arena, const Assembly *assembly, bool is_standalone) {
    SourceList sources = {0};
    add_kernel_files(arena, assembly, &sources);
    if (is_standalone)
        add_templates(arena, assembly, &sources);
    list_push(arena, &sources,
              (Source){SOURCE_TABLES, "src/tables.c", tables_text(arena, assembly)});
    add_embedded(arena, emit_headers, &sources);
    add_embedded(arena,
                 is_standalone ? runtime_files : (const char *const[]){"model.h", "system.h", NULL},
                 &sources);
    return sources;
}

void package_print_loops(Text *text, const Blueprint *blueprint) {
    Assembly *assembly = assembly_create(blueprint);
    list_each (entry, assembly->kernels) {
        text_format(text, "kernel %s, task %s: %s\n", entry->symbol,
                    entry->kernel->task->digest.hex, entry->schedule);
        kernel_print(text, entry->kernel);
        text_add(text, "\n");
    }
    assembly_destroy(assembly);
}

void package_print_source(Text *text, const Blueprint *blueprint) {
    Assembly *assembly = assembly_create(blueprint);
    SourceList sources = sources_create(assembly->pool->arena, assembly, false);
    list_each (source, sources) {
        if (source->kind != SOURCE_INCLUDED)
            text_format(text, "// ---- %s\n%s\n", source->path, source->text);
    }
    assembly_destroy(assembly);
}
