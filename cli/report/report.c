/* `tune --report`: gathers each row's timings and looks after the file. */
#include "cli/report/page.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* What stands in the way of writing `path`, or NULL. */
static const char *obstacle_to(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0) {
        const int probe = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (probe < 0)
            return errno == EEXIST ? NULL : strerror(errno);
        close(probe);
        unlink(path);
        return NULL;
    }
    if (S_ISDIR(status.st_mode))
        return strerror(EISDIR);
    /* `--report a.txt b.txt`, with the page's name forgotten, must not cost a workload. */
    const char *suffix = strrchr(path, '.');
    if (S_ISREG(status.st_mode) && status.st_size > 0 &&
        (!suffix || strncasecmp(suffix, ".htm", 4) != 0))
        return "it exists and is not named .html, so it is left alone";
    return access(path, W_OK) == 0 ? NULL : strerror(errno);
}

ct_report *ct_report_create(const char *path, const ct_rows *rows)
{
    const char *obstacle = obstacle_to(path);
    if (obstacle) {
        ct_say("--report %s: %s", path, obstacle);
        return NULL;
    }
    ct_report *report = ct_resize(NULL, 1, sizeof *report);
    *report = (ct_report){.path = path,
                          .rows = rows,
                          .entries = ct_resize(NULL, rows->length, sizeof(ct_report_row))};
    return report;
}

void ct_report_set_device(ct_report *report, const convtune_context_info *context)
{
    snprintf(report->device, sizeof report->device, "%s: %s", context->device,
             context->description);
    CT_COPY_TEXT(report->known_good, context->known_good);
}

static bool has_usable_time(const ct_judged *candidate)
{
    return candidate->seconds >= 0 && candidate->workspace_bytes >= 0 &&
           (candidate->fate == CONVTUNE_CHOSEN || candidate->fate == CONVTUNE_SLOWER ||
            candidate->fate == CONVTUNE_OVER_BUDGET);
}

/* Of the candidates faster than `best` (any, if it is NULL), the one that needs least workspace. */
static const ct_judged *next_step(const ct_answer *answer, const ct_judged *best)
{
    const ct_judged *next = NULL;
    for (int64_t i = 0; i < answer->candidate_count; i++) {
        const ct_judged *candidate = &answer->candidates[i];
        if (has_usable_time(candidate) && (!best || candidate->seconds < best->seconds) &&
            (!next || candidate->workspace_bytes < next->workspace_bytes))
            next = candidate;
    }
    return next;
}

static void add_savings(ct_report *report, const ct_answer *answer, double count)
{
    const ct_judged *best = next_step(answer, NULL);
    if (!best || best->workspace_bytes > 0)
        return;
    report->budget_rows++;
    report->seconds_without_workspace += count * best->seconds;
    for (const ct_judged *next = NULL; (next = next_step(answer, best)); best = next) {
        const ct_saving saving = {next->workspace_bytes, count * (best->seconds - next->seconds)};
        if (saving.workspace_bytes == 0) {
            report->seconds_without_workspace -= saving.seconds;
            continue;
        }
        report->savings = ct_resize(report->savings, report->saving_count + 1, sizeof saving);
        report->savings[report->saving_count++] = saving;
    }
}

void ct_report_add(ct_report *report, const ct_row *row, const ct_answer *answer)
{
    const double count = (double)row->count;
    ct_report_row *entry = &report->entries[report->entry_count++];
    *entry = (ct_report_row){.row = row, .chosen = answer->chosen};
    if (answer->chosen.seconds > 0)
        entry->seconds = count * answer->chosen.seconds;
    for (int64_t i = 0; i < answer->candidate_count; i++)
        if (has_usable_time(&answer->candidates[i]) &&
            strcmp(answer->candidates[i].algorithm, report->known_good) == 0)
            entry->known_good_seconds = count * answer->candidates[i].seconds;
    add_savings(report, answer, count);
}

bool ct_report_write(ct_report *report)
{
    FILE *page = fopen(report->path, "w");
    bool good = page != NULL;
    if (page) {
        ct_write_page(page, report);
        good = !ferror(page);
        good &= fclose(page) == 0;
    }
    if (!good)
        ct_say("cannot write the report %s: %s", report->path, strerror(errno));
    return good;
}

void ct_report_destroy(ct_report *report)
{
    if (!report)
        return;
    free(report->entries);
    free(report->savings);
    free(report);
}
