/* Attention a tile of scores at a time, with a running softmax. Backward computes each tile again.
 *
 * A tile has a row for each key and a column for each query, so that a softmax runs down the columns, one query to a
 * vector lane. What belongs to the queries is therefore transposed on its way in and out.
 *
 * A tile gives a hidden key a weight of 0, which does not cancel a NaN or an infinity. So work whose result is not
 * finite is done again a query at a time, by plain loops that never read a hidden key. */
#include <float.h>

#include "ndarray/base/tasks.h"
#include "ops/attention/mask.h"
#include "ops/cpu/block.h"
#include "ops/cpu/fold.h"
#include "ops/cpu/gemm.h"
#include "ops/cpu/inline_math.h"
#include "ops/cpu/rows.h"

enum { TILE_QUERIES = 32, TILE_KEYS = 128 };

typedef struct job {
    const mx_call *call;
    const mx_tensor *parts; /* The forward inputs. */
    mx_mask_reader mask;
    bool is_backward;
    int64_t batch, heads, queries, keys;
    int64_t widths[MX_ATTENTION_PARTS]; /* Of one head. */
    int64_t blocks;                     /* Of queries, in one head. */
    int64_t tasks;                      /* A task is a block going forward, and a head going backward. */
    double scale;
} job;

/* Some queries of one head, and the scratch memory of the thread that works on them. */
typedef struct block {
    const job *job;
    int64_t sample, head, first, count;
    mx_rows transposed; /* The transpose of all the head's values; going backward, of its keys. */
    /* These have a column for each query. */
    mx_rows queries, scores;
    mx_rows result;                   /* The output; going backward, the queries' gradient. */
    mx_rows output_grad, scores_grad; /* Backward only. */
} block;

static job job_of(const mx_call *call) {
    const mx_attention_attrs *attrs = call->attrs;
    const int arrays = mx_attention_arrays(call->op);
    job j = {.call = call, .is_backward = call->op->flags & MX_OP_INTERNAL, .heads = attrs->heads};
    j.parts = call->in + (j.is_backward ? MX_ATTENTION_INPUTS : 0);
    j.batch = j.parts[0].shape.dims[0];
    j.queries = j.parts[0].shape.dims[1];
    j.keys = j.parts[arrays - 1].shape.dims[1];
    for (int i = 0; i < MX_ATTENTION_PARTS; i++)
        j.widths[i] = j.parts[i % arrays].shape.dims[2] / j.heads * arrays / MX_ATTENTION_PARTS;
    j.mask = (mx_mask_reader){attrs, &call->in[call->num_in - 1], j.queries, j.keys};
    j.blocks = mx_ceil_div(j.queries, TILE_QUERIES);
    j.tasks = j.batch * j.heads * (j.is_backward ? 1 : j.blocks);
    j.scale = 1 / sqrt((double)j.widths[MX_QUERY]);
    return j;
}

static block carve(const job *j, mx_carver *carver) {
    const mx_dtype dtype = j->parts[0].dtype;
    const int64_t width = j->widths[j->is_backward ? MX_KEY : MX_VALUE];
    const int64_t odd_lines = (mx_ceil_div(j->keys, MX_LINE_FLOATS) | 1) * MX_LINE_FLOATS;
    block b = {.job = j, .transposed = mx_rows_carve(carver, width, odd_lines, dtype)};
    b.queries = mx_rows_carve(carver, j->widths[MX_QUERY], TILE_QUERIES, dtype);
    b.scores = mx_rows_carve(carver, mx_min(j->keys, TILE_KEYS), TILE_QUERIES, dtype);
    b.result = mx_rows_carve(carver, width, TILE_QUERIES, dtype);
    if (!j->is_backward) return b;
    b.output_grad = mx_rows_carve(carver, j->widths[MX_VALUE], TILE_QUERIES, dtype);
    b.scores_grad = mx_rows_carve(carver, mx_min(j->keys, TILE_KEYS), TILE_QUERIES, dtype);
    return b;
}

static size_t bytes_per_worker(const job *j) {
    mx_carver carver = {0};
    carve(j, &carver);
    return carver.used;
}

size_t mx_attention_workspace(const mx_call *call) {
    const job j = job_of(call);
    mx_carver carver = {0};
    mx_carve(&carver, mx_min(j.tasks, mx_num_threads()), bytes_per_worker(&j));
    return carver.used;
}

static double flops_of(const job *j) {
    const bool is_causal = j->mask.attrs->causal;
    const double queries = (double)(is_causal ? mx_min(j->keys, j->queries) : j->queries);
    const double scores = queries * ((double)j->keys - (is_causal ? (queries - 1) / 2 : 0));
    const int64_t depth =
        j->is_backward ? 3 * j->widths[MX_KEY] + 2 * j->widths[MX_VALUE] : j->widths[MX_KEY] + j->widths[MX_VALUE];
    return 2 * (double)(j->batch * j->heads) * scores * (double)depth;
}

double mx_attention_flops(const mx_call *call) {
    const job j = job_of(call);
    return flops_of(&j);
}

/* The block's head in an array, from step `first` on. */
static mx_rows head_in(const block *b, const mx_tensor *array, int64_t first, int64_t width, int64_t heads_before) {
    const int64_t *dims = array->shape.dims;
    return mx_rows_in(array, (b->sample * dims[1] + first) * dims[2] + (heads_before + b->head) * width, dims[2]);
}

/* `arrays` are the forward inputs, or their gradients. */
static mx_rows part_in(const block *b, const mx_tensor *arrays, int part, int64_t first) {
    const job *j = b->job;
    const bool is_packed = mx_attention_arrays(j->call->op) == 1;
    return head_in(b, &arrays[is_packed ? 0 : part], first, j->widths[part], is_packed ? part * j->heads : 0);
}

static mx_rows outputs_in(const block *b, const mx_tensor *array) {
    return head_in(b, array, b->first, b->job->widths[MX_VALUE], 0);
}

static void *log_sums_in(const block *b, const mx_tensor *log_sums) {
    return mx_element(log_sums, (b->sample * b->job->heads + b->head) * b->job->queries + b->first);
}

static void start_head(block *b, int64_t number, int transposed_part) {
    const job *j = b->job;
    b->sample = number / j->heads;
    b->head = number % j->heads;
    mx_rows_transpose(b->transposed, part_in(b, j->parts, transposed_part, 0),
                      mx_mask_horizon(&j->mask, b->sample, j->queries - 1), j->widths[transposed_part]);
}

/* Columns past the last query are zeros. */
static void load_columns(const block *b, mx_rows columns, mx_rows rows, int64_t width) {
    if (b->count < TILE_QUERIES) mx_rows_copy(columns, (mx_rows){0}, width, TILE_QUERIES);
    mx_rows_transpose(columns, rows, b->count, width);
}

/* Gives the number of keys that the block sees. */
static int64_t start_block(block *b, int64_t number, int64_t result_width) {
    const job *j = b->job;
    b->first = number * TILE_QUERIES;
    b->count = mx_min(TILE_QUERIES, j->queries - b->first);
    load_columns(b, b->queries, part_in(b, j->parts, MX_QUERY, b->first), j->widths[MX_QUERY]);
    mx_rows_copy(b->result, (mx_rows){0}, 1, result_width * TILE_QUERIES);
    return mx_mask_horizon(&j->mask, b->sample, b->first + b->count - 1);
}

/* c = alpha * a * b + beta * c. Inference has bounded the sizes, so this cannot fail. */
static void multiply(mx_rows c, mx_rows a, mx_rows b, int64_t m, int64_t n, int64_t k, double alpha, double beta) {
    (void)mx_gemm(&(mx_gemm_args){.dtype = c.dtype,
                                  .m = m,
                                  .n = n,
                                  .k = k,
                                  .a = {.data = a.data, .ld = a.ld},
                                  .b = {.data = b.data, .ld = b.ld},
                                  .c = c.data,
                                  .ldc = c.ld,
                                  .alpha = alpha,
                                  .beta = beta});
}

static int64_t steps_of(const job *j, int part) { return part == MX_QUERY ? j->queries : j->keys; }

static void clear_grads(const block *b, int part) {
    const job *j = b->job;
    mx_rows_copy(part_in(b, j->call->out, part, 0), (mx_rows){0}, steps_of(j, part), j->widths[part]);
}

#define MX_TEMPLATE "ops/attention/kernel_cpu.inc"
#include "ops/cpu/each_real.h"

static void run_tasks(const void *context, int64_t first, int64_t last) {
    const job *j = context;
    const mx_dtype dtype = j->parts[0].dtype;
    block b = carve(j, &(mx_carver){j->call->workspace + mx_thread_index() * bytes_per_worker(j), 0});
    for (int64_t task = first; task < last; task++) {
        if (j->is_backward) {
            start_head(&b, task, MX_KEY);
            MX_PICK_REAL(head_backward, dtype)(&b);
        } else if (j->queries == 1) {
            b.sample = task / j->heads;
            b.head = task % j->heads;
            const int64_t heads = mx_min(mx_min(last - task, j->heads - b.head), j->widths[MX_VALUE]);
            MX_PICK_REAL(lone_query_forward, dtype)(&b, heads);
            task += heads - 1;
        } else {
            if (task == first || task % j->blocks == 0) start_head(&b, task / j->blocks, MX_VALUE);
            if (MX_PICK_REAL(block_forward, dtype)(&b, task % j->blocks)) continue;
            for (const int64_t end = b.first + b.count; b.first < end; b.first++)
                MX_PICK_REAL(lone_query_forward, dtype)(&b, 1);
            start_head(&b, task / j->blocks, MX_VALUE); /* The lone queries overwrote `transposed`. */
        }
    }
}

mx_status mx_attention_cpu(const mx_call *call) {
    const job j = job_of(call);
    MX_TRY(mx_mask_check(&j.mask));
    mx_parallel_tasks(j.tasks, (int64_t)fmin(flops_of(&j) / 16 / (double)mx_max(j.tasks, 1), INT32_MAX), 1, run_tasks,
                      &j);
    return MX_OK;
}
