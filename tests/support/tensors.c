/* A problem's tensors as a caller would hold them, through the public API. */
#include "tests/support/tensors.h"

#include "api/api.h"
#include "autotune/verify/fused_data.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static test_memory allocate(convtune_context *context, int64_t bytes, test_fence fence,
                            int64_t alignment)
{
    test_memory memory = {.bytes = bytes};
    if (fence == TEST_UNFENCED) {
        assert_ok(convtune_allocate(context, bytes, (void **)&memory.start));
        return memory;
    }
    const int64_t page = sysconf(_SC_PAGESIZE), inside = ct_round_up(bytes, page);
    char *mapping = mmap(NULL, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(mapping, MAP_FAILED);
    assert_int_equal(mprotect(mapping + page, inside, PROT_READ | PROT_WRITE), 0);
    memory.pages = memset(mapping + page, CT_POISON, inside);
    memory.page_bytes = inside;
    memory.start =
        memory.pages + (fence == TEST_FENCED_AFTER ? inside - ct_round_up(bytes, alignment) : 0);
    return memory;
}

static bool is_poison(const char *from, const char *end)
{
    return from == end || (*from == (char)CT_POISON && memcmp(from, from + 1, end - from - 1) == 0);
}

static void release(convtune_context *context, test_memory *held)
{
    const test_memory memory = *held;
    *held = (test_memory){0};
    if (!memory.pages) {
        convtune_release(context, memory.start);
        return;
    }
    const int64_t page = sysconf(_SC_PAGESIZE);
    assert_true(is_poison(memory.pages, memory.start));
    assert_true(is_poison(memory.start + memory.bytes, memory.pages + memory.page_bytes));
    munmap(memory.pages - page, memory.page_bytes + 2 * page);
}

void *test_renew_scratch(convtune_context *context, test_memory *memory, int64_t bytes,
                         bool is_fenced)
{
    release(context, memory);
    /* A plan asks for room to align it, which the kernel must not use if it is aligned already. */
    if (bytes && is_fenced)
        *memory = allocate(context, bytes - CT_WORKSPACE_ALIGNMENT, TEST_FENCED_AFTER,
                           CT_WORKSPACE_ALIGNMENT);
    else if (bytes)
        *memory = allocate(context, bytes, TEST_UNFENCED, 1);
    return memory->start;
}

static void *element_zero(const test_tensor *tensor, void *lowest)
{
    return tensor->info ? (char *)lowest + tensor->info->origin : NULL;
}

static void fill(test_tensors *all, ct_role role, bool with_nan)
{
    const test_tensor *tensor = &all->at[role];
    if (with_nan)
        memset(tensor->host, CT_POISON, tensor->info->bytes);
    else
        ct_fill_operand(&all->problem->problem, role, element_zero(tensor, tensor->host),
                        CT_DATA_RANDOM, 4);
    assert_ok(convtune_upload(all->context, tensor->device.start, tensor->host, tensor->info->bytes,
                              NULL));
}

test_tensors *test_tensors_create_fenced(convtune_context *context, const convtune_problem *problem,
                                         test_fence fence)
{
    const convtune_problem_info *info = convtune_problem_describe(problem);
    test_tensors *all = malloc(sizeof *all);
    if (!all)
        abort();
    *all = (test_tensors){.context = context,
                          .problem = problem,
                          .fence = context->tuner.device->uses_host_memory ? fence : TEST_UNFENCED};
    const convtune_operand *operand = info->operands;
    for (ct_role role = 0; role < CT_ROLES && operand->name; role++) {
        test_tensor *tensor = &all->at[role];
        if (operand->offset != ct_roles[role].offset)
            continue;
        tensor->info = operand++->tensor;
        tensor->shape = ct_problem_operand(&problem->problem, role);
        tensor->host = malloc(tensor->info->bytes + 1);
        tensor->device = allocate(context, tensor->info->bytes, all->fence, 1);
        tensor->downloaded = ct_roles[role].is_written ? malloc(tensor->info->bytes + 1) : NULL;
        fill(all, role, ct_roles[role].is_written);
    }
    return all;
}

test_tensors *test_tensors_create(convtune_context *context, const convtune_problem *problem)
{
    return test_tensors_create_fenced(context, problem, TEST_UNFENCED);
}

static void set_operand(convtune_run_args *args, ct_role role, const void *data)
{
    memcpy((char *)args + ct_roles[role].offset, (const void *)&data, sizeof data);
}

convtune_run_args *test_tensors_args(test_tensors *tensors, int64_t workspace_bytes)
{
    const test_tensor *at = tensors->at;
    tensors->args = (convtune_run_args){
        .size = sizeof tensors->args,
        .workspace = test_renew_scratch(tensors->context, &tensors->workspace, workspace_bytes,
                                        tensors->fence != TEST_UNFENCED),
        .workspace_bytes = workspace_bytes};
    for (ct_role role = 0; role < CT_ROLES; role++)
        set_operand(&tensors->args, role, element_zero(&at[role], at[role].device.start));
    return &tensors->args;
}

void test_tensors_fill_out(test_tensors *tensors) { fill(tensors, CT_OUT, false); }

static char *download(test_tensors *all, ct_role role)
{
    const test_tensor *tensor = &all->at[role];
    char *copy = malloc(tensor->info->bytes + 1);
    assert_ok(
        convtune_download(all->context, copy, tensor->device.start, tensor->info->bytes, NULL));
    return copy;
}

void test_tensors_assert_inputs_intact(test_tensors *tensors)
{
    for (ct_role role = 0; role < CT_ROLES; role++) {
        const test_tensor *tensor = &tensors->at[role];
        if (!tensor->info || ct_roles[role].is_written)
            continue;
        char *copy = tensor->device.pages ? NULL : download(tensors, role);
        /* cmocka's own comparison takes a byte at a time. */
        if (memcmp(copy ? copy : tensor->device.start, tensor->host, tensor->info->bytes) != 0)
            fail_msg("input %s of %s has changed", ct_roles[role].name, tensors->problem->line);
        free(copy);
    }
}

void test_tensors_download(test_tensors *tensors)
{
    for (const test_tensor *each = tensors->at; each < tensors->at + CT_ROLES; each++)
        if (each->downloaded)
            assert_ok(convtune_download(tensors->context, each->downloaded, each->device.start,
                                        each->info->bytes, NULL));
}

void test_tensors_assert_right(test_tensors *tensors)
{
    const test_tensor *each = tensors->at;
    test_tensors_download(tensors);
    convtune_run_args on_host = {.size = sizeof on_host,
                                 .alpha = tensors->args.alpha,
                                 .beta = tensors->args.beta,
                                 .slope = tensors->args.slope};
    for (ct_role role = 0; role < CT_ROLES; role++) {
        char *lowest = ct_roles[role].is_written ? each[role].downloaded : each[role].host;
        set_operand(&on_host, role, element_zero(&each[role], lowest));
    }
    double error = 0;
    assert_ok(convtune_compare(tensors->problem, &on_host,
                               element_zero(&each[CT_OUT], each[CT_OUT].host), &error));
    if (!(error <= 1))
        fail_msg("%s is off by %g times the bound", tensors->problem->line, error);
    test_tensors_assert_inputs_intact(tensors);
}

void test_tensors_destroy(test_tensors *tensors)
{
    for (ct_role role = 0; role < CT_ROLES; role++) {
        free(tensors->at[role].host);
        free(tensors->at[role].downloaded);
        release(tensors->context, &tensors->at[role].device);
    }
    release(tensors->context, &tensors->workspace);
    release(tensors->context, &tensors->packed_b);
    free(tensors);
}
