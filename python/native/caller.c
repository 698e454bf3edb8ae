/* The callbacks of a caller in Python. */
#include "python/native/caller.h"

static void *keep_allocation(ct_python_caller *caller, PyObject *allocation)
{
    PyObject *address = PyTuple_GetItem(allocation, 0);
    if (address && !caller->owners)
        caller->owners = PyDict_New();
    if (!address || !caller->owners || PyDict_SetItem(caller->owners, address, allocation) < 0)
        return NULL;
    return PyLong_AsVoidPtr(address);
}

static void *allocate(ct_caller *self, int64_t bytes)
{
    ct_python_caller *caller = (ct_python_caller *)self;
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *allocation = caller->allocator && !PyErr_Occurred()
                               ? PyObject_CallFunction(caller->allocator, "L", (long long)bytes)
                               : NULL;
    void *memory = allocation && allocation != Py_None ? keep_allocation(caller, allocation) : NULL;
    Py_XDECREF(allocation);
    PyGILState_Release(state);
    return memory;
}

static void release(ct_caller *self, void *memory)
{
    const PyGILState_STATE state = PyGILState_Ensure();
    /* With an exception on its way, closing the caller releases everything. */
    PyObject *address = PyErr_Occurred() ? NULL : PyLong_FromVoidPtr(memory);
    if (address)
        PyDict_DelItem(((ct_python_caller *)self)->owners, address);
    Py_XDECREF(address);
    PyGILState_Release(state);
}

static bool is_interrupted(ct_caller *self)
{
    (void)self;
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return raised;
}

ct_python_caller ct_python_caller_open(PyObject *allocator)
{
    return (ct_python_caller){
        {allocate, release, is_interrupted, .waits_when_full = false}, allocator, NULL};
}

void ct_python_caller_close(ct_python_caller *caller) { Py_CLEAR(caller->owners); }
