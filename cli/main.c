/* The `convtune` command: finds the subcommand, reads its options and prints help. */
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/spelling.h"
#include "cli/table.h"
#include "cli/worker/worker.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct command {
    const char *name, *operands, *summary, *details;
    unsigned groups;
    int (*run)(const ct_invocation *invocation);
} command;

enum { MEASURING = CT_OPTIONS_COMMON | CT_OPTIONS_SHARD | CT_OPTIONS_WORKER };

static const command commands[] = {
    {"tune", "WORKLOAD...", "choose an algorithm for each problem and pass, and fill the cache",
     "Verifies and times the candidates for each problem and pass, and keeps the\n"
     "timings in the cache. A candidate that crashes or hangs is recorded, and tuning\n"
     "goes on. Ctrl-C keeps what has been tuned.\n\n"
     "  convtune tune resnet50 --workspace 64M --report resnet50.html\n"
     "  convtune tune job.txt --batch 1,8,32 --shard 0/4 --require-measured",
     MEASURING | CT_OPTIONS_TUNE, ct_command_tune},
    {"check", "WORKLOAD...", "run every applicable algorithm against the f64 reference",
     "Runs every applicable algorithm and variant on even and uneven data.\n"
     "Exits 1 if a result is wrong, or if nothing was checked.\n\n"
     "  convtune check tutorial --dtype bf16 --only 'cpu.*'",
     (CT_OPTIONS_COMMON & ~CT_OPTIONS_CHOICE) | CT_OPTIONS_SHARD | CT_OPTIONS_CHECK,
     ct_command_check},
    {"explain", "WORKLOAD...", "show each candidate's time and workspace, or why it is ruled out",
     "Plans as tune does, measuring what the cache lacks, and shows the fate of every\n"
     "candidate.\n\n"
     "  convtune explain 'conv n=8 c=64 in=56x56 k=64 filter=3 pad=1 pass=fwd'",
     MEASURING, ct_command_explain},
    {"doctor", "", "show devices, driver, libraries and cache, and why any is missing",
     "Shows devices, driver, libraries and cache, with the cause and the remedy of\n"
     "whatever is missing. Exits 1 only if a device named with --device is unusable.",
     CT_OPTIONS_DEVICE | CT_OPTIONS_CACHE | CT_OPTIONS_JSON, ct_command_doctor},
    {"cache", "ACTION", "list, export, import, prune or clear the cache",
     "ACTION covers every device's records, and is one of\n"
     "  list            show each problem's fastest algorithm\n"
     "  export FILE     write all records to one file, or to - for standard output\n"
     "  import FILE...  merge such files into the cache\n"
     "  prune           remove damaged records and stray files, and limit the size\n"
     "  clear           remove all records",
     CT_OPTIONS_CACHE | CT_OPTIONS_JSON | CT_OPTIONS_PRUNE, ct_command_cache},
    {"import", "FILE...", "print the problem lines found in another tool's log",
     "Finds the convolutions in XLA's errors and HLO dumps, PyTorch's cuDNN errors,\n"
     "oneDNN's verbose log, and benchdnn and MIOpenDriver lines, amid other text.\n"
     "FILE may be - for standard input. What it cannot represent it names on standard\n"
     "error. Exits 2 if it found nothing usable.\n\n"
     "  convtune import error.log | convtune tune -",
     CT_OPTIONS_JSON, ct_command_import},
    {"workloads", "[WORKLOAD...]", "list the built-in workloads, or print a workload's rows",
     "Lists the built-in workloads. Given workloads, validates them and prints their\n"
     "rows as canonical lines.",
     CT_OPTIONS_PROBLEMS | CT_OPTIONS_SHARD | CT_OPTIONS_JSON, ct_command_workloads},
};

static void print_overview(void)
{
    puts("Usage: convtune COMMAND [OPTION...]\n\n"
         "Finds the fastest correct algorithm for convolutions and GEMMs.\n\nCommands:");
    ct_table table = {.column_count = 2, .indent = 2};
    for (int i = 0; i < CT_LENGTH(commands); i++) {
        ct_table_cell(&table, "%s", commands[i].name);
        ct_table_cell(&table, "%s", commands[i].summary);
    }
    ct_table_flush(&table);
    putchar('\n');
    ct_options_print_workload_help();
    puts("\nTry 'convtune tune resnet50', 'convtune COMMAND --help' or 'convtune --version'.\n"
         "Exit status: 0 done, 1 failed, 2 bad usage or input, 130 interrupted.");
}

static void print_help(const command *chosen)
{
    printf("Usage: convtune %s %s%s[OPTION...]\n\n%s\n\n", chosen->name, chosen->operands,
           *chosen->operands ? " " : "", chosen->details);
    if (chosen->groups & CT_OPTIONS_PROBLEMS) {
        ct_options_print_workload_help();
        putchar('\n');
    }
    puts("Options:");
    ct_options_print_help(chosen->groups);
}

static const command *find_command(const char *name)
{
    ct_spelling spelling = {.typed = name};
    for (int i = 0; i < CT_LENGTH(commands); i++) {
        if (strcmp(name, commands[i].name) == 0)
            return &commands[i];
        ct_spelling_offer(&spelling, commands[i].name);
    }
    ct_spelling_offer(&spelling, "--help");
    ct_spelling_offer(&spelling, "--version");
    const char *kind = *name == '-' ? "option" : "command";
    if (spelling.best)
        ct_say("unknown %s '%s'; did you mean '%s'?", kind, name, spelling.best);
    else
        ct_say("unknown %s '%s'; see 'convtune --help'", kind, name);
    return NULL;
}

static bool is_any(const char *word, const char *first, const char *second, const char *third)
{
    return strcmp(word, first) == 0 || strcmp(word, second) == 0 || strcmp(word, third) == 0;
}

static int help_with(const char *name)
{
    const command *chosen = name ? find_command(name) : NULL;
    if (chosen)
        print_help(chosen);
    else if (!name)
        print_overview();
    return chosen || !name ? CT_EXIT_DONE : CT_EXIT_USAGE;
}

/* `words` is room for a copy of argv. Options may come before the command's name, so a first
 * reading with all of them finds that name. */
static int dispatch(int argc, char **argv, char **words)
{
    ct_invocation invocation = {.arguments = argv};
    int count = argc;
    memcpy(words, argv, (argc + 1) * sizeof(char *));
    if (!ct_options_parse(&invocation.options, ~0U, &count, words))
        return CT_EXIT_USAGE;
    if (count == 1 && !invocation.options.help) {
        ct_say("no command given; try 'convtune tune resnet50' or 'convtune --help'");
        return CT_EXIT_USAGE;
    }
    if (count == 1 || strcmp(words[1], "help") == 0)
        return help_with(count > 2 ? words[2] : NULL);
    if (is_any(words[1], "--version", "-V", "version")) {
        printf("convtune %s\n", convtune_version());
        return CT_EXIT_DONE;
    }
    if (invocation.options.help)
        return help_with(words[1]);
    const command *chosen = find_command(words[1]);
    if (!chosen)
        return CT_EXIT_USAGE;

    char title[32];
    snprintf(title, sizeof title, "convtune %s", chosen->name);
    count = argc;
    memcpy(words, argv, (argc + 1) * sizeof(char *));
    if (!ct_options_parse(&invocation.options, chosen->groups, &count, words) ||
        !ct_options_refuse_others(title, chosen->groups, &count, words))
        return CT_EXIT_USAGE;
    invocation.operands = words + 2;
    invocation.operand_count = count - 2;
    return chosen->run(&invocation);
}

/* Were a standard descriptor closed, the next file opened would get what is meant for it. */
static void plug_closed_descriptors(void)
{
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 &&
            open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0)
            return;
}

int main(int argc, char **argv)
{
    plug_closed_descriptors();
    ct_interrupt_install();
    if (argc > 1 && strcmp(argv[1], CT_WORKER_FLAG) == 0)
        return ct_worker_main(argc - 1, argv + 1);
    char **words = ct_resize(NULL, argc + 1, sizeof(char *));
    const int status = dispatch(argc, argv, words);
    free(words);
    return ct_flush_output() || status != CT_EXIT_DONE ? status : CT_EXIT_FAILED;
}
