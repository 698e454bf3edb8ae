/* Reads a stack, and passes it on to Python. */
#include "python/native/torch_stack.h"

static int64_t item_of(ct_aten_list *list, char kind, int64_t index)
{
    ct_aten_value item = {0};
    ct_torch.list_item(list, index, &item);
    return kind == CT_FLAGS ? item.flag : item.integer;
}

static void read_list(ct_argument *argument, char kind, ct_aten_list *list)
{
    size_t size = 0;
    ct_torch.list_size(list, &size);
    argument->list = list;
    argument->values.count = (int64_t)size;
    for (int i = 0; i < argument->values.count && i < CT_MOST_AXES; i++)
        argument->values.at[i] = item_of(list, kind, i);
}

static ct_aten_tensor *if_defined(ct_aten_tensor *tensor)
{
    bool is_defined = false;
    return !ct_torch.is_defined(tensor, &is_defined) && is_defined ? tensor : NULL;
}

static bool is_optional(char kind)
{
    return kind == CT_OPTIONAL_TENSOR || kind == CT_OPTIONAL_INTEGERS;
}

static bool is_tensor(char kind) { return kind == CT_TENSOR || kind == CT_OPTIONAL_TENSOR; }
static bool is_number(char kind) { return kind == CT_INTEGER || kind == CT_FLAG; }

void ct_stack_read(ct_stack *stack, const char *schema, ct_aten_value *raw)
{
    stack->schema = schema;
    stack->raw = raw;
    stack->has_long_list = false;
    for (int i = 0; schema[i]; i++) {
        const char kind = schema[i];
        const ct_aten_value *value = is_optional(kind) ? raw[i].optional : &raw[i];
        ct_argument *argument = &stack->at[i];
        *argument = (ct_argument){0};
        if (is_optional(kind) && !value)
            continue;
        if (is_tensor(kind))
            argument->tensor = if_defined(value->tensor);
        else if (is_number(kind))
            argument->values.at[0] = kind == CT_FLAG ? value->flag : value->integer;
        else
            read_list(argument, kind, value->list);
        stack->has_long_list |= argument->values.count > CT_MOST_AXES;
    }
}

void ct_stack_delete(const ct_stack *stack)
{
    for (int i = 0; stack->schema[i]; i++) {
        const char kind = stack->schema[i];
        ct_aten_value *value = is_optional(kind) ? stack->raw[i].optional : &stack->raw[i];
        if ((is_optional(kind) && !value) || is_number(kind))
            continue;
        if (is_tensor(kind))
            ct_torch.delete_tensor(value->tensor);
        else
            ct_torch.delete_list(value->list);
        if (is_optional(kind))
            ct_torch.delete_optional(value);
    }
}

static bool read_integer(PyObject *number, int64_t *value)
{
    int overflow = 1;
    if (PyLong_Check(number))
        *value = PyLong_AsLongLongAndOverflow(number, &overflow);
    return !overflow;
}

static bool read_object(PyObject *object, char kind, ct_argument *argument)
{
    ct_per_axis *values = &argument->values;
    if (object == Py_None)
        return is_optional(kind);
    if (is_tensor(kind))
        return !ct_torch.from_python(object, &argument->tensor);
    if (is_number(kind))
        return read_integer(object, values->at);
    bool is_read = PyList_Check(object) && Py_SIZE(object) <= CT_MOST_AXES;
    for (; is_read && values->count < Py_SIZE(object); values->count++)
        is_read = read_integer(PyList_GetItem(object, values->count), &values->at[values->count]);
    return is_read;
}

bool ct_stack_from_python(ct_stack *stack, const char *schema, PyObject *arguments)
{
    *stack = (ct_stack){.schema = schema};
    bool is_read = Py_SIZE(arguments) >= CT_OPERANDS;
    for (int i = 0; is_read && schema[i] && i < Py_SIZE(arguments); i++)
        is_read = read_object(PyTuple_GetItem(arguments, i), schema[i], &stack->at[i]);
    return is_read;
}

PyObject *ct_stack_signature(const ct_stack *stack, PyObject *readers)
{
    if (stack->has_long_list)
        Py_RETURN_NONE;
    ct_signature signature;
    ct_signature_start(&signature);
    for (int i = 0; stack->schema[i]; i++) {
        const char kind = stack->schema[i];
        if (is_tensor(kind))
            ct_signature_add_tensor(&signature, stack->at[i].tensor);
        else if (is_number(kind))
            ct_signature_add(&signature, stack->at[i].values.at[0]);
        else if (kind != CT_OPTIONAL_INTEGERS)
            ct_signature_add_axes(&signature, &stack->at[i].values);
    }
    return ct_signature_finish(&signature, readers);
}

static bool succeeds(int32_t status)
{
    if (status)
        PyErr_Format(PyExc_RuntimeError, "%s", ct_torch.last_error());
    return !status;
}

static PyObject *number_object(char kind, int64_t value)
{
    return kind == CT_FLAG || kind == CT_FLAGS ? PyBool_FromLong(value)
                                               : PyLong_FromLongLong(value);
}

static PyObject *list_object(const ct_argument *argument, char kind)
{
    PyObject *list = PyList_New(argument->values.count);
    for (int64_t i = 0; i < argument->values.count && list; i++) {
        PyObject *item = number_object(kind, item_of(argument->list, kind, i));
        if (!item || PyList_SetItem(list, i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

PyObject *ct_tensor_object(ct_aten_tensor *tensor)
{
    void *object = NULL;
    if (!tensor)
        Py_RETURN_NONE;
    return succeeds(ct_torch.to_python(tensor, NULL, &object)) ? object : NULL;
}

static PyObject *argument_object(const ct_argument *argument, char kind)
{
    if (argument->list)
        return list_object(argument, kind);
    return is_number(kind) ? number_object(kind, argument->values.at[0])
                           : ct_tensor_object(argument->tensor);
}

bool ct_stack_call_python(const ct_stack *stack, PyObject *kernel, ct_aten_tensor **results,
                          int count)
{
    PyObject *arguments = PyTuple_New((Py_ssize_t)strlen(stack->schema));
    for (int i = 0; stack->schema[i] && arguments; i++) {
        PyObject *argument = argument_object(&stack->at[i], stack->schema[i]);
        if (!argument || PyTuple_SetItem(arguments, i, argument) < 0)
            Py_CLEAR(arguments);
    }
    PyObject *returned = arguments ? PyObject_CallObject(kernel, arguments) : NULL;
    bool ran = returned != NULL;
    for (int i = 0; i < count && ran; i++) {
        PyObject *result = count == 1 ? returned : PyTuple_GetItem(returned, i);
        ran = result && (result == Py_None || succeeds(ct_torch.from_python(result, &results[i])));
    }
    Py_XDECREF(returned);
    Py_XDECREF(arguments);
    return ran;
}
