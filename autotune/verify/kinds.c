/* Which kinds of data `check` runs. */
#include "autotune/verify/kinds.h"

#include "autotune/verify/causal.h"
#include "core/names.h"
#include "core/operands.h"

#include <stdio.h>

enum { ALL = CT_DATA_KINDS, ROTATE, WORDS };

/* Rounding cannot pile up to any bound in a sum that is no longer. */
enum { SHORT_SUM = 512 };

convtune_status ct_read_kinds(const char *list, ct_kinds *kinds, ct_error *error)
{
    const char *words[WORDS + 1] = {[ALL] = "all", [ROTATE] = "rotate"};
    memcpy((void *)words, (const void *)ct_data_names, CT_DATA_KINDS * sizeof *words);
    *kinds = (ct_kinds){0};
    const char *at = list ? list : words[ALL];
    do {
        char word[64];
        at += strspn(at, " ");
        const size_t length = strcspn(at, ", ");
        snprintf(word, sizeof word, "%.*s", (int)ct_min((int64_t)length, sizeof word), at);
        at += length + strspn(at + length, ", ");
        int chosen = 0;
        CT_TRY(ct_choose(words, "a kind of data", word, &chosen, error));
        if (chosen == ROTATE)
            kinds->rotates = true;
        else
            kinds->named |= chosen == ALL ? (1U << CT_DATA_KINDS) - 1 : 1U << chosen;
    } while (*at);
    return CONVTUNE_OK;
}

bool ct_data_needs_contract(ct_data kind)
{
    return kind == CT_DATA_NONFINITE || kind == CT_DATA_HUGE || kind == CT_DATA_TINY ||
           kind == CT_DATA_CAUSAL;
}

static bool has_norm(const ct_fusion *fusion)
{
    return fusion->prologue[CT_A].norm || fusion->prologue[CT_B].norm || fusion->gate_norm ||
           fusion->statistics;
}

static bool applies(ct_data kind, const ct_problem *problem, bool owes_contract)
{
    if (!ct_data_is_uneven(kind))
        return true;
    if (kind == CT_DATA_OFFSET && !has_norm(&problem->fusion))
        return false;
    return !ct_problem_is_empty(problem) && (owes_contract || !ct_data_needs_contract(kind)) &&
           (kind != CT_DATA_CAUSAL || ct_can_test_causality(problem));
}

unsigned ct_kinds_for(ct_kinds kinds, const ct_problem *problem, bool owes_contract, uint64_t seed)
{
    unsigned possible = 0;
    ct_data uneven[CT_DATA_KINDS];
    int count = 0;
    for (ct_data kind = 0; kind < CT_DATA_KINDS; kind++) {
        if (!applies(kind, problem, owes_contract))
            continue;
        possible |= 1U << kind;
        if (ct_data_is_uneven(kind))
            uneven[count++] = kind;
    }
    unsigned chosen = kinds.named;
    if (kinds.rotates) {
        chosen |= 1U << CT_DATA_RANDOM | 1U << CT_DATA_SIGNS;
        chosen |= ct_problem_terms(problem) > SHORT_SUM ? 1U << CT_DATA_POSITIVE : 0;
        chosen |= problem->fusion.statistics ? 1U << CT_DATA_OFFSET : 0;
        chosen |= count ? 1U << uneven[ct_random_between(&seed, 0, count - 1)] : 0;
    }
    /* No data of an empty problem is uneven, but its output must still be written. */
    if (ct_problem_is_empty(problem) && !(chosen & possible))
        return 1U << CT_DATA_RANDOM;
    return chosen & possible;
}
