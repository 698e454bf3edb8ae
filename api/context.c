/* Contexts: opens the device, wires the algorithms to the tuner, and diagnoses both. */
#include "api/api.h"

#include "autotune/cache/manage.h"
#include "core/nvtx.h"
#include "kernels/registry.h"

#include <stdlib.h>
#include <strings.h>

static const char no_cuda[] = "this build of convtune has no CUDA support";
static const char no_cuda_remedy[] = "install the CUDA toolkit, put nvcc on PATH and build again";

static const ct_device_kind *find_kind(const char *name)
{
    for (const ct_device_kind *const *kind = ct_device_kinds; *kind; kind++)
        if (strcmp((*kind)->name, name) == 0)
            return *kind;
    return NULL;
}

static convtune_status open_cuda(ct_tuner *tuner, int index, ct_error *error)
{
    const ct_device_kind *cuda = find_kind("cuda");
    if (!cuda)
        return ct_fail(error, CONVTUNE_DEVICE_UNAVAILABLE, "%s: %s", no_cuda, no_cuda_remedy);
    return cuda->open(&tuner->host, index, &tuner->device, error);
}

static convtune_status open_cpu(ct_tuner *tuner, ct_error *error)
{
    return find_kind("cpu")->open(&tuner->host, 0, &tuner->device, error);
}

static convtune_status open_device(convtune_context *context, const char *name, ct_error *error)
{
    enum { MOST_DIGITS = 4 };
    ct_tuner *tuner = &context->tuner;
    if (!name || strcasecmp(name, "cpu") == 0)
        return open_cpu(tuner, error);
    if (strcasecmp(name, "cuda") == 0)
        return open_cuda(tuner, 0, error);
    if (strncasecmp(name, "cuda:", strlen("cuda:")) == 0) {
        const char *index = name + strlen("cuda:");
        const size_t digits = strspn(index, "0123456789");
        if (digits > 0 && digits <= MOST_DIGITS && !index[digits])
            return open_cuda(tuner, (int)strtol(index, NULL, 10), error);
    }
    if (strcasecmp(name, "auto") != 0)
        return ct_fail(error, CONVTUNE_INVALID,
                       "device must be auto, cpu, cuda or cuda:N, not '%.60s'", name);
    context->info.device_reason = context->device_reason.message;
    if (open_cuda(tuner, 0, &context->device_reason) != CONVTUNE_OK)
        return open_cpu(tuner, error);
    ct_error_set(&context->device_reason, CONVTUNE_OK, "it is the first visible GPU");
    return CONVTUNE_OK;
}

static convtune_status set_up(convtune_context *context, const char *device_name,
                              const ct_algorithm *const *algorithms, ct_error *error)
{
    ct_tuner *tuner = &context->tuner;
    CT_TRY(open_device(context, device_name, error));
    const ct_device *device = tuner->device;
    tuner->algorithms = algorithms;
    for (const ct_algorithm *const *each = algorithms; *each; each++)
        if (((*each)->traits & CT_KNOWN_GOOD) && strcmp((*each)->device_kind, device->kind) == 0)
            tuner->known_good = *each;
    if (!tuner->known_good)
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "%s has no known-good algorithm", device->name);
    const char *cache_dir = tuner->cache.roots[0].text;
    context->info.device = device->name;
    context->info.description = device->description;
    context->info.fingerprint = device->fingerprint;
    context->info.known_good = tuner->known_good->name;
    context->info.cache_dir = cache_dir[0] ? cache_dir : NULL;
    context->info.threads = device->threads;
    context->info.log_level = tuner->host.log_level;
    context->info.tuning_budget = tuner->budget_seconds;
    return CONVTUNE_OK;
}

/* A context with settings and no device yet. On failure, `*context` must still be destroyed. */
static convtune_status configure(const convtune_context_options *given,
                                 convtune_context_options *options, convtune_context **context,
                                 ct_error *error)
{
    CT_TRY(ct_read_sized(options, sizeof *options, given, "options", error));
    *context = calloc(1, sizeof **context);
    if (!*context)
        return ct_fail_host_memory(error);
    atomic_init(&(*context)->references, 1);
    return ct_read_context_settings(options, *context, error);
}

convtune_status ct_context_create(const convtune_context_options *options,
                                  const ct_algorithm *const *algorithms, convtune_context **context)
{
    CT_HOLD_TRAPS;
    CT_REQUIRE(context);
    *context = NULL;
    ct_nvtx_attach();
    convtune_context_options read;
    ct_error error;
    convtune_status status = configure(options, &read, context, &error);
    if (status == CONVTUNE_OK)
        status = set_up(*context, read.device, algorithms, &error);
    if (status != CONVTUNE_OK) {
        convtune_context_destroy(*context);
        *context = NULL;
    }
    return ct_publish(status, &error);
}

convtune_status convtune_context_create(const convtune_context_options *options,
                                        convtune_context **context)
{
    return ct_context_create(options, ct_algorithms, context);
}

const convtune_context_info *convtune_context_describe(const convtune_context *context)
{
    return context ? &context->info : NULL;
}

double convtune_tuning_seconds(const convtune_context *context)
{
    return context ? ct_tuning_seconds(&context->tuner) : 0;
}

void convtune_context_destroy(convtune_context *context)
{
    if (!context)
        return;
    ct_tuner *tuner = &context->tuner;
    ct_tuner_store_deferred_failures(tuner);
    if (atomic_fetch_sub(&context->references, 1) > 1)
        return;
    ct_tuner_destroy_retired(tuner);
    if (tuner->device)
        tuner->device->ops->close(tuner->device);
    ct_cache_close(&tuner->cache);
    free(context->only);
    free(context);
}

convtune_status convtune_diagnose(const convtune_context_options *options,
                                  void (*report)(void *user, const convtune_finding *finding),
                                  void *user)
{
    CT_HOLD_TRAPS;
    CT_REQUIRE(report);
    const ct_findings findings = {report, user};
    convtune_context_options read;
    convtune_context *context = NULL;
    ct_error error;
    const convtune_status status = configure(options, &read, &context, &error);
    if (status == CONVTUNE_OK) {
        const ct_host *host = &context->tuner.host;
        const ct_device_kind *cuda = find_kind("cuda");
        find_kind("cpu")->diagnose(host, &findings);
        if (cuda)
            cuda->diagnose(host, &findings);
        else
            ct_report_finding(&findings, "cuda", CONVTUNE_ABSENT, no_cuda_remedy, "%s", no_cuda);
        for (const ct_algorithm *const *each = ct_algorithms; *each; each++)
            if ((*each)->diagnose)
                (*each)->diagnose(host, &findings);
        ct_cache_diagnose(&context->tuner.cache, &findings);
    }
    convtune_context_destroy(context);
    return ct_publish(status, &error);
}
