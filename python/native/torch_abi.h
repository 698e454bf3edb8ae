/* The part of PyTorch's stable C ABI that the extension uses. It is found at run time, so that one
 * wheel serves every PyTorch, and none. */
#ifndef CT_PYTHON_TORCH_ABI_H
#define CT_PYTHON_TORCH_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The release whose conventions we follow, as PyTorch encodes it: 2.14. */
#define CT_TORCH_ABI_VERSION (UINT64_C(2) << 56 | UINT64_C(14) << 48)

typedef struct ct_aten_tensor ct_aten_tensor; /* one reference to a tensor */
typedef struct ct_aten_list ct_aten_list;
typedef struct ct_aten_library ct_aten_library;

/* An argument or a result of an operator. Its schema says which member holds. */
typedef union ct_aten_value {
    int64_t integer;
    bool flag;
    ct_aten_tensor *tensor;
    ct_aten_list *list;
    union ct_aten_value *optional; /* NULL for None */
} ct_aten_value;

/* It owns the arguments on the stack, and leaves its results in their place. */
typedef void ct_aten_kernel(ct_aten_value *stack, uint64_t arguments, uint64_t results);

/* Each int32_t that is returned is 0 for success. Only the first two need the GIL. */
typedef struct ct_torch_abi {
    int32_t (*from_python)(void *object, ct_aten_tensor **tensor);
    int32_t (*to_python)(ct_aten_tensor *tensor, void *type, void **object);
    int32_t (*new_undefined)(ct_aten_tensor **tensor);
    int32_t (*new_tensor)(int64_t rank, const int64_t *sizes, const int64_t *strides, int32_t dtype,
                          int32_t device_type, int32_t device_index, ct_aten_tensor **tensor);
    int32_t (*share)(ct_aten_tensor *tensor, ct_aten_tensor **another_reference);
    int32_t (*delete_tensor)(ct_aten_tensor *tensor);
    int32_t (*is_defined)(ct_aten_tensor *tensor, bool *answer);
    int32_t (*rank)(ct_aten_tensor *tensor, int64_t *rank);
    int32_t (*sizes)(ct_aten_tensor *tensor, int64_t **sizes);
    int32_t (*strides)(ct_aten_tensor *tensor, int64_t **strides);
    int32_t (*dtype)(ct_aten_tensor *tensor, int32_t *dtype);
    int32_t (*device_type)(ct_aten_tensor *tensor, int32_t *type);
    int32_t (*device_index)(ct_aten_tensor *tensor, int32_t *index);
    int32_t (*data)(ct_aten_tensor *tensor, const void **address);
    int32_t (*mutable_data)(ct_aten_tensor *tensor, void **address);

    int32_t (*new_list)(size_t capacity, ct_aten_list **list);
    int32_t (*append)(ct_aten_list *list, ct_aten_value item);
    int32_t (*list_size)(ct_aten_list *list, size_t *size);
    int32_t (*list_item)(ct_aten_list *list, size_t index, ct_aten_value *item);
    int32_t (*delete_list)(ct_aten_list *list);
    int32_t (*new_optional)(ct_aten_value **optional);
    int32_t (*delete_optional)(ct_aten_value *optional);

    int32_t (*new_library)(const char *space, const char *key, const char *file, uint32_t line,
                           ct_aten_library **library);
    int32_t (*add_kernel)(ct_aten_library *library, const char *name, ct_aten_kernel *kernel,
                          uint64_t abi_version);
    int32_t (*delete_library)(ct_aten_library *library);
    int32_t (*dispatch)(const char *name, const char *overload, ct_aten_value *stack,
                        uint64_t abi_version);

    const char *(*last_error)(void);
    /* Throws the C++ exception that becomes a RuntimeError, unless the condition holds. */
    void (*check)(bool condition, const char *function, const char *file, uint32_t line,
                  const char *message);

    /* PyTorch's own kernel, without the dispatcher and so past any override. */
    int32_t (*cpu_backward)(ct_aten_tensor *dy, ct_aten_tensor *x, ct_aten_tensor *w,
                            const int64_t **bias_sizes, int64_t bias_rank, const int64_t *stride,
                            int64_t strides, const int64_t *padding, int64_t paddings,
                            const int64_t *dilation, int64_t dilations, int32_t is_transposed,
                            const int64_t *output_padding, int64_t output_paddings, int64_t groups,
                            const int32_t *wanted, int64_t gradients, ct_aten_tensor **dx,
                            ct_aten_tensor **dw, ct_aten_tensor **dbias);
} ct_torch_abi;

/* All NULL until ct_torch_abi_load() has succeeded. */
extern ct_torch_abi ct_torch;

/* Looks in a library that is loaded already, and in those that it needs. False if any function is
 * missing, as before PyTorch 2.14. */
bool ct_torch_abi_load(const char *library);

#endif
