#include "ops/product/bilinear.h"

mx_bilinear_role mx_bilinear_role_of(const mx_op *op) {
    const mx_bilinear *family = op->variant;
    if (op == family->computes[MX_BILINEAR_A]) return MX_BILINEAR_A;
    return op == family->computes[MX_BILINEAR_B] ? MX_BILINEAR_B : MX_BILINEAR_Y;
}

mx_bilinear_call mx_bilinear_sort(const mx_call *call) {
    const mx_bilinear_role role = mx_bilinear_role_of(call->op);
    const mx_tensor *in = call->in, *out = call->out;
    if (role == MX_BILINEAR_Y) return (mx_bilinear_call){role, out, &in[0], &in[1]};
    return (mx_bilinear_call){role, &in[0], role == MX_BILINEAR_A ? out : &in[1], role == MX_BILINEAR_B ? out : &in[2]};
}

void mx_bilinear_grad_with(mx_builder *builder, const mx_grad *g, const void *attrs, mx_value *dx) {
    const mx_bilinear *family = g->op->variant;
    const mx_bilinear_role own = mx_bilinear_role_of(g->op);
    const int missing = own == MX_BILINEAR_Y; /* How far the inputs fall short of (y, a, b). */
    mx_value values[3];
    for (int role = 0; role < 3; role++) values[role] = role == (int)own ? g->dy[0] : g->in[role - missing];
    for (int role = 0; role < 3; role++) {
        const int skipped = role == MX_BILINEAR_Y;
        if (role != (int)own)
            dx[role - missing] = mx_b_apply(builder, family->computes[role], attrs, values + skipped, 3 - skipped);
    }
}

void mx_bilinear_grad(mx_builder *builder, const mx_grad *g, mx_value *dx) {
    mx_bilinear_grad_with(builder, g, g->attrs, dx);
}

mx_status mx_bilinear_gradient_shape(const mx_shapes *s) {
    const mx_op *forward = ((const mx_bilinear *)s->op->variant)->computes[MX_BILINEAR_Y];
    MX_TRY(forward->infer_shape(&(mx_shapes){forward, s->attrs, 2, 1, s->in + 1, s->in}));
    return mx_expect_output(s, 0, s->in[mx_bilinear_role_of(s->op)]);
}
