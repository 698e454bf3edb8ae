/* `convtune doctor`: devices, driver, libraries and cache, and the cause of whatever is missing. */
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/table.h"

#include <string.h>

static void print_json(void *table, const convtune_finding *finding)
{
    (void)table;
    ct_json_begin();
    ct_json_string("topic", finding->topic);
    ct_json_string("health", finding->health_name);
    ct_json_string("summary", finding->summary);
    ct_json_string("remedy", finding->remedy);
    ct_json_end();
}

/* Each finding is flushed, so that a library that crashes or hangs can be told from the output. */
static void print_row(void *table, const convtune_finding *finding)
{
    ct_table_cell(table, "%s", finding->topic);
    ct_table_cell(table, "%s", finding->health_name);
    ct_table_cell(table, "%s", finding->summary);
    if (finding->remedy) {
        ct_table_cell(table, "%s", "");
        ct_table_cell(table, "%s", "");
        ct_table_cell(table, "-> %s", finding->remedy);
    }
    ct_table_flush(table);
}

int ct_command_doctor(const ct_invocation *invocation)
{
    const ct_options *options = &invocation->options;
    if (invocation->operand_count) {
        ct_say("doctor takes only options, and got '%s'", invocation->operands[0]);
        return CT_EXIT_USAGE;
    }
    ct_table table = {.columns = {{.width = 9}, {.width = 7}}, .column_count = 3};
    void (*print)(void *, const convtune_finding *) = options->json ? print_json : print_row;
    print(&table, &(convtune_finding){
                      .topic = "version", .health_name = "ok", .summary = convtune_version()});
    int status = ct_exit_after(convtune_diagnose(&options->context, print, &table));

    /* What is missing is a finding; only a device that was asked for makes it a failure. */
    if (status == CT_EXIT_DONE && strcmp(options->context.device, "auto") != 0) {
        convtune_context *context = NULL;
        const convtune_status opened = convtune_context_create(&options->context, &context);
        status = ct_exit_after_opening(options->context.device, opened, convtune_last_error());
        if (context)
            convtune_context_destroy(context);
    }
    return status;
}
