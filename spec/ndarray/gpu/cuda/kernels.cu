/* Small kernels that between them use all of the prelude. */

MX_KERNEL narrow(const kernel_arguments a) {
    MX_GRID_FOR(i, a.count) {
        const float value = ((const float *)a.in)[i];
        ((uint32_t *)a.out)[i] = mx_to_float16(value) | (uint32_t)mx_to_bfloat16(value) << 16;
    }
}

MX_KERNEL widen(const kernel_arguments a) {
    MX_GRID_FOR(i, a.count) {
        ((float *)a.out)[2 * i] = mx_from_float16((uint16_t)i);
        ((float *)a.out)[2 * i + 1] = mx_from_bfloat16((uint16_t)i);
    }
}

MX_KERNEL double_packs(const kernel_arguments a) {
    typedef mx_pack<uint16_t> pack;
    MX_GRID_FOR(i, a.count / pack::size) {
        pack values = ((const pack *)a.in)[i];
        for (int j = 0; j < pack::size; j++) values.at[j] = mx_to_bfloat16(2 * mx_from_bfloat16(values.at[j]));
        ((pack *)a.out)[i] = values;
    }
}

MX_KERNEL softmax_rows(const kernel_arguments a) {
    const float *in = (const float *)a.in + blockIdx.x * a.size;
    float *out = (float *)a.out + blockIdx.x * a.size, highest = -INFINITY, total = 0;
    for (int64_t i = threadIdx.x; i < a.size; i += blockDim.x) highest = mx_maximum()(highest, in[i]);
    highest = mx_block_reduce(highest, -INFINITY, mx_maximum());
    for (int64_t i = threadIdx.x; i < a.size; i += blockDim.x) total += expf(in[i] - highest);
    total = mx_block_reduce(total, 0.0F, mx_sum());
    for (int64_t i = threadIdx.x; i < a.size; i += blockDim.x) out[i] = expf(in[i] - highest) / total;
}

MX_KERNEL random_blocks(const kernel_arguments a) {
    MX_GRID_FOR(i, a.count)((mx_pack<uint32_t> *)a.out)[i] = mx_random_block(a.seed, *a.number, a.size + i);
}

MX_KERNEL gather(const kernel_arguments a) {
    MX_GRID_FOR(i, a.count) {
        const bool valid = mx_check_index(a.indices[i], a.size, a.fault, a.site);
        ((float *)a.out)[i] = valid ? ((const float *)a.in)[a.indices[i]] : 0;
    }
}

MX_KERNEL reverse(const kernel_arguments a) {
    extern __shared__ float staged[];
    MX_GRID_FOR(i, a.count) staged[i] = ((const float *)a.in)[i];
    __syncthreads();
    MX_GRID_FOR(i, a.count)((float *)a.out)[i] = staged[a.count - 1 - i];
}

MX_KERNEL draw(const kernel_arguments a) {
    MX_GRID_FOR(i, a.count)((float *)a.out)[i] = mx_random_unit_float(mx_random_block(a.seed, *a.number, i).at[0]);
}

MX_KERNEL descend(const kernel_arguments a) {
    MX_GRID_FOR(i, a.count)((float *)a.out)[i] -= *a.rate * ((const float *)a.in)[i];
}

MX_KERNEL advance(const kernel_arguments a) { MX_GRID_FOR(i, 1)++ *a.number; }

/* Keeps the queue busy for `size` dependent steps, and only then copies. */
MX_KERNEL dawdle(const kernel_arguments a) {
    uint64_t state = a.seed;
    for (int64_t i = 0; i < a.size; i++) state = state * state + 1;
    MX_GRID_FOR(i, state ? a.count : 0)((float *)a.out)[i] = ((const float *)a.in)[i];
}
