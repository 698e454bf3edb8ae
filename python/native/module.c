/* The module convtune._native. _native.pyi documents its functions. */
#include "python/native/arrays.h"
#include "python/native/caller.h"
#include "python/native/messages.h"
#include "python/native/planning.h"
#include "python/native/torch_kernels.h"
#include "python/native/torch_operators.h"
#include "python/native/torch_signature.h"
#include "python/native/xla.h"
#include "python/native/xla_choice.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Returns NULL. An exception from a callback, such as KeyboardInterrupt, comes first. */
static PyObject *raise_failure(convtune_status status)
{
    const char *message = ct_failure_message(status);
    PyObject *module = PyErr_Occurred() ? NULL : PyImport_ImportModule("convtune._errors");
    if (module)
        Py_XDECREF(PyObject_CallMethod(module, "raise_failure", "iN", (int)status,
                                       PyUnicode_DecodeFSDefault(message)));
    Py_XDECREF(module);
    return NULL;
}

static PyObject *finish(ct_python_caller *caller, convtune_status status)
{
    ct_python_caller_close(caller);
    if (status != CONVTUNE_OK)
        return raise_failure(status);
    if (PyErr_Occurred() || ct_issue_warnings() < 0)
        return NULL;
    Py_RETURN_NONE;
}

static int read_request(PyObject *request, void *key)
{
    char *bytes = NULL;
    Py_ssize_t length = 0;
    if (PyBytes_AsStringAndSize(request, &bytes, &length) < 0)
        return 0;
    ((ct_site_key *)key)->request = bytes;
    ((ct_site_key *)key)->length = length;
    return 1;
}

static PyObject *make_request(PyObject *module, PyObject *arguments)
{
    (void)module;
    ct_site_request request;
    int deterministic = 0;
    ct_site_settings *settings = &request.settings;
    if (!PyArg_ParseTuple(arguments, "ssldiip(lhh)", &request.line, &request.only,
                          &settings->workspace_limit, &settings->tuning_budget, &settings->threads,
                          &settings->mode, &deterministic, &settings->rival_version,
                          &settings->rival_is_incumbent, &settings->rival_is_deterministic))
        return NULL;
    settings->deterministic = deterministic;
    size_t length = 0;
    char *bytes = ct_site_request_pack(&request, &length);
    PyObject *packed =
        bytes ? PyBytes_FromStringAndSize(bytes, (Py_ssize_t)length) : PyErr_NoMemory();
    free(bytes);
    return packed;
}

static int read_address(PyObject *number, void *address)
{
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static convtune_status plan_without_gil(ct_site_key key, ct_python_caller *caller,
                                        const convtune_run_args *tensors, ct_site **site)
{
    PyThreadState *thread = PyEval_SaveThread();
    const convtune_status status = ct_plan_site(key, &caller->base, tensors, site);
    PyEval_RestoreThread(thread);
    return status;
}

/* clang-format off */
#define FUSED_OPERAND(member) {#member, offsetof(convtune_run_args, member)}
/* clang-format on */

static const struct fused_operand {
    const char *name;
    size_t offset;
} fused_operands[] = {
    FUSED_OPERAND(residual),       FUSED_OPERAND(a_center),       FUSED_OPERAND(a_scale),
    FUSED_OPERAND(a_shift),        FUSED_OPERAND(a_addend),       FUSED_OPERAND(a_addend_scale),
    FUSED_OPERAND(b_center),       FUSED_OPERAND(b_scale),        FUSED_OPERAND(b_shift),
    FUSED_OPERAND(b_addend),       FUSED_OPERAND(b_addend_scale), FUSED_OPERAND(gate_input),
    FUSED_OPERAND(gate_center),    FUSED_OPERAND(gate_scale),     FUSED_OPERAND(gate_shift),
    FUSED_OPERAND(scale_gradient), FUSED_OPERAND(shift_gradient), FUSED_OPERAND(mean),
    FUSED_OPERAND(variance),       FUSED_OPERAND(bias_gradient),  {NULL, 0}};

/* Reads a dictionary from members of convtune_run_args to addresses. */
static int read_fused_operands(PyObject *addresses, void *args)
{
    PyObject *key = NULL, *address = NULL;
    for (Py_ssize_t place = 0; PyDict_Next(addresses, &place, &key, &address);) {
        const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
        if (!name)
            return 0;
        const struct fused_operand *operand = fused_operands;
        while (operand->name && strcmp(operand->name, name) != 0)
            operand++;
        if (!operand->name)
            PyErr_Format(PyExc_ValueError, "no fused operand is named %s", name);
        if (!operand->name || !read_address(address, (char *)args + operand->offset))
            return 0;
    }
    return 1;
}

/* Reads what `plan` and `run` both take first. */
static int read_call(PyObject *call, ct_site_key *key, convtune_run_args *args,
                     PyObject **allocator)
{
    *args = (convtune_run_args){.size = sizeof *args};
    args->alpha = convtune_real(1);
    args->slope = convtune_real(0.01);
    return PyArg_ParseTuple(call, "iO&O&O&O&O&O&O|dddO&", &key->device, read_request, key,
                            read_address, &args->a, read_address, &args->b, read_address,
                            &args->out, read_address, &args->bias, read_address, &args->stream,
                            allocator, &args->alpha.value, &args->beta, &args->slope.value,
                            read_fused_operands, args);
}

static PyObject *yields_to_rival(PyObject *module, PyObject *arguments)
{
    (void)module;
    ct_site_key key;
    void *stream = NULL;
    if (!PyArg_ParseTuple(arguments, "iO&O&", &key.device, read_request, &key, read_address,
                          &stream))
        return NULL;
    ct_site *site = ct_sites_find(key);
    const bool needs_plan = !site || convtune_plan_is_due(site->plan, stream);
    const bool yields = !needs_plan && ct_site_yields_to_rival(site);
    ct_site_release(site);
    return needs_plan ? Py_NewRef(Py_None) : PyBool_FromLong(yields);
}

static PyObject *plan(PyObject *module, PyObject *arguments)
{
    (void)module;
    ct_site_key key;
    convtune_run_args args;
    PyObject *call = NULL;
    ct_python_caller caller = ct_python_caller_open(NULL);
    if (!PyArg_ParseTuple(arguments, "O!Ol", &PyTuple_Type, &call, &caller.rival,
                          &caller.base.peak_bytes) ||
        !read_call(call, &key, &args, &caller.allocator))
        return NULL;
    ct_site *site = NULL;
    const convtune_status status = plan_without_gil(key, &caller, &args, &site);
    PyObject *done = finish(&caller, status);
    const bool yields = done && ct_site_yields_to_rival(site);
    ct_site_release(site);
    Py_XDECREF(done);
    return done ? PyBool_FromLong(yields) : NULL;
}

static PyObject *note_rival_failure(PyObject *module, PyObject *arguments)
{
    (void)module;
    ct_site_key key;
    if (!PyArg_ParseTuple(arguments, "iO&", &key.device, read_request, &key))
        return NULL;
    ct_site *site = ct_sites_find(key);
    if (site)
        ct_site_note_rival_failure(site);
    ct_site_release(site);
    Py_RETURN_NONE;
}

static PyObject *choice(PyObject *module, PyObject *arguments)
{
    (void)module;
    ct_site_key key;
    if (!PyArg_ParseTuple(arguments, "iO&", &key.device, read_request, &key))
        return NULL;
    ct_site_request request;
    if (!ct_site_request_unpack(key.request, key.length, &request))
        return PyErr_Format(PyExc_ValueError, "the request is damaged");
    ct_site *site = ct_sites_find(key);
    PyObject *found = Py_BuildValue("sz", request.line,
                                    site ? convtune_plan_describe(site->plan)->algorithm : NULL);
    ct_site_release(site);
    return found;
}

static PyObject *run(PyObject *module, PyObject *arguments)
{
    (void)module;
    ct_site_key key;
    convtune_run_args args;
    ct_python_caller caller = ct_python_caller_open(NULL);
    if (!read_call(arguments, &key, &args, &caller.allocator))
        return NULL;
    ct_site *site = ct_sites_find(key);
    convtune_status status = site ? CONVTUNE_OK : plan_without_gil(key, &caller, &args, &site);
    if (status == CONVTUNE_OK)
        ct_site_get_workspace(site, &caller.base, &args);
    if (status == CONVTUNE_OK && !PyErr_Occurred()) {
        PyThreadState *thread = PyEval_SaveThread();
        status = ct_site_run(site, &args);
        PyEval_RestoreThread(thread);
    }
    ct_site_release(site);
    return finish(&caller, status);
}

static PyObject *advise_huge_pages(PyObject *module, PyObject *arguments)
{
    (void)module;
    void *start = NULL;
    Py_ssize_t bytes = 0;
    if (!PyArg_ParseTuple(arguments, "O&n", read_address, &start, &bytes))
        return NULL;
    const Py_ssize_t page = sysconf(_SC_PAGESIZE), skipped = (Py_ssize_t)(-(uintptr_t)start % page);
    if (bytes > skipped)
        (void)madvise((char *)start + skipped, (bytes - skipped) / page * page, MADV_HUGEPAGE);
    Py_RETURN_NONE;
}

static PyObject *plan_workspace(PyObject *module, PyObject *request)
{
    (void)module;
    ct_site_key key = {.device = CT_HOST_DEVICE};
    if (!read_request(request, &key))
        return NULL;
    ct_python_caller caller = ct_python_caller_open(NULL);
    ct_site *site = NULL;
    const convtune_status status = plan_without_gil(key, &caller, NULL, &site);
    const int64_t bytes = site ? convtune_plan_describe(site->plan)->workspace_bytes : 0;
    ct_site_release(site);
    PyObject *done = finish(&caller, status);
    if (!done)
        return NULL;
    Py_DECREF(done);
    return PyLong_FromLongLong(bytes);
}

static PyObject *open_device(PyObject *module, PyObject *arguments)
{
    (void)module;
    int device = 0;
    if (!PyArg_ParseTuple(arguments, "i", &device))
        return NULL;
    ct_python_caller caller = ct_python_caller_open(NULL);
    PyThreadState *thread = PyEval_SaveThread();
    const convtune_status status = ct_open_device(device, &caller.base);
    PyEval_RestoreThread(thread);
    return finish(&caller, status);
}

static PyObject *reset(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    ct_python_caller caller = ct_python_caller_open(NULL);
    PyThreadState *thread = PyEval_SaveThread();
    const convtune_status status = ct_forget_plans(&caller.base);
    PyEval_RestoreThread(thread);
    return finish(&caller, status);
}

static PyObject *canonical_line(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *line = NULL;
    if (!PyArg_ParseTuple(arguments, "s", &line))
        return NULL;
    convtune_problem *problem = NULL;
    const convtune_status status = convtune_problem_from_line(line, &problem);
    if (status != CONVTUNE_OK)
        return raise_failure(status);
    PyObject *canonical = PyUnicode_FromString(convtune_problem_describe(problem)->line);
    convtune_problem_destroy(problem);
    return canonical;
}

static PyObject *parse_size(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "s", &text))
        return NULL;
    int64_t bytes = 0;
    const convtune_status status = convtune_parse_size(text, &bytes);
    return status == CONVTUNE_OK ? PyLong_FromLongLong(bytes) : raise_failure(status);
}

static PyObject *parse_duration(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "s", &text))
        return NULL;
    double seconds = 0;
    const convtune_status status = convtune_parse_duration(text, &seconds);
    return status == CONVTUNE_OK ? PyFloat_FromDouble(seconds) : raise_failure(status);
}

static PyObject *totals(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    const ct_totals *all = &ct_python_totals;
    if (ct_issue_warnings() < 0)
        return NULL;
    return Py_BuildValue("LLLLd", (long long)all->calls, (long long)all->fallbacks,
                         (long long)all->measured, (long long)all->plans,
                         1e-9 * (double)all->tuning_nanoseconds);
}

static bool append_row(PyObject *rows, const ct_site *site)
{
    const convtune_plan_info *info = convtune_plan_describe(site->plan);
    PyObject *reason = PyUnicode_DecodeFSDefault(info->reason ? info->reason : "");
    PyObject *row =
        Py_BuildValue("siLssNdL", ct_site_line(site), site->key.device, (long long)site->calls,
                      info->algorithm, info->source_name, reason, info->seconds,
                      info->rival_wins ? 0 : (long long)info->workspace_bytes);
    const bool appended = row && PyList_Append(rows, row) == 0;
    Py_XDECREF(row);
    return appended;
}

static PyObject *list_sites(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    ct_site **sites = ct_sites_list();
    if (!sites)
        return PyErr_NoMemory();
    PyObject *rows = PyList_New(0);
    for (ct_site **site = sites; *site; site++) {
        if (rows && !append_row(rows, *site))
            Py_CLEAR(rows);
        ct_site_release(*site);
    }
    free(sites);
    return rows;
}

static PyObject *version(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    return PyUnicode_FromString(convtune_version());
}

static PyObject *xla_wins(PyObject *module, PyObject *arguments)
{
    (void)module;
    ct_site_request request = {0};
    int is_incumbent = 0;
    if (!PyArg_ParseTuple(arguments, "sslp", &request.line, &request.only,
                          &request.settings.workspace_limit, &is_incumbent))
        return NULL;
    bool wins = false;
    const convtune_status status = ct_xla_wins(&request, is_incumbent, &wins);
    return status == CONVTUNE_OK ? PyBool_FromLong(wins) : raise_failure(status);
}

static PyObject *xla_handlers(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    return Py_BuildValue("NN", PyCapsule_New((void *)ct_xla_run_on_cpu, NULL, NULL),
                         PyCapsule_New((void *)ct_xla_run_on_cuda, NULL, NULL));
}

static PyMethodDef functions[] = {{"run", run, METH_VARARGS, NULL},
                                  {"plan", plan, METH_VARARGS, NULL},
                                  {"plan_workspace", plan_workspace, METH_O, NULL},
                                  {"yields_to_rival", yields_to_rival, METH_VARARGS, NULL},
                                  {"note_rival_failure", note_rival_failure, METH_VARARGS, NULL},
                                  {"choice", choice, METH_VARARGS, NULL},
                                  {"advise_huge_pages", advise_huge_pages, METH_VARARGS, NULL},
                                  {"open_device", open_device, METH_VARARGS, NULL},
                                  {"reset", reset, METH_NOARGS, NULL},
                                  {"canonical_line", canonical_line, METH_VARARGS, NULL},
                                  {"parse_size", parse_size, METH_VARARGS, NULL},
                                  {"parse_duration", parse_duration, METH_VARARGS, NULL},
                                  {"make_request", make_request, METH_VARARGS, NULL},
                                  {"totals", totals, METH_NOARGS, NULL},
                                  {"list_sites", list_sites, METH_NOARGS, NULL},
                                  {"version", version, METH_NOARGS, NULL},
                                  {"xla_wins", xla_wins, METH_VARARGS, NULL},
                                  {"xla_handlers", xla_handlers, METH_NOARGS, NULL},
                                  {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "convtune._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    if (!ct_sites_watch_forks() || !ct_planning_watch_forks())
        return PyErr_NoMemory();
    PyObject *module = ct_with_array_functions(PyModule_Create(&definition));
    if (module && (PyModule_AddFunctions(module, ct_signature_functions) < 0 ||
                   PyModule_AddFunctions(module, ct_operator_functions) < 0 ||
                   PyModule_AddFunctions(module, ct_kernel_functions) < 0))
        Py_CLEAR(module);
    return module;
}
