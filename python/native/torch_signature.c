/* Reads signatures through PyTorch's C ABI. */
#include "python/native/torch_signature.h"

static void add_words(ct_signature *signature, const int64_t *words, int64_t count)
{
    if (count > CT_SIGNATURE_WORDS - signature->count)
        signature->is_unreadable = true;
    else
        for (int64_t i = 0; i < count; i++)
            signature->words[signature->count++] = words[i];
}

void ct_signature_add(ct_signature *signature, int64_t word) { add_words(signature, &word, 1); }

void ct_signature_add_axes(ct_signature *signature, const ct_per_axis *values)
{
    ct_signature_add(signature, values->count);
    add_words(signature, values->at, values->count);
}

void ct_signature_add_tensor(ct_signature *signature, ct_aten_tensor *tensor)
{
    if (!tensor) {
        ct_signature_add(signature, -1); /* in the place of a rank */
        return;
    }
    int64_t rank = 0, *sizes = NULL, *strides = NULL;
    int32_t dtype = 0, type = 0, index = 0;
    if (ct_torch.rank(tensor, &rank) || ct_torch.sizes(tensor, &sizes) ||
        ct_torch.strides(tensor, &strides) || ct_torch.dtype(tensor, &dtype) ||
        ct_torch.device_type(tensor, &type) || ct_torch.device_index(tensor, &index)) {
        signature->is_unreadable = true;
        return;
    }
    add_words(signature, (int64_t[]){rank, dtype, type, index}, 4);
    add_words(signature, sizes, rank);
    add_words(signature, strides, rank);
}

PyObject *ct_signature_finish(ct_signature *signature, PyObject *readers)
{
    for (Py_ssize_t i = 0; i < Py_SIZE(readers); i++) {
        /* A flag or a count is its own hash. Names and settings are too few for 64 bits to meet. */
        PyObject *value = PyObject_CallNoArgs(PyTuple_GetItem(readers, i));
        const Py_hash_t hash = value ? PyObject_Hash(value) : -1;
        Py_XDECREF(value);
        if (hash == -1)
            return NULL;
        ct_signature_add(signature, hash);
    }
    if (signature->is_unreadable)
        Py_RETURN_NONE;
    return PyBytes_FromStringAndSize((const char *)signature->words,
                                     signature->count * (Py_ssize_t)sizeof *signature->words);
}

static void add_operand(ct_signature *signature, PyObject *operand)
{
    ct_aten_tensor *tensor = NULL;
    if (operand != Py_None && ct_torch.from_python(operand, &tensor))
        signature->is_unreadable = true;
    ct_signature_add_tensor(signature, tensor);
    if (tensor)
        ct_torch.delete_tensor(tensor);
}

static void add_integer(ct_signature *signature, PyObject *number)
{
    int overflow = 1;
    if (PyLong_Check(number))
        ct_signature_add(signature, PyLong_AsLongLongAndOverflow(number, &overflow));
    if (overflow)
        signature->is_unreadable = true;
}

static void add_argument(ct_signature *signature, PyObject *argument)
{
    if (!PyList_Check(argument)) {
        add_integer(signature, argument);
        return;
    }
    ct_signature_add(signature, Py_SIZE(argument));
    for (Py_ssize_t i = 0; i < Py_SIZE(argument); i++)
        add_integer(signature, PyList_GetItem(argument, i));
}

static PyObject *signature_of(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    (void)module;
    if (count != CT_OPERANDS + 2 || !PyTuple_Check(arguments[CT_OPERANDS]) ||
        !PyTuple_Check(arguments[CT_OPERANDS + 1]))
        return PyErr_Format(PyExc_TypeError, "signature() takes three operands and two tuples");
    if (!ct_torch.from_python)
        Py_RETURN_NONE;
    ct_signature signature;
    ct_signature_start(&signature);
    for (int i = 0; i < CT_OPERANDS; i++)
        add_operand(&signature, arguments[i]);
    PyObject *rest = arguments[CT_OPERANDS];
    for (Py_ssize_t i = 0; i < Py_SIZE(rest); i++)
        add_argument(&signature, PyTuple_GetItem(rest, i));
    return ct_signature_finish(&signature, arguments[CT_OPERANDS + 1]);
}

static PyObject *load_torch_abi(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *path = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", PyUnicode_FSConverter, &path))
        return NULL;
    const bool is_loaded = ct_torch_abi_load(PyBytes_AsString(path));
    Py_DECREF(path);
    return PyBool_FromLong(is_loaded);
}

PyMethodDef ct_signature_functions[] = {
    {"load_torch_abi", load_torch_abi, METH_VARARGS, NULL},
    {"signature", (PyCFunction)(void (*)(void))signature_of, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL}};
