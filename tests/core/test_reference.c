/* The reference itself: against examples worked out by arithmetic, and against the adjoint
 * identity. */
#include "tests/support/support.h"

#include "api/api.h"
#include "autotune/verify/data.h"
#include "core/activation.h"
#include "core/reference.h"
#include "tests/core/packed.h"

#include <stdlib.h>

/* Writes the reference's sums for every element of the problem's f64 output. */
static void compute(const ct_problem *problem, const double *a, const double *b, double *out)
{
    const ct_tensor *tensor = ct_problem_out(problem);
    for (int64_t element = 0; element < ct_tensor_elements(tensor); element++) {
        int64_t index[CT_AXES], rest = element;
        for (int axis = 0; axis < CT_AXES; rest /= tensor->size[axis++])
            index[axis] = rest % tensor->size[axis];
        out[ct_tensor_offset(tensor, index)] = ct_reference_sum(problem, a, b, index);
    }
}

static void worked_examples_match(void **state)
{
    (void)state;
    static const struct {
        const char *line;
        double a[12], b[12], out[12];
    } examples[] = {
        /* Cross-correlation: the filter is not flipped. */
        {"conv n=1 c=1 in=4 k=1 filter=2", {1, 2, 3, 4}, {10, 1}, {12, 23, 34}},
        {"conv n=1 c=1 in=4 k=1 filter=2 pad=1:2 stride=2", {1, 2, 3, 4}, {10, 1}, {1, 23, 40}},
        {"conv n=1 c=1 in=5 k=1 filter=2 pad=-1:0 dilation=2", {1, 2, 3, 4, 5}, {10, 1}, {24, 35}},
        {"conv n=1 c=1 in=2x3 k=1 filter=2", {1, 2, 3, 4, 5, 6}, {1000, 100, 10, 1}, {1245, 2356}},
        {"conv n=1 c=1 in=2x1x2 k=1 filter=2x1x1", {1, 2, 3, 4}, {10, 1}, {13, 24}},
        {"conv n=1 c=2 in=2 k=2 filter=1", {1, 2, 3, 4}, {10, 1, 1, 10}, {12, 21, 34, 43}},
        {"conv n=1 c=2 in=2 k=2 filter=1 layout=nchw",
         {1, 2, 3, 4},
         {10, 1, 1, 10},
         {13, 24, 31, 42}},
        {"conv n=1 c=2 in=2 k=1 filter=2", {1, 2, 3, 4}, {1000, 100, 10, 1}, {1234}},
        {"conv n=1 c=2 in=1 k=4 filter=1 groups=2", {2, 3}, {1, 10, 100, 1000}, {2, 20, 300, 3000}},
        {"conv n=1 c=1 in=4 k=1 filter=2 pass=dgrad", {1, 2, 3}, {10, 1}, {10, 21, 32, 3}},
        {"conv n=1 c=1 in=6 k=1 filter=2 stride=3 pass=dgrad",
         {1, 2},
         {10, 1},
         {10, 1, 0, 20, 2, 0}},
        {"conv n=2 c=1 in=3 k=1 filter=2 pass=wgrad",
         {1, 2, 3, 4, 5, 6},
         {1000, 100, 10, 1},
         {1245, 2356}},
        {"gemm m=2 n=2 k=2", {1, 2, 3, 4}, {5, 6, 7, 8}, {19, 22, 43, 50}},
        {"gemm m=2 n=2 k=2 trans=nt", {1, 2, 3, 4}, {5, 6, 7, 8}, {17, 23, 39, 53}},
        {"gemm m=2 n=2 k=2 trans=tn", {1, 2, 3, 4}, {5, 6, 7, 8}, {26, 30, 38, 44}},
        {"gemm m=1 n=1 k=2 batch=2", {1, 2, 3, 4}, {10, 1, 100, 1}, {12, 304}},
    };
    for (int i = 0; i < CT_COUNT(examples); i++) {
        convtune_problem *problem = test_problem("%s dtype=f64", examples[i].line);
        double out[12] = {0};
        compute(&problem->problem, examples[i].a, examples[i].b, out);
        for (int j = 0; j < CT_COUNT(out); j++)
            if (out[j] != examples[i].out[j])
                fail_msg("%s: element %d is %g", examples[i].line, j, out[j]);
        convtune_problem_destroy(problem);
    }
}

static void activations_match_their_tables(void **state)
{
    (void)state;
    static const struct {
        convtune_activation activation;
        double at, value, derivative;
    } table[] = {{CONVTUNE_IDENTITY, -2, -2, 1},
                 {CONVTUNE_RELU, -2, 0, 0},
                 {CONVTUNE_RELU, 0, 0, 0},
                 {CONVTUNE_RELU, 7, 7, 1},
                 {CONVTUNE_RELU6, 0, 0, 0},
                 {CONVTUNE_RELU6, 5, 5, 1},
                 {CONVTUNE_RELU6, 6, 6, 0},
                 {CONVTUNE_RELU6, 7, 6, 0},
                 {CONVTUNE_LEAKY_RELU, -2, -0.5, 0.25},
                 {CONVTUNE_LEAKY_RELU, 0, 0, 0.25},
                 {CONVTUNE_LEAKY_RELU, 2, 2, 1},
                 {CONVTUNE_HARDSWISH, -3, 0, 0},
                 {CONVTUNE_HARDSWISH, -1.5, -0.375, 0},
                 {CONVTUNE_HARDSWISH, 1.5, 1.125, 1},
                 {CONVTUNE_HARDSWISH, 3, 3, 1},
                 {CONVTUNE_GELU, 1, 0.8413447460685429, 1.0833154705876864},
                 {CONVTUNE_GELU, -1, -0.15865525393145707, -0.08331547058768629},
                 {CONVTUNE_SILU, 1, 0.7310585786300049, 0.9276705118714869},
                 {CONVTUNE_SILU, -1, -0.2689414213699951, 0.07232948812851325}};
    for (int i = 0; i < CT_COUNT(table); i++) {
        const double value = ct_activate(table[i].activation, 0.25, table[i].at);
        const double derivative = ct_gate(table[i].activation, 0.25, table[i].at, 2) / 2;
        if (!(fabs(value - table[i].value) + fabs(derivative - table[i].derivative) < 1e-15))
            fail_msg("row %d gives %.17g and %.17g", i, value, derivative);
        assert_true(isnan(ct_activate(table[i].activation, 0.25, NAN)));
    }
    assert_true(ct_gate(CONVTUNE_RELU, 0, -1, NAN) == 0);
}

static void derivatives_match_differences_and_stay_under_the_steepest(void **state)
{
    (void)state;
    const double step = 1e-6, slope = -1.25;
    for (convtune_activation activation = 0; activation <= CONVTUNE_HARDSWISH; activation++)
        for (int i = -400; i < 400; i++) {
            const double at = (i + 0.5) / 50, derivative = ct_gate(activation, slope, at, 1);
            const double rise = ct_activate(activation, slope, at + step) -
                                ct_activate(activation, slope, at - step);
            assert_true(fabs(rise / (2 * step) - derivative) < 1e-8);
            assert_true(fabs(derivative) <= ct_steepest_slope(activation, slope));
        }
}

/* On +-1 data the three inner products are whole numbers, and so are equal exactly. */
static void the_three_passes_are_adjoint(void **state)
{
    (void)state;
    uint64_t seed = 11;
    int nonzero = 0;
    for (int i = 0; i < 300; i++) {
        convtune_problem *handle = test_problem("%s", test_random_line(&seed));
        ct_problem problem = handle->problem;
        convtune_problem_destroy(handle);
        ct_tensor *tensors[] = {&problem.y, &problem.x, &problem.w}; /* what each pass writes */
        double *data[3], products[3] = {0};
        for (int pass = 0; pass < 3; pass++) {
            tensors[pass]->dtype = CONVTUNE_F64;
            pack_tensor(tensors[pass], problem.layout, tensors[pass] == &problem.w);
            data[pass] = calloc(ct_tensor_elements(tensors[pass]) + 1, sizeof(double));
            ct_fill(tensors[pass], data[pass], CT_DATA_SIGNS, seed + pass);
        }
        const double *y = data[0], *x = data[1], *w = data[2];
        const double *inputs[3][2] = {{x, w}, {y, w}, {x, y}};
        for (problem.pass = CONVTUNE_FWD; problem.pass <= CONVTUNE_WGRAD; problem.pass++) {
            const int64_t elements = ct_tensor_elements(tensors[problem.pass]);
            double *result = calloc(elements + 1, sizeof(double));
            compute(&problem, inputs[problem.pass][0], inputs[problem.pass][1], result);
            for (int64_t j = 0; j < elements; j++)
                products[problem.pass] += result[j] * data[problem.pass][j];
            free(result);
        }
        assert_true(products[0] == products[1] && products[0] == products[2]);
        nonzero += products[0] != 0;
        for (int pass = 0; pass < 3; pass++)
            free(data[pass]);
    }
    assert_true(nonzero > 240);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(worked_examples_match),
        cmocka_unit_test(activations_match_their_tables),
        cmocka_unit_test(derivatives_match_differences_and_stay_under_the_steepest),
        cmocka_unit_test(the_three_passes_are_adjoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
