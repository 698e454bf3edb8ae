/* One .cu file, as convtune_add_cuda_module() embeds it. */
#pragma once

typedef struct ct_cuda_module {
    const char *name;
    const unsigned char *image; /* a fat binary */
    const int *machine_code;    /* architectures such as 90, rising and ending in 0 */
    int ptx;                    /* the oldest architecture that its PTX serves; 0 without PTX */
} ct_cuda_module;
