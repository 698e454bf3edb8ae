/* Plans rows in worker processes, and outlives the candidates that crash or hang in them. */
#include "cli/worker/supervisor.h"

#include "cli/interrupt.h"
#include "cli/output.h"
#include "cli/progress.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_CULPRITS = 32, /* for one row; then it is planned without measuring */
    MAX_MISHAPS = 2,   /* likewise, of workers lost through no candidate's fault */
    MAX_HANGS = 2,     /* of one candidate; each costs minutes, so later rows go without it */
};

/* A false verdict would bar a good candidate for ever, so the default is generous. */
static const double base_hang_seconds = 120, slowest_flops_per_second = 1e9;

/* For the run that is under way when --time-limit passes. */
static const double overtime_seconds = 3;

typedef struct culprit {
    const char *line;
    char algorithm[CT_LABEL_BYTES], reason[CT_SENTENCE_BYTES];
    bool hung, barred; /* `barred` holds for every row */
} culprit;

typedef struct supervisor {
    const ct_invocation *invocation;
    ct_link link;
    double deadline;
    culprit *culprits;
    int culprit_count, recorded_count;
    bool want_candidates;
} supervisor;

/* There may be no way to a worker: under a process limit, without /proc, or in an emulator. */
static ct_ending start_and_open(supervisor *self, const ct_worker_request *request)
{
    ct_link *link = &self->link;
    const char *obstacle = "the executable cannot be run again";
    if (ct_process_start(&link->process, self->invocation->arguments)) {
        const ct_ending ending = ct_link_ask(link, request);
        if (link->any_started || (ending != CT_CRASHED && ending != CT_KILLED))
            return ending;
    } else {
        obstacle = strerror(errno);
    }
    if (link->any_started) {
        snprintf(link->message, sizeof link->message, "could not start: %s", obstacle);
        return CT_KILLED;
    }
    ct_say("warning: no worker process (%s); measuring in this one, without experimental "
           "algorithms",
           obstacle);
    ct_link_go_local(link, &self->invocation->options);
    return ct_link_ask(link, request);
}

/* A later worker gets the first one's device by name, so that "auto" cannot change its mind. */
static int open_worker(supervisor *self)
{
    ct_link *link = &self->link;
    const char *device = link->answer.opened.device;
    ct_worker_request request = {.kind = CT_REQUEST_OPEN};
    CT_COPY_TEXT(request.device, *device ? device : self->invocation->options.context.device);
    const ct_ending ending = start_and_open(self, &request);
    if (ending == CT_INTERRUPTED)
        return CT_EXIT_INTERRUPTED;
    if (ending != CT_ANSWERED) {
        ct_say("cannot open device %s: the worker %s", request.device, link->message);
        return CT_EXIT_FAILED;
    }
    return ct_exit_after_opening(request.device, link->status, link->message);
}

/* Makes sure of a worker. Only a new one can record what ended the last. */
static int revive(supervisor *self)
{
    ct_link *link = &self->link;
    for (;;) {
        const int status = ct_link_is_up(link) ? CT_EXIT_DONE : open_worker(self);
        if (status != CT_EXIT_DONE || self->recorded_count == self->culprit_count)
            return status;
        const culprit *guilty = &self->culprits[self->recorded_count++];
        ct_worker_request request = {.kind = CT_REQUEST_RECORD_FAILURE};
        CT_COPY_TEXT(request.line, guilty->line);
        CT_COPY_TEXT(request.algorithm, guilty->algorithm);
        CT_COPY_TEXT(request.reason, guilty->reason);
        const ct_ending ending = ct_link_ask(link, &request);
        if (ending == CT_INTERRUPTED)
            return CT_EXIT_INTERRUPTED;
        if (ending != CT_ANSWERED || link->status != CONVTUNE_OK)
            ct_say("warning: the failure of %s is not recorded: %s", guilty->algorithm,
                   link->message);
    }
}

static bool applies_to(const culprit *guilty, const ct_row *row)
{
    return guilty->barred || strcmp(guilty->line, row->info->line) == 0;
}

static void blame(supervisor *self, const ct_row *row, const char *algorithm, bool hung)
{
    int hangs = hung;
    for (int i = 0; i < self->culprit_count; i++)
        hangs += self->culprits[i].hung && strcmp(self->culprits[i].algorithm, algorithm) == 0;
    self->culprits = ct_resize(self->culprits, self->culprit_count + 1, sizeof(culprit));
    culprit *guilty = &self->culprits[self->culprit_count++];
    *guilty = (culprit){.line = row->info->line, .hung = hung, .barred = hangs >= MAX_HANGS};
    CT_COPY_TEXT(guilty->algorithm, algorithm);
    CT_COPY_TEXT(guilty->reason, self->link.message);
    ct_say("warning: %s: %s %s; going on without it%s", guilty->line, algorithm, guilty->reason,
           guilty->barred ? " for all remaining rows" : "");
}

/* Culprits are excluded by name as well as recorded, since the cache may be read-only. */
static ct_ending ask_for_plan(supervisor *self, const ct_row *row, bool measure)
{
    const double left = self->deadline - ct_wall_seconds();
    ct_worker_request request = {.kind = CT_REQUEST_PLAN,
                                 .seconds_left = measure && left > 0 ? left : 0,
                                 .want_candidates = self->want_candidates};
    CT_COPY_TEXT(request.line, row->info->line);
    size_t used = 0;
    for (int i = 0; i < self->culprit_count; i++)
        if (applies_to(&self->culprits[i], row) &&
            used + CT_LABEL_BYTES + 2 < sizeof request.exclusions)
            used += sprintf(request.exclusions + used, ",!%s", self->culprits[i].algorithm);

    const double limit = self->invocation->options.hang_limit;
    self->link.hang_seconds =
        limit > 0 ? limit : base_hang_seconds + row->info->flops / slowest_flops_per_second;
    return ct_link_ask(&self->link, &request);
}

/* The library knows culprits only as excluded. */
static void restore_fates(supervisor *self, const ct_row *row)
{
    const ct_answer *answer = &self->link.answer;
    for (int i = 0; i < self->culprit_count; i++) {
        const culprit *guilty = &self->culprits[i];
        for (int64_t j = 0; applies_to(guilty, row) && j < answer->candidate_count; j++) {
            ct_judged *candidate = &answer->candidates[j];
            if (candidate->fate != CONVTUNE_EXCLUDED ||
                strcmp(candidate->algorithm, guilty->algorithm) != 0)
                continue;
            const bool here = strcmp(guilty->line, row->info->line) == 0;
            CT_COPY_TEXT(candidate->reason, here ? guilty->reason : "hung on other problems");
            if (here) {
                candidate->fate = CONVTUNE_FAILED;
                CT_COPY_TEXT(candidate->fate_name, "failed");
            }
        }
    }
}

/* Deals with a worker that was lost while planning. True if a candidate was to blame. */
static bool investigate(supervisor *self, const ct_row *row, ct_ending ending)
{
    ct_link *link = &self->link;
    const char *suspect = link->running;
    if (ending == CT_ANSWERED) {
        char *cause = ct_new_string("lost the device: %s", link->message);
        CT_COPY_TEXT(link->message, cause);
        free(cause);
        ct_process_end(&link->process, 5);
        suspect = link->last_tried;
    }
    /* The known-good algorithm is the last resort, so it is never barred. */
    if (*suspect && ending != CT_KILLED && ending != CT_OVERDUE &&
        strcmp(suspect, link->answer.opened.known_good) != 0) {
        blame(self, row, suspect, ending == CT_HUNG);
        return true;
    }
    ct_say("warning: %s: the worker%s%s %s", row->info->line, *suspect ? " running " : "", suspect,
           link->message);
    return false;
}

/* Unless the whole run must end, returns CT_EXIT_DONE and says whether the row has an answer. */
static int plan_row(supervisor *self, const ct_row *row, bool *planned)
{
    ct_link *link = &self->link;
    ct_chosen *chosen = &link->answer.chosen;
    for (int culprits = 0, mishaps = 0;;) {
        const int status = revive(self);
        if (status != CT_EXIT_DONE)
            return status;
        const bool measure = culprits < MAX_CULPRITS && mishaps < MAX_MISHAPS;
        const ct_ending ending = ask_for_plan(self, row, measure);
        if (ending == CT_INTERRUPTED)
            return CT_EXIT_INTERRUPTED;
        const bool lost = ending != CT_ANSWERED || link->status == CONVTUNE_DEVICE_LOST;
        if (lost && measure && !link->local.options) {
            *(investigate(self, row, ending) ? &culprits : &mishaps) += 1;
            continue;
        }
        *planned = !lost && link->status == CONVTUNE_OK;
        if (*planned && !measure && chosen->source != CONVTUNE_CACHED)
            snprintf(chosen->reason, sizeof chosen->reason,
                     "measuring was given up after %d workers were lost", culprits + mishaps);
        if (*planned) {
            restore_fates(self, row);
        } else if (!lost && link->status == CONVTUNE_INVALID) {
            ct_say("%s", link->message); /* an option or a variable, so every row would fail */
            return CT_EXIT_USAGE;
        } else {
            ct_row_complain(row, link->message);
        }
        return lost ? CT_EXIT_FAILED : CT_EXIT_DONE;
    }
}

static void announce(const ct_opened *opened, const ct_row_visitor *visitor)
{
    const convtune_context_info info = {.device = opened->device,
                                        .description = opened->description,
                                        .device_reason = *opened->reason ? opened->reason : NULL,
                                        .known_good = opened->known_good};
    ct_options_announce_device(&info);
    visitor->begin(visitor->user, &info);
}

static int plan_rows(supervisor *self, const ct_rows *rows, const ct_row_visitor *visitor)
{
    int result = CT_EXIT_DONE;
    for (int64_t i = 0; i < rows->length; i++) {
        bool planned = false;
        const int status =
            ct_interrupted() ? CT_EXIT_INTERRUPTED : plan_row(self, &rows->at[i], &planned);
        if (status != CT_EXIT_DONE)
            return status;
        if (!planned)
            result = CT_EXIT_FAILED;
        else if (!visitor->visit(visitor->user, &rows->at[i], &self->link.answer))
            return CT_EXIT_FAILED;
        self->link.rows_done++;
    }
    return result;
}

int ct_supervise(const ct_invocation *invocation, const ct_rows *rows,
                 const ct_row_visitor *visitor)
{
    const double deadline = ct_wall_seconds() + invocation->options.time_limit;
    supervisor self = {
        .invocation = invocation,
        .link = {.deadline = deadline + overtime_seconds, .row_count = rows->length},
        .deadline = deadline,
        .want_candidates = visitor->want_candidates,
    };
    ct_interrupt_defer();
    int status = open_worker(&self);
    if (status == CT_EXIT_DONE) {
        announce(&self.link.answer.opened, visitor);
        status = plan_rows(&self, rows, visitor);
    }
    ct_link_close(&self.link);
    free(self.culprits);
    if (status != CT_EXIT_INTERRUPTED)
        return status;
    ct_say("interrupted after %" PRId64 " of %s; the cache keeps what was measured",
           self.link.rows_done, ct_show_count(rows->length, "row").text);
    return ct_interrupt_status();
}
