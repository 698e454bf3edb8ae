/* `convtune tune`: chooses an algorithm for each row, and prints the choices and their totals. */
#include "cli/json.h"
#include "cli/progress.h"
#include "cli/report/report.h"
#include "cli/table.h"
#include "cli/worker/supervisor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    PASSES = CONVTUNE_WGRAD + 1,
    SOURCES = CONVTUNE_FALLBACK + 1,
    MAX_NOTES = 10, /* distinct reasons under the table */
};

/* Weighted by count, over the rows that have a time. */
typedef struct total {
    const char *name;
    int64_t timed;
    double calls, seconds, flops;
    int64_t workspace_bytes; /* the largest, since plans can share one */
} total;

typedef struct tuning {
    const ct_options *options;
    const ct_rows *rows;
    ct_table table;
    ct_report *report;
    total by_pass[PASSES], overall;
    int64_t done, unmeasured, by_source[SOURCES];
    char source_names[SOURCES][CT_LABEL_BYTES];
    char notes[MAX_NOTES][CT_SENTENCE_BYTES];
    int note_count;
} tuning;

static void begin(void *user, const convtune_context_info *context)
{
    tuning *self = user;
    if (self->report)
        ct_report_set_device(self->report, context);
    if (!self->options->json)
        ct_rows_print_heading(self->rows, context);
}

static void add_to(total *sum, const char *name, const ct_row *row, const ct_chosen *chosen)
{
    sum->name = name;
    if (chosen->workspace_bytes > sum->workspace_bytes)
        sum->workspace_bytes = chosen->workspace_bytes;
    if (chosen->seconds < 0)
        return;
    sum->timed++;
    sum->calls += (double)row->count;
    sum->seconds += (double)row->count * chosen->seconds;
    sum->flops += (double)row->count * row->info->flops;
}

/* The reason's number under the table; 0 if it has none. */
static int note_for(tuning *self, const char *reason)
{
    for (int i = 0; i < self->note_count; i++)
        if (strcmp(self->notes[i], reason) == 0)
            return i + 1;
    if (!*reason || self->note_count == MAX_NOTES)
        return 0;
    CT_COPY_TEXT(self->notes[self->note_count], reason);
    return ++self->note_count;
}

static bool print_json(const ct_row *row, const ct_answer *answer)
{
    const ct_chosen *chosen = &answer->chosen;
    ct_json_begin();
    ct_json_string("problem", row->info->line);
    ct_json_string("pass", row->info->pass_name);
    ct_json_int("count", row->count);
    ct_json_string("device", answer->opened.device);
    ct_json_string("algorithm", chosen->algorithm);
    ct_json_string("source", chosen->source_name);
    ct_json_string("reason", *chosen->reason ? chosen->reason : NULL);
    ct_json_seconds("seconds", chosen->seconds);
    ct_json_int("workspace", chosen->workspace_bytes);
    ct_json_real("flops", row->info->flops);
    return ct_json_end();
}

static bool print_row(tuning *self, const ct_row *row, const ct_chosen *chosen)
{
    ct_table *table = &self->table;
    const int note = note_for(self, chosen->reason);
    ct_table_cell(table, "%s", row->label);
    ct_table_cell(table, "%s", row->info->pass_name);
    ct_table_cell(table, "%" PRId64, row->count);
    ct_table_cell(table, "%s", ct_show_seconds(chosen->seconds).text);
    ct_table_cell(table, "%s", ct_show_gflops(row->info->flops, chosen->seconds).text);
    ct_table_cell(table, "%s", ct_show_size(chosen->workspace_bytes).text);
    ct_table_cell(table, "%s", chosen->source_name);
    if (note)
        ct_table_cell(table, "%s [%d]", chosen->algorithm, note);
    else
        ct_table_cell(table, "%s", chosen->algorithm);
    return ct_table_flush(table);
}

static bool fully_measured(const ct_chosen *chosen)
{
    return (chosen->source == CONVTUNE_MEASURED || chosen->source == CONVTUNE_CACHED) &&
           !chosen->provisional && !*chosen->reason;
}

static bool visit(void *user, const ct_row *row, const ct_answer *answer)
{
    tuning *self = user;
    const ct_chosen *chosen = &answer->chosen;
    self->done++;
    self->by_source[chosen->source]++;
    CT_COPY_TEXT(self->source_names[chosen->source], chosen->source_name);
    add_to(&self->by_pass[row->info->pass], row->info->pass_name, row, chosen);
    add_to(&self->overall, "all", row, chosen);
    if (self->report)
        ct_report_add(self->report, row, answer);
    if (self->options->require_measured && !fully_measured(chosen)) {
        self->unmeasured++;
        ct_row_complain(row, *chosen->reason ? chosen->reason : chosen->source_name);
    }
    return self->options->json ? print_json(row, answer) : print_row(self, row, chosen);
}

static void add_total_row(ct_table *table, const char *title, const total *sum)
{
    ct_table_cell(table, "%s", title);
    ct_table_cell(table, "%s", sum->name);
    ct_table_cell(table, "%.0f", sum->calls);
    ct_table_cell(table, "%s", ct_show_seconds(sum->seconds).text);
    ct_table_cell(table, "%s", ct_show_gflops(sum->flops, sum->seconds).text);
    ct_table_cell(table, "%s", ct_show_size(sum->workspace_bytes).text);
    ct_table_cell(table, "%s", "");
    ct_table_cell(table, "%s", "");
}

static void print_totals(tuning *self)
{
    const char *title = "total, weighted by count";
    int passes = 0;
    putchar('\n');
    for (int pass = 0; pass < PASSES; pass++)
        if (self->by_pass[pass].timed)
            add_total_row(&self->table, passes++ ? "" : title, &self->by_pass[pass]);
    if (passes > 1)
        add_total_row(&self->table, "", &self->overall);
    ct_table_flush(&self->table);
}

static void print_summary(tuning *self, double seconds)
{
    if (self->overall.timed)
        print_totals(self);
    printf("\n%s in %s", ct_show_count(self->done, "row").text, ct_show_seconds(seconds).text);
    for (int source = 0, shown = 0; source < SOURCES; source++)
        if (self->by_source[source])
            printf("%s %" PRId64 " %s", shown++ ? "," : ":", self->by_source[source],
                   self->source_names[source]);
    if (self->overall.timed && self->overall.timed < self->done)
        printf("; the totals leave out %s without a time",
               ct_show_count(self->done - self->overall.timed, "row").text);
    putchar('\n');
    for (int i = 0; i < self->note_count; i++)
        printf("[%d] %s\n", i + 1, self->notes[i]);
    if (self->note_count == MAX_NOTES)
        puts("Any further reasons are left out; --json gives them all.");
}

static int finish(tuning *self, int status, double seconds)
{
    if (!self->options->json && self->done)
        print_summary(self, seconds);
    ct_flush_output();
    if (self->by_source[CONVTUNE_FALLBACK])
        ct_say("warning: %s of %" PRId64 " fell back to the known-good algorithm",
               ct_show_count(self->by_source[CONVTUNE_FALLBACK], "row").text, self->done);
    if (self->unmeasured)
        ct_say("--require-measured: %s of %" PRId64 " had no full measurement",
               ct_show_count(self->unmeasured, "row").text, self->done);
    const bool unreported =
        self->report && self->done == self->rows->length && !ct_report_write(self->report);
    return status == CT_EXIT_DONE && (self->unmeasured || unreported) ? CT_EXIT_FAILED : status;
}

int ct_command_tune(const ct_invocation *invocation)
{
    const double started = ct_wall_seconds();
    const ct_options *options = &invocation->options;
    ct_rows rows;
    if (!ct_rows_load(&rows, invocation))
        return CT_EXIT_USAGE;
    tuning self = {
        .options = options,
        .rows = &rows,
        .table = {.columns = {{"problem", false, rows.label_width > 24 ? rows.label_width : 24},
                              {"pass", false, 5},
                              {"count", true, 5},
                              {"time", true, 7},
                              {"GFLOP/s", true, 8},
                              {"workspace", true, 9},
                              {"source", false, 9},
                              {"algorithm", false, 0}},
                  .column_count = 8},
        .report = options->report ? ct_report_create(options->report, &rows) : NULL,
    };
    int status = CT_EXIT_USAGE;
    if (self.report || !options->report) {
        const ct_row_visitor visitor = {&self, self.report != NULL, begin, visit};
        status = ct_supervise(invocation, &rows, &visitor);
        status = finish(&self, status, ct_wall_seconds() - started);
    }
    ct_report_destroy(self.report);
    ct_rows_destroy(&rows);
    return status;
}
