/* Sparse arrays as a C host meets them, and with every allocation failing in turn. */
#include "check.h"
#include "mx/exchange.h"
#include "ops/core/invoke.h"
#include "ops/core/registry.h"
#include "ops/sparse/storage.h"

static const float matrix[] = {0, 1, 0, 0, 0, 0, 2, 0, 3};

static mx_status make(mx_layout stype, mx_ndarray **out) {
    MX_TRY(mx_array_new_as(&MX_SHAPE(3, 3), MX_FLOAT32, MX_HOST, stype, out));
    return mx_ndarray_write(*out, matrix, MX_FLOAT32, 9);
}

TEST(converts_for_a_host_and_never_lends_its_bytes) {
    mx_ndarray *csr;
    double values[9];
    CHECK_OK(make(MX_CSR, &csr));
    CHECK_OK(mx_ndarray_read(csr, values, MX_FLOAT64, 9));
    for (int i = 0; i < 9; i++) CHECK_NEAR(values[i], matrix[i], 0);
    CHECK_FAILS(mx_ndarray_data(csr, &(void *){NULL}), MX_ERR_UNSUPPORTED, "expected a dense array, got a csr one");
    CHECK_FAILS(mx_ndarray_to_dlpack(csr, &(struct DLManagedTensor *){NULL}), MX_ERR_UNSUPPORTED, "csr");
    CHECK_OK(mx_ndarray_freeze(csr));
    CHECK_FAILS(mx_ndarray_write(csr, matrix, MX_FLOAT32, 9), MX_ERR_STATE, "read-only");
    mx_ndarray_release(csr);
}

typedef struct trial {
    const char *op, *attr, *value;
    int num_in;
    mx_layout stypes[2];
    float last; /* Of the result's elements. */
} trial;

static mx_status run(const trial *t, mx_ndarray **arrays) {
    const mx_op *op = mx_op_lookup(t->op);
    const mx_attr *attr;
    mx_attrs attrs;
    float result[18];
    mx_op_default_attrs(op, &attrs);
    if (t->attr) MX_TRY(mx_op_find_attr(op, t->attr, &attr));
    if (t->attr) MX_TRY(mx_attr_set_text(attr, &attrs, t->value));
    for (int i = 0; i < t->num_in; i++) MX_TRY(make(t->stypes[i], &arrays[i]));
    MX_TRY(mx_op_invoke_simple(op, &attrs, arrays, t->num_in, &arrays[2]));
    MX_TRY(mx_ndarray_read(arrays[2], result, MX_FLOAT32, mx_ndarray_size(arrays[2])));
    CHECK_NEAR(result[mx_ndarray_size(arrays[2]) - 1], t->last, 0);
    return MX_OK;
}

static mx_status attempt(void *context) {
    mx_ndarray *arrays[3] = {0};
    const mx_status status = run(context, arrays);
    for (int i = 0; i < MX_COUNT(arrays); i++) mx_ndarray_release(arrays[i]);
    return status;
}

TEST(runs_kernels_and_fallbacks_when_allocations_fail) {
    trial trials[] = {
        {"dot", "transpose_a", "True", 2, {MX_CSR, MX_PLAIN}, 9},
        {"dot", NULL, NULL, 2, {MX_PLAIN, MX_CSR}, 9},
        {"elemwise_sub", NULL, NULL, 2, {MX_CSR, MX_CSR}, 0},
        {"add_n", NULL, NULL, 2, {MX_ROW_SPARSE, MX_ROW_SPARSE}, 6},
        {"sum", "axis", "1", 1, {MX_CSR}, 5},
        {"Concat", "dim", "0", 2, {MX_CSR, MX_CSR}, 3},
        {"cast_storage", "stype", "row_sparse", 1, {MX_CSR}, 3},
        {"sgd_update", "lr", "2", 2, {MX_ROW_SPARSE, MX_ROW_SPARSE}, -3},
        {"transpose", NULL, NULL, 1, {MX_CSR}, 3},
    };
    for (int i = 0; i < MX_COUNT(trials); i++) check_allocation_failures(attempt, &trials[i]);
}
