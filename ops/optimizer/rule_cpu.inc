#define RULE(id, states, statements)                                                                                \
    static void TYPED(id##_loop)(const mx_update *update, int64_t begin, int64_t end) {                             \
        const mx_hyper *h = &update->hyper;                                                                         \
        __attribute__((unused)) const T lr = (T)h->lr, wd = (T)h->wd, rescale_grad = (T)h->rescale_grad,            \
                                        eta = (T)h->eta, decay1 = (T)h->decay1, rest1 = (T)(1 - h->decay1),         \
                                        decay2 = (T)h->decay2, rest2 = (T)(1 - h->decay2), epsilon = (T)h->epsilon, \
                                        correction1 = (T)correction_of(h->decay1, h->t),                            \
                                        correction2 = (T)correction_of(h->decay2, h->t),                            \
                                        clip_gradient = (T)limit_of(h->clip_gradient),                              \
                                        clip_weights = (T)limit_of(h->clip_weights);                                \
        const T *weight = update->in[0].data, *grad = update->in[1].data;                                           \
        T *result = update->result, *state[MX_MAX_STATES] = {0};                                                    \
        for (int k = 0; k != (states); k++) state[k] = update->in[2 + k].data;                                      \
        MX_SIMD                                                                                                     \
        for (int64_t i = begin; i < end; i++) {                                                                     \
            T w = weight[i], g = rescale_grad * grad[i];                                                            \
            T s1 = (states) > 0 ? state[0][i] : 0, s2 = (states) > 1 ? state[1][i] : 0,                             \
              s3 = (states) > 2 ? state[2][i] : 0;                                                                  \
            statements;                                                                                             \
            if ((states) > 0) state[0][i] = s1;                                                                     \
            if ((states) > 1) state[1][i] = s2;                                                                     \
            if ((states) > 2) state[2][i] = s3;                                                                     \
            result[i] = w;                                                                                          \
        }                                                                                                           \
    }
#include "ops/optimizer/rules.def"
#undef RULE
