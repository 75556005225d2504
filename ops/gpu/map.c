#include "ops/gpu/map.h"

#include <string.h>

extern const char mx_cu_gpu_map[];

_Static_assert((int)MX_MAP_RANK == (int)MX_MAX_RANK, "a map takes any shape");

/* Lists the output's axes in stored order, merged wherever every input treats them alike. Gives their number, and for
 * each input a bit for each axis along which it advances. */
static int merge_axes(const mx_map_args *map, int64_t *dims, unsigned *axes) {
    static const int channels_last_order[] = {0, 2, 3, 1};
    const mx_tensor *out = map->out;
    unsigned previous = 0;
    int rank = 0;
    for (int stored = 0; stored < out->shape.rank; stored++) {
        const int axis = out->layout == MX_CHANNELS_LAST ? channels_last_order[stored] : stored;
        if (out->shape.dims[axis] == 1) continue;
        unsigned advancing = 0;
        for (int i = 0; i < map->num_in; i++) {
            const mx_shape *shape = &map->in[i].shape;
            const int own = axis - (out->shape.rank - shape->rank);
            const bool is_whole = mx_shape_size(shape) == mx_tensor_size(out);
            advancing |= (unsigned)(is_whole || (own >= 0 && shape->dims[own] != 1)) << i;
        }
        if (rank == 0 || advancing != previous) {
            for (int i = 0; i < map->num_in; i++) axes[i] |= (advancing >> i & 1) << rank;
            dims[rank++] = 1;
        }
        dims[rank - 1] *= out->shape.dims[axis];
        previous = advancing;
    }
    if (rank > 0) return rank;
    for (int i = 0; i < map->num_in; i++) axes[i] = 1;
    return (int)(dims[0] = 1);
}

static char *put_number(char *end, unsigned number) {
    if (number >= 100) *end++ = (char)('0' + number / 100);
    if (number >= 10) *end++ = (char)('0' + number / 10 % 10);
    *end++ = (char)('0' + number % 10);
    return end;
}

/* This runs at every launch, so it does without printf. */
static char *put_operands(char *end, const mx_tensor *tensors, int count, const unsigned *axes) {
    for (int i = 0; i < count; i++) {
        end = stpcpy(stpcpy(put_number(stpcpy(end, " X("), i), ","), mx_kernel_type_name(tensors[i].dtype));
        end = stpcpy(axes ? put_number(stpcpy(end, ","), axes[i]) : end, ")");
    }
    return end;
}

static mx_dtype wide_dtype(mx_dtype dtype) {
    return !mx_dtype_is_float(dtype) ? MX_INT64 : dtype == MX_FLOAT64 ? MX_FLOAT64 : MX_FLOAT32;
}

mx_status mx_gpu_map(const mx_call *call, const mx_map_args *map) {
    enum { MOST_BODY_BYTES = 12 << 10, ROOM_FOR_OPERANDS = 1 << 10, VECTOR_BYTES = 16, MOST_WIDTH = 8 };
    if (strlen(map->body) > MOST_BODY_BYTES) return mx_fail(MX_ERR_UNSUPPORTED, "the formula is too long for a kernel");
    const mx_dtype dtype = wide_dtype(map->dtype);
    mx_map_arguments a = {.count = mx_tensor_size(map->out)};
    for (int i = 0; i < MX_MAP_NUMBERS; i++) {
        if (dtype == MX_FLOAT32) a.numbers[i].single = (float)map->numbers[i].real;
        if (dtype == MX_FLOAT64) a.numbers[i].real = map->numbers[i].real;
        if (dtype == MX_INT64) a.numbers[i].integer = map->numbers[i].integer;
    }
    unsigned axes[MX_MAP_INPUTS] = {0};
    const int rank = merge_axes(map, a.dims, axes);

    size_t narrowest = VECTOR_BYTES;
    bool is_aligned = true;
    for (int i = 0; i < map->num_in + map->num_out; i++) {
        const bool is_input = i < map->num_in;
        const mx_tensor *tensor = is_input ? &map->in[i] : &map->out[i - map->num_in];
        if (is_input)
            a.in[i] = tensor->data;
        else
            a.out[i - map->num_in] = tensor->data;
        if (is_input && !(axes[i] >> (rank - 1))) continue;
        if (mx_dtype_size(tensor->dtype) < narrowest) narrowest = mx_dtype_size(tensor->dtype);
        is_aligned &= mx_is_aligned(tensor->data, VECTOR_BYTES);
    }
    const int width = (int)mx_min(MOST_WIDTH, (int64_t)(VECTOR_BYTES / narrowest));
    a.vectors = is_aligned && (rank == 1 || a.dims[rank - 1] % width == 0) ? a.count / width : 0;

    char text[MOST_BODY_BYTES + ROOM_FOR_OPERANDS];
    char *end = put_operands(stpcpy(text, "#define INPUTS(X)"), map->in, map->num_in, axes);
    end = put_operands(stpcpy(end, "\n#define OUTPUTS(X)"), map->out, map->num_out, NULL);
    stpcpy(stpcpy(end, "\n#define BODY "), map->body);
    return MX_LAUNCH(call, mx_gpu_grid(a.vectors ? a.vectors : a.count), a, mx_cu_gpu_map, "map", .types = {dtype},
                     .constants = {width, rank, a.count > INT32_MAX}, .definitions = text);
}
