/* Makes a trial's inputs and inspects its output on the device, through core/probe.h. Only one
 * period of each input, the sampled outputs and a few counts cross to or from the host. */
#pragma once

#include "autotune/verify/oracle.h"
#include "autotune/verify/scratch.h"

/* The most device memory that a prober without inputs takes for the tuner's sample. */
enum { CT_PROBER_BYTES = 1 << 20 };

typedef struct ct_prober {
    ct_buffer patterns[CT_ROLES]; /* one period of each input */
    ct_buffer offsets, values;    /* of the samples */
    ct_buffer tallies;
    ct_buffer slot_offsets, slot_values; /* a piece of a slot at a time */
    void *slots;                         /* on the host, the elements of all slots */
} ct_prober;

typedef struct ct_prober_request {
    const ct_tensor *inputs[CT_ROLES]; /* NULL for those that it is not to fill */
    const ct_tensor *out;
    int64_t samples;
    bool has_slots; /* in `out` */
} ct_prober_request;

/* Whether the device has a probe, and the problem is large enough to gain from it. */
bool ct_probing_pays(const ct_device *device, const ct_problem *problem);

/* After a failure there is nothing to destroy. */
convtune_status ct_prober_create(ct_scratch *scratch, const ct_prober_request *request,
                                 ct_prober *prober, ct_error *error);
void ct_prober_destroy(ct_scratch *scratch, ct_prober *prober);

/* Gives `buffer` what ct_poison_gaps() and ct_paint() would, and leaves its first period in the
 * mirror of `pattern`. */
convtune_status ct_probe_fill(ct_scratch *scratch, const ct_buffer *pattern,
                              const ct_tensor *tensor, const ct_buffer *buffer, ct_brush brush,
                              uint64_t seed, ct_error *error);

/* Tells the device which outputs to gather. The oracle has as many samples as were requested. */
convtune_status ct_probe_aim(ct_scratch *scratch, const ct_prober *prober, const ct_oracle *oracle,
                             ct_error *error);

/* Sets the values and the NaNs of `result`. `gaps_are_poison` holds only if there are no NaNs. */
convtune_status ct_probe_output(ct_scratch *scratch, const ct_prober *prober, const ct_tensor *out,
                                const ct_buffer *buffer, ct_result *result, bool *gaps_are_poison,
                                ct_error *error);

/* Sets the slot values of `result`, which last until the next call. */
convtune_status ct_probe_slots(ct_scratch *scratch, ct_prober *prober, const ct_oracle *oracle,
                               const ct_buffer *buffer, ct_result *result, ct_error *error);

/* As ct_buffer_check_guards(). */
convtune_status ct_probe_guards(ct_scratch *scratch, const ct_prober *prober,
                                const ct_buffer *buffer, bool *intact, ct_error *error);
