/* Applies the rule CHOSEN to weights of type T and states of type U. */
#include "ops/optimizer/update_shared.h"

struct Factors {
    A lr, wd, rescale_grad, eta, decay1, rest1, decay2, rest2, epsilon, clip_gradient, clip_weights;
    A correction1, correction2;
};

#define RULE(id, states, statements)                                                \
    struct rule_##id : Factors {                                                    \
        enum { STATES = states };                                                   \
        __device__ void apply(A &w, A g, A &s1, A &s2, A &s3) const { statements; } \
    };
#include "ops/optimizer/rules.def"

typedef CHOSEN Rule;

template <int N>
__device__ __forceinline__ void update_at(const Rule &rule, const mx_update_arguments::mx_update_item &item, T *result,
                                          int64_t i) {
    mx_vector<T, N> weight = *(mx_vector<T, N> *)((T *)item.weight + i);
    const mx_vector<T, N> grad = *(mx_vector<T, N> *)((T *)item.grad + i);
    mx_vector<U, N> states[MX_MAX_STATES] = {};
    for (int k = 0; k < Rule::STATES; k++) states[k] = *(mx_vector<U, N> *)((U *)item.states[k] + i);
    for (int j = 0; j < N; j++) {
        A w = weight.at[j], s[] = {states[0].at[j], states[1].at[j], states[2].at[j]};
        rule.apply(w, rule.rescale_grad * (A)grad.at[j], s[0], s[1], s[2]);
        weight.at[j] = w;
        for (int k = 0; k < Rule::STATES; k++) states[k].at[j] = s[k];
    }
    for (int k = 0; k < Rule::STATES; k++) *(mx_vector<U, N> *)((U *)item.states[k] + i) = states[k];
    *(mx_vector<T, N> *)(result + i) = weight;
}

MX_KERNEL update(const mx_update_arguments a) {
    enum { WIDTH = 4 };
    __shared__ Rule shared_rule;
    const double rescale = a.settings  ? a.settings->rescale_grad
                           : a.rescale ? mx_cast<double>(*(const V *)a.rescale)
                                       : a.hyper.rescale_grad;
    const bool skips = (a.settings || a.rescale) && mx_rescale_skips(rescale);
    if (a.applied && blockIdx.x == 0 && threadIdx.x == 0) *a.applied = !skips;
    for (int64_t chunk = blockIdx.x; chunk < a.chunks; chunk += gridDim.x) {
        int found = 0;
        for (int step = 32; step; step /= 2)
            if (found + step < a.count && a.items[found + step].first_chunk <= chunk) found += step;
        const auto item = a.items[found];
        if (threadIdx.x == 0) {
            const mx_hyper h = a.settings ? mx_hyper_for(a.settings, item.position, mx_same<Rule, rule_adam>,
                                                         mx_same<Rule, rule_adamw>)
                                          : a.hyper;
            shared_rule = {{(A)h.lr, (A)h.wd, (A)rescale, (A)h.eta, (A)h.decay1, (A)(1 - h.decay1), (A)h.decay2,
                            (A)(1 - h.decay2), (A)h.epsilon, (A)limit_of(h.clip_gradient), (A)limit_of(h.clip_weights),
                            (A)correction_of(h.decay1, h.t), (A)correction_of(h.decay2, h.t)}};
        }
        __syncthreads();
        const Rule rule = shared_rule;
        __syncthreads();

        T *result = (T *)(a.result ? a.result : item.weight);
        const int64_t begin = (chunk - item.first_chunk) * MX_UPDATE_CHUNK;
        const int64_t end = begin + MX_UPDATE_CHUNK < item.size ? begin + MX_UPDATE_CHUNK : item.size;
        uint64_t bits = (uint64_t)item.weight | (uint64_t)item.grad | (uint64_t)result;
        for (int k = 0; k < Rule::STATES; k++) bits |= (uint64_t)item.states[k];
        const int64_t whole = skips || bits % 16 ? begin : end - (end - begin) % WIDTH;
        for (int64_t i = begin + threadIdx.x * WIDTH; i < whole; i += blockDim.x * WIDTH)
            update_at<WIDTH>(rule, item, result, i);
        for (int64_t i = whole + threadIdx.x; i < end; i += blockDim.x) {
            if (skips)
                result[i] = ((T *)item.weight)[i];
            else
                update_at<1>(rule, item, result, i);
        }
    }
}
