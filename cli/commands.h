/* The commands of `convtune`. Each returns its exit status. */
#pragma once

#include "cli/options.h"

typedef struct ct_invocation {
    ct_options options;
    char **operands; /* what follows the command's name, less the options */
    int operand_count;
    char **arguments; /* argv as it came, which a worker process reads again */
} ct_invocation;

int ct_command_tune(const ct_invocation *invocation);
int ct_command_check(const ct_invocation *invocation);
int ct_command_explain(const ct_invocation *invocation);
int ct_command_doctor(const ct_invocation *invocation);
int ct_command_cache(const ct_invocation *invocation);
int ct_command_import(const ct_invocation *invocation);
int ct_command_workloads(const ct_invocation *invocation);
