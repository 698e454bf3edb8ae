/* Compiled kernels for PyTorch's dispatcher on the CPU, in front of those in Python.
 *
 *     a call --> has Python left routes for its signature, --yes--> our kernel or PyTorch's,
 *                and is each one's plan in place?                   as each plan says
 *                          | no                                          | anything fails
 *                          +------------------> Python <-----------------+
 *
 * They decide nothing, and only repeat what Python and the plans have decided. The way through
 * Python adds a third to the time of a small layer. */
#include "python/native/torch_kernels.h"

#include "python/native/caller.h"
#include "python/native/messages.h"
#include "python/native/torch_operators.h"

enum { MOST_PASSES = 2, MOST_DIMENSIONS = 2 + CT_MOST_AXES };

/* The fields of _routes.Route. */
enum { REQUEST, STOCK, OURS_MAY_RUN, A, B, OUT_SHAPE, OUT_STRIDES, ROUTE_FIELDS };

/* What override_kernels() was given. The GIL guards it. */
static struct {
    PyObject *kernels[CT_OPERATORS], *described[CT_OPERATORS];
    PyObject *readers, *is_profiling, *allocator;
    int32_t (*to_int32)(PyObject *number);
} python;

static ct_aten_library *library;

/* One call. Pass number i gives result number i. */
typedef struct dispatched_call {
    const ct_torch_operator *aten;
    ct_stack stack;
    PyObject *routes, *stock_in_python; /* the second is borrowed from the first */
    int backend;
    ct_site *sites[MOST_PASSES];
    unsigned by_stock, by_us; /* a bit for each pass */
    ct_aten_tensor *results[CT_MOST_RESULTS];
} dispatched_call;

/* A borrowed tuple, or NULL. A description starts with its routes, and a refusal with a reason. */
static PyObject *find_routes(const ct_stack *stack, PyObject *described)
{
    PyObject *is_profiling = PyObject_CallNoArgs(python.is_profiling);
    PyObject *signature =
        is_profiling == Py_False ? ct_stack_signature(stack, python.readers) : NULL;
    PyObject *description = signature ? PyDict_GetItem(described, signature) : NULL;
    PyObject *routes = description ? PyTuple_GetItem(description, 0) : NULL;
    Py_XDECREF(signature);
    Py_XDECREF(is_profiling);
    return routes && PyTuple_Check(routes) && Py_SIZE(routes) <= MOST_PASSES ? routes : NULL;
}

/* False if the pass needs Python. */
static bool choose_kernel(dispatched_call *call, int pass, PyObject *route)
{
    char *request = NULL;
    Py_ssize_t length = 0;
    if (PyTuple_Size(route) != ROUTE_FIELDS ||
        PyBytes_AsStringAndSize(PyTuple_GetItem(route, REQUEST), &request, &length) < 0)
        return false;
    ct_site *site = ct_sites_find((ct_site_key){CT_HOST_DEVICE, request, length});
    call->sites[pass] = site;
    if (!site || convtune_plan_is_due(site->plan, NULL))
        return false;
    const bool is_stock = ct_site_prefers_rival(site);
    *(is_stock ? &call->by_stock : &call->by_us) |= 1U << pass;
    PyObject *stock = PyTuple_GetItem(route, STOCK);
    if (is_stock && PyLong_Check(stock))
        call->backend = (int)PyLong_AsLong(stock);
    else if (is_stock)
        call->stock_in_python = stock;
    return is_stock || PyTuple_GetItem(route, OURS_MAY_RUN) == Py_True;
}

static bool choose_kernels(dispatched_call *call, PyObject *described)
{
    call->routes = Py_XNewRef(find_routes(&call->stack, described));
    for (int pass = 0; call->routes && pass < Py_SIZE(call->routes); pass++) {
        PyObject *route = PyTuple_GetItem(call->routes, pass);
        if (route != Py_None && !choose_kernel(call, pass, route))
            return false;
    }
    return call->by_stock || call->by_us;
}

static int64_t integer_at(PyObject *tuple, Py_ssize_t index)
{
    PyObject *number = PyTuple_GetItem(tuple, index);
    return number ? PyLong_AsLongLong(number) : -1;
}

static bool new_result(PyObject *route, ct_aten_tensor *like, ct_aten_tensor **result)
{
    PyObject *shape = PyTuple_GetItem(route, OUT_SHAPE);
    PyObject *strides = PyTuple_GetItem(route, OUT_STRIDES);
    const Py_ssize_t rank = PyTuple_Size(shape);
    int64_t sizes[MOST_DIMENSIONS], steps[MOST_DIMENSIONS];
    for (Py_ssize_t i = 0; i < rank && i < MOST_DIMENSIONS; i++) {
        sizes[i] = integer_at(shape, i);
        steps[i] = integer_at(strides, i);
    }
    int32_t dtype = 0, device = 0;
    return rank <= MOST_DIMENSIONS && !PyErr_Occurred() && !ct_torch.dtype(like, &dtype) &&
           !ct_torch.device_type(like, &device) &&
           !ct_torch.new_tensor(rank, sizes, steps, dtype, device, 0, result);
}

static bool read_addresses(dispatched_call *call, int pass, convtune_run_args *args)
{
    PyObject *route = PyTuple_GetItem(call->routes, pass);
    const uint64_t a = integer_at(route, A), b = integer_at(route, B);
    const ct_argument *at = call->stack.at;
    ct_aten_tensor *bias = call->aten->bias < 0 ? NULL : at[call->aten->bias].tensor;
    return a < CT_OPERANDS && b < CT_OPERANDS && !ct_torch.data(at[a].tensor, &args->a) &&
           !ct_torch.data(at[b].tensor, &args->b) && (!bias || !ct_torch.data(bias, &args->bias)) &&
           new_result(route, at[a].tensor, &call->results[pass]) &&
           !ct_torch.mutable_data(call->results[pass], &args->out);
}

/* The library refuses an operand at an odd address, which Python then copies. */
static bool run_ours(dispatched_call *call, int pass)
{
    convtune_run_args args = {.size = sizeof args};
    if (!read_addresses(call, pass, &args))
        return false;
    ct_python_caller caller = ct_python_caller_open(python.allocator);
    ct_site_get_workspace(call->sites[pass], &caller.base, &args);
    bool ran = !PyErr_Occurred();
    if (ran) {
        PyThreadState *thread = PyEval_SaveThread();
        ran = ct_site_run(call->sites[pass], &args) == CONVTUNE_OK;
        PyEval_RestoreThread(thread);
    }
    ct_python_caller_close(&caller);
    return ran && ct_issue_warnings() == 0;
}

static void count_stock(dispatched_call *call)
{
    for (int pass = 0; pass < MOST_PASSES; pass++)
        if (call->by_stock >> pass & 1)
            ct_site_count_rival_call(call->sites[pass]);
    call->by_stock = 0;
}

static bool run_stock(dispatched_call *call)
{
    const bool ran =
        call->aten->run_stock(&call->stack, call->backend, call->by_stock, call->results);
    if (ran)
        count_stock(call);
    return ran;
}

/* Leaves only an exception that is no failure of the kernel's, such as Ctrl-C. */
static bool run_stock_in_python(dispatched_call *call)
{
    const bool ran = ct_stack_call_python(&call->stack, call->stock_in_python, call->results,
                                          call->aten->results);
    if (ran)
        count_stock(call);
    else if (PyErr_ExceptionMatches(PyExc_RuntimeError) ||
             PyErr_ExceptionMatches(PyExc_MemoryError))
        PyErr_Clear();
    return ran;
}

static void drop_results(dispatched_call *call)
{
    for (int i = 0; i < CT_MOST_RESULTS; i++) {
        if (call->results[i])
            ct_torch.delete_tensor(call->results[i]);
        call->results[i] = NULL;
    }
}

/* The C ABI can throw only a RuntimeError, and Ctrl-C must stay a KeyboardInterrupt. So PyTorch is
 * given -1 to convert. While an exception is set, it takes that for a failure, and throws it. */
static void throw_exception(void)
{
    python.to_int32(PyLong_FromLong(-1)); /* Python keeps small numbers for good, so none leaks */
    PyErr_WriteUnraisable(NULL);
    ct_torch.check(false, __func__, __FILE__, __LINE__, "convtune: the convolution failed");
}

/* Needs the GIL. If PyTorch's kernel has failed, Python tries it once more, sees why it fails, and
 * rescues the call. */
static void run_python(dispatched_call *call, int which)
{
    drop_results(call);
    call->by_stock = 0;
    if (PyErr_Occurred() || !ct_stack_call_python(&call->stack, python.kernels[which],
                                                  call->results, call->aten->results)) {
        drop_results(call);
        throw_exception();
    }
}

static void release_gil(const PyGILState_STATE *state) { PyGILState_Release(*state); }

/* Until the end of the block, even if an exception leaves it. */
#define HOLD_GIL                                                                                   \
    __attribute__((cleanup(release_gil), unused)) const PyGILState_STATE gil = PyGILState_Ensure()

/* Does all that needs the GIL, so that PyTorch's kernel can follow without taking it back. */
static void start(dispatched_call *call, int which)
{
    HOLD_GIL;
    bool ran = choose_kernels(call, python.described[which]);
    for (int pass = 0; pass < MOST_PASSES && ran; pass++)
        ran = !(call->by_us >> pass & 1) || run_ours(call, pass);
    if (ran && call->stock_in_python)
        ran = run_stock_in_python(call);
    Py_CLEAR(call->routes);
    if (!ran)
        run_python(call, which);
}

static void end_call(dispatched_call *call)
{
    for (int pass = 0; pass < MOST_PASSES; pass++)
        ct_site_release(call->sites[pass]);
    ct_stack_delete(&call->stack);
    for (int i = 0; i < call->aten->results; i++)
        call->stack.raw[i].tensor = call->results[i];
}

static void serve(int which, ct_aten_value *raw, uint64_t arguments, uint64_t results)
{
    const ct_torch_operator *aten = &ct_torch_operators[which];
    if (arguments != strlen(aten->schema) || results != (uint64_t)aten->results)
        ct_torch.check(false, __func__, __FILE__, __LINE__, "convtune: the schema has changed");
    __attribute__((cleanup(end_call))) dispatched_call call = {.aten = aten};
    ct_stack_read(&call.stack, aten->schema, raw);
    start(&call, which);
    if (call.by_stock && !run_stock(&call)) {
        HOLD_GIL;
        run_python(&call, which);
    }
    for (int i = 0; i < aten->results; i++)
        if (!call.results[i] && ct_torch.new_undefined(&call.results[i]))
            ct_torch.check(false, __func__, __FILE__, __LINE__, ct_torch.last_error());
}

static void forward(ct_aten_value *stack, uint64_t arguments, uint64_t results)
{
    serve(CT_FORWARD, stack, arguments, results);
}

static void backward(ct_aten_value *stack, uint64_t arguments, uint64_t results)
{
    serve(CT_BACKWARD, stack, arguments, results);
}

static PyObject *restore_kernels(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    if (library)
        ct_torch.delete_library(library);
    library = NULL;
    Py_RETURN_NONE;
}

static bool add_kernel(int which, ct_aten_kernel *kernel)
{
    return !ct_torch.add_kernel(library, ct_torch_operators[which].name, kernel,
                                CT_TORCH_ABI_VERSION);
}

static PyObject *override_kernels(PyObject *module, PyObject *arguments)
{
    (void)module;
    /* Calls under way on other threads may use what was given before, so that is never freed. */
    static PyObject *given;
    if (library || !ct_torch.new_library)
        Py_RETURN_FALSE;
    unsigned long long to_int32 = 0;
    if (!given) {
        if (!PyArg_ParseTuple(arguments, "(OO!)(OO!)O!OOK", &python.kernels[CT_FORWARD],
                              &PyDict_Type, &python.described[CT_FORWARD],
                              &python.kernels[CT_BACKWARD], &PyDict_Type,
                              &python.described[CT_BACKWARD], &PyTuple_Type, &python.readers,
                              &python.is_profiling, &python.allocator, &to_int32))
            return NULL;
        memcpy((void *)&python.to_int32, &to_int32, sizeof python.to_int32);
        given = Py_NewRef(arguments);
    }
    if (ct_torch.new_library("aten", "CPU", __FILE__, __LINE__, &library) ||
        !add_kernel(CT_FORWARD, forward) || !add_kernel(CT_BACKWARD, backward))
        Py_DECREF(restore_kernels(NULL, NULL));
    return PyBool_FromLong(library != NULL);
}

PyMethodDef ct_kernel_functions[] = {{"override_kernels", override_kernels, METH_VARARGS, NULL},
                                     {"restore_kernels", restore_kernels, METH_NOARGS, NULL},
                                     {NULL, NULL, 0, NULL}};
