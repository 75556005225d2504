/* What the files of FuseQuantized share. quantized.c describes the pass, and only they include this.
 *
 * As in ONNX, QDQ is a graph with explicit quantizing and dequantizing nodes. A scale and a zero point are qparams. */
#pragma once

#include "autograd/passes/optimize/fixed.h"
#include "autograd/passes/optimize/layer.h"
#include "ops/quantized/affine.h"

/* The inputs of a quantizing or dequantizing node, and of a layer. */
enum { DATA, SCALE, ZERO_POINT, WEIGHT = 1, BIAS };

/* What is known of an old value. Entries are of the new graph, and have MX_NO_NODE where they do not apply. */
typedef struct note {
    int dequantizer; /* The old node whose qparams `bytes` have. */
    mx_entry bytes;
    mx_entry argument, table; /* The value is a function of these bytes; and its table, once one is wanted. */
    int height;               /* The longest chain of nodes in that function. */
} note;

typedef struct mx_qdq_pass {
    mx_rewriter *r;
    const mx_facts *f;
    note *notes; /* For output 0 of each old node. */
    mx_fixed *fixed;
} mx_qdq_pass;

static const note NOTHING = {MX_NO_NODE, {MX_NO_NODE, 0}, {MX_NO_NODE, 0}, {MX_NO_NODE, 0}, 0};

static inline bool exists(mx_entry e) { return e.node != MX_NO_NODE; }
static inline bool same(mx_entry a, mx_entry b) { return a.node == b.node && a.output == b.output; }
static inline mx_entry input(const mx_qdq_pass *p, int n, int i) { return mx_graph_input(p->f->graph, n, i); }
static inline const mx_value_type *type_of(const mx_qdq_pass *p, mx_entry old) {
    return mx_graph_type(p->f->graph, old);
}
static inline int64_t size_of(const mx_qdq_pass *p, mx_entry old) { return mx_shape_size(&type_of(p, old)->shape); }
static inline const note *note_of(const mx_qdq_pass *p, mx_entry old) {
    return old.output ? &NOTHING : &p->notes[old.node];
}

static inline bool is_fixed_scalar(const mx_qdq_pass *p, mx_entry old) {
    return p->fixed[old.node].is_fixed && p->fixed[old.node].is_scalar && size_of(p, old) == 1;
}

/* A fused node may be computed later than it stands, so nothing that it touches may ever be written. */
bool mx_qdq_can_fuse(const mx_facts *f, int n);

/* Whether a node quantizes or dequantizes between float32 and bytes, as `op` does. */
bool mx_qdq_converts(const mx_qdq_pass *p, int n, const mx_op *op);

/* Gives the scale and the zero point of such a node, cached if they are fixed. */
mx_status mx_qdq_emit_qparams(const mx_qdq_pass *p, int n, mx_entry qparams[2]);

/* quantized_layers.c. Each `absorb` moves node n into the epilogue of the layer before it, if there is one with room.
 */
mx_status mx_qdq_visit_layer(const mx_qdq_pass *p, int n, const mx_layer *plain);
mx_status mx_qdq_absorb_rounding(const mx_qdq_pass *p, int n);
mx_status mx_qdq_absorb_sum(const mx_qdq_pass *p, int n);
mx_status mx_qdq_absorb_activation(const mx_qdq_pass *p, int n);
mx_status mx_qdq_absorb_table(mx_rewriter *r, int n, void *facts); /* The visitor of the second sweep. */

/* Gives the layer that makes `value` for `reader` alone, with its result quantized as by node n; or MX_NO_NODE. */
mx_status mx_qdq_absorb_quantizer(const mx_qdq_pass *p, int n, mx_entry value, int reader, mx_entry *made);

/* quantized_tables.c. The first notes whether node n is a function of bytes, and the second quantizes such a value. */
void mx_qdq_note_function(const mx_qdq_pass *p, int n);
mx_status mx_qdq_emit_look_up(const mx_qdq_pass *p, int n, mx_entry value, const mx_entry qparams[2], mx_entry *made);
