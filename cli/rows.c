/* The rows that one command works on: the workloads' lines and passes, or a shard of them. */
#include "cli/rows.h"

#include "cli/output.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A total order of distinct problems, so that shards do not depend on the order of the input. */
static int heaviest_first(const void *left, const void *right)
{
    const convtune_problem_info *a = (*(ct_row *const *)left)->info;
    const convtune_problem_info *b = (*(ct_row *const *)right)->info;
    if (a->flops != b->flops)
        return a->flops > b->flops ? -1 : 1;
    return strcmp(a->line, b->line);
}

/* Deals the distinct problems like cards, there and back, which evens out their work too. */
static void keep_shard(ct_rows *rows, int64_t index, int64_t count)
{
    ct_row **sorted = ct_resize(NULL, rows->length, sizeof(ct_row *));
    for (int64_t i = 0; i < rows->length; i++)
        sorted[i] = &rows->at[i];
    qsort(sorted, rows->length, sizeof(ct_row *), heaviest_first);
    for (int64_t i = 0, dealt = 0; i < rows->length; i++) {
        dealt += i > 0 && heaviest_first(&sorted[i - 1], &sorted[i]) != 0;
        const int64_t seat = dealt % count;
        if ((dealt / count % 2 ? count - 1 - seat : seat) != index)
            sorted[i]->problem = NULL;
    }
    free(sorted);

    int64_t kept = 0;
    for (int64_t i = 0; i < rows->length; i++)
        if (rows->at[i].problem)
            rows->at[kept++] = rows->at[i];
    rows->length = kept;
}

/* `key` is as in " pass=". */
static size_t find_word(char *line, const char *key, char **word)
{
    *word = strstr(line, key);
    return *word ? 1 + strcspn(*word + 1, " ") : 0;
}

static void remove_word(ct_rows *rows, const char *key)
{
    for (int64_t i = 0; i < rows->length; i++) {
        char *word = NULL;
        const size_t length = find_word(rows->at[i].label, key, &word);
        if (word)
            memmove(word, word + length, strlen(word + length) + 1);
    }
}

static void factor_out(ct_rows *rows, const char *key)
{
    char *first = NULL, *word = NULL;
    const size_t length = rows->length ? find_word(rows->at[0].label, key, &first) : 0;
    if (!first)
        return;
    for (int64_t i = 1; i < rows->length; i++)
        if (find_word(rows->at[i].label, key, &word) != length || memcmp(word, first, length) != 0)
            return;
    const size_t used = strlen(rows->shared);
    snprintf(rows->shared + used, sizeof rows->shared - used, "%.*s", (int)length, first);
    remove_word(rows, key);
}

static void make_labels(ct_rows *rows)
{
    for (int64_t i = 0; i < rows->length; i++)
        rows->at[i].label = ct_new_string("%s", rows->at[i].info->line);
    remove_word(rows, " pass=");
    factor_out(rows, " dtype=");
    factor_out(rows, " layout=");
    factor_out(rows, " math=");
    for (int64_t i = 0; i < rows->length; i++)
        if ((int)strlen(rows->at[i].label) > rows->label_width)
            rows->label_width = (int)strlen(rows->at[i].label);
}

bool ct_rows_load(ct_rows *rows, const ct_invocation *invocation)
{
    const ct_options *options = &invocation->options;
    *rows = (ct_rows){.workload = ct_options_load_workload(options, invocation->operand_count,
                                                           invocation->operands)};
    if (!rows->workload)
        return false;
    rows->length = convtune_workload_length(rows->workload);
    rows->at = ct_resize(NULL, rows->length, sizeof(ct_row));
    for (int64_t i = 0; i < rows->length; i++) {
        const convtune_workload_row *row = convtune_workload_at(rows->workload, i);
        rows->at[i] = (ct_row){.problem = row->problem,
                               .info = convtune_problem_describe(row->problem),
                               .count = row->count,
                               .source = row->source,
                               .line_number = row->line_number};
    }
    if (rows->length == 0)
        ct_say("the workload has no problem lines");
    if (options->shard_count > 1)
        keep_shard(rows, options->shard_index, options->shard_count);
    make_labels(rows);
    return true;
}

void ct_rows_destroy(ct_rows *rows)
{
    for (int64_t i = 0; i < rows->length; i++)
        free(rows->at[i].label);
    free(rows->at);
    convtune_workload_destroy(rows->workload);
}

void ct_rows_print_heading(const ct_rows *rows, const convtune_context_info *context)
{
    printf("%s: %s%s%s\n\n", context->device, context->description, *rows->shared ? ";" : "",
           rows->shared);
    ct_flush_output();
}

void ct_row_complain(const ct_row *row, const char *message)
{
    ct_say("%s:%" PRId64 ": %s: %s", row->source, row->line_number, row->info->line, message);
}
