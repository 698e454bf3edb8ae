/* Compares each buffer that a call writes with all of its others. */
#include "core/aliasing.h"

#include "core/overlap.h"

typedef struct buffer {
    const char *name;
    bool is_written;
    ct_region region;
} buffer;

convtune_status ct_check_aliasing(const ct_problem *problem, const ct_call *call,
                                  int64_t workspace_bytes, int64_t packed_b_bytes, ct_error *error)
{
    const bool has_products = !ct_problem_is_empty(problem);
    buffer buffers[CT_ROLES + 2];
    buffer *end = buffers;
    for (ct_role role = 0, roles = ct_end_of_roles(problem); role < roles; role++) {
        const ct_tensor *tensor = ct_problem_operand(problem, role);
        const bool is_summed = role == CT_B && problem->fusion.has_bias_gradient;
        if (tensor && (has_products || is_summed || !ct_roles[role].is_factor))
            *end++ = (buffer){ct_roles[role].name, ct_roles[role].is_written,
                              ct_region_of_tensor(call->operands[role], tensor)};
    }
    const buffer *workspace = end;
    *end++ = (buffer){"workspace", true, ct_region_of_bytes(call->workspace, workspace_bytes)};
    *end++ = (buffer){"packed_b", false, ct_region_of_bytes(call->packed_b, packed_b_bytes)};
    for (const buffer *written = buffers; written < end; written++) {
        if (!written->is_written || written->region.begin == written->region.end)
            continue;
        for (const buffer *other = buffers; other < end; other++) {
            const bool is_compared = other <= written && other->is_written;
            if (!is_compared && ct_regions_overlap(&written->region, &other->region))
                return ct_fail(error, CONVTUNE_INVALID, "args.%s overlaps args.%s: %s",
                               written->name, other->name,
                               written == workspace || other == workspace
                                   ? "the workspace needs memory of its own"
                                   : "nothing runs in place, though `beta` adds to the output");
        }
    }
    return CONVTUNE_OK;
}
