/* Settings: the caller's options first, then the environment, then the defaults. */
#include "api/api.h"

#include "core/names.h"
#include "core/units.h"
#include "io/size.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_WORKSPACE_LIMIT = 1 << 30, DEFAULT_TUNING_BUDGET = 600, MAX_THREADS = 1024 };

/* The default holds some 20,000 records, which take about a second to look through. Below the
 * least, a job would evict what it is still tuning. */
enum { DEFAULT_CACHE_LIMIT = 256 << 20, LEAST_CACHE_LIMIT = 1 << 20 };

/* An empty variable counts as unset. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

static const char *given_or_variable(const char *given, const char *name)
{
    return given && given[0] ? given : variable(name);
}

static convtune_status blame(const char *name, ct_error *error)
{
    return ct_fail(error, CONVTUNE_INVALID, "%s: %s", name, error->message);
}

/* These leave their result as it is if the variable is unset. */
static convtune_status size_variable(const char *name, int64_t *bytes, ct_error *error)
{
    if (variable(name) && ct_parse_size(variable(name), bytes, error) != CONVTUNE_OK)
        return blame(name, error);
    return CONVTUNE_OK;
}

static convtune_status flag_variable(const char *name, bool *flag, ct_error *error)
{
    return variable(name) ? ct_choose_flag(name, variable(name), flag, error) : CONVTUNE_OK;
}

static convtune_status choice_variable(const char *name, const char *const *names, int *value,
                                       ct_error *error)
{
    return variable(name) ? ct_choose(names, name, variable(name), value, error) : CONVTUNE_OK;
}

static convtune_status check_seconds(const char *name, double seconds, ct_error *error)
{
    if (!(seconds >= 0))
        return ct_fail(error, CONVTUNE_INVALID, "%s is %g, but must be 0 or more", name, seconds);
    return CONVTUNE_OK;
}

static convtune_status read_host(const convtune_context_options *options, ct_host *host,
                                 ct_error *error)
{
    static const char *const levels[] = {"", "off", "error", "warning", "info", "debug", NULL};
    static const char *const isas[] = {"generic", "generic-wide", "avx2", "avx512", "neon", NULL};
    CT_TRY(ct_read_sized(&host->callbacks, sizeof host->callbacks, options->callbacks, "callbacks",
                         error));
    if (!host->callbacks.allocate != !host->callbacks.release)
        return ct_fail(error, CONVTUNE_INVALID, "callbacks has only one of allocate and release");
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return ct_fail(error, CONVTUNE_INVALID, "threads is %d, but must be from 1 to %d",
                       options->threads, MAX_THREADS);
    host->threads = options->threads;

    int level = options->log_level ? (int)options->log_level : CONVTUNE_LOG_WARNING;
    const bool is_mistyped = !options->log_level &&
                             choice_variable("CONVTUNE_LOG", levels, &level, error) != CONVTUNE_OK;
    host->log_level = level;
    if (is_mistyped) /* no reason to stop a job */
        ct_warn(host, CONVTUNE_SETTING_IGNORED, NULL, "%s", error->message);

    int isa = -1;
    CT_TRY(options->isa ? ct_choose(isas, "isa", options->isa, &isa, error)
                        : choice_variable("CONVTUNE_ISA", isas, &isa, error));
    snprintf(host->isa, sizeof host->isa, "%s", isa < 0 ? "" : isas[isa]);

    /* The variable comes first here, so that it can also switch OpenBLAS off in the commands. */
    host->use_openblas = options->use_openblas;
    return flag_variable("CONVTUNE_OPENBLAS", &host->use_openblas, error);
}

static void read_cache(const convtune_context_options *options, ct_cache *cache)
{
    const char *writable = given_or_variable(options->cache_dir, "CONVTUNE_CACHE_DIR");
    const char *base = given_or_variable(options->base_cache_dir, "CONVTUNE_BASE_CACHE_DIR");
    const char *cache_home = variable("XDG_CACHE_HOME");
    if (writable)
        ct_path_set_absolute(&cache->roots[0], writable);
    else if (cache_home && cache_home[0] == '/')
        ct_path_set(&cache->roots[0], "%s/convtune", cache_home);
    else if (variable("HOME"))
        ct_path_set(&cache->roots[0], "%s/.cache/convtune", variable("HOME"));
    if (base)
        ct_path_set_absolute(&cache->roots[1], base);
}

static convtune_status read_cache_limit(convtune_optional_int given, int64_t *bytes,
                                        ct_error *error)
{
    const char *name = given.set ? "cache_limit" : "CONVTUNE_CACHE_LIMIT";
    *bytes = given.set ? given.value : DEFAULT_CACHE_LIMIT;
    if (!given.set)
        CT_TRY(size_variable(name, bytes, error));
    if (*bytes < LEAST_CACHE_LIMIT)
        return ct_fail(error, CONVTUNE_INVALID, "%s is %" PRId64 " bytes, but must be %s or more",
                       name, *bytes, ct_format_size(LEAST_CACHE_LIMIT).text);
    return CONVTUNE_OK;
}

static convtune_status read_plan_defaults(convtune_context *context, ct_error *error)
{
    static const char *const modes[] = {"", "measure", "cached", "estimate", "auto", NULL};
    ct_request *defaults = &context->defaults;
    int mode = CONVTUNE_MODE_MEASURE;
    *defaults = (ct_request){
        .workspace_limit = DEFAULT_WORKSPACE_LIMIT, .scratch_limit = -1, .time_limit = -1};
    CT_TRY(size_variable("CONVTUNE_WORKSPACE", &defaults->workspace_limit, error));
    CT_TRY(size_variable("CONVTUNE_SCRATCH_LIMIT", &defaults->scratch_limit, error));
    CT_TRY(flag_variable("CONVTUNE_DETERMINISTIC", &defaults->deterministic, error));
    CT_TRY(choice_variable("CONVTUNE_MODE", modes, &mode, error));
    defaults->mode = mode;
    const char *only = variable("CONVTUNE_ONLY");
    if (only && !(defaults->only = context->only = strdup(only)))
        return ct_fail_host_memory(error);
    return CONVTUNE_OK;
}

convtune_status ct_read_context_settings(const convtune_context_options *options,
                                         convtune_context *context, ct_error *error)
{
    ct_tuner *tuner = &context->tuner;
    CT_TRY(read_host(options, &tuner->host, error));
    tuner->allow_experimental = options->allow_experimental;
    tuner->cache.host = &tuner->host;
    read_cache(options, &tuner->cache);
    CT_TRY(read_cache_limit(options->cache_limit, &tuner->cache.limit_bytes, error));

    const char *budget = variable("CONVTUNE_TUNING_BUDGET");
    tuner->budget_seconds =
        options->tuning_budget.set ? options->tuning_budget.value : DEFAULT_TUNING_BUDGET;
    if (!options->tuning_budget.set && budget &&
        ct_parse_duration(budget, &tuner->budget_seconds, error) != CONVTUNE_OK)
        return blame("CONVTUNE_TUNING_BUDGET", error);
    CT_TRY(check_seconds("tuning_budget", tuner->budget_seconds, error));
    CT_TRY(read_plan_defaults(context, error));
    int math = CONVTUNE_MATH_DEFAULT;
    CT_TRY(options->math ? ct_choose(ct_math_names, "math", options->math, &math, error)
                         : choice_variable("CONVTUNE_MATH", ct_math_names, &math, error));
    context->math = math;
    ct_recorder_open(&tuner->recorder, &tuner->host, variable("CONVTUNE_RECORD"));
    return CONVTUNE_OK;
}

ct_problem ct_problem_in_context(const convtune_context *context, const convtune_problem *problem)
{
    ct_problem asked = problem->problem;
    asked.math = asked.math == CONVTUNE_MATH_DEFAULT ? context->math : asked.math;
    return asked;
}

static convtune_status read_limit(const char *name, convtune_optional_int given, int64_t *limit,
                                  ct_error *error)
{
    if (given.set && given.value < 0)
        return ct_fail(error, CONVTUNE_INVALID, "%s is %" PRId64 ", but must be 0 or more", name,
                       given.value);
    if (given.set)
        *limit = given.value;
    return CONVTUNE_OK;
}

convtune_status ct_read_request(const convtune_context *context,
                                const convtune_plan_options *options, ct_request *request,
                                ct_error *error)
{
    *request = context->defaults;
    CT_TRY(
        read_limit("workspace_limit", options->workspace_limit, &request->workspace_limit, error));
    CT_TRY(read_limit("scratch_limit", options->scratch_limit, &request->scratch_limit, error));
    if (options->time_limit.set) {
        CT_TRY(check_seconds("time_limit", options->time_limit.value, error));
        request->time_limit = options->time_limit.value;
    }
    if ((unsigned)options->mode > CONVTUNE_MODE_AUTO)
        return ct_fail(error, CONVTUNE_INVALID, "mode is %d, which is no mode", (int)options->mode);
    if (options->mode)
        request->mode = options->mode;
    if (options->only || options->algorithm)
        request->only = options->algorithm ? NULL : options->only;
    request->deterministic = request->deterministic || options->deterministic;
    request->keep_candidates = options->keep_candidates;
    request->algorithm = options->algorithm;
    request->stream = options->stream;
    request->peak_memory = ct_max(options->peak_memory, 0);
    return CONVTUNE_OK;
}
