/* One problem's tensors on the device, with their inputs, and the check of its result. */
#pragma once

#include "convtune.h"

/* In the order of the problem's operands, each of which is a pointer in convtune_run_args. */
enum { TENSOR_A, TENSOR_B, TENSOR_COUNT = sizeof(convtune_run_args) / sizeof(void *) };

typedef struct tensors {
    convtune_context *context;
    const convtune_problem *problem;
    const convtune_operand *operands;
    int count;
    void *device[TENSOR_COUNT], *host[TENSOR_COUNT]; /* lowest addresses; the same on a CPU */
    convtune_run_args args;
} tensors;

/* Call tensors_release() in any case. */
convtune_status tensors_create(tensors *created, convtune_context *context,
                               const convtune_problem *problem);
void tensors_release(tensors *released);

/* Replaces a convolution's inputs with the bytes of the row's files. Gives NULL, or else the cause
 * of its failure, to free(). */
char *tensors_read_recorded(const tensors *all, const convtune_workload_row *row);

/* Fills the outputs with NaN, so that one contender's result cannot pass for the next one's. */
convtune_status tensors_spoil_output(const tensors *all);

/* The outputs' largest error as a fraction of the accuracy bound. */
convtune_status tensors_check_output(const tensors *all, double *error);
