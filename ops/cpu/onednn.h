/* What convolutions and products by oneDNN share: the differences between versions 2.6 and 3, and a cache of
 * primitives. Only for builds with MX_HAVE_ONEDNN. */
#pragma once

#include <dnnl.h>

#include "ops/core/op.h"

#define MX_DNNL_TRY(call)                          \
    do {                                           \
        const dnnl_status_t tried_ = (call);       \
        if (tried_ != dnnl_success) return tried_; \
    } while (0)

/* Version 3 made memory descriptors opaque, and dropped operation descriptors. */
#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t mx_dnnl_view;
#define MX_DNNL_VIEW(d) (d)
#define mx_dnnl_describe_strided dnnl_memory_desc_create_with_strides
#define mx_dnnl_describe_tagged dnnl_memory_desc_create_with_tag
#define mx_dnnl_forget(d) dnnl_memory_desc_destroy(d)
#else
typedef const dnnl_memory_desc_t *mx_dnnl_view;
#define MX_DNNL_VIEW(d) (&(d))
#define mx_dnnl_describe_strided dnnl_memory_desc_init_by_strides
#define mx_dnnl_describe_tagged dnnl_memory_desc_init_by_tag
#define mx_dnnl_forget(d) (void)(d)
#endif

static inline dnnl_data_type_t mx_dnnl_type(mx_dtype dtype) { return dtype == MX_BFLOAT16 ? dnnl_bf16 : dnnl_f32; }

/* oneDNN keeps offsets in 32 bits. */
static inline bool mx_dnnl_can_address(double elements) { return elements < INT32_MAX / (double)sizeof(float); }

/* The operands of y = x * w + bias, or their gradients. */
typedef enum mx_dnnl_operand { MX_DNNL_X, MX_DNNL_W, MX_DNNL_Y, MX_DNNL_BIAS, MX_DNNL_OPERANDS } mx_dnnl_operand;

/* What a planner fills in. The cache destroys it, also after a failure. If the primitive wants w in another form than
 * the given one, it is reordered in the workspace. */
typedef struct mx_dnnl_plan {
    dnnl_memory_desc_t given[MX_DNNL_OPERANDS], any_w;
    dnnl_primitive_desc_t primitive;
} mx_dnnl_plan;

enum { MX_DNNL_KEY_BYTES = 256 };

typedef struct mx_dnnl_work {
    dnnl_status_t (*planner)(mx_dnnl_plan *plan, const void *key, dnnl_engine_t engine, dnnl_primitive_attr_t attr);
    const void *key; /* Equal bytes mean the same primitive. */
    size_t key_bytes;
    int threads;
    int roles[MX_DNNL_OPERANDS];  /* DNNL_ARG_SRC and so on; 0 if the primitive has no bias. */
    void *data[MX_DNNL_OPERANDS]; /* A NULL bias stands for zeros: work is planned before its data is known. */
} mx_dnnl_work;

/* Whether oneDNN has a fast kernel for it. A failed allocation must not change the answer, so the run fails instead. */
bool mx_dnnl_takes(const mx_dnnl_work *work);
size_t mx_dnnl_workspace(const mx_dnnl_work *work);
mx_status mx_dnnl_run(const mx_dnnl_work *work, char *workspace);
