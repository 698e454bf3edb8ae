/* Allocates, fills and checks one problem's tensors. */
#include "tensors.h"

#include "cli/output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Random values repeat after this many, a prime that no tensor's strides are likely to share. */
enum { PERIOD = 65521 };

static const convtune_tensor_info *describe(const tensors *all, int which)
{
    return all->operands[which].tensor;
}

/* Values of either sign from 1/8 to 1/2, built from their bits so that no type needs converting. */
static void fill_random(char *data, const convtune_tensor_info *tensor, uint64_t seed)
{
    static const uint64_t kept[] = {[CONVTUNE_F32] = 0x80ffffff,
                                    [CONVTUNE_F16] = 0x83ff,
                                    [CONVTUNE_BF16] = 0x80ff,
                                    [CONVTUNE_F64] = 0x800fffffffffffff};
    static const uint64_t exponent[] = {[CONVTUNE_F32] = 0x3e000000,
                                        [CONVTUNE_F16] = 0x3000,
                                        [CONVTUNE_BF16] = 0x3e00,
                                        [CONVTUNE_F64] = 0x3fc0000000000000};
    const int64_t size = tensor->element_bytes, period = PERIOD * size;
    for (int64_t at = 0; at < period && at < tensor->bytes; at += size) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        const uint64_t bits =
            ((seed >> (64 - 8 * size)) & kept[tensor->dtype]) | exponent[tensor->dtype];
        memcpy(data + at, &bits, size); /* the low bytes: the platform is little-endian */
    }
    for (int64_t at = period; at < tensor->bytes; at += period)
        memcpy(data + at, data, tensor->bytes - at < period ? tensor->bytes - at : period);
}

static convtune_status upload(const tensors *all, int which)
{
    if (all->host[which] == all->device[which])
        return CONVTUNE_OK;
    return convtune_upload(all->context, all->device[which], all->host[which],
                           describe(all, which)->bytes, NULL);
}

static convtune_run_args point_at(const tensors *all, void *const memory[TENSOR_COUNT])
{
    convtune_run_args args = {.size = sizeof args};
    for (int which = 0; which < all->count; which++) {
        char *first = memory[which] ? (char *)memory[which] + describe(all, which)->origin : NULL;
        memcpy((char *)&args + all->operands[which].offset, (void *)&first, sizeof first);
    }
    return args;
}

convtune_status tensors_create(tensors *created, convtune_context *context,
                               const convtune_problem *problem)
{
    *created = (tensors){.context = context,
                         .problem = problem,
                         .operands = convtune_problem_describe(problem)->operands};
    while (created->operands[created->count].name)
        created->count++;
    const bool on_cpu = strcmp(convtune_context_describe(context)->device, "cpu") == 0;
    convtune_status status = CONVTUNE_OK;
    for (int which = 0; which < created->count && status == CONVTUNE_OK; which++) {
        const convtune_tensor_info *tensor = describe(created, which);
        if (tensor->bytes == 0)
            continue;
        status = convtune_allocate(context, tensor->bytes, &created->device[which]);
        if (status != CONVTUNE_OK)
            break;
        created->host[which] = on_cpu ? created->device[which] : ct_resize(NULL, tensor->bytes, 1);
        if (!created->operands[which].is_written) {
            fill_random(created->host[which], tensor, 0x9e3779b97f4a7c15U * (which + 1));
            status = upload(created, which);
        }
    }
    created->args = point_at(created, created->device);
    return status;
}

void tensors_release(tensors *released)
{
    for (int which = 0; which < released->count; which++) {
        if (released->host[which] != released->device[which])
            free(released->host[which]);
        if (released->device[which])
            convtune_release(released->context, released->device[which]);
    }
}

static char *read_tensor(const tensors *all, int which, const char *path)
{
    const size_t bytes = describe(all, which)->bytes;
    FILE *file = fopen(path, "rb");
    if (!file)
        return ct_new_string("%s: %s", strerror(errno), path);
    const bool fits = fread(all->host[which], 1, bytes, file) == bytes && fgetc(file) == EOF;
    fclose(file);
    if (!fits)
        return ct_new_string("expected %zu bytes in %s", bytes, path);
    return upload(all, which) == CONVTUNE_OK ? NULL : ct_new_string("%s", convtune_last_error());
}

char *tensors_read_recorded(const tensors *all, const convtune_workload_row *row)
{
    static const char *const inputs[] = {
        [CONVTUNE_FWD] = "xw", [CONVTUNE_DGRAD] = "yw", [CONVTUNE_WGRAD] = "xy"};
    const convtune_conv *conv = convtune_problem_describe(all->problem)->conv;
    if (!conv)
        return ct_new_string("only convolutions have recorded inputs");
    char *cause = NULL;
    for (int which = TENSOR_A; which <= TENSOR_B && !cause; which++) {
        char *path = ct_new_string("%s.%" PRId64 ".%c", row->source, row->line_number,
                                   inputs[conv->pass][which]);
        cause = read_tensor(all, which, path);
        free(path);
    }
    return cause;
}

convtune_status tensors_spoil_output(const tensors *all)
{
    convtune_status status = CONVTUNE_OK;
    for (int which = 0; which < all->count && status == CONVTUNE_OK; which++) {
        if (!all->operands[which].is_written || !all->host[which])
            continue;
        memset(all->host[which], 0xff, describe(all, which)->bytes);
        status = upload(all, which);
    }
    return status;
}

convtune_status tensors_check_output(const tensors *all, double *error)
{
    for (int which = 0; which < all->count; which++) {
        if (!all->operands[which].is_written || all->host[which] == all->device[which])
            continue;
        const convtune_status status = convtune_download(
            all->context, all->host[which], all->device[which], describe(all, which)->bytes, NULL);
        if (status != CONVTUNE_OK)
            return status;
    }
    const convtune_run_args on_host = point_at(all, all->host);
    return convtune_compare(all->problem, &on_host, NULL, error);
}
