/* The run as JSON Lines; docs/bench.md lists the fields. */
#include "cli/json.h"
#include "report.h"

static void begin_kind(const char *kind)
{
    ct_json_begin();
    ct_json_string("kind", kind);
}

static void add_peer(const char *name, const char *version)
{
    begin_kind("peer");
    ct_json_string("contender", name);
    ct_json_string("version", version);
    ct_json_end();
}

static void add_rates(const machine *measured, double flops, double seconds)
{
    ct_json_real("seconds", seconds);
    ct_json_real("gflops", flops / seconds / 1e9);
    ct_json_real("share_of_peak", flops / seconds / measured->flops);
}

static void begin(const contender_list *all, const machine *measured)
{
    const convtune_context_info *context = convtune_context_describe(all->context);
    const char *openmp = NULL;
    machine_openmp_runtimes(&openmp);
    begin_kind("machine");
    ct_json_string("version", convtune_version());
    ct_json_string("device", context->device);
    ct_json_string("description", context->description);
    ct_json_string("fingerprint", context->fingerprint);
    ct_json_int("threads", context->threads);
    ct_json_string("openmp", openmp);
    ct_json_string("subject", all->at[0].name);
    ct_json_real("peak_gflops", measured->flops / 1e9);
    ct_json_real("bandwidth_gbs", measured->bandwidth / 1e9);
    ct_json_end();
    for (int i = 0; i < measured->peak_count; i++) {
        begin_kind("peak");
        ct_json_string("isa", measured->peaks[i].isa);
        ct_json_real("gflops", measured->peaks[i].flops / 1e9);
        ct_json_end();
    }
    for (int i = 0; i < all->count; i++)
        if (all->at[i].is_peer)
            add_peer(all->at[i].name, all->at[i].version);
    for (int i = 0; i < all->missing_count; i++)
        add_peer(all->missing[i], NULL);
}

static const char *text_or_null(const peer_note *note) { return *note->text ? note->text : NULL; }

static void add_row(const contender_list *all, const machine *measured, const row *finished)
{
    for (int i = 0; i < all->count; i++) {
        const result *r = &finished->results[i];
        begin_kind(finished->in_totals ? "row" : "overhead");
        ct_json_string("workload", finished->source->source);
        ct_json_string("problem", r->problem ? r->problem : finished->info->line);
        ct_json_string("pass", finished->info->pass_name);
        ct_json_int("count", finished->source->count);
        ct_json_string("contender", all->at[i].name);
        ct_json_string("algorithm", text_or_null(&r->algorithm));
        ct_json_string("status", outcome_name(r->outcome));
        ct_json_string("reason", text_or_null(&r->reason));
        ct_json_real("error", r->error);
        add_rates(measured, finished->info->flops, r->seconds);
        ct_json_real("fastest_seconds", r->fastest);
        ct_json_int("rounds", r->sample_count);
        ct_json_real("ratio", r->seconds / finished->results[0].seconds);
        ct_json_bytes("workspace", r->workspace);
        ct_json_end();
    }
}

static void end(const machine *measured, const totals *sums)
{
    for (const group *g = sums->groups; g && g < sums->groups + sums->group_count; g++) {
        for (int i = 0; i < sums->name_count; i++) {
            const total *t = &g->totals[i];
            begin_kind("total");
            ct_json_string("workload", g->workload);
            ct_json_string("pass", g->pass_name);
            ct_json_string("contender", sums->names[i]);
            ct_json_int("rows", t->rows);
            ct_json_int("all_rows", g->rows);
            add_rates(measured, t->flops, t->seconds);
            ct_json_real("ratio", t->ratio);
            ct_json_real("worst_ratio", t->worst_ratio);
            ct_json_end();
        }
    }
    for (int i = 1; i < sums->name_count; i++) {
        begin_kind("mean");
        ct_json_string("contender", sums->names[i]);
        ct_json_int("workloads", sums->mean_workloads[i]);
        ct_json_real("ratio", sums->means[i]);
        ct_json_end();
    }
}

const report json_report = {begin, add_row, end};
