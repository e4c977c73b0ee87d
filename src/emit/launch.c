// The frame around a GPU phase: the kernel's parameters, and the host's function that launches it.
#include "emit/launch.h"

#include "base/embedded.h"
#include "base/hash.h"
#include "base/number.h"
#include "emit/emit.h"

#include <inttypes.h>

enum { IMAGE_LINE = 4000, VECTOR_BYTES = 16 };

void launch_prelude(Text *text, const Spelling *spelling) {
    text_format(text,
                "// The file is compiled twice: for the device, and as C that launches the "
                "result.\n#ifdef %s\n#define KT_ON_DEVICE\n\n",
                spelling->compiler_macro);
    const char *const parts[] = {spelling->support, "half.h", "gpu.inc"};
    for (int i = 0; i < COUNT_OF(parts); i++)
        text_format(text, "%s\n", embedded_text(parts[i]));
    text_add(text, "#else\n#include \"device.h\"\nstatic const KtImage image;\n");
}

// In pieces, as compilers limit the length of a line.
void emit_image(Text *text, const char *bytes, size_t size) {
    text_add(text, "\n#ifndef KT_ON_DEVICE\nstatic const _Alignas(16) char image_bytes[] =\n\"");
    for (size_t i = 0; i < size; i++) {
        unsigned char c = (unsigned char)bytes[i];
        char escape[] = {'\\', (char)('0' + (c >> 6)), (char)('0' + (c >> 3 & 7)),
                         (char)('0' + (c & 7))};
        bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
        text_add_bytes(text, is_plain ? bytes + i : escape, is_plain ? 1 : sizeof escape);
        if ((i + 1) % IMAGE_LINE == 0)
            text_add(text, "\"\n\"");
    }
    text_format(text,
                "\";\nstatic const KtImage image = {%" PRIu64 "U, image_bytes, %zu};\n#endif\n",
                hash_bytes(bytes, size), size);
}

// With `restrict` a compiler may move a load across a barrier. It would do so too if it could
// tell that the stores go elsewhere.
static void add_parameter(Text *text, const Spelling *spelling, const Parameter *parameter) {
    const Buffer *buffer = parameter->buffer;
    const char *constant = parameter->is_written ? "" : "const ", *name = buffer->name;
    const char *alone = parameter->is_ordered || parameter->is_written ? "" : "__restrict__ ";
    if (spelling->has_addresses)
        text_format(text, "%s%s *%s%s", constant, spell_element_type(buffer->type), alone, name);
    else
        text_format(text, "KT_GLOBAL %schar *%s%s_base, uint64_t %s_offset", constant, alone, name,
                    name);
}

static void bind_parameter(Text *text, const Parameter *parameter) {
    const char *constant = parameter->is_written ? "" : "const ", *name = parameter->buffer->name;
    const char *type = spell_element_type(parameter->buffer->type);
    text_format(text, "  KT_GLOBAL %s%s *const %s = (KT_GLOBAL %s%s *)(%s_base + %s_offset);\n",
                constant, type, name, constant, type, name, name);
}

static void bind_local(Text *text, const Buffer *buffer) {
    const char *type = spell_element_type(buffer->type);
    text_format(text, "  KT_LOCAL %s *const %s = (KT_LOCAL %s *)((KT_LOCAL char *)memory + %zu);\n",
                type, buffer->name, type, buffer->place);
}

static int64_t local_vectors(const Grid *grid) {
    return ceil_div((int64_t)grid->local_bytes, VECTOR_BYTES);
}

void launch_open_kernel(Text *text, const Spelling *spelling, const Kernel *kernel,
                        const Phase *phase, const char *name) {
    const Grid *grid = phase->grid;
    text_format(text, "\n#ifdef KT_ON_DEVICE\nKT_KERNEL(%d) %s(", grid->threads, name);
    const char *separator = "";
    list_each (parameter, grid->parameters) {
        text_format(text, "%s\n    ", separator);
        add_parameter(text, spelling, parameter);
        separator = ",";
    }
    list_each (each, kernel->task->dimensions) {
        text_format(text, "%s\n    int64_t %s_given", separator, (*each)->name);
        separator = ",";
    }
    const char *bits = grid->has_wide_indices ? "64" : "32";
    text_format(text, ") {\n  typedef int%s_t kt_index;\n  typedef uint%s_t kt_natural;\n", bits,
                bits);
    text_format(text, "  const kt_index %s = KT_BLOCK, %s = KT_THREAD;\n", grid->block->name,
                grid->thread->name);
    list_each (each, kernel->task->dimensions)
        text_format(text, "  const kt_index %s = %s_given;\n", (*each)->name, (*each)->name);
    list_each (parameter, grid->parameters)
        if (!spelling->has_addresses)
            bind_parameter(text, parameter);
    if (grid->local_bytes)
        text_format(text, "  KT_LOCAL_ARRAY(memory, %" PRId64 ");\n", local_vectors(grid));
    list_each (buffer, phase->buffers)
        if ((*buffer)->home == BUFFER_LOCAL)
            bind_local(text, *buffer);
}

void launch_call(Text *text, const Kernel *kernel, const Grid *grid, const char *name) {
    text_add(text, "  void *const buffers[] = {");
    list_each (parameter, grid->parameters) {
        const Buffer *buffer = parameter->buffer;
        if (buffer->home == BUFFER_FAULT)
            text_add(text, "call->out_of_range, ");
        else
            text_format(text,
                        buffer->home == BUFFER_ARGUMENT ? "call->buffers[%zu], "
                                                        : "call->shared + %zu, ",
                        buffer->place);
    }
    text_add(text, "0};\n  const int64_t sizes[] = {");
    list_each (each, kernel->task->dimensions)
        text_format(text, "%s, ", (*each)->name);
    text_add(text, "0};\n  const int64_t blocks = ");
    if (grid->condition) {
        spell_condition(text, grid->condition);
        text_add(text, " ? ");
    }
    spell_index(text, grid->blocks);
    text_format(text,
                "%s;\n  call->device->launch(call->device, &(KtLaunch){&image, \"%s\", blocks, %d, "
                "%" PRId64 ", %d, %d, buffers, sizes});\n",
                grid->condition ? " : 0" : "", name, grid->threads,
                local_vectors(grid) * VECTOR_BYTES, grid->parameters.count,
                kernel->task->dimensions.count);
}
