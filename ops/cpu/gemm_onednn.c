/* bfloat16 products by oneDNN. */
#include "ops/cpu/gemm_methods.h"

/* The instructions take the terms of a sum in pairs. On AMX, oneDNN 2.6 mishandles a term that is left over: the sum is
 * wrong, or the process dies of an illegal instruction. */
bool mx_onednn_is_trusted_with_product(const mx_gemm_args *g) { return g->k % 2 == 0; }

#ifdef MX_HAVE_ONEDNN

#include "ops/cpu/libraries.h"
#include "ops/cpu/onednn.h"

enum {
    LEAST_PRODUCTS = 1 << 18, /* Fewer take less time than making a primitive does, or even calling one. */
    LEAST_SIZE = 5            /* A thinner product waits on memory, and emulated, 3.13 got some of one column wrong. */
};

typedef struct sizes {
    int64_t batches, m, n, k, a_is_transposed, b_is_transposed;
} sizes;

/* A lone matrix has two dimensions, as the fastest kernels take no batch of 1. */
static dnnl_status_t describe(dnnl_memory_desc_t *d, int rank, dnnl_dims_t dims, bool transposed) {
    const dnnl_format_tag_t tag = rank == 2 ? (transposed ? dnnl_ba : dnnl_ab) : (transposed ? dnnl_acb : dnnl_abc);
    return mx_dnnl_describe_tagged(d, rank, dims + 3 - rank, dnnl_bf16, tag);
}

static dnnl_status_t plan_product(mx_dnnl_plan *plan, const void *key, dnnl_engine_t engine,
                                  dnnl_primitive_attr_t attr) {
    const sizes *s = key;
    const int rank = s->batches > 1 ? 3 : 2;
    dnnl_memory_desc_t *d = plan->given;
    MX_DNNL_TRY(describe(&d[MX_DNNL_X], rank, (dnnl_dims_t){s->batches, s->m, s->k}, s->a_is_transposed));
    MX_DNNL_TRY(describe(&d[MX_DNNL_W], rank, (dnnl_dims_t){s->batches, s->k, s->n}, s->b_is_transposed));
    MX_DNNL_TRY(describe(&d[MX_DNNL_Y], rank, (dnnl_dims_t){s->batches, s->m, s->n}, false));
    MX_DNNL_TRY(describe(&d[MX_DNNL_BIAS], rank, (dnnl_dims_t){1, 1, s->n}, false));
    const mx_dnnl_view a = MX_DNNL_VIEW(d[MX_DNNL_X]), b = MX_DNNL_VIEW(d[MX_DNNL_W]);
    const mx_dnnl_view c = MX_DNNL_VIEW(d[MX_DNNL_Y]), bias = MX_DNNL_VIEW(d[MX_DNNL_BIAS]);
#if DNNL_VERSION_MAJOR >= 3
    return dnnl_matmul_primitive_desc_create(&plan->primitive, engine, a, b, bias, c, attr);
#else
    dnnl_matmul_desc_t product;
    MX_DNNL_TRY(dnnl_matmul_desc_init(&product, a, b, bias, c));
    return dnnl_primitive_desc_create(&plan->primitive, &product, attr, engine, NULL);
#endif
}

static mx_dnnl_work work_of(const mx_gemm_args *g, sizes *key) {
    *key = (sizes){g->batches, g->m, g->n, g->k, g->a.transposed, g->b.transposed};
    return (mx_dnnl_work){plan_product,
                          key,
                          sizeof *key,
                          mx_num_threads(),
                          {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS},
                          {(void *)g->a.data, (void *)g->b.data, g->c, (void *)g->epilogue.bias}};
}

static bool is_tight(const mx_gemm_args *g, mx_gemm_operand x, int64_t rows, int64_t columns) {
    return x.ld == (x.transposed ? rows : columns) && (g->batches == 1 || x.stride == rows * columns) &&
           mx_dnnl_can_address((double)g->batches * (double)rows * (double)columns);
}

bool mx_onednn_multiplies(const mx_gemm_args *g) {
    const double products = (double)g->batches * (double)g->m * (double)g->n * (double)g->k;
    if (products < LEAST_PRODUCTS || mx_min(g->m, mx_min(g->n, g->k)) < LEAST_SIZE) return false;
    if (!mx_onednn_is_trusted_with_product(g)) return false;
    if (g->alpha != 1 || g->beta != 0 || mx_bfloat16_in_use() == MX_BFLOAT16_WIDENED ||
        !is_tight(g, g->a, g->m, g->k) || !is_tight(g, g->b, g->k, g->n) ||
        !is_tight(g, (mx_gemm_operand){.ld = g->ldc, .stride = g->stride_c}, g->m, g->n))
        return false;
    const mx_dnnl_work work = work_of(g, &(sizes){0});
    return mx_dnnl_takes(&work);
}

size_t mx_onednn_product_workspace(const mx_gemm_args *g) {
    const mx_dnnl_work work = work_of(g, &(sizes){0});
    return mx_dnnl_workspace(&work);
}

mx_status mx_onednn_multiply(const mx_gemm_args *g, char *workspace) {
    const mx_dnnl_work work = work_of(g, &(sizes){0});
    MX_TRY(mx_dnnl_run(&work, workspace));
    const mx_epilogue left = {.residual = g->epilogue.residual, .relu = g->epilogue.relu};
    mx_epilogue_apply(&left, g->dtype, g->c, g->m, g->n, g->ldc);
    return MX_OK;
}

#else

bool mx_onednn_multiplies(const mx_gemm_args *g) { return false; }
size_t mx_onednn_product_workspace(const mx_gemm_args *g) { return 0; }
mx_status mx_onednn_multiply(const mx_gemm_args *g, char *workspace) {
    return mx_fail(MX_ERR_UNSUPPORTED, "built without oneDNN");
}

#endif
