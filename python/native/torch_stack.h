/* The arguments that PyTorch's dispatcher hands to a compiled kernel. */
#ifndef CT_PYTHON_TORCH_STACK_H
#define CT_PYTHON_TORCH_STACK_H

#include "python/native/torch_signature.h"

enum { CT_MOST_ARGUMENTS = 13 };

/* The kinds of argument. An operator's schema is a string of these. */
enum {
    CT_TENSOR = 'T',
    CT_OPTIONAL_TENSOR = 't',
    CT_INTEGERS = 'L',
    CT_OPTIONAL_INTEGERS = 'l',
    CT_FLAGS = 'M',
    CT_INTEGER = 'I',
    CT_FLAG = 'B'
};

typedef struct ct_argument {
    ct_aten_tensor *tensor; /* NULL if it is None or undefined */
    ct_aten_list *list;     /* NULL if it is None */
    ct_per_axis values;     /* a list's first few, or a number alone */
} ct_argument;

typedef struct ct_stack {
    const char *schema;
    ct_aten_value *raw;
    bool has_long_list; /* which no valid call has */
    ct_argument at[CT_MOST_ARGUMENTS];
} ct_stack;

/* `stack` only borrows from `raw`, until ct_stack_delete() deletes what that holds. */
void ct_stack_read(ct_stack *stack, const char *schema, ct_aten_value *raw);
void ct_stack_delete(const ct_stack *stack);

/* Reads the first arguments from a tuple, and takes the rest for None. Delete the tensors in `at`
 * afterwards, even if it says false, which it does for an argument of another kind. */
bool ct_stack_from_python(ct_stack *stack, const char *schema, PyObject *arguments);

/* As _native.signature() on the same arguments, less the optional list. */
PyObject *ct_stack_signature(const ct_stack *stack, PyObject *readers);

/* A new reference to the tensor, or to None for NULL. NULL with an exception. */
PyObject *ct_tensor_object(ct_aten_tensor *tensor);

/* Calls a kernel in Python, which returns a tensor, or a tuple of `count` that may hold None. False
 * with an exception. */
bool ct_stack_call_python(const ct_stack *stack, PyObject *kernel, ct_aten_tensor **results,
                          int count);

#endif
