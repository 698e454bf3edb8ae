/* Switches between stacks. ucontext makes a system call each time, and is sixty times slower. */
#include "tests/emulator/internal.h"

#include <ucontext.h>

namespace ct::emu {

#if defined(__x86_64__) && !defined(CT_EMULATOR_UCONTEXT)

/* Pushes the registers that a callee must keep, and pops those of the next fiber. */
asm(R"(
    .pushsection .text
    .globl ct_emulator_switch
    .hidden ct_emulator_switch
    .type ct_emulator_switch, @function
ct_emulator_switch:
    .irp name, rbp, rbx, r12, r13, r14, r15
    push %\name
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp name, r15, r14, r13, r12, rbx, rbp
    pop %\name
    .endr
    ret
    .size ct_emulator_switch, . - ct_emulator_switch
    .popsection
)");

void *make_fiber(char *stack_top, void (*entry)())
{
    constexpr int saved_registers = 6;
    auto **const top = reinterpret_cast<void **>(stack_top);
    top[-1] = nullptr; /* where a call would have left its return address */
    top[-2] = reinterpret_cast<void *>(entry);
    return top - 2 - saved_registers;
}

#else

extern "C" void ct_emulator_switch(void **save, void *next)
{
    ucontext_t context;
    *save = &context;
    swapcontext(&context, static_cast<ucontext_t *>(next));
}

void *make_fiber(char *stack_top, void (*entry)())
{
    ucontext_t *const context = reinterpret_cast<ucontext_t *>(stack_top) - 1;
    getcontext(context);
    context->uc_stack.ss_sp = stack_top - fiber_stack_bytes;
    context->uc_stack.ss_size = fiber_stack_bytes - sizeof *context;
    context->uc_link = nullptr;
    makecontext(context, entry, 0);
    return context;
}

#endif

} // namespace ct::emu
