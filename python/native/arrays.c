/* What convtune.conv and matmul need of C: DLPack's capsules, and memory of our own. */
#include "python/native/arrays.h"

#include "convtune.h"
#include "python/native/xla_host_memory.h"

#include <stdatomic.h>
#include <stdlib.h>

/* XLA shares only memory that is aligned so. */
enum { HOST_ALIGNMENT = 64, MOST_GPUS = 256 };

/* The layouts of DLTensor, DLManagedTensor and DLManagedTensorVersioned. */
typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_index, rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_managed {
    dl_tensor tensor;
    void *manager;
    void (*deleter)(struct dl_managed *self);
} dl_managed;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

static const char managed_name[] = "dltensor", versioned_name[] = "dltensor_versioned";
static const char buffer_name[] = "convtune.buffer";

/* It counts its own references, as a consumer may drop one on any thread and without the GIL. */
typedef struct buffer {
    atomic_int references;
    convtune_context *gpu; /* NULL on the host */
    void *memory;
} buffer;

typedef struct exported {
    union {
        dl_managed managed;
        dl_versioned versioned;
    };
    buffer *owner;
    int64_t layout[]; /* the shape, then the strides */
} exported;

/* Returns NULL. */
static PyObject *raise_library_failure(convtune_status status)
{
    PyObject *errors = PyImport_ImportModule("convtune._errors");
    if (errors)
        Py_XDECREF(
            PyObject_CallMethod(errors, "raise_failure", "is", (int)status, convtune_last_error()));
    Py_XDECREF(errors);
    return NULL;
}

static PyObject *tuple_of(const int64_t *values, int count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (!value || PyTuple_SetItem(tuple, i, value) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* The capsule stays the producer's, whose destructor releases the array. */
static PyObject *read_dlpack(PyObject *module, PyObject *capsule)
{
    (void)module;
    const dl_tensor *tensor = NULL;
    if (PyCapsule_IsValid(capsule, managed_name)) {
        tensor = PyCapsule_GetPointer(capsule, managed_name);
    } else if (PyCapsule_IsValid(capsule, versioned_name)) {
        const dl_versioned *versioned = PyCapsule_GetPointer(capsule, versioned_name);
        tensor = versioned->major == 1 ? &versioned->tensor : NULL;
    }
    if (!tensor)
        return PyErr_Format(PyExc_TypeError,
                            "__dlpack__ gave %R, which is no unused capsule of "
                            "DLPack 0 or 1",
                            capsule);
    return Py_BuildValue(
        "k(iii)NN", (uintptr_t)tensor->data + tensor->byte_offset, tensor->type_code, tensor->bits,
        tensor->lanes, tuple_of(tensor->shape, tensor->rank),
        tensor->strides ? tuple_of(tensor->strides, tensor->rank) : Py_NewRef(Py_None));
}

/* A copy returns only when the work before it on stream 0 is done. */
static convtune_status wait_for_work(const buffer *self)
{
    char byte = 0;
    return self->gpu ? convtune_download(self->gpu, &byte, self->memory, 1, NULL) : CONVTUNE_OK;
}

static void release(buffer *self)
{
    if (atomic_fetch_sub(&self->references, 1) > 1)
        return;
    wait_for_work(self);
    if (self->gpu)
        convtune_release(self->gpu, self->memory);
    else
        free(self->memory);
    free(self);
}

static void destroy_buffer(PyObject *capsule)
{
    release(PyCapsule_GetPointer(capsule, buffer_name));
}

/* These contexts only allocate, and last as long as the process, since results may. The GIL guards
 * the table. */
static convtune_status find_gpu(int device, convtune_context **gpu)
{
    static convtune_context *gpus[MOST_GPUS];
    char name[32];
    snprintf(name, sizeof name, "cuda:%d", device);
    const convtune_context_options options = {.size = sizeof options, .device = name};
    const convtune_status status =
        gpus[device] ? CONVTUNE_OK : convtune_context_create(&options, &gpus[device]);
    *gpu = gpus[device];
    return status;
}

static convtune_status fill(buffer *made, int device, int64_t bytes)
{
    if (device < 0)
        return posix_memalign(&made->memory, HOST_ALIGNMENT, bytes > 0 ? bytes : 1) == 0
                   ? CONVTUNE_OK
                   : CONVTUNE_OUT_OF_MEMORY;
    const convtune_status status = find_gpu(device, &made->gpu);
    return status == CONVTUNE_OK ? convtune_allocate(made->gpu, bytes, &made->memory) : status;
}

static PyObject *allocate(PyObject *module, PyObject *arguments)
{
    (void)module;
    int device = 0;
    long long bytes = 0;
    if (!PyArg_ParseTuple(arguments, "iL", &device, &bytes))
        return NULL;
    if (device >= MOST_GPUS)
        return PyErr_Format(PyExc_ValueError, "there is no cuda:%d", device);
    buffer *made = calloc(1, sizeof *made);
    const convtune_status status = made ? fill(made, device, bytes) : CONVTUNE_OUT_OF_MEMORY;
    if (status != CONVTUNE_OK) {
        free(made);
        return status == CONVTUNE_OUT_OF_MEMORY ? Py_NewRef(Py_None)
                                                : raise_library_failure(status);
    }
    made->references = 1;
    PyObject *owner = PyCapsule_New(made, buffer_name, destroy_buffer);
    if (!owner) {
        release(made);
        return NULL;
    }
    return Py_BuildValue("NN", PyLong_FromVoidPtr(made->memory), owner);
}

static PyObject *wait_for(PyObject *module, PyObject *owner)
{
    (void)module;
    const buffer *self = PyCapsule_GetPointer(owner, buffer_name);
    if (!self)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const convtune_status status = wait_for_work(self);
    PyEval_RestoreThread(thread);
    return status == CONVTUNE_OK ? Py_NewRef(Py_None) : raise_library_failure(status);
}

static void give_back(PyObject *capsule)
{
    ct_host_memory_give_back(PyCapsule_GetPointer(capsule, NULL));
}

static PyObject *host_workspace(PyObject *module, PyObject *size)
{
    (void)module;
    const int64_t bytes = PyLong_AsLongLong(size);
    void *memory = bytes >= 0 ? ct_host_memory_take(bytes) : NULL;
    PyObject *owner = memory ? PyCapsule_New(memory, NULL, give_back) : NULL;
    if (owner)
        return Py_BuildValue("NN", PyLong_FromVoidPtr(memory), owner);
    ct_host_memory_give_back(memory);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static void delete_exported(exported *self)
{
    release(self->owner);
    free(self);
}

static void delete_managed(dl_managed *self) { delete_exported(self->manager); }
static void delete_versioned(dl_versioned *self) { delete_exported(self->manager); }

/* A consumer renames the capsule that it takes over. */
static void destroy_unconsumed(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, managed_name) || PyCapsule_IsValid(capsule, versioned_name))
        delete_exported(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

static PyObject *export_dlpack(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *owner = NULL, *layout = NULL;
    dl_tensor tensor = {.lanes = 1};
    int is_versioned = 0;
    if (!PyArg_ParseTuple(arguments, "O(ii)(bb)O!p", &owner, &tensor.device_type,
                          &tensor.device_index, &tensor.type_code, &tensor.bits, &PyTuple_Type,
                          &layout, &is_versioned))
        return NULL;
    buffer *held = PyCapsule_GetPointer(owner, buffer_name);
    const Py_ssize_t count = PyTuple_Size(layout);
    exported *made = held ? malloc(sizeof *made + count * sizeof *made->layout) : NULL;
    if (!made)
        return held ? PyErr_NoMemory() : NULL;
    made->owner = held;
    held->references++;
    for (Py_ssize_t i = 0; i < count; i++)
        made->layout[i] = PyLong_AsLongLong(PyTuple_GetItem(layout, i));
    tensor.data = held->memory;
    tensor.rank = (int32_t)(count / 2);
    tensor.shape = made->layout;
    tensor.strides = made->layout + tensor.rank;
    if (is_versioned)
        made->versioned = (dl_versioned){
            .major = 1, .manager = made, .deleter = delete_versioned, .tensor = tensor};
    else
        made->managed = (dl_managed){tensor, made, delete_managed};
    const char *name = is_versioned ? versioned_name : managed_name;
    PyObject *capsule = PyErr_Occurred() ? NULL : PyCapsule_New(made, name, destroy_unconsumed);
    if (!capsule)
        delete_exported(made);
    return capsule;
}

PyObject *ct_with_array_functions(PyObject *module)
{
    static PyMethodDef functions[] = {{"read_dlpack", read_dlpack, METH_O, NULL},
                                      {"export_dlpack", export_dlpack, METH_VARARGS, NULL},
                                      {"allocate", allocate, METH_VARARGS, NULL},
                                      {"wait_for", wait_for, METH_O, NULL},
                                      {"host_workspace", host_workspace, METH_O, NULL},
                                      {NULL, NULL, 0, NULL}};
    if (module && PyModule_AddFunctions(module, functions) < 0)
        Py_CLEAR(module);
    return module;
}
