/* cpu.safe's prologue on a run of gathered elements, for tile_body.h. */
#pragma once

/* Where the values for the elements of a run lie in a prologue's vectors, from the first one's. */
typedef struct vector_places {
    int64_t offsets[COLUMNS];
    int count;
    bool are_equal, are_neighbours;
} vector_places;

static void classify_places(vector_places *places, int count)
{
    places->count = count;
    places->are_equal = places->are_neighbours = true;
    for (int i = 0; i < count; i++) {
        places->are_equal &= places->offsets[i] == 0;
        places->are_neighbours &= places->offsets[i] == i;
    }
}

static inline int64_t vector_offset(const ct_safe_nest *nest, ct_role input, int64_t place)
{
    const int64_t stride = nest->vector_stride[input];
    return stride ? place / nest->repeats % nest->period * stride : 0;
}

static inline int64_t vector_start(const ct_safe_tile *tile, ct_role input)
{
    return tile->batch * tile->view->batch.vector_stride[input] +
           tile->first_column * tile->view->columns.vector_stride[input];
}

CT_INLINE real_vec load_values(const real *vector, const vector_places *places, int first)
{
    const int count = (int)ct_min(places->count - first, LANES);
    if (places->are_equal)
        return *vector - (real_vec){0};
    if (places->are_neighbours)
        return load_neighbours(REAL_DTYPE, vector, first, count);
    real lanes[LANES] = {0};
    for (int lane = 0; lane < count; lane++)
        lanes[lane] = vector[places->offsets[first + lane]];
    return *(const real_vec *)lanes;
}

/* `offset` is the first element's in the vectors. Both runs fill whole vectors. */
static __attribute__((noinline)) void apply_prologue(const ct_safe_tile *tile, ct_role input,
                                                     real *values, real *addends, int64_t offset,
                                                     const vector_places *places)
{
    const ct_prologue *prologue = &tile->problem->fusion.prologue[input];
    const ct_prologue_operands *operands = &tile->call->prologue[input];
    for (int i = 0; i < places->count; i += LANES) {
        real_vec value = *vectors_at(values + i);
        if (prologue->norm) {
            const ct_norm_vectors *norm = &operands->norm;
            value =
                multiply_add(load_values((const real *)norm->scale + offset, places, i),
                             value - load_values((const real *)norm->center + offset, places, i),
                             load_values((const real *)norm->shift + offset, places, i));
        }
        if (prologue->has_addend)
            value =
                multiply_add(load_values((const real *)operands->addend_scale + offset, places, i),
                             *vectors_at(addends + i), value);
        *vectors_at(values + i) = activate(prologue->activation, (real)tile->call->slope, value);
    }
}
