#include "autograd/tape/sum.h"

#include "ops/elementwise/elementwise.h"

/* Adding to a sparse array costs all that it stores, so sparse terms are summed pairwise. The partial sums form a
 * stack, on which two of equally many terms merge, as the digits of a binary counter carry. */
typedef struct mx_partial_sum {
    mx_ndarray *total;
    int num_terms;
    struct mx_partial_sum *below;
} partial_sum;

/* Two terms are rounded only once, whatever their dtype, so they need no care. */
static bool is_long(const mx_tape_sum *sum) { return sum->num_terms > 2; }

/* Replaces in[0], whose bytes may be reused, with the result of a call; or with NULL, if that fails. */
static mx_status update(const mx_op *op, const void *attrs, mx_ndarray **in, int num_in, bool records) {
    mx_ndarray *result = NULL;
    const mx_invocation call = {
        .op = op, .attrs = attrs, .num_in = num_in, .num_out = 1, .in = in, .out = &result, .spent = MX_EVERY};
    const mx_status status = mx_tape_invoke(&call, records);
    mx_ndarray_release(in[0]);
    in[0] = result;
    return status;
}

static mx_status convert(mx_ndarray **array, mx_dtype dtype, bool records) {
    return (*array)->dtype == dtype ? MX_OK : update(&mx_op_cast, &(mx_cast_attrs){dtype}, array, 1, records);
}

/* Takes over `term`. A long sum is widened, since in bfloat16 256 + 1 is 256. */
static mx_status add(const mx_tape_sum *sum, mx_ndarray **total, mx_ndarray *term, bool records) {
    if (!*total) {
        *total = term;
        return MX_OK;
    }
    mx_ndarray *terms[] = {*total, term};
    mx_status status = MX_OK;
    for (int i = 0; i < 2 && is_long(sum) && status == MX_OK; i++)
        status = convert(&terms[i], mx_widened(terms[i]->dtype), records);
    if (status == MX_OK) status = update(&mx_op_elemwise_add, NULL, terms, 2, records);
    *total = terms[0];
    mx_ndarray_release(terms[1]);
    return status;
}

/* The caller owns the result. */
static mx_ndarray *pop(mx_tape_sum *sum) {
    const partial_sum top = *sum->sparse;
    mx_free(sum->sparse);
    sum->sparse = top.below;
    return top.total;
}

mx_status mx_tape_sum_add(mx_tape_sum *sum, mx_ndarray *term, bool records) {
    if (!is_long(sum) || !mx_array_is_sparse(term)) return add(sum, &sum->total, term, records);
    partial_sum *top = mx_alloc(sizeof *top);
    if (!top) {
        mx_ndarray_release(term);
        return MX_ERR_MEMORY;
    }
    *top = (partial_sum){term, 1, sum->sparse};
    sum->sparse = top;
    while (top->below && top->below->num_terms == top->num_terms) {
        top = top->below;
        top->num_terms *= 2;
        MX_TRY(add(sum, &top->total, pop(sum), records));
    }
    return MX_OK;
}

bool mx_tape_sum_takes_parts(const mx_tape_sum *sum) {
    return is_long(sum) && sum->total && !mx_array_is_sparse(sum->total);
}

mx_status mx_tape_sum_add_part(mx_tape_sum *sum, const mx_invocation *scatter, const mx_add_part_attrs *adding,
                               bool records) {
    MX_TRY(convert(&sum->total, mx_widened(sum->total->dtype), records));
    mx_ndarray *in[] = {sum->total, scatter->in[0], scatter->in[scatter->num_in - 1]};
    const mx_status status = update(&mx_op_add_part, adding, in, scatter->num_in, records);
    sum->total = in[0];
    return status;
}

mx_status mx_tape_sum_finish(mx_tape_sum *sum, mx_dtype dtype, bool records) {
    while (sum->sparse) MX_TRY(add(sum, &sum->total, pop(sum), records));
    return sum->total && is_long(sum) ? convert(&sum->total, dtype, records) : MX_OK;
}

void mx_tape_sum_free(mx_tape_sum *sum) {
    while (sum->sparse) mx_ndarray_release(pop(sum));
    mx_ndarray_release(sum->total);
    sum->total = NULL;
}
