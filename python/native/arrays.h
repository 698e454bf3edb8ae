/* What convtune.conv and matmul need of C: DLPack's capsules, and memory of our own. */
#ifndef CT_PYTHON_ARRAYS_H
#define CT_PYTHON_ARRAYS_H

#include <Python.h>

/* Passes on the module with these functions added, or NULL. _native.pyi documents them. */
PyObject *ct_with_array_functions(PyObject *module);

#endif
