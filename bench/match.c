/* Prepares, checks and times every contender on one row. */
#include "match.h"

#include "cli/output.h"
#include "tensors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct entry {
    const contender *contender;
    result *result;
    const tensors *tensors;

    convtune_problem *own_problem; /* with another type, layout or math mode */
    tensors own_tensors;

    void *prepared; /* a library's, or else: */
    convtune_plan *plan;
    convtune_run_args args;
    void *packed_b;

    int64_t calls; /* in one sample */
} entry;

struct match {
    const contender_list *contenders;
    tensors tensors;
    entry entries[MAX_CONTENDERS];
};

static bool give_up(entry *e, outcome why, const char *reason)
{
    e->result->outcome = why;
    snprintf(e->result->reason.text, sizeof e->result->reason.text, "%s", reason);
    return false;
}

static bool succeeded(entry *e, convtune_status status)
{
    return status == CONVTUNE_OK ||
           give_up(e, status == CONVTUNE_UNSUPPORTED ? NOT_APPLICABLE : FAILED,
                   convtune_last_error());
}

static int64_t pick(convtune_optional_int wanted, int64_t own)
{
    return wanted.set ? wanted.value : own;
}

/* The same sizes in the contender's type, layout and math mode, with packed tensors. */
static convtune_status vary_problem(const contender *c, const convtune_problem_info *info,
                                    convtune_problem **varied)
{
    const convtune_tensor plain = {.size = sizeof plain};
    const bool repacked = c->dtype.set || c->layout.set;
    if (info->conv) {
        convtune_conv conv = *info->conv;
        conv.dtype = pick(c->dtype, conv.dtype);
        conv.layout = pick(c->layout, conv.layout);
        conv.math = pick(c->math, conv.math);
        if (repacked) {
            conv.x = conv.w = conv.y = NULL;
            conv.bias = info->bias ? &plain : NULL;
        }
        return convtune_problem_from_conv(&conv, varied);
    }
    convtune_gemm gemm = *info->gemm;
    gemm.dtype = pick(c->dtype, gemm.dtype);
    gemm.math = pick(c->math, gemm.math);
    if (c->dtype.set) {
        gemm.a = gemm.b = gemm.c = NULL;
        gemm.bias = info->bias ? &plain : NULL;
    }
    return convtune_problem_from_gemm(&gemm, varied);
}

static bool find_tensors(match *m, entry *e)
{
    const contender *c = e->contender;
    e->tensors = &m->tensors;
    if (!c->dtype.set && !c->layout.set && !c->math.set)
        return true;
    if (!succeeded(e,
                   vary_problem(c, convtune_problem_describe(m->tensors.problem), &e->own_problem)))
        return false;
    if (!e->result->problem)
        e->result->problem = ct_new_string("%s", convtune_problem_describe(e->own_problem)->line);
    e->tensors = &e->own_tensors;
    return succeeded(e, tensors_create(&e->own_tensors, m->contenders->context, e->own_problem));
}

static bool load_inputs(const match *m, entry *e, const row *played)
{
    if (!m->contenders->recorded)
        return true;
    if (e->contender->dtype.set || e->contender->layout.set)
        return give_up(e, NOT_APPLICABLE, "recorded inputs have the line's own type and layout");
    char *cause = tensors_read_recorded(e->tensors, played->source);
    const bool loaded = !cause || give_up(e, FAILED, cause);
    free(cause);
    return loaded;
}

static bool prepare_plan(const match *m, entry *e)
{
    const contender *c = e->contender;
    convtune_plan_options options = c->plan;
    if (options.algorithm && strcmp(options.algorithm, "subject") == 0) {
        if (!m->entries[0].plan)
            return give_up(e, NOT_APPLICABLE, "the subject has no plan");
        options.algorithm = options.only = m->entries[0].result->algorithm.text;
    }
    if (!succeeded(e, convtune_plan_create(c->context, e->tensors->problem, &options, &e->plan)))
        return false;
    const convtune_plan_info *plan = convtune_plan_describe(e->plan);
    /* A peer must never be timed as our own known-good algorithm, which stands in for it. */
    if (c->is_peer &&
        strcmp(plan->algorithm, convtune_context_describe(c->context)->known_good) == 0)
        return give_up(e, NOT_APPLICABLE, plan->reason ? plan->reason : "it has no algorithm");
    snprintf(e->result->algorithm.text, sizeof e->result->algorithm.text, "%s", plan->algorithm);
    e->args = e->tensors->args;
    e->args.workspace_bytes = e->result->workspace = plan->workspace_bytes;
    if (plan->workspace_bytes > 0 &&
        !succeeded(e, convtune_allocate(c->context, plan->workspace_bytes, &e->args.workspace)))
        return false;
    if (!c->packed || plan->packed_b_bytes == 0)
        return true;
    if (!succeeded(e, convtune_allocate(c->context, plan->packed_b_bytes, &e->packed_b)))
        return false;
    e->args.packed_b = e->packed_b;
    return succeeded(e, convtune_pack(e->plan, e->args.b, e->packed_b, NULL));
}

static bool prepare(const match *m, entry *e)
{
    const contender *c = e->contender;
    const convtune_problem_info *info = convtune_problem_describe(e->tensors->problem);
    if (c->is_peer && (info->conv ? info->conv->fusion : info->gemm->fusion))
        return give_up(e, NOT_APPLICABLE, "it does not run fused problems");
    if (!c->library || (c->context && info->conv))
        return prepare_plan(m, e);
    if (info->flops == 0)
        return give_up(e, NOT_APPLICABLE, "the problem is empty");
    peer_note note = {""};
    e->prepared = c->library->prepare(info, &e->tensors->args, &note);
    if (!e->prepared)
        return give_up(e, NOT_APPLICABLE, note.text);
    e->result->algorithm = note;
    return true;
}

static convtune_status call_repeatedly(void *user)
{
    const entry *e = user;
    convtune_status status = CONVTUNE_OK;
    for (int64_t call = 0; call < e->calls && status == CONVTUNE_OK; call++) {
        if (e->plan)
            status = convtune_run(e->plan, &e->args);
        else if (!e->contender->library->run(e->prepared))
            status = CONVTUNE_EXECUTION_FAILED;
    }
    return status;
}

/* Gives the seconds for one call. */
static bool time_calls(const match *m, entry *e, int64_t calls, double *seconds)
{
    entry timed = *e;
    timed.calls = calls;
    const convtune_status status =
        convtune_time(m->contenders->context, NULL, call_repeatedly, &timed, seconds);
    *seconds /= (double)calls;
    if (status != CONVTUNE_OK)
        return give_up(e, FAILED, e->plan ? convtune_last_error() : "the library gave an error");
    if (e->plan &&
        strcmp(convtune_plan_describe(e->plan)->algorithm, e->result->algorithm.text) != 0)
        return give_up(e, FAILED, "it failed over to another algorithm");
    return true;
}

/* The checked call is the warm-up too. */
static bool check(const match *m, entry *e, double *seconds)
{
    if (!succeeded(e, tensors_spoil_output(e->tensors)) || !time_calls(m, e, 1, seconds) ||
        !succeeded(e, tensors_check_output(e->tensors, &e->result->error)))
        return false;
    return e->result->error <= 1 || give_up(e, WRONG, "its result is outside the accuracy bound");
}

/* A first call is slow, so a short one is timed again to size the samples. */
static bool count_calls(const match *m, entry *e, double seconds, double sample_seconds)
{
    e->calls = 1;
    for (int trial = 0; trial < 3 && seconds < sample_seconds * (trial ? 1 : 4); trial++) {
        if (!time_calls(m, e, (e->calls + 7) / 8, &seconds))
            return false;
        e->calls = (int64_t)ceil(sample_seconds / fmax(seconds, 1e-9));
    }
    return true;
}

match *match_begin(const contender_list *all, row *played, double sample_seconds)
{
    match *m = ct_resize(NULL, 1, sizeof *m);
    *m = (match){.contenders = all};
    const convtune_status status =
        tensors_create(&m->tensors, all->context, played->source->problem);
    for (int i = 0; i < all->count; i++) {
        entry *e = &m->entries[i];
        *e = (entry){.contender = &all->at[i], .result = &played->results[i]};
        if (e->result->outcome != NOT_RUN && e->result->outcome != TIMED)
            continue; /* it dropped out in an earlier repetition */
        e->result->workspace = -1;
        e->result->error = NAN;
        double seconds = 0;
        if (succeeded(e, status) && find_tensors(m, e) && load_inputs(m, e, played) &&
            prepare(m, e) && check(m, e, &seconds) && count_calls(m, e, seconds, sample_seconds))
            e->result->outcome = TIMED;
    }
    return m;
}

/* The order is fixed, so that every sample follows another contender's and none finds the caches
 * as it left them. A short call gets a warm-up, lest waking the threads be most of its time. */
double match_round(match *playing)
{
    double first = 0;
    for (int i = 0; i < playing->contenders->count; i++) {
        entry *e = &playing->entries[i];
        result *r = e->result;
        double seconds = 0;
        if (r->outcome != TIMED || (e->calls > 1 && !time_calls(playing, e, 1, &seconds)) ||
            !time_calls(playing, e, e->calls, &seconds))
            continue;
        if ((r->sample_count & (r->sample_count - 1)) == 0)
            r->samples = ct_resize(r->samples, 2 * r->sample_count + 1, sizeof(double));
        r->samples[r->sample_count++] = seconds;
        if (first == 0)
            first = fmax(seconds, 1e-9);
    }
    return first;
}

void match_end(match *ended)
{
    if (!ended)
        return;
    for (int i = 0; i < ended->contenders->count; i++) {
        entry *e = &ended->entries[i];
        if (e->prepared)
            e->contender->library->release(e->prepared);
        if (e->args.workspace)
            convtune_release(e->contender->context, e->args.workspace);
        if (e->packed_b)
            convtune_release(e->contender->context, e->packed_b);
        convtune_plan_destroy(e->plan);
        tensors_release(&e->own_tensors);
        convtune_problem_destroy(e->own_problem);
    }
    tensors_release(&ended->tensors);
    free(ended);
}

static int ascending(const void *a, const void *b)
{
    const double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

void row_summarize(row *summarized)
{
    for (int i = 0; i < MAX_CONTENDERS; i++) {
        result *r = &summarized->results[i];
        r->seconds = r->fastest = NAN;
        if (r->outcome != TIMED || r->sample_count == 0)
            continue;
        qsort(r->samples, r->sample_count, sizeof(double), ascending);
        r->seconds = (r->samples[(r->sample_count - 1) / 2] + r->samples[r->sample_count / 2]) / 2;
        r->fastest = r->samples[0];
    }
}

void row_release(row *released)
{
    for (int i = 0; i < MAX_CONTENDERS; i++) {
        free(released->results[i].samples);
        free(released->results[i].problem);
    }
}
