/* A signature is all that the description of a call depends on, as bytes. Reading it through
 * PyTorch's Python bindings would take several microseconds. */
#ifndef CT_PYTHON_TORCH_SIGNATURE_H
#define CT_PYTHON_TORCH_SIGNATURE_H

#include <Python.h>

#include "python/native/torch_abi.h"

enum {
    CT_OPERANDS = 3, /* the tensors that a call starts with */
    CT_MOST_AXES = 3,
    /* Three tensors of five dimensions take 42, a convolution's other arguments 22, flags 8. */
    CT_SIGNATURE_WORDS = 80
};

typedef struct ct_per_axis {
    int64_t count, at[CT_MOST_AXES];
} ct_per_axis;

typedef struct ct_signature {
    int64_t count;
    bool is_unreadable; /* it has too many words, or a tensor without strides */
    int64_t words[CT_SIGNATURE_WORDS];
} ct_signature;

static inline void ct_signature_start(ct_signature *signature)
{
    signature->count = 0;
    signature->is_unreadable = false;
}

void ct_signature_add(ct_signature *signature, int64_t word);
void ct_signature_add_axes(ct_signature *signature, const ct_per_axis *values);
void ct_signature_add_tensor(ct_signature *signature, ct_aten_tensor *tensor); /* or NULL */

/* Adds what each function of the tuple `readers` returns, and needs the GIL. Gives bytes, None if
 * the call is unreadable, or NULL with an exception. */
PyObject *ct_signature_finish(ct_signature *signature, PyObject *readers);

extern PyMethodDef ct_signature_functions[];

#endif
