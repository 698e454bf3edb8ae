/* Prepares, loads and releases kernels. */
#include "autotune/kernel_list.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct ct_listed_kernel {
    struct ct_listed_kernel *next;
    ct_problem problem;
    ct_kernel kernel;
    char variant[CT_VARIANT_BYTES];
    bool is_loaded;
    _Alignas(CT_CACHE_LINE) char state[];
} ct_listed_kernel;

convtune_status ct_kernel_list_add(ct_kernel_list *list, const ct_recipe *recipe,
                                   const ct_problem *problem, const ct_kernel **kernel,
                                   ct_error *error)
{
    const ct_algorithm *algorithm = recipe->algorithm;
    const size_t bytes =
        sizeof(ct_listed_kernel) + ct_round_up((int64_t)algorithm->state_bytes, CT_CACHE_LINE);
    ct_listed_kernel *made = aligned_alloc(CT_CACHE_LINE, bytes);
    if (!made)
        return ct_fail_host_memory(error);
    memset(made, 0, bytes);
    memcpy(made->variant, recipe->variant, sizeof made->variant);
    made->problem = *problem;
    made->kernel = (ct_kernel){.algorithm = algorithm,
                               .device = list->device,
                               .problem = &made->problem,
                               .variant = made->variant,
                               .variant_index = recipe->variant_index,
                               .threads = list->threads,
                               .state = algorithm->state_bytes ? made->state : NULL,
                               .features = algorithm->features};
    const convtune_status status = ct_kernel_prepare(&made->kernel, error);
    list->dropped |= algorithm->features & ~made->kernel.features;
    if (status != CONVTUNE_OK) {
        free(made);
        return status;
    }
    made->next = list->first;
    list->first = made;
    *kernel = &made->kernel;
    if (made->kernel.alignment > problem->alignment)
        return ct_fail(error, CONVTUNE_UNSUPPORTED, "needs pointers aligned to %" PRId64 " bytes",
                       made->kernel.alignment);
    return CONVTUNE_OK;
}

convtune_status ct_kernel_list_load(ct_kernel_list *list, ct_error *error)
{
    for (ct_listed_kernel *each = list->first; each; each = each->next) {
        if (each->kernel.algorithm->load && !each->is_loaded)
            CT_TRY(each->kernel.algorithm->load(&each->kernel, error));
        each->is_loaded = true;
    }
    return CONVTUNE_OK;
}

void ct_kernel_list_destroy(ct_kernel_list *list)
{
    while (list->first) {
        ct_listed_kernel *each = list->first;
        list->first = each->next;
        if (each->kernel.algorithm->release)
            each->kernel.algorithm->release(&each->kernel);
        free(each);
    }
}
