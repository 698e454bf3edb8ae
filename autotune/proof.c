/* The proven variants are the `listed` entries of an empty problem's records, so they are shared,
 * exported and pruned like all others. */
#include "autotune/proof.h"

#include <math.h>

static void read_proofs(ct_tuner *tuner, ct_key *key, ct_record *proofs)
{
    ct_key_of_line(CT_PROOF_LINE, tuner->device->fingerprint, key);
    ct_cache_read(&tuner->cache, key, proofs);
}

static bool is_vendors(const ct_candidate *candidate)
{
    return candidate->recipe.algorithm->library_version != NULL;
}

static bool is_proven(const ct_candidate *candidate, const ct_record *proofs)
{
    char name[CT_NAME_BYTES];
    ct_recipe_variant_name(&candidate->recipe, name);
    return ct_candidate_entry(candidate, name, proofs) != NULL;
}

void ct_proof_store(const ct_candidates *set)
{
    if (!set->tuner->device->needs_proof)
        return;
    ct_key key;
    ct_record proofs, added = {0};
    read_proofs(set->tuner, &key, &proofs);
    for (const ct_candidate *each = set->at; each < set->at + set->count; each++) {
        if (!each->has_fresh_outcome || each->fate != CONVTUNE_SLOWER || is_vendors(each) ||
            is_proven(each, &proofs))
            continue;
        ct_entry entry = {.outcome = CT_LISTED, .version = each->recipe.algorithm->version};
        ct_recipe_variant_name(&each->recipe, entry.name);
        ct_record_add(&added, &entry);
    }
    if (added.count)
        ct_cache_write(&set->tuner->cache, &key, &added);
    ct_record_clear(&added);
    ct_record_clear(&proofs);
}

void ct_rank_unproven_last(ct_candidates *set, bool reads_cache)
{
    double slowest_vendor = -1;
    for (const ct_candidate *each = set->at; each < set->at + set->count; each++)
        if (ct_is_usable(each) && is_vendors(each))
            slowest_vendor = fmax(slowest_vendor, each->rank);
    if (!set->tuner->device->needs_proof || slowest_vendor < 0)
        return;
    ct_key key;
    ct_record proofs = {0};
    if (reads_cache)
        read_proofs(set->tuner, &key, &proofs);
    for (ct_candidate *each = set->at; each < set->at + set->count; each++)
        if (ct_is_usable(each) && !is_vendors(each) && !is_proven(each, &proofs))
            each->rank += slowest_vendor;
    ct_record_clear(&proofs);
}
