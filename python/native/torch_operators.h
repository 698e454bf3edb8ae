/* The operators that have a compiled kernel, and the way to PyTorch's own kernel for each. */
#ifndef CT_PYTHON_TORCH_OPERATORS_H
#define CT_PYTHON_TORCH_OPERATORS_H

#include "python/native/torch_stack.h"

enum { CT_FORWARD, CT_BACKWARD, CT_OPERATORS };
enum { CT_MOST_RESULTS = 3 };

/* The backends whose forward pass we can call, as _routes.Backend numbers them. */
enum { CT_ONEDNN = 1, CT_IM2COL };

typedef struct ct_torch_operator {
    const char *name, *schema;
    int results;
    int bias; /* its place among the arguments, or -1 */
    /* Computes those results of passes whose bit is set, and the bias's gradient with the weight's
     * if that is wanted. It leaves the others alone, and needs no GIL. False if it fails. */
    bool (*run_stock)(const ct_stack *stack, int backend, unsigned passes,
                      ct_aten_tensor **results);
} ct_torch_operator;

extern const ct_torch_operator ct_torch_operators[CT_OPERATORS];

extern PyMethodDef ct_operator_functions[];

#endif
