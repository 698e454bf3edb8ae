/* Finds the functions of PyTorch's stable C ABI. */
#include "python/native/torch_abi.h"

#include <dlfcn.h>
#include <string.h>

ct_torch_abi ct_torch;

static const struct {
    const char *name;
    size_t offset;
} functions[] = {{"torch_tensor_from_pyobject", offsetof(ct_torch_abi, from_python)},
                 {"torch_tensor_to_pyobject", offsetof(ct_torch_abi, to_python)},
                 {"aoti_torch_new_uninitialized_tensor", offsetof(ct_torch_abi, new_undefined)},
                 {"aoti_torch_empty_strided", offsetof(ct_torch_abi, new_tensor)},
                 {"aoti_torch_new_tensor_handle", offsetof(ct_torch_abi, share)},
                 {"aoti_torch_delete_tensor_object", offsetof(ct_torch_abi, delete_tensor)},
                 {"aoti_torch_is_defined", offsetof(ct_torch_abi, is_defined)},
                 {"aoti_torch_get_dim", offsetof(ct_torch_abi, rank)},
                 {"aoti_torch_get_sizes", offsetof(ct_torch_abi, sizes)},
                 {"aoti_torch_get_strides", offsetof(ct_torch_abi, strides)},
                 {"aoti_torch_get_dtype", offsetof(ct_torch_abi, dtype)},
                 {"aoti_torch_get_device_type", offsetof(ct_torch_abi, device_type)},
                 {"aoti_torch_get_device_index", offsetof(ct_torch_abi, device_index)},
                 {"torch_get_const_data_ptr", offsetof(ct_torch_abi, data)},
                 {"torch_get_mutable_data_ptr", offsetof(ct_torch_abi, mutable_data)},
                 {"torch_new_list_reserve_size", offsetof(ct_torch_abi, new_list)},
                 {"torch_list_push_back", offsetof(ct_torch_abi, append)},
                 {"torch_list_size", offsetof(ct_torch_abi, list_size)},
                 {"torch_list_get_item", offsetof(ct_torch_abi, list_item)},
                 {"torch_delete_list", offsetof(ct_torch_abi, delete_list)},
                 {"torch_new_stable_ivalue", offsetof(ct_torch_abi, new_optional)},
                 {"torch_delete_stable_ivalue", offsetof(ct_torch_abi, delete_optional)},
                 {"aoti_torch_library_init_impl", offsetof(ct_torch_abi, new_library)},
                 {"torch_library_impl", offsetof(ct_torch_abi, add_kernel)},
                 {"aoti_torch_delete_library_object", offsetof(ct_torch_abi, delete_library)},
                 {"torch_call_dispatcher", offsetof(ct_torch_abi, dispatch)},
                 {"torch_exception_get_what_without_backtrace", offsetof(ct_torch_abi, last_error)},
                 {"aoti_torch_check", offsetof(ct_torch_abi, check)},
                 {"aoti_torch_cpu_convolution_backward", offsetof(ct_torch_abi, cpu_backward)}};

enum { FUNCTIONS = sizeof functions / sizeof *functions };
_Static_assert(FUNCTIONS * sizeof(void *) == sizeof(ct_torch_abi), "each function needs a name");

bool ct_torch_abi_load(const char *library)
{
    void *torch = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    ct_torch_abi abi = {0};
    bool is_whole = torch != NULL;
    for (int i = 0; i < FUNCTIONS && is_whole; i++) {
        void *address = dlsym(torch, functions[i].name);
        memcpy((char *)&abi + functions[i].offset, (const void *)&address, sizeof address);
        is_whole = address != NULL;
    }
    if (is_whole)
        ct_torch = abi;
    if (torch)
        dlclose(torch); /* Python never unloads an extension */
    return is_whole;
}
