/* Graphs and executors from C: what Lua cannot reach, and every allocation failing in turn. */
#include "autograd/executor/executor.h"
#include "autograd/formats/json.h"
#include "autograd/graph/symbol.h"
#include "autograd/passes/gradient.h"
#include "check.h"
#include "ops/elementwise/elementwise.h"

/* y = (x * w) * (x * w), with the first product on another context and mirrored. */
static const char square_of_product[] =
    "{\"nodes\": [{\"op\": \"null\", \"name\": \"x\", \"inputs\": []},"
    "{\"op\": \"null\", \"name\": \"w\", \"inputs\": []},"
    "{\"op\": \"_mul\", \"name\": \"p\", \"inputs\": [[0, 0], [1, 0]],"
    " \"attr\": {\"ctx_group\": \"far\", \"force_mirroring\": \"1\", \"rhs_lr_mult\": \"2\"}},"
    "{\"op\": \"_mul\", \"name\": \"y\", \"inputs\": [[2, 0], [2, 0]]}], \"heads\": [[3, 0]]}";

enum { SIZE = 100 };

static float first_of(const mx_ndarray *array) { return *(const float *)mx_array_data(array); }

static mx_status make_filled(double value, mx_ndarray **out) {
    MX_TRY(mx_array_new(&MX_SHAPE(SIZE), MX_FLOAT32, MX_HOST, out));
    return mx_array_fill(*out, value);
}

typedef struct life {
    mx_graph *loaded, *flat;
    mx_symbol *symbol, *copy, *internals;
    char *json;
    mx_ndarray *arrays[5]; /* x, w, their gradients, and the head's. */
    mx_exec *executor;
} life;

static mx_status live(life *l) {
    const mx_graph_source from = {.bytes = square_of_product, .size = sizeof square_of_product - 1};
    MX_TRY(mx_graph_read(from, &l->loaded, NULL));
    MX_TRY(mx_symbol_of_graph(l->loaded, &l->symbol));
    MX_TRY(mx_symbol_substitute(l->symbol, NULL, 0, &l->copy));
    MX_TRY(mx_symbol_internals(l->copy, &l->internals));
    MX_TRY(mx_symbol_flatten(l->copy, &l->flat));
    MX_TRY(mx_graph_check_names(l->flat));
    MX_TRY(mx_graph_to_json(l->flat, &l->json));
    for (int i = 0; i < MX_COUNT(l->arrays); i++) MX_TRY(make_filled(2 + i, &l->arrays[i]));
    const mx_binding binding = {.completion = {.ctx = MX_HOST,
                                               .groups = &(mx_group){"far", {MX_CPU, 1}},
                                               .num_groups = 1,
                                               .reqs = (mx_req[]){MX_REQ_WRITE, MX_REQ_ADD}},
                                .arrays = l->arrays,
                                .grads = l->arrays + 2};
    MX_TRY(mx_exec_create(l->flat, &binding, &l->executor));
    MX_TRY(mx_exec_replan(l->executor, &(mx_program_options){.shares_nothing = true}));
    MX_TRY(mx_exec_forward(l->executor, true));
    MX_TRY(mx_exec_backward(l->executor, l->arrays + 4, 1));
    CHECK_NEAR(first_of(mx_exec_result(l->executor, 0)), 36, 0);
    CHECK_NEAR(first_of(l->arrays[2]), 6 * (2 * 2 * 3 * 3), 0);
    CHECK_NEAR(first_of(l->arrays[3]), 5 + 6 * (2 * 2 * 2 * 3), 0);
    return MX_OK;
}

static void end_life(life *l) {
    mx_exec_free(l->executor);
    for (int i = 0; i < MX_COUNT(l->arrays); i++) mx_ndarray_release(l->arrays[i]);
    mx_free(l->json);
    mx_symbol_free(l->symbol);
    mx_symbol_free(l->copy);
    mx_symbol_free(l->internals);
    mx_graph_free(l->loaded);
    mx_graph_free(l->flat);
}

static mx_status attempt_life(void *context) {
    life l = {0};
    const mx_status status = live(&l);
    end_life(&l);
    return status;
}

TEST(loads_binds_and_runs_when_allocations_fail) { check_allocation_failures(attempt_life, NULL); }

TEST(allocates_nothing_after_binding) {
    life l = {0};
    CHECK_OK(live(&l));
    mx_alloc_inject_failure(1, true);
    CHECK_OK(mx_exec_forward(l.executor, true));
    CHECK_OK(mx_exec_backward(l.executor, l.arrays + 4, 1));
    CHECK(!mx_alloc_failure_was_injected());
    mx_alloc_inject_failure(0, false);
    end_life(&l);
}

/* w -= d(w * w)/dw, built node by node, with the head written over the variable. */
TEST(runs_a_graph_that_updates_its_variable) {
    mx_graph *graph;
    mx_entry w, y, dw, updated;
    CHECK_OK(mx_graph_create(&graph));
    graph->traits.ctx = MX_HOST;
    CHECK_OK(mx_graph_apply(graph, NULL, NULL, "w", NULL, 0, &w));
    *mx_graph_type(graph, w) = (mx_value_type){MX_SHAPE(SIZE), MX_FLOAT32, MX_PLAIN};
    CHECK_OK(mx_graph_apply(graph, &mx_op_elemwise_mul, NULL, NULL, (mx_entry[]){w, w}, 2, &y));
    CHECK_OK(
        mx_append_gradient(graph, &(mx_gradient_request){&y, NULL, &w, 1, 1, &dw, NULL}, &(mx_gradient_options){0}));
    CHECK_OK(mx_graph_apply(graph, &mx_op_elemwise_sub, NULL, NULL, (mx_entry[]){w, dw}, 2, &updated));
    CHECK_OK(mx_graph_add_head(graph, (mx_head){.entry = updated, .req = MX_REQ_WRITE}));
    CHECK_OK(mx_infer_shapes(graph));
    CHECK_OK(mx_infer_types(graph, false));

    mx_program *program;
    mx_frame *frame;
    CHECK_OK(mx_program_create(graph, &(mx_program_options){0}, &program));
    CHECK_OK(mx_frame_create(program, NULL, &frame));
    const mx_run run = {.steps = mx_program_phase(program, 0)};
    CHECK_FAILS(mx_frame_run(frame, &run), MX_ERR_STATE, "no array is bound");
    for (int start = 1; start <= 2; start++) {
        mx_ndarray *array;
        CHECK_OK(make_filled(start, &array));
        CHECK_OK(mx_frame_bind(frame, 0, array));
        CHECK_OK(mx_frame_bind(frame, 1, array));
        CHECK_OK(mx_frame_run(frame, &run));
        CHECK_NEAR(first_of(array), -start, 0);
        mx_ndarray_release(array);
    }
    mx_frame_free(frame);
    mx_program_free(program);
    mx_graph_free(graph);
}

static void check_packing(int count) {
    mx_lifetime *blocks = mx_alloc_zeroed((size_t)count, sizeof *blocks);
    mx_lifetime **pointers = mx_alloc_zeroed((size_t)count, sizeof *pointers);
    CHECK(blocks && pointers);
    enum { LONGEST = 20, LARGEST = 50 * MX_ALIGNMENT };
    for (int i = 0; i < count; i++) {
        const philox4x32_ctr_t bits = mx_random_block((mx_draw){7, 0}, (uint64_t)i);
        blocks[i] = (mx_lifetime){i, i + (int)(bits.v[0] % LONGEST), mx_align_up(1 + bits.v[1] % LARGEST), 0};
        pointers[i] = &blocks[i];
    }
    size_t total;
    CHECK_OK(mx_assign_offsets(pointers, count, &total));
    CHECK(total <= (size_t)4 * LONGEST * LARGEST);
    for (const mx_lifetime *a = blocks; a < blocks + count; a++) {
        CHECK(a->offset % MX_ALIGNMENT == 0 && a->offset + a->bytes <= total);
        for (const mx_lifetime *b = a + 1; b < blocks + count && b->first <= a->last; b++)
            CHECK(a->offset + a->bytes <= b->offset || b->offset + b->bytes <= a->offset);
    }
    mx_free(blocks);
    mx_free(pointers);
}

TEST(packs_few_blocks_and_many_without_overlap) {
    check_packing(1000);
    check_packing(20000);
}
