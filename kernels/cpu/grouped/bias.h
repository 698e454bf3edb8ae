/* The one epilogue that most calls need, and that a kernel can apply straight from registers. */
#pragma once

#include "kernels/cpu/vector/epilogue.h"

CT_INLINE bool only_adds_bias(const ct_epilogue *epilogue)
{
    return epilogue->alpha == 1 && epilogue->beta == 0 && epilogue->activation == CONVTUNE_IDENTITY;
}
