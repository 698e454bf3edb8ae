/* What test_tensors holds, for the kernel tester. */
#pragma once

#include "core/operands.h"
#include "tests/support/support.h"

/* On the CPU, memory can lie between two unreadable pages and touch one of them. The emulated GPU
 * checks every access by itself. */
typedef enum test_fence { TEST_UNFENCED, TEST_FENCED_BEFORE, TEST_FENCED_AFTER } test_fence;

typedef struct test_memory {
    char *start;
    int64_t bytes;
    char *pages; /* the readable ones; NULL without a fence */
    int64_t page_bytes;
} test_memory;

typedef struct test_tensor {
    const convtune_tensor_info *info; /* NULL if nothing has this role */
    const ct_tensor *shape;
    char *host;       /* what was uploaded */
    char *downloaded; /* if it is written: what test_tensors_download() found */
    test_memory device;
} test_tensor;

struct test_tensors {
    convtune_context *context;
    const convtune_problem *problem;
    test_fence fence;
    test_tensor at[CT_ROLES];
    test_memory workspace, packed_b;
    convtune_run_args args;
};

test_tensors *test_tensors_create_fenced(convtune_context *context, const convtune_problem *problem,
                                         test_fence fence);

/* Fetches every operand that is written. */
void test_tensors_download(test_tensors *tensors);

/* Replaces a workspace or a packed filter with one of the size that a plan asks for, which may be
 * 0. Fails the test if something was written beside the old one. */
void *test_renew_scratch(convtune_context *context, test_memory *memory, int64_t bytes,
                         bool is_fenced);
