#include "base/file.h"
#include "measure/toolchain.h"
#include "support/test.h"

#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static Job shell(Arena *arena, const char *script, const char *argument) {
    Job job = {.time_limit = 60};
    words_add_all(arena, &job.command, (const char *[]){"sh", "-c", script, argument, NULL});
    return job;
}

static void words_split_as_in_a_shell(void **state) {
    (void)state;
    Arena *arena = arena_create();
    Words words = words_split(arena, " ccache\t'my gcc' -DA=\"b 'c\" d\\ e '' $HOME;ls ");
    const char *expected[] = {"ccache", "my gcc", "-DA=b 'c", "d e", "", "$HOME;ls"};
    assert_int_equal(words.count, COUNT_OF(expected));
    for (int i = 0; i < words.count; i++)
        assert_string_equal(words.at[i], expected[i]);
    arena_destroy(arena);
}

static void jobs_report_how_they_ended(void **state) {
    (void)state;
    Arena *arena = arena_create();
    Job jobs[] = {shell(arena, "echo \"$0\"; echo b >&2", "$(a)"),
                  shell(arena, "exit 3", NULL),
                  shell(arena, "kill -TERM $$", NULL),
                  {.command = words_split(arena, "no-such-program")},
                  shell(arena, "head -c 1000000 /dev/zero | tr '\\0' x", NULL)};
    assert_false(process_run(arena, jobs, COUNT_OF(jobs), 2));
    assert_null(jobs[0].failure);
    assert_string_equal(jobs[0].output, "$(a)\nb\n");
    assert_string_equal(jobs[1].failure, "exit status 3");
    assert_contains(jobs[2].failure, "signal 15");
    assert_contains(jobs[3].failure, "cannot run no-such-program: No such file");
    assert_null(jobs[4].failure);
    assert_in_range(strlen(jobs[4].output), 1 << 16, 1 << 17);
    arena_destroy(arena);
}

// Opening a named pipe waits for the other end.
static void jobs_run_at_once(void **state) {
    (void)state;
    Arena *arena = arena_create();
    Error error;
    const char *meeting = path_join(arena, folder_temporary(arena, &error), "pipe");
    assert_int_equal(mkfifo(meeting, 0600), 0);
    Job jobs[] = {shell(arena, "cat \"$0\"", meeting), shell(arena, "echo met >\"$0\"", meeting)};
    assert_true(process_run(arena, jobs, 2, 2));
    assert_string_equal(jobs[0].output, "met\n");
    arena_destroy(arena);
}

// The grandchild inherits a pipe, whose input ends only when it has gone.
static void a_time_limit_ends_the_whole_group(void **state) {
    (void)state;
    Arena *arena = arena_create();
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    Job job = shell(arena, "sleep 600 & wait", NULL);
    job.time_limit = 0.2;
    assert_false(process_run(arena, &job, 1, 1));
    assert_string_equal(job.failure, "not done after 0.2 s");
    close(ends[1]);
    char byte;
    alarm(60);
    assert_int_equal(read(ends[0], &byte, 1), 0);
    alarm(0);
    close(ends[0]);
    arena_destroy(arena);
}

static atomic_bool is_cancelled;

static void cancel(int number) {
    (void)number;
    is_cancelled = true;
}

static void cancelled_jobs_end_or_never_start(void **state) {
    (void)state;
    Arena *arena = arena_create();
    signal(SIGUSR1, cancel);
    Job jobs[] = {shell(arena, "kill -USR1 $PPID; sleep 600 & wait", NULL),
                  shell(arena, "echo started", NULL)};
    jobs[0].is_cancelled = jobs[1].is_cancelled = &is_cancelled;
    assert_false(process_run(arena, jobs, 2, 1));
    assert_string_equal(jobs[0].failure, "interrupted");
    assert_string_equal(jobs[1].failure, "interrupted");
    assert_string_equal(jobs[1].output, "");
    arena_destroy(arena);
}

static void a_conversation_survives_the_childs_end(void **state) {
    (void)state;
    Arena *arena = arena_create();
    Error error;
    Process process;
    Job job = shell(arena, "read line; echo $line; exit 7", NULL);
    assert_true(process_start(&process, &job.command, &error));
    assert_int_equal(getpgid(process.id), process.id);
    char answer[3];
    assert_int_equal(process_receive(&process, answer, 3, 0.01), PROCESS_SILENT);
    assert_true(process_send(&process, "hi\n", 3));
    assert_int_equal(process_receive(&process, answer, 3, 60), PROCESS_ANSWERED);
    assert_memory_equal(answer, "hi\n", 3);
    assert_int_equal(process_receive(&process, answer, 3, 60), PROCESS_ENDED);
    assert_false(process_send(&process, "hi\n", 3));
    process_stop(&process, &error);
    assert_string_equal(error.message, "exit status 7");
    arena_destroy(arena);
}

static void a_missing_compiler_is_named(void **state) {
    (void)state;
    Arena *arena = arena_create();
    Error error;
    assert_null(toolchain_find(arena, "no-such-cc -m64", &error));
    assert_contains(error.message, "the C compiler 'no-such-cc -m64' does not work");
    assert_null(toolchain_find(arena, "false", &error));
    assert_contains(error.message, "--cc or CC");
    arena_destroy(arena);
}

static void the_compiler_may_be_several_words(void **state) {
    (void)state;
    Arena *arena = arena_create();
    Error error;
    const char *folder = folder_temporary(arena, &error);
    const Toolchain *toolchain = toolchain_find(arena, "env cc '-DANSWER=6 * 7'", &error);
    assert_non_null(toolchain);
    assert_true(*toolchain->identity && !strchr(toolchain->identity, '\n'));

    const char *sources[] = {"int answer(void) { return ANSWER; }\n", "#error on purpose\n"};
    Build builds[2];
    for (int i = 0; i < 2; i++) {
        builds[i] =
            (Build){BUILD_LIBRARY, .output = arena_format(arena, "%s/it's %d.so", folder, i)};
        list_push(arena, &builds[i].inputs, arena_format(arena, "%s/it's %d.c", folder, i));
        assert_true(file_write_text(builds[i].inputs.at[0], sources[i], &error));
    }
    assert_false(toolchain_build(arena, toolchain, builds, 2, &error));
    assert_contains(error.message, "on purpose");
    assert_null(builds[0].failure);
    void *library = dlopen(builds[0].output, RTLD_NOW);
    assert_non_null(library);
    assert_int_equal(((int (*)(void))dlsym(library, "answer"))(), 42);
    dlclose(library);
    arena_destroy(arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_split_as_in_a_shell),
        cmocka_unit_test(jobs_report_how_they_ended),
        cmocka_unit_test(jobs_run_at_once),
        cmocka_unit_test(a_time_limit_ends_the_whole_group),
        cmocka_unit_test(cancelled_jobs_end_or_never_start),
        cmocka_unit_test(a_conversation_survives_the_childs_end),
        cmocka_unit_test(a_missing_compiler_is_named),
        cmocka_unit_test(the_compiler_may_be_several_words),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
