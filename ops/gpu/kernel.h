/* Writing an operator's GPU kernel.
 *
 * The `gpu` hook gets what the `cpu` hook does, with every address on the device. It only queues work: it never waits,
 * allocates or reads an element, so that it can be captured. Beside the operator go <name>.cu (see
 * ndarray/gpu/launch.h) and <name>_shared.h, with the struct of arguments:
 *
 *     extern const char mx_cu_nn_softmax[];
 *     const softmax_arguments a = {...};
 *     return MX_LAUNCH(call, mx_gpu_grid(count), a, mx_cu_nn_softmax, "softmax_rows", .types = {dtype});
 *
 * Anything elementwise needs no file: see map.h. mx_device_assign, mx_device_accumulate, mx_device_fill and
 * mx_device_copy work on either device. With `.gpu_dtypes = MX_FLOATS`, 16-bit tensors arrive as they are. */
#pragma once

#include "ndarray/gpu/launch.h"
#include "ops/core/op.h"

/* What follows the arguments initialises an mx_kernel. */
#define MX_LAUNCH(call, geometry, arguments, source_text, kernel_name, ...)                                        \
    mx_gpu_launch((call)->ctx.id, &(mx_kernel){.source = source_text, .name = kernel_name, __VA_ARGS__}, geometry, \
                  &(arguments), sizeof(arguments))

const mx_gpu_properties *mx_gpu_properties_of(const mx_call *call);

/* A report names the operator, and the line of the script that called it. */
mx_gpu_reporter mx_gpu_reporter_of(const mx_call *call);

static inline mx_gpu_draw mx_gpu_draw_of(const mx_call *call) {
    return (mx_gpu_draw){call->draw.seed, call->draw.number, call->device_draw};
}

static inline mx_gpu_number mx_gpu_number_of(mx_number number) { return (mx_gpu_number){number.real, number.integer}; }

/* In a descriptor, for a kernel that leaves all its work to functions that serve every device. */
#define MX_ON_ANY_DEVICE(kernel) .cpu = (kernel), .gpu = (kernel)
