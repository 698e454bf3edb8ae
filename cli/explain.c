/* `convtune explain`: every candidate's time and workspace, or why it was ruled out. */
#include "cli/json.h"
#include "cli/progress.h"
#include "cli/table.h"
#include "cli/worker/supervisor.h"

typedef struct explaining {
    bool json;
} explaining;

static void begin(void *user, const convtune_context_info *context)
{
    const explaining *self = user;
    if (!self->json)
        printf("%s: %s\n", context->device, context->description);
}

static bool print_json(const ct_row *row, const ct_answer *answer, const ct_judged *candidate)
{
    ct_json_begin();
    ct_json_string("problem", row->info->line);
    ct_json_string("pass", row->info->pass_name);
    ct_json_string("device", answer->opened.device);
    ct_json_string("algorithm", candidate->algorithm);
    ct_json_string("fate", candidate->fate_name);
    ct_json_string("source", answer->chosen.source_name);
    const bool chosen = candidate->fate == CONVTUNE_CHOSEN;
    const char *reason = chosen && !*candidate->reason ? answer->chosen.reason : candidate->reason;
    ct_json_string("reason", *reason ? reason : NULL);
    ct_json_seconds("seconds", candidate->seconds);
    ct_json_seconds("estimated_seconds", candidate->estimated_seconds);
    ct_json_bytes("workspace", candidate->workspace_bytes);
    return ct_json_end();
}

static void add_candidate(ct_table *table, const ct_row *row, const ct_judged *candidate,
                          double chosen_seconds)
{
    ct_table_cell(table, "%s", candidate->algorithm);
    ct_table_cell(table, "%s", ct_show_seconds(candidate->seconds).text);
    if (candidate->seconds >= 0 && chosen_seconds > 0)
        ct_table_cell(table, "%.2fx", candidate->seconds / chosen_seconds);
    else
        ct_table_cell(table, "-");
    ct_table_cell(table, "%s", ct_show_gflops(row->info->flops, candidate->seconds).text);
    ct_table_cell(table, "%s", ct_show_seconds(candidate->estimated_seconds).text);
    ct_table_cell(table, "%s", ct_show_size(candidate->workspace_bytes).text);
    ct_table_cell(table, "%s%s%s", candidate->fate_name, *candidate->reason ? ": " : "",
                  candidate->reason);
}

static bool print_table(const ct_row *row, const ct_answer *answer)
{
    const ct_chosen *chosen = &answer->chosen;
    ct_table table = {.columns = {{"candidate", false, 0},
                                  {"time", true, 7},
                                  {"vs chosen", true, 0},
                                  {"GFLOP/s", true, 0},
                                  {"estimate", true, 0},
                                  {"workspace", true, 0},
                                  {"fate", false, 0}},
                      .column_count = 7,
                      .indent = 2};
    ct_progress_hide();
    printf("\n%s\n  %s (%s%s%s)\n\n", row->info->line, chosen->algorithm, chosen->source_name,
           *chosen->reason ? ": " : "", chosen->reason);
    for (int64_t i = 0; i < answer->candidate_count; i++)
        add_candidate(&table, row, &answer->candidates[i], chosen->seconds);
    return ct_table_flush(&table);
}

static bool visit(void *user, const ct_row *row, const ct_answer *answer)
{
    const explaining *self = user;
    if (!self->json)
        return print_table(row, answer);
    for (int64_t i = 0; i < answer->candidate_count; i++)
        if (!print_json(row, answer, &answer->candidates[i]))
            return false;
    return true;
}

int ct_command_explain(const ct_invocation *invocation)
{
    ct_rows rows;
    if (!ct_rows_load(&rows, invocation))
        return CT_EXIT_USAGE;
    explaining self = {invocation->options.json};
    const int status =
        ct_supervise(invocation, &rows, &(ct_row_visitor){&self, true, begin, visit});
    ct_rows_destroy(&rows);
    return status;
}
