/* `convtune workloads`: the built-in workloads, or the rows of any as canonical lines. */
#include "cli/json.h"
#include "cli/rows.h"
#include "cli/table.h"

#include <inttypes.h>
#include <stdio.h>

static void print_builtin(ct_table *table, const char *name, const ct_rows *rows, bool json)
{
    double flops = 0;
    for (int64_t i = 0; i < rows->length; i++)
        flops += (double)rows->at[i].count * rows->at[i].info->flops;
    if (json) {
        ct_json_begin();
        ct_json_string("name", name);
        ct_json_int("rows", rows->length);
        ct_json_real("flops", flops);
        ct_json_end();
    } else {
        ct_table_cell(table, "%s", name);
        ct_table_cell(table, "%" PRId64, rows->length);
        ct_table_cell(table, "%.1f", flops * 1e-9);
    }
}

static int list_builtins(const ct_invocation *invocation)
{
    ct_table table = {.columns = {{"workload", false, 0}, {"rows", true, 0}, {"GFLOP", true, 0}},
                      .column_count = 3};
    int status = CT_EXIT_DONE;
    for (int64_t i = 0; convtune_builtin_workload(i); i++) {
        char *name = (char *)convtune_builtin_workload(i);
        ct_invocation one = *invocation;
        one.operands = &name;
        one.operand_count = 1;
        ct_rows rows;
        if (!ct_rows_load(&rows, &one)) {
            status = CT_EXIT_USAGE;
            break;
        }
        print_builtin(&table, name, &rows, invocation->options.json);
        ct_rows_destroy(&rows);
    }
    ct_table_flush(&table);
    return status;
}

static void print_row(const ct_row *row, bool json)
{
    if (json) {
        ct_json_begin();
        ct_json_string("problem", row->info->line);
        ct_json_string("pass", row->info->pass_name);
        ct_json_int("count", row->count);
        ct_json_real("flops", row->info->flops);
        ct_json_end();
    } else if (row->count != 1) {
        printf("%s count=%" PRId64 "\n", row->info->line, row->count);
    } else {
        puts(row->info->line);
    }
}

int ct_command_workloads(const ct_invocation *invocation)
{
    if (invocation->operand_count == 0)
        return list_builtins(invocation);
    ct_rows rows;
    if (!ct_rows_load(&rows, invocation))
        return CT_EXIT_USAGE;
    for (int64_t i = 0; i < rows.length; i++)
        print_row(&rows.at[i], invocation->options.json);
    ct_rows_destroy(&rows);
    return CT_EXIT_DONE;
}
