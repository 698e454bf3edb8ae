/* The report's page: its frame, where the time goes, the gains and the table of all rows. It has no
 * script and loads nothing. */
#include "cli/report/page.h"

#include "cli/report/budget.h"
#include "cli/report/html.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { CHARTED_ROWS = 15 };

static const char style_sheet[] =
#include "report_css.inc"
    ;

typedef struct totals {
    double seconds, flops;
    double compared_seconds, known_good_seconds; /* of the rows that have both */
    int64_t timed, compared, workspace_bytes;
} totals;

static double gain_of(const ct_report_row *entry)
{
    return entry->seconds > 0 ? entry->known_good_seconds / entry->seconds : 0;
}

static totals add_up(const ct_report *report)
{
    totals sum = {0};
    for (int64_t i = 0; i < report->entry_count; i++) {
        const ct_report_row *entry = &report->entries[i];
        if (entry->chosen.workspace_bytes > sum.workspace_bytes)
            sum.workspace_bytes = entry->chosen.workspace_bytes;
        if (entry->seconds > 0) {
            sum.timed++;
            sum.seconds += entry->seconds;
            sum.flops += (double)entry->row->count * entry->row->info->flops;
        }
        if (gain_of(entry) > 0) {
            sum.compared++;
            sum.compared_seconds += entry->seconds;
            sum.known_good_seconds += entry->known_good_seconds;
        }
    }
    return sum;
}

static void write_title(FILE *page, const ct_rows *rows)
{
    fputs("convtune", page);
    for (int64_t i = 0, named = 0; i < rows->length && named < 5; i++) {
        if (i > 0 && strcmp(rows->at[i].source, rows->at[i - 1].source) == 0)
            continue;
        fputs(named++ ? ", " : ": ", page);
        ct_html_text(page, named < 5 ? rows->at[i].source : "...");
    }
}

static ct_shown show_gain(double gain)
{
    ct_shown shown = {"-"};
    if (gain > 0)
        snprintf(shown.text, sizeof shown.text, "%.2f&times;", gain);
    return shown;
}

static void write_header(FILE *page, const ct_report *report, const totals *sum)
{
    fputs("<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
          "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n"
          "<meta http-equiv=\"Content-Security-Policy\" "
          "content=\"default-src 'none';style-src 'unsafe-inline'\">\n<title>",
          page);
    write_title(page, report->rows);
    fprintf(page, "</title>\n<style>\n%s</style></head>\n<body><h1>", style_sheet);
    write_title(page, report->rows);
    fputs("</h1>\n<p>", page);
    ct_html_text(page, report->device);
    fputs(*report->rows->shared ? ";" : "", page);
    ct_html_text(page, report->rows->shared);
    fprintf(page, ". %" PRId64 " of %s timed, by convtune %s.</p>\n", sum->timed,
            ct_show_count(report->entry_count, "row").text, convtune_version());
    fprintf(page,
            "<div class=\"figures\"><div><b>%s</b>in all, weighted by count</div>"
            "<div><b>%s</b>GFLOP/s</div><div><b>%s</b>as fast as the known-good</div>"
            "<div><b>%s</b>largest workspace</div></div>\n",
            ct_show_seconds(sum->timed ? sum->seconds : -1).text,
            ct_show_gflops(sum->flops, sum->seconds).text,
            show_gain(sum->compared ? sum->known_good_seconds / sum->compared_seconds : 0).text,
            ct_show_size(sum->workspace_bytes).text);
}

static void start_row(FILE *page, const ct_report_row *entry)
{
    fputs("<tr><td><code>", page);
    ct_html_text(page, entry->row->label);
    fprintf(page, "</code></td><td>%s</td>", entry->row->info->pass_name);
}

static int slowest_first(const void *left, const void *right)
{
    const double a = ((const ct_report_row *)left)->seconds;
    const double b = ((const ct_report_row *)right)->seconds;
    return (a < b) - (a > b);
}

static int most_saved_first(const void *left, const void *right)
{
    const ct_report_row *first = left, *second = right;
    const double a = gain_of(first) > 0 ? first->known_good_seconds - first->seconds : -1e300;
    const double b = gain_of(second) > 0 ? second->known_good_seconds - second->seconds : -1e300;
    return (a < b) - (a > b);
}

static void write_share(FILE *page, double seconds, const totals *sum)
{
    fprintf(page, "<td class=\"n\">%s</td><td class=\"n\">%.1f%%</td>",
            ct_show_seconds(seconds).text, 100 * seconds / sum->seconds);
}

static void write_passes(FILE *page, const ct_report *report, const totals *sum)
{
    for (convtune_pass pass = CONVTUNE_FWD; pass <= CONVTUNE_WGRAD; pass++) {
        double seconds = 0;
        const char *name = "";
        for (int64_t i = 0; i < report->entry_count; i++) {
            if (report->entries[i].row->info->pass == pass) {
                seconds += report->entries[i].seconds;
                name = report->entries[i].row->info->pass_name;
            }
        }
        if (seconds == 0)
            continue;
        fprintf(page, "<tr><th>all rows</th><td>%s</td><td></td>", name);
        write_share(page, seconds, sum);
        fputs("<td></td></tr>\n", page);
    }
}

static void write_time_section(FILE *page, const ct_report *report, const ct_report_row *sorted,
                               const totals *sum)
{
    fputs("<p>The slowest rows, each by its time multiplied by its count.</p>\n"
          "<table><tr><th>problem</th><th>pass</th><th class=\"n\">count</th>"
          "<th class=\"n\">time</th><th class=\"n\">share</th><th></th></tr>\n",
          page);
    double rest = 0;
    for (int64_t i = 0; i < sum->timed; i++) {
        if (i >= CHARTED_ROWS) {
            rest += sorted[i].seconds;
            continue;
        }
        start_row(page, &sorted[i]);
        fprintf(page, "<td class=\"n\">%" PRId64 "</td>", sorted[i].row->count);
        write_share(page, sorted[i].seconds, sum);
        ct_html_bar(page, sorted[i].seconds / sorted[0].seconds, sorted[i].row->info->pass_name);
        fputs("</tr>\n", page);
    }
    if (rest > 0) {
        fprintf(page, "<tr><th colspan=\"3\">%s</th>",
                ct_show_count(sum->timed - CHARTED_ROWS, "other row").text);
        write_share(page, rest, sum);
        fputs("<td></td></tr>\n", page);
    }
    write_passes(page, report, sum);
    fputs("</table>\n", page);
}

static void write_gain_section(FILE *page, const ct_report *report, const ct_report_row *sorted,
                               const totals *sum)
{
    fputs("<p><code>", page);
    ct_html_text(page, report->known_good);
    fprintf(page,
            "</code> is what runs when nothing can be tuned. On the %s where it was timed, it "
            "takes %s against %s. These rows save most.</p>\n"
            "<table><tr><th>problem</th><th>pass</th><th class=\"n\">known-good</th>"
            "<th class=\"n\">tuned</th><th class=\"n\">gain</th><th></th></tr>\n",
            ct_show_count(sum->compared, "row").text, ct_show_seconds(sum->known_good_seconds).text,
            ct_show_seconds(sum->compared_seconds).text);
    const int64_t count = sum->compared < CHARTED_ROWS ? sum->compared : CHARTED_ROWS;
    double largest = 1;
    for (int64_t i = 0; i < count; i++)
        largest = gain_of(&sorted[i]) > largest ? gain_of(&sorted[i]) : largest;
    for (int64_t i = 0; i < count; i++) {
        start_row(page, &sorted[i]);
        fprintf(page, "<td class=\"n\">%s</td><td class=\"n\">%s</td><td class=\"n\">%s</td>",
                ct_show_seconds(sorted[i].known_good_seconds).text,
                ct_show_seconds(sorted[i].seconds).text, show_gain(gain_of(&sorted[i])).text);
        ct_html_bar(page, gain_of(&sorted[i]) / largest, sorted[i].row->info->pass_name);
        fputs("</tr>\n", page);
    }
    fputs("</table>\n", page);
}

static void write_all_rows(FILE *page, const ct_report *report)
{
    fputs("<p>In input order, with the time of one call.</p>\n"
          "<table><tr><th>problem</th><th>pass</th><th class=\"n\">count</th>"
          "<th class=\"n\">time</th><th class=\"n\">GFLOP/s</th><th class=\"n\">gain</th>"
          "<th class=\"n\">workspace</th><th>algorithm</th><th>source</th></tr>\n",
          page);
    for (int64_t i = 0; i < report->entry_count; i++) {
        const ct_report_row *entry = &report->entries[i];
        start_row(page, entry);
        fprintf(page,
                "<td class=\"n\">%" PRId64 "</td><td class=\"n\">%s</td><td class=\"n\">%s</td>"
                "<td class=\"n\">%s</td><td class=\"n\">%s</td><td><code>",
                entry->row->count, ct_show_seconds(entry->chosen.seconds).text,
                ct_show_gflops(entry->row->info->flops, entry->chosen.seconds).text,
                show_gain(gain_of(entry)).text, ct_show_size(entry->chosen.workspace_bytes).text);
        ct_html_text(page, entry->chosen.algorithm);
        fputs("</code></td><td>", page);
        ct_html_text(page, entry->chosen.source_name);
        fputs("<small>", page);
        ct_html_text(page, entry->chosen.reason);
        fputs("</small></td></tr>\n", page);
    }
    fputs("</table>\n", page);
}

/* Ends the last section and starts another. Returns `has_data`. */
static bool next_section(FILE *page, const char *title, bool has_data)
{
    fprintf(page, "</section>\n<section><h2>%s</h2>\n%s", title,
            has_data ? "" : "<p>No row has the timings for this.</p>\n");
    return has_data;
}

void ct_write_page(FILE *page, ct_report *report)
{
    const totals sum = add_up(report);
    const size_t count = report->entry_count;
    ct_report_row *sorted = ct_resize(NULL, count, sizeof *sorted);
    memcpy(sorted, report->entries, count * sizeof *sorted);

    write_header(page, report, &sum);
    fputs("<section>", page);
    qsort(sorted, count, sizeof *sorted, slowest_first);
    if (next_section(page, "Where the time goes", sum.timed))
        write_time_section(page, report, sorted, &sum);
    qsort(sorted, count, sizeof *sorted, most_saved_first);
    if (next_section(page, "Gain over the known-good algorithm", sum.compared))
        write_gain_section(page, report, sorted, &sum);
    if (next_section(page, "Time against workspace budget", report->seconds_without_workspace > 0))
        ct_write_budget_section(page, report);
    if (next_section(page, "All rows", count))
        write_all_rows(page, report);
    fputs("</section></body></html>\n", page);
    free(sorted);
}
