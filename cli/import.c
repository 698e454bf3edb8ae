/* `convtune import`: prints the problem lines found in other tools' logs, each once. */
#include "cli/import/import.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "io/encoding.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct counted {
    char *key;
    const char *file; /* where it first appears */
    int64_t line_number, count;
    int64_t mentions; /* of that count, those that were no further run */
} counted;

typedef struct findings {
    const char *file;
    void *problem_set, *instruction_set, *cause_set; /* search trees of `counted` */
    counted **problems;                              /* in order of appearance */
    int64_t problem_count, refusal_count;
} findings;

static int by_key(const void *left, const void *right)
{
    return strcmp(((const counted *)left)->key, ((const counted *)right)->key);
}

static void free_counted(void *item)
{
    free(((counted *)item)->key);
    free(item);
}

/* Counts one more of `key`, and takes that string over. */
static counted *tally(void **set, char *key)
{
    counted *added = ct_resize(NULL, 1, sizeof *added);
    *added = (counted){.key = key};
    counted **slot = tsearch(added, set, by_key);
    if (!slot) {
        ct_say("out of memory");
        exit(CT_EXIT_FAILED);
    }
    if (*slot != added)
        free_counted(added);
    (*slot)->count++;
    return *slot;
}

static void on_found(void *user, int64_t line_number, const char *problem, const char *name,
                     bool is_mention)
{
    findings *self = user;
    /* An error message repeats its instruction, which the model still runs once. */
    if (*name && tally(&self->instruction_set, ct_new_string("%s %s", name, problem))->count > 1)
        return;
    counted *seen = tally(&self->problem_set, ct_new_string("%s", problem));
    seen->mentions += is_mention;
    if (seen->count > 1)
        return;
    seen->file = self->file;
    seen->line_number = line_number;
    self->problems = ct_resize(self->problems, self->problem_count + 1, sizeof(counted *));
    self->problems[self->problem_count++] = seen;
}

static void on_refused(void *user, int64_t line_number, const char *cause)
{
    findings *self = user;
    self->refusal_count++;
    /* A job's log has the same trouble in every step. */
    enum { MOST_REPEATS = 5 };
    const int64_t repeats = tally(&self->cause_set, ct_new_string("%s", cause))->count;
    if (repeats <= MOST_REPEATS)
        ct_say_plainly("%s:%" PRId64 ": %s%s", self->file, line_number, cause,
                       repeats == MOST_REPEATS ? " (further cases of this are not named)" : "");
}

static bool import_file(findings *self, const char *path)
{
    self->file = strcmp(path, "-") == 0 ? "<stdin>" : path;
    char *text = NULL;
    size_t length = 0;
    const int failure = ct_read_text_file(path, SIZE_MAX, &text, &length);
    if (failure)
        ct_say_plainly("%s: %s", self->file, ct_text_failure(failure));
    else
        ct_import_text(text, length, &(ct_import_sink){self, on_found, on_refused});
    free(text);
    return !failure;
}

static void print_problem(const counted *problem, bool json)
{
    const int64_t runs = problem->count - problem->mentions, count = runs > 0 ? runs : 1;
    if (json) {
        ct_json_begin();
        ct_json_string("problem", problem->key);
        ct_json_int("count", count);
        ct_json_string("file", problem->file);
        ct_json_int("line", problem->line_number);
        ct_json_end();
    } else if (count > 1) {
        printf("%s count=%" PRId64 "\n", problem->key, count);
    } else {
        puts(problem->key);
    }
}

int ct_command_import(const ct_invocation *invocation)
{
    if (invocation->operand_count == 0) {
        ct_say("import needs a FILE, or - for standard input");
        return CT_EXIT_USAGE;
    }
    findings self = {0};
    bool readable = true;
    for (int i = 0; i < invocation->operand_count && readable; i++)
        readable = import_file(&self, invocation->operands[i]);
    for (int64_t i = 0; readable && i < self.problem_count; i++)
        print_problem(self.problems[i], invocation->options.json);
    if (readable && !self.problem_count && !self.refusal_count)
        ct_say("no convolution found: expected XLA errors, HLO text, PyTorch's cuDNN errors, "
               "oneDNN's verbose log, or benchdnn or MIOpenDriver lines");
    tdestroy(self.problem_set, free_counted);
    tdestroy(self.instruction_set, free_counted);
    tdestroy(self.cause_set, free_counted);
    free(self.problems);
    return readable && self.problem_count ? CT_EXIT_DONE : CT_EXIT_USAGE;
}
