// `kintune db list`, `merge`, `export` and `prune`.
#include "cli/command.h"
#include "cli/print.h"

#include <stdio.h>
#include <string.h>

static kintune_error *run_list(const Arguments *arguments, kintune_report **report) {
    return kintune_db_list(arguments->options, report);
}

static void add_platform(Table *table, const kintune_report *row) {
    table_add(table, "target", "%s", string_of(row, "target"));
    table_add_number(table, ">threads", "%.0f", number_of(row, "threads"));
    table_add_number(table, ">generator", "%.0f", number_of(row, "generator"));
}

static void add_gain(Table *table, const kintune_report *model) {
    const char *finding = string_of(model, "finding"), *sizes = string_of(model, "sizes");
    if (strcmp(finding, "faster") == 0)
        table_add(table, "gain", "%.3fx (%.3f-%.3f)%s%s",
                  number_of(model, "untuned_ms") / number_of(model, "tuned_ms"),
                  number_of(model, "low"), number_of(model, "high"), *sizes ? " at " : "", sizes);
    else
        table_add(table, "gain", "%s%s", *finding ? finding : "-",
                  strcmp(string_of(model, "shipped"), "untuned") ? "" : " (ships untuned)");
}

static void add_model(Table *table, const kintune_report *model) {
    table_add(table, "model", "%s", string_of(model, "model"));
    table_add(table, "digest", "%.8s", string_of(model, "digest"));
    table_add(table, ">tasks", "%.0f", number_of(model, "tasks"));
    table_add(table, ">stored", "%.0f", number_of(model, "stored"));
    table_add(table, ">improved", "%.0f", number_of(model, "improved"));
    add_gain(table, model);
    add_platform(table, model);
    table_add(table, "device", "%s", string_of(model, "device"));
}

static void add_task(Table *table, const kintune_report *task) {
    table_add(table, "task", "%.8s", string_of(task, "digest"));
    table_add(table, "class", "%s", string_of(task, "class"));
    add_platform(table, task);
    table_add(table, ">records", "%.0f", number_of(task, "records"));
    table_add_number(table, ">search's gain", "%.2fx", number_of(task, "speedup"));
    table_add(table, "schedule", "%s", string_of(task, "schedule"));
}

static void print_list(const kintune_report *report) {
    print_table(report, "models", add_model);
    print_table(report, "tasks", add_task);
    printf("%s: %s and %s in %s\n", string_of(report, "database"),
           phrase_of_count(number_of(report, "schedules"), "schedule").text,
           phrase_of_count(number_of(report, "records"), "record").text,
           phrase_of_amount(number_of(report, "bytes"), "B").text);
}

const Command db_list_command = {
    .name = "db list",
    .summary = "show the tuned models in the database",
    .usage = "[OPTIONS]",
    .description = "Shows each model on each platform that it has been tuned on. With --model it "
                   "also shows\nthat model's tasks and their schedules.\n",
    .paths = NO_PATH,
    .run = run_list,
    .print = print_list,
};

static kintune_error *run_merge(const Arguments *arguments, kintune_report **report) {
    return kintune_db_merge(arguments->paths, arguments->path_count, arguments->options, report);
}

static void print_merge(const kintune_report *report) {
    report_each (file, report, "files") {
        printf("Merged %s into %s: %s, %.0f new, %.0f in place of slower or withdrawn ones\n",
               string_of(file, "file"), string_of(report, "database"),
               phrase_of_count(number_of(file, "schedules"), "schedule").text,
               number_of(file, "added"), number_of(file, "replaced"));
    }
}

const Command db_merge_command = {
    .name = "db merge",
    .summary = "add exports or other databases to the database",
    .usage = "FILE... [OPTIONS]",
    .description = "Adds what the database lacks, and keeps the faster schedule where both have "
                   "one. If any\nfile has an invalid line, nothing is merged.\n",
    .paths = MANY_PATHS,
    .run = run_merge,
    .print = print_merge,
};

static kintune_error *run_export(const Arguments *arguments, kintune_report **report) {
    return kintune_db_export(arguments_value(arguments, "output"), arguments->options, report);
}

static void print_export(const kintune_report *report) {
    if (has_member(report, "text"))
        fputs(string_of(report, "text"), stdout);
    else
        printf("Wrote %s to %s\n", phrase_of_count(number_of(report, "schedules"), "schedule").text,
               string_of(report, "output"));
}

const Command db_export_command = {
    .name = "db export",
    .summary = "write the best schedules as sorted text",
    .usage = "[-o FILE] [OPTIONS]",
    .description = "Writes each task's best schedule as sorted lines that suit version control.\n"
                   "`kintune db merge` reads them back.\n",
    .paths = NO_PATH,
    .run = run_export,
    .print = print_export,
};

static kintune_error *run_prune(const Arguments *arguments, kintune_report **report) {
    return kintune_db_prune(arguments->options, report);
}

static void print_prune(const kintune_report *report) {
    bool is_dry_run = number_of(report, "dry_run") == 1;
    printf("%s %s, %s and %s from %s", is_dry_run ? "Would drop" : "Dropped",
           phrase_of_count(number_of(report, "models"), "model").text,
           phrase_of_count(number_of(report, "schedules"), "schedule").text,
           phrase_of_count(number_of(report, "records"), "record").text,
           string_of(report, "database"));
    if (!is_dry_run)
        printf(": %s before, %s now", phrase_of_amount(number_of(report, "bytes_before"), "B").text,
               phrase_of_amount(number_of(report, "bytes"), "B").text);
    printf("\n");
}

const Command db_prune_command = {
    .name = "db prune",
    .summary = "drop the trials that lost, a model, or what is stale",
    .usage = "[OPTIONS]",
    .description =
        "Drops the trials that lost or were overtaken, which changes nothing that compile builds.\n"
        "With --model or --stale it drops what they name instead, best schedules included.\n",
    .paths = NO_PATH,
    .run = run_prune,
    .print = print_prune,
};
