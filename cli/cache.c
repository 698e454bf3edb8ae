/* `convtune cache`: lists, exports, imports, prunes and clears the cache. */
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/spelling.h"
#include "cli/table.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef enum action { LIST, EXPORT, IMPORT, PRUNE, CLEAR, ACTIONS } action;

static const struct {
    const char *name, *done, *skipped;
} actions[ACTIONS] = {
    [LIST] = {"list", "", ""},
    [EXPORT] = {"export", "exported", "skipped"},
    [IMPORT] = {"import", "imported", "already there"},
    [PRUNE] = {"prune", "removed", "kept"},
    [CLEAR] = {"clear", "removed", "kept"},
};

/* Entries are copied, to be sorted. */
typedef struct listing {
    convtune_cache_entry *entries;
    size_t count;
} listing;

static void collect(void *user, const convtune_cache_entry *entry)
{
    listing *list = user;
    list->entries = ct_resize(list->entries, list->count + 1, sizeof *entry);
    convtune_cache_entry *copy = &list->entries[list->count++];
    *copy = *entry;
    copy->fingerprint = ct_new_string("%s", entry->fingerprint);
    copy->problem = ct_new_string("%s", entry->problem);
    copy->algorithm = entry->algorithm ? ct_new_string("%s", entry->algorithm) : NULL;
}

static int by_device_then_problem(const void *left, const void *right)
{
    const convtune_cache_entry *a = left, *b = right;
    const int order = strcmp(a->fingerprint, b->fingerprint);
    return order ? order : strverscmp(a->problem, b->problem);
}

static void print_entry_as_json(const convtune_cache_entry *entry)
{
    ct_json_begin();
    ct_json_string("fingerprint", entry->fingerprint);
    ct_json_string("problem", entry->problem);
    ct_json_string("algorithm", entry->algorithm);
    ct_json_seconds("seconds", entry->algorithm ? entry->seconds : -1);
    ct_json_bytes("workspace", entry->algorithm ? entry->workspace_bytes : -1);
    ct_json_int("timed", entry->timed);
    ct_json_int("failed", entry->failed);
    ct_json_int("written", entry->written);
    ct_json_bool("read_only", entry->read_only);
    ct_json_end();
}

static void add_entry(ct_table *table, const convtune_cache_entry *entry)
{
    char date[32] = "-";
    struct tm parts;
    if (localtime_r(&(time_t){entry->written}, &parts))
        strftime(date, sizeof date, "%Y-%m-%d %H:%M", &parts);
    ct_table_cell(table, "%s", entry->problem);
    ct_table_cell(table, "%s", entry->algorithm ? entry->algorithm : "-");
    ct_table_cell(table, "%s", ct_show_seconds(entry->algorithm ? entry->seconds : -1).text);
    ct_table_cell(table, "%s", ct_show_size(entry->algorithm ? entry->workspace_bytes : -1).text);
    ct_table_cell(table, "%" PRId64, entry->timed);
    ct_table_cell(table, "%" PRId64, entry->failed);
    ct_table_cell(table, "%s%s", date, entry->read_only ? " (base)" : "");
}

static void print_tables(const listing *list, const char *folder)
{
    for (size_t i = 0; i < list->count;) {
        const char *fingerprint = list->entries[i].fingerprint;
        ct_table table = {.columns = {{"problem", false, 0},
                                      {"fastest", false, 0},
                                      {"time", true, 0},
                                      {"workspace", true, 0},
                                      {"timed", true, 0},
                                      {"failed", true, 0},
                                      {"written", false, 0}},
                          .column_count = 7,
                          .indent = 2};
        printf("%s\n", fingerprint);
        while (i < list->count && strcmp(list->entries[i].fingerprint, fingerprint) == 0)
            add_entry(&table, &list->entries[i++]);
        ct_table_flush(&table);
        putchar('\n');
    }
    printf("%s; the cache is %s\n", ct_show_count((int64_t)list->count, "problem").text,
           folder ? folder : "nowhere: set $CONVTUNE_CACHE_DIR");
}

static int list_cache(convtune_context *context, bool json)
{
    listing list = {0};
    const int status = ct_exit_after(convtune_cache_list(context, collect, &list));
    if (list.count)
        qsort(list.entries, list.count, sizeof *list.entries, by_device_then_problem);
    if (!json && status == CT_EXIT_DONE)
        print_tables(&list, convtune_context_describe(context)->cache_dir);
    for (size_t i = 0; i < list.count; i++) {
        if (json)
            print_entry_as_json(&list.entries[i]);
        free((void *)list.entries[i].fingerprint);
        free((void *)list.entries[i].problem);
        free((void *)list.entries[i].algorithm);
    }
    free(list.entries);
    return status;
}

static void print_counts(action what, const char *path, const convtune_cache_counts *counts,
                         bool json, bool output_taken)
{
    if (json) {
        ct_json_begin();
        ct_json_string("action", actions[what].name);
        ct_json_string("file", path);
        ct_json_int("done", counts->done);
        ct_json_int("skipped", counts->skipped);
        ct_json_int("damaged", counts->damaged);
        ct_json_int("newer", counts->newer);
        ct_json_end();
        return;
    }
    FILE *stream = output_taken ? stderr : stdout;
    fprintf(stream, "%s%s%s %s", path ? path : "", path ? ": " : "", actions[what].done,
            ct_show_count(counts->done, "record").text);
    if (counts->skipped)
        fprintf(stream, ", %" PRId64 " %s", counts->skipped, actions[what].skipped);
    if (counts->damaged)
        fprintf(stream, ", %" PRId64 " damaged", counts->damaged);
    if (counts->newer)
        fprintf(stream, ", %" PRId64 " in a later release's format left alone", counts->newer);
    fputc('\n', stream);
}

static bool copy_stream(FILE *from, FILE *to)
{
    char block[8192];
    for (size_t length = 0; (length = fread(block, 1, sizeof block, from)) > 0;)
        if (fwrite(block, 1, length, to) != length)
            return false;
    return !ferror(from) && fflush(to) == 0;
}

static int transfer_file(convtune_context *context, action what, const char *path,
                         convtune_cache_counts *counts)
{
    return ct_exit_after(what == EXPORT ? convtune_cache_export(context, path, counts)
                                        : convtune_cache_import(context, path, counts));
}

/* The library wants a path, and opening /dev/stdout anew would truncate what it appends to. */
static int transfer_stream(convtune_context *context, action what, convtune_cache_counts *counts)
{
    FILE *spool = tmpfile();
    int status = CT_EXIT_FAILED;
    if (spool && (what == EXPORT || copy_stream(stdin, spool))) {
        char path[32];
        snprintf(path, sizeof path, "/dev/fd/%d", fileno(spool));
        status = transfer_file(context, what, path, counts);
        if (status == CT_EXIT_DONE && what == EXPORT && !copy_stream(spool, stdout))
            status = CT_EXIT_FAILED;
    } else {
        ct_say("cannot pass the records through a temporary file: %s", strerror(errno));
    }
    if (spool)
        fclose(spool);
    return status;
}

static int transfer(convtune_context *context, action what, const char *path, bool json)
{
    convtune_cache_counts counts = {.size = sizeof counts};
    const bool piped = strcmp(path, "-") == 0;
    const int status = piped ? transfer_stream(context, what, &counts)
                             : transfer_file(context, what, path, &counts);
    if (status == CT_EXIT_DONE)
        print_counts(what, piped ? NULL : path, &counts, json, piped && what == EXPORT);
    return status;
}

static int remove_records(convtune_context *context, action what, const ct_options *options)
{
    convtune_cache_counts counts = {.size = sizeof counts};
    convtune_cache_counts forgotten = counts;
    convtune_status status =
        options->failures ? convtune_cache_forget_failures(context, &forgotten) : CONVTUNE_OK;
    if (status == CONVTUNE_OK)
        status = what == PRUNE ? convtune_cache_prune(context, options->older_than, &counts)
                               : convtune_cache_clear(context, &counts);
    counts.done += forgotten.done;
    counts.damaged += forgotten.damaged;
    if (status == CONVTUNE_OK)
        print_counts(what, NULL, &counts, options->json, false);
    return ct_exit_after(status);
}

/* ACTIONS if there is none, which is said. */
static action find_action(const char *name)
{
    ct_spelling spelling = {.typed = name};
    for (action what = 0; what < ACTIONS; what++) {
        if (strcmp(name, actions[what].name) == 0)
            return what;
        ct_spelling_offer(&spelling, actions[what].name);
    }
    if (spelling.best)
        ct_say("unknown action 'cache %s'; did you mean 'cache %s'?", name, spelling.best);
    else
        ct_say("cache needs one of list, export FILE, import FILE..., prune or clear");
    return ACTIONS;
}

static bool operands_suit(action what, char **files, int count, const ct_options *options)
{
    const char *complaint = NULL;
    if (what == EXPORT && count != 1)
        complaint = "needs exactly one FILE";
    else if (what == EXPORT && options->json && strcmp(files[0], "-") == 0)
        complaint = "cannot write both records and JSON to standard output";
    else if (what == IMPORT && count == 0)
        complaint = "needs a FILE";
    else if (what != EXPORT && what != IMPORT && count > 0)
        complaint = "takes no FILE; name a cache with --cache DIR";
    else if (what != PRUNE && !isinf(options->older_than))
        complaint = "takes no --older-than; 'cache prune' does";
    else if (what != PRUNE && options->failures)
        complaint = "takes no --failures; 'cache prune' does";
    if (complaint) {
        ct_say("cache %s %s", actions[what].name, complaint);
        return false;
    }
    for (int i = 0; what == IMPORT && i < count; i++) {
        if (strcmp(files[i], "-") != 0 && access(files[i], R_OK) != 0) {
            ct_say_plainly("%s: %s", files[i], strerror(errno));
            return false;
        }
    }
    return true;
}

int ct_command_cache(const ct_invocation *invocation)
{
    const action what = find_action(invocation->operand_count ? invocation->operands[0] : "");
    char **files = invocation->operands + 1;
    const int file_count = invocation->operand_count - 1;
    if (what == ACTIONS || !operands_suit(what, files, file_count, &invocation->options))
        return CT_EXIT_USAGE;

    /* Any context reaches every device's records, and this one disturbs no GPU. */
    convtune_context_options options = invocation->options.context;
    options.device = "cpu";
    options.use_openblas = false;
    convtune_context *context = NULL;
    int status = ct_exit_after(convtune_context_create(&options, &context));
    if (status != CT_EXIT_DONE)
        return status;
    if (what == LIST)
        status = list_cache(context, invocation->options.json);
    else if (file_count == 0)
        status = remove_records(context, what, &invocation->options);
    for (int i = 0; i < file_count && status == CT_EXIT_DONE; i++)
        status = transfer(context, what, files[i], invocation->options.json);
    convtune_context_destroy(context);
    return status;
}
