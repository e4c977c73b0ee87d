#include "cli/command.h"
#include "cli/print.h"

#include <stdio.h>

static kintune_error *run(const Arguments *arguments, kintune_report **report) {
    return kintune_inspect(arguments->path, arguments->options, report);
}

static void print_tasks(const kintune_report *tasks) {
    Table table = {0};
    table_add_all(&table, "task|family|count|each|output|class|first node");
    for (int i = 0; i < kintune_report_count(tasks); i++) {
        const kintune_report *task = kintune_report_at(tasks, i);
        table_add(&table, "%.8s", string_of(task, "digest"));
        table_add(&table, "%s", string_of(task, "family"));
        table_add(&table, "%.0f", number_of(task, "count"));
        table_add(&table, "%s", phrase_of_amount(number_of(task, "flops"), "FLOP").text);
        table_add(&table, "%s", phrase_of_shape(kintune_report_get(task, "shape")).text);
        table_add(&table, "%s", string_of(task, "class"));
        table_add(&table, "%s", string_of(task, "node"));
    }
    table_print(&table, "llrrlll");
}

static void print_families(const kintune_report *families) {
    Table table = {0};
    table_add_all(&table, "tasks|in all|family");
    for (int i = 0; i < kintune_report_count(families); i++) {
        const kintune_report *family = kintune_report_at(families, i);
        table_add(&table, "%d", kintune_report_count(kintune_report_get(family, "tasks")));
        table_add(&table, "%s", phrase_of_amount(number_of(family, "flops"), "FLOP").text);
        table_add(&table, "%s", string_of(family, "name"));
    }
    table_print(&table, "rrl");
}

// The error that comes with unsupported nodes lists them.
static void print(const kintune_report *report) {
    printf("%s: opset %.0f, %s\n\n", string_of(report, "model"), number_of(report, "opset"),
           phrase_of_count(number_of(report, "nodes"), "node").text);
    print_ports(report);
    printf("\n");
    const kintune_report *tasks = kintune_report_get(report, "tasks");
    if (!tasks)
        return;
    print_tasks(tasks);
    printf("\n");
    print_families(kintune_report_get(report, "families"));
    printf("\n%s in %s, %s, %s of workspace\n",
           phrase_of_count(kintune_report_count(tasks), "task").text,
           phrase_of_count(number_of(report, "steps"), "step").text,
           phrase_of_amount(number_of(report, "flops"), "FLOP").text,
           phrase_of_amount(number_of(report, "workspace_bytes"), "B").text);
}

const Command inspect_command = {
    .name = "inspect",
    .summary = "show a model's inputs, outputs and tasks",
    .usage = "MODEL [OPTIONS]",
    .description =
        "Shows the inputs, the outputs, and the fused tasks with their family, class, count and\n"
        "arithmetic. Unsupported nodes are all listed at once. It needs no C compiler.\n",
    .options = IMPORT_OPTIONS " " BUILD_OPTIONS " families schedule dump json",
    .run = run,
    .print = print,
};
