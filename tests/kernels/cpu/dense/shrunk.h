/* A context for the dense tests, whose caches and rates are cut down. */
#pragma once

#include "api/api.h"
#include "kernels/cpu/cost.h"

/* Makes small problems behave as large ones do: cut into many blocks, and shared among threads. */
static inline convtune_context *shrunk(convtune_context *context, int64_t l2_bytes)
{
    ct_cpu_device *cpu = (ct_cpu_device *)context->tuner.device;
    cpu->l2_bytes = l2_bytes;
    cpu->base.rates = ct_cpu_rates(1e5);
    return context;
}
