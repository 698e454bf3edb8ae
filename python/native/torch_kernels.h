/* The module's functions that put the compiled kernels in place. _native.pyi documents them. */
#ifndef CT_PYTHON_TORCH_KERNELS_H
#define CT_PYTHON_TORCH_KERNELS_H

#include <Python.h>

extern PyMethodDef ct_kernel_functions[];

#endif
