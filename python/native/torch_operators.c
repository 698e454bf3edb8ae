/* Calls PyTorch's own kernels on the CPU, without coming back to the override. */
#include "python/native/torch_operators.h"

/* The places of the arguments. Each operator has its geometry in the same order. */
enum { STRIDE, PADDING, DILATION, TRANSPOSED, OUTPUT_PADDING, GROUPS };
enum { FORWARD_BIAS = 2, FORWARD_GEOMETRY };
enum { BIAS_SIZES = 3, BACKWARD_GEOMETRY, MASK = BACKWARD_GEOMETRY + GROUPS + 1 };
enum { DX, DW, DBIAS };

static bool dispatch(const char *name, const char *overload, ct_aten_value *call)
{
    return !ct_torch.dispatch(name, overload, call, CT_TORCH_ABI_VERSION);
}

/* PyTorch runs a 1-D layer as a 2-D one of this height. */
enum { SIGNAL_RANK = 3, HEIGHT_AXIS = 2 };

/* Replaces the tensor with a view that has, or lacks, that axis. */
static bool view(const char *name, const char *overload, ct_aten_value *tensor)
{
    ct_aten_value call[] = {*tensor, {.integer = HEIGHT_AXIS}};
    const bool ran = dispatch(name, overload, call);
    *tensor = call[0];
    return ran;
}

static bool copy_operand(ct_aten_tensor *operand, int64_t rank, ct_aten_value *copy)
{
    return !ct_torch.share(operand, &copy->tensor) &&
           (rank != SIGNAL_RANK || view("aten::unsqueeze", "", copy));
}

static bool copy_bias(ct_aten_tensor *bias, ct_aten_value *copy)
{
    return !bias || (!ct_torch.new_optional(&copy->optional) &&
                     !ct_torch.share(bias, &copy->optional->tensor));
}

/* One value for each axis, where a single one stands for all. A signal's height gets `neutral`. */
static bool copy_list(const int64_t *values, int64_t count, int64_t rank, int64_t neutral,
                      ct_aten_value *copy)
{
    bool is_copied = !ct_torch.new_list(CT_MOST_AXES, &copy->list);
    for (int i = rank == SIGNAL_RANK ? -1 : 0; i < rank - 2 && is_copied; i++) {
        const int64_t value = i < 0 ? neutral : values[i < count ? i : 0];
        is_copied = !ct_torch.append(copy->list, (ct_aten_value){.integer = value});
    }
    return is_copied;
}

static bool copy_geometry(const ct_stack *stack, int which, int64_t rank, ct_aten_value *copy)
{
    const ct_per_axis *values = &stack->at[FORWARD_GEOMETRY + which].values;
    return copy_list(values->at, values->count, rank, which != PADDING, copy);
}

/* The C ABI has no way past an override of _convolution, so this calls the operator that PyTorch
 * would. The dispatcher consumes its arguments, and a rescue needs ours, hence the copies. */
static bool run_forward(const ct_stack *stack, int backend, unsigned passes,
                        ct_aten_tensor **results)
{
    (void)passes;
    ct_aten_tensor *x = stack->at[0].tensor, *w = stack->at[1].tensor;
    ct_aten_tensor *bias = stack->at[FORWARD_BIAS].tensor;
    ct_aten_value call[7] = {[6].integer = stack->at[FORWARD_GEOMETRY + GROUPS].values.at[0]};
    int64_t rank = 0, *filter = NULL;
    bool ran = !ct_torch.rank(w, &rank) && !ct_torch.sizes(w, &filter) &&
               copy_operand(x, rank, &call[0]) && copy_operand(w, rank, &call[1]) &&
               copy_geometry(stack, STRIDE, rank, &call[4]);
    if (backend == CT_ONEDNN)
        ran = ran && copy_bias(bias, &call[2]) && copy_geometry(stack, PADDING, rank, &call[3]) &&
              copy_geometry(stack, DILATION, rank, &call[5]) &&
              dispatch("aten::mkldnn_convolution", "", call);
    else
        ran = ran && copy_list(filter + 2, rank - 2, rank, 1, &call[2]) &&
              copy_bias(bias, &call[3]) && copy_geometry(stack, PADDING, rank, &call[5]) &&
              dispatch("aten::thnn_conv2d", "", call);
    ran = ran && (rank != SIGNAL_RANK || view("aten::squeeze", "dim", call));
    if (ran)
        results[0] = call[0].tensor;
    return ran;
}

static bool run_backward(const ct_stack *stack, int backend, unsigned passes,
                         ct_aten_tensor **results)
{
    (void)backend;
    const ct_argument *at = stack->at, *geometry = &at[BACKWARD_GEOMETRY];
    const ct_per_axis *stride = &geometry[STRIDE].values, *padding = &geometry[PADDING].values;
    const ct_per_axis *dilation = &geometry[DILATION].values;
    const ct_per_axis *output_padding = &geometry[OUTPUT_PADDING].values;
    const int64_t *bias_sizes = at[BIAS_SIZES].values.at;
    const bool takes_dx = passes & 1U << DX, takes_dw = passes & 1U << DW;
    const int32_t wanted[] = {takes_dx, takes_dw, takes_dw && at[MASK].values.at[DBIAS]};
    ct_aten_tensor *gradients[CT_MOST_RESULTS] = {0};
    const bool ran = !ct_torch.cpu_backward(
        at[0].tensor, at[1].tensor, at[2].tensor, at[BIAS_SIZES].values.count ? &bias_sizes : NULL,
        at[BIAS_SIZES].values.count, stride->at, stride->count, padding->at, padding->count,
        dilation->at, dilation->count, geometry[TRANSPOSED].values.at[0] != 0, output_padding->at,
        output_padding->count, geometry[GROUPS].values.at[0], wanted, CT_MOST_RESULTS,
        &gradients[DX], &gradients[DW], &gradients[DBIAS]);
    /* Some of PyTorch's kernels return gradients that they were not asked for. */
    for (int i = 0; i < CT_MOST_RESULTS; i++)
        if (wanted[i])
            results[i] = gradients[i];
        else if (gradients[i])
            ct_torch.delete_tensor(gradients[i]);
    return ran;
}

const ct_torch_operator ct_torch_operators[CT_OPERATORS] = {
    [CT_FORWARD] = {"_convolution", "TTtLLLBLIBBBB", 1, FORWARD_BIAS, run_forward},
    [CT_BACKWARD] = {"convolution_backward", "TTTlLLLBLIM", 3, -1, run_backward}};

static void delete_tensor(ct_aten_tensor *tensor)
{
    if (tensor)
        ct_torch.delete_tensor(tensor);
}

static PyObject *run_stock(PyObject *module, PyObject *given)
{
    (void)module;
    int is_backward = 0, backend = 0;
    unsigned passes = 0;
    PyObject *arguments = NULL;
    if (!PyArg_ParseTuple(given, "piIO!", &is_backward, &backend, &passes, &PyTuple_Type,
                          &arguments))
        return NULL;
    if (!ct_torch.from_python)
        Py_RETURN_NONE;
    const ct_torch_operator *aten = &ct_torch_operators[is_backward ? CT_BACKWARD : CT_FORWARD];
    ct_stack stack;
    ct_aten_tensor *results[CT_MOST_RESULTS] = {0};
    bool ran = ct_stack_from_python(&stack, aten->schema, arguments);
    if (ran) {
        PyThreadState *thread = PyEval_SaveThread();
        ran = aten->run_stock(&stack, backend, passes, results);
        PyEval_RestoreThread(thread);
    }
    PyObject *objects = ran ? PyTuple_New(aten->results) : Py_NewRef(Py_None);
    for (int i = 0; ran && objects && i < aten->results; i++) {
        PyObject *object = ct_tensor_object(results[i]);
        if (!object || PyTuple_SetItem(objects, i, object) < 0)
            Py_CLEAR(objects);
    }
    for (int i = 0; i < CT_OPERANDS; i++)
        delete_tensor(stack.at[i].tensor);
    for (int i = 0; i < CT_MOST_RESULTS; i++)
        delete_tensor(results[i]);
    return objects;
}

PyMethodDef ct_operator_functions[] = {{"run_stock", run_stock, METH_VARARGS, NULL},
                                       {NULL, NULL, 0, NULL}};
