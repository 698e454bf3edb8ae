/* Makes a trial's inputs and inspects its output on the device. */
#include "autotune/verify/probing.h"

#include "autotune/verify/sums.h"
#include "core/probe.h"

#include <stdlib.h>

_Static_assert((int)CT_PROBE_AXES >= (int)CT_AXES, "a probe can walk any tensor");

/* Smaller tensors cross the bus in about the time of the probe's own round trips. */
static const double least_bytes = 1 << 18;

/* Elements of a slot in one round trip: what the samples leave of CT_PROBER_BYTES. */
enum { SLOT_PIECE = 1 << 14 };

bool ct_probing_pays(const ct_device *device, const ct_problem *problem)
{
    return device->ops->probe && !ct_problem_is_empty(problem) &&
           ct_problem_bytes(problem) >= least_bytes;
}

static convtune_status create_words(ct_scratch *scratch, int64_t count, int64_t word_bytes,
                                    ct_buffer *buffer, ct_error *error)
{
    const ct_buffer_request request = {.bytes = count * word_bytes, .mirrored = true};
    return ct_buffer_create(scratch, request, buffer, error);
}

static convtune_status create_buffers(ct_scratch *scratch, const ct_prober_request *request,
                                      ct_prober *prober, ct_error *error)
{
    for (int i = 0; i < CT_ROLES; i++) {
        const ct_tensor *input = request->inputs[i];
        if (input)
            CT_TRY(create_words(scratch, ct_min(ct_tensor_span(input), CT_LONGEST_PERIOD),
                                ct_dtype_bytes(input->dtype), &prober->patterns[i], error));
    }
    CT_TRY(create_words(scratch, request->samples, sizeof(int64_t), &prober->offsets, error));
    CT_TRY(create_words(scratch, request->samples, ct_dtype_bytes(request->out->dtype),
                        &prober->values, error));
    if (request->has_slots) {
        CT_TRY(create_words(scratch, SLOT_PIECE, sizeof(int64_t), &prober->slot_offsets, error));
        CT_TRY(create_words(scratch, SLOT_PIECE, ct_dtype_bytes(request->out->dtype),
                            &prober->slot_values, error));
    }
    return create_words(scratch, CT_PROBE_TALLIES, sizeof(int64_t), &prober->tallies, error);
}

convtune_status ct_prober_create(ct_scratch *scratch, const ct_prober_request *request,
                                 ct_prober *prober, ct_error *error)
{
    *prober = (ct_prober){0};
    CT_TRY(scratch->device->ops->probe->load(scratch->device, error));
    const convtune_status status = create_buffers(scratch, request, prober, error);
    if (status != CONVTUNE_OK)
        ct_prober_destroy(scratch, prober);
    return status;
}

void ct_prober_destroy(ct_scratch *scratch, ct_prober *prober)
{
    for (int i = 0; i < CT_ROLES; i++)
        ct_buffer_destroy(scratch, &prober->patterns[i]);
    ct_buffer_destroy(scratch, &prober->offsets);
    ct_buffer_destroy(scratch, &prober->values);
    ct_buffer_destroy(scratch, &prober->tallies);
    ct_buffer_destroy(scratch, &prober->slot_offsets);
    ct_buffer_destroy(scratch, &prober->slot_values);
    free(prober->slots);
    prober->slots = NULL;
}

static ct_words all_words(const ct_buffer *buffer, int64_t word_bytes)
{
    const int64_t count = buffer->bytes / word_bytes;
    return (ct_words){buffer->data, (int)word_bytes, 1, count, .size = {count}, .stride = {1}};
}

static ct_words elements_of(const ct_tensor *tensor, const ct_buffer *buffer)
{
    const ct_walk walk = ct_walk_start(tensor);
    ct_words words = {buffer->data,
                      (int)ct_dtype_bytes(tensor->dtype),
                      1,
                      walk.length,
                      .size = {walk.length},
                      .stride = {walk.stride}};
    for (int i = 1; i < walk.loops.count; i++, words.rank++) {
        words.size[words.rank] = walk.loops.at[i].count;
        words.stride[words.rank] = walk.loops.at[i].stride[0];
        words.count *= walk.loops.at[i].count;
    }
    return words;
}

static bool fill_their_span(const ct_words *words)
{
    return words->rank == 1 && words->stride[0] == 1;
}

convtune_status ct_probe_fill(ct_scratch *scratch, const ct_buffer *pattern,
                              const ct_tensor *tensor, const ct_buffer *buffer, ct_brush brush,
                              uint64_t seed, ct_error *error)
{
    const ct_words elements = elements_of(tensor, buffer);
    const ct_tensor period = ct_first_period(tensor, ct_period(seed));
    ct_paint(&period, pattern->mirror, brush, seed);
    ct_buffer filled = *pattern;
    filled.bytes = ct_tensor_elements(&period) * elements.bytes;
    CT_TRY(ct_buffer_upload(scratch, &filled, error));
    if (!fill_their_span(&elements))
        CT_TRY(ct_buffer_poison(scratch, buffer, error));
    return scratch->device->ops->probe->repeat(scratch->device, &elements, pattern->data,
                                               ct_period(seed), scratch->stream, error);
}

convtune_status ct_probe_aim(ct_scratch *scratch, const ct_prober *prober, const ct_oracle *oracle,
                             ct_error *error)
{
    int64_t *offsets = (int64_t *)prober->offsets.mirror;
    const int64_t origin = ct_tensor_origin(ct_problem_out(oracle->problem));
    for (int64_t i = 0; i < oracle->count; i++)
        offsets[i] = origin + oracle->samples[i].offset;
    return ct_buffer_upload(scratch, &prober->offsets, error);
}

static convtune_status count_in_range(ct_scratch *scratch, const ct_prober *prober,
                                      const ct_words *words, ct_bit_range range, int64_t *count,
                                      ct_error *error)
{
    ct_device *device = scratch->device;
    int64_t *tallies = (int64_t *)prober->tallies.data;
    CT_TRY(device->ops->probe->count(device, words, range, tallies, scratch->stream, error));
    return device->ops->download(device, count, tallies, sizeof *count, scratch->stream, error);
}

static uint64_t all_bits(int word_bytes) { return UINT64_MAX >> (64 - 8 * word_bytes); }

/* Without its sign, a NaN lies above Inf. */
static ct_bit_range nans_of(convtune_dtype dtype)
{
    const uint64_t unsigned_bits = all_bits((int)ct_dtype_bytes(dtype)) >> 1;
    return (ct_bit_range){unsigned_bits, ct_infinity_bits(dtype) + 1, unsigned_bits};
}

static ct_bit_range exactly(uint64_t word) { return (ct_bit_range){UINT64_MAX, word, word}; }

convtune_status ct_probe_output(ct_scratch *scratch, const ct_prober *prober, const ct_tensor *out,
                                const ct_buffer *buffer, ct_result *result, bool *gaps_are_poison,
                                ct_error *error)
{
    _Static_assert(CT_POISON == 0xff, "a poisoned word has all its bits set");
    const ct_words elements = elements_of(out, buffer), span = all_words(buffer, elements.bytes);
    int64_t poisoned = 0;
    CT_TRY(count_in_range(scratch, prober, &elements, nans_of(out->dtype), &result->nans, error));
    if (span.count > elements.count)
        CT_TRY(count_in_range(scratch, prober, &span, exactly(all_bits(span.bytes)), &poisoned,
                              error));
    *gaps_are_poison = poisoned == span.count - elements.count;

    const ct_words values = all_words(&prober->values, elements.bytes);
    CT_TRY(scratch->device->ops->probe->gather(scratch->device, &values, buffer->data,
                                               (const int64_t *)prober->offsets.data,
                                               scratch->stream, error));
    result->values = prober->values.mirror;
    result->is_gathered = true;
    return ct_buffer_download(scratch, &prober->values, error);
}

/* Fetches the elements at the first `count` slot offsets. */
static convtune_status fetch_piece(ct_scratch *scratch, const ct_prober *prober,
                                   const ct_buffer *buffer, int64_t count, char **to,
                                   ct_error *error)
{
    const int64_t word_bytes = prober->slot_values.bytes / SLOT_PIECE;
    ct_buffer offsets = prober->slot_offsets, values = prober->slot_values;
    offsets.bytes = count * (int64_t)sizeof(int64_t);
    values.bytes = count * word_bytes;
    const ct_words words = all_words(&values, word_bytes);
    CT_TRY(ct_buffer_upload(scratch, &offsets, error));
    CT_TRY(scratch->device->ops->probe->gather(scratch->device, &words, buffer->data,
                                               (const int64_t *)offsets.data, scratch->stream,
                                               error));
    CT_TRY(ct_buffer_download(scratch, &values, error));
    memcpy(*to, values.mirror, values.bytes);
    *to += values.bytes;
    return CONVTUNE_OK;
}

convtune_status ct_probe_slots(ct_scratch *scratch, ct_prober *prober, const ct_oracle *oracle,
                               const ct_buffer *buffer, ct_result *result, ct_error *error)
{
    const ct_tensor *out = ct_problem_out(oracle->problem);
    free(prober->slots);
    result->slot_values = prober->slots =
        malloc(oracle->slot_count * ct_slot_elements(oracle->problem) * ct_dtype_bytes(out->dtype));
    char *to = prober->slots;
    if (!to)
        return ct_fail_host_memory(error);
    int64_t *offsets = (int64_t *)prober->slot_offsets.mirror, count = 0;
    const int64_t origin = ct_tensor_origin(out);
    for (const ct_slot *slot = oracle->slots; slot < oracle->slots + oracle->slot_count; slot++)
        for (ct_walk at = ct_slot_walk(oracle->problem, slot); at.more; ct_walk_step(&at))
            for (int64_t i = 0; i < at.length; i++) {
                if (count == SLOT_PIECE) {
                    CT_TRY(fetch_piece(scratch, prober, buffer, count, &to, error));
                    count = 0;
                }
                offsets[count++] = origin + at.offset + i * at.stride;
            }
    return fetch_piece(scratch, prober, buffer, count, &to, error);
}

convtune_status ct_probe_guards(ct_scratch *scratch, const ct_prober *prober,
                                const ct_buffer *buffer, bool *intact, ct_error *error)
{
    *intact = true;
    if (!buffer->guarded)
        return CONVTUNE_OK;
    const ct_words zones = {buffer->data - CT_GUARD_BYTES,
                            .bytes = 1,
                            .rank = 2,
                            .count = 2 * (int64_t)CT_GUARD_BYTES,
                            .size = {CT_GUARD_BYTES, 2},
                            .stride = {1, CT_GUARD_BYTES + buffer->bytes}};
    int64_t untouched = 0;
    CT_TRY(count_in_range(scratch, prober, &zones, exactly(CT_GUARD_BYTE), &untouched, error));
    *intact = untouched == zones.count;
    return CONVTUNE_OK;
}
