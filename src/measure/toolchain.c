#include "measure/toolchain.h"

#include "base/file.h"
#include "measure/images.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

static int usable_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

static void add_words(Arena *arena, Words *words, const Words *more) {
    list_each (word, *more)
        list_push(arena, words, *word);
}

Toolchain *toolchain_try(Arena *arena, Words command, Error *error) {
    Job job = {.time_limit = 60};
    add_words(arena, &job.command, &command);
    list_push(arena, &job.command, "--version");
    if (!process_run(arena, &job, 1, 1)) {
        error_set(error, "%s", job.failure);
        return NULL;
    }
    Toolchain toolchain = {
        .command = {job.command.at, command.count, command.count},
        .identity = arena_format(arena, "%.*s", (int)strcspn(job.output, "\r\n"), job.output),
        .jobs = usable_cores(),
    };
    return arena_copy(arena, &toolchain, sizeof toolchain);
}

static Toolchain *try_command(Arena *arena, const char *command, Error *error) {
    return toolchain_try(arena, words_split(arena, command), error);
}

// NULL if the user has not chosen one.
static const char *chosen_command(Arena *arena, const char *command) {
    command = command ? command : getenv("CC");
    return command && words_split(arena, command).count ? command : NULL;
}

Toolchain *toolchain_find(Arena *arena, const char *command, Error *error) {
    if ((command = chosen_command(arena, command))) {
        Toolchain *toolchain = try_command(arena, command, error);
        if (!toolchain)
            error_set(error,
                      "the C compiler '%s' does not work (%s); name gcc or clang with --cc or CC",
                      command, error->message);
        return toolchain;
    }
    static const char *const usual[] = {"cc", "gcc", "clang"};
    for (int i = 0; i < COUNT_OF(usual); i++) {
        Toolchain *toolchain = try_command(arena, usual[i], error);
        if (toolchain)
            return toolchain;
    }
    error_set(error, "no C compiler found: install gcc or clang, or name one with --cc or CC");
    return NULL;
}

// A compiler that does not say gets the benefit of the doubt.
static bool builds_for(Arena *arena, const Toolchain *toolchain, const char *architecture) {
    Job job = {.time_limit = 60};
    add_words(arena, &job.command, &toolchain->command);
    list_push(arena, &job.command, "-dumpmachine");
    return !process_run(arena, &job, 1, 1) || strstr(job.output, architecture);
}

Toolchain *toolchain_for(Arena *arena, const char *command, const Target *target, Error *error) {
    const char *architecture = target->isa->architecture;
    Toolchain *toolchain = toolchain_find(arena, command, error);
    if (toolchain && target->isa->dialect == DIALECT_CUDA)
        return (toolchain->nvcc = images_find_nvcc(arena, error)) ? toolchain : NULL;
    if (target->runs_here || target_is_gpu(target) ||
        (toolchain && builds_for(arena, toolchain, architecture)))
        return toolchain;
    const char *cross = arena_format(arena, "%s-linux-gnu-gcc", architecture);
    if ((command = chosen_command(arena, command))) {
        if (toolchain)
            error_set(error,
                      "the C compiler '%s' does not build for %s; name a cross compiler, as in "
                      "--cc %s",
                      command, target->isa->name, cross);
        return NULL;
    }
    if (!(toolchain = try_command(arena, cross, error)))
        error_set(error, "no C compiler for %s found: install %s, or name another with --cc",
                  target->isa->name, cross);
    return toolchain;
}

static Words command_for(Arena *arena, const Toolchain *toolchain, const Build *build) {
    Words words = {0};
    add_words(arena, &words, &toolchain->command);
    words_add_all(arena, &words, (const char *[]){"-pipe", "-fPIC", NULL});
    if (build->kind != BUILD_PROGRAM)
        list_push(arena, &words, build->kind == BUILD_OBJECT ? "-c" : "-shared");
    add_words(arena, &words, &build->flags);
    words_add_all(arena, &words, (const char *[]){"-o", build->output, NULL});
    add_words(arena, &words, &build->inputs);
    return words;
}

static const char *describe(Arena *arena, const Build *build, const Job *job) {
    size_t length = strnlen(job->output, 2000);
    while (length && job->output[length - 1] == '\n')
        length--;
    return arena_format(arena, "the C compiler failed to build %s: %s%s%.*s",
                        path_name(build->output), job->failure, length ? "\n" : "", (int)length,
                        job->output);
}

static void settle(Arena *arena, Build *build, Job *job) {
    if (!job->failure && !file_exists(build->output))
        job->failure = "it wrote no output";
    build->seconds = job->seconds;
    build->failure = job->failure ? describe(arena, build, job) : NULL;
}

bool toolchain_build(Arena *arena, const Toolchain *toolchain, Build *builds, int count,
                     Error *error) {
    images_embed(arena, toolchain, builds, count);
    Job *jobs = arena_array(arena, Job, count), *job = jobs;
    for (Build *build = builds; build < builds + count; build++)
        if (!build->failure)
            *job++ = (Job){.command = command_for(arena, toolchain, build),
                           .time_limit = build->time_limit,
                           .is_cancelled = toolchain->is_cancelled,
                           .deadline = toolchain->deadline};
    process_run(arena, jobs, (int)(job - jobs), toolchain->jobs);

    const char *first_failure = NULL;
    for (Build *build = builds; build < builds + count; build++) {
        if (!build->failure)
            settle(arena, build, jobs++);
        first_failure = first_failure ? first_failure : build->failure;
    }
    return !first_failure || fail(error, "%s", first_failure);
}
