/* FusePointwise: connected elementwise and broadcasting nodes of one shape become one node, which works through
 * cache-sized tiles. Groups grow backwards from their last node, where the fused one is placed. */
#include "autograd/passes/optimize/pattern.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/fused.h"

typedef struct group {
    int members[MX_FUSED_STEPS]; /* Latest first. */
    int count;
} group;

/* A group, in the fused operator's terms. */
typedef struct fusion {
    mx_fused_attrs attrs;
    mx_entry inputs[MX_FUSED_INPUTS]; /* Old entries, as are the outputs' nodes. */
    int outputs[MX_FUSED_OUTPUTS];
} fusion;

static bool is_pointwise(const mx_graph *g, int n) {
    const mx_node *node = &g->nodes[n];
    if (!node->op || node->traits.is_cached || !mx_op_pointwise(node->op, node->attrs).formula) return false;
    const mx_dtype dtype = g->values[node->first_value].dtype;
    for (int i = 0; i < node->num_in; i++)
        if (g->values[mx_graph_input_value(g, n, i)].dtype != dtype) return false;
    const unsigned fusable = node->traits.ctx.type == MX_CPU ? MX_FLOATS : MX_REALS;
    return node->num_out == 1 && (fusable & MX_DTYPE_BIT(dtype)) && !mx_node_is_sparse(g, n);
}

static int position_in(const group *members, int n) {
    for (int i = 0; i < members->count; i++)
        if (members->members[i] == n) return i;
    return -1;
}

/* The first node outside the group that reads this member; past every node for a head; or MX_NO_NODE. */
static int outside_reader(const mx_facts *f, const group *members, int n) {
    const struct mx_value_facts *value = mx_facts_of(f, (mx_entry){n, 0});
    for (int i = value->first_reader; i < value->first_reader + value->num_readers; i++)
        if (position_in(members, f->readers[i]) < 0) return f->readers[i];
    return value->is_head ? f->graph->num_nodes : MX_NO_NODE;
}

static int operand_for(fusion *made, const group *members, mx_entry entry) {
    const int member = position_in(members, entry.node);
    if (member >= 0) return MX_FUSED_INPUTS + members->count - 1 - member;
    for (int i = 0; i < made->attrs.num_inputs; i++)
        if (made->inputs[i].node == entry.node && made->inputs[i].output == entry.output) return i;
    if (made->attrs.num_inputs == MX_FUSED_INPUTS) return MX_FUSED_SCALAR - 1;
    made->inputs[made->attrs.num_inputs] = entry;
    return made->attrs.num_inputs++;
}

/* False if the group has too many inputs or outputs. */
static bool describe(const mx_facts *f, const group *members, fusion *made) {
    *made = (fusion){.attrs.num_steps = members->count};
    for (int m = 0; m < members->count; m++) {
        const int n = members->members[m], position = members->count - 1 - m;
        const mx_node *node = &f->graph->nodes[n];
        const mx_pointwise pointwise = mx_op_pointwise(node->op, node->attrs);
        const int first = operand_for(made, members, mx_graph_input(f->graph, n, 0));
        const int second = node->num_in > 1 ? operand_for(made, members, mx_graph_input(f->graph, n, 1)) : first;
        if (first < MX_FUSED_SCALAR || second < MX_FUSED_SCALAR) return false;
        made->attrs.steps[position] =
            (mx_fused_step){pointwise.formula,
                            mx_scalar_for(pointwise.scalar, f->graph->values[node->first_value].dtype).real,
                            {pointwise.scalar_role == MX_SCALAR_IS_A ? MX_FUSED_SCALAR : first,
                             pointwise.scalar_role == MX_SCALAR_IS_B ? MX_FUSED_SCALAR : second},
                            -1};
        if (outside_reader(f, members, n) == MX_NO_NODE) continue;
        if (made->attrs.num_outputs == MX_FUSED_OUTPUTS) return false;
        made->outputs[made->attrs.num_outputs] = n;
        made->attrs.steps[position].output = made->attrs.num_outputs++;
    }
    return true;
}

static bool can_join(const mx_facts *f, const group *members, int n) {
    const mx_graph *g = f->graph;
    const int last = members->members[0];
    const mx_node *node = &g->nodes[n], *sink = &g->nodes[last];
    if (((group **)f->state)[n] || !is_pointwise(g, n) || node->traits.phase != sink->traits.phase ||
        node->traits.is_repeat != sink->traits.is_repeat || !mx_context_equal(node->traits.ctx, sink->traits.ctx) ||
        !mx_shape_equal(&g->values[node->first_value].shape, &g->values[sink->first_value].shape))
        return false;
    const int reader = outside_reader(f, members, n);
    return (reader == MX_NO_NODE || reader > last) && mx_can_delay(f, n, last);
}

/* The latest node below `bound` that a member reads. Taking them in this order keeps the members sorted, and has every
 * reader of a node considered before the node itself. */
static int next_candidate(const mx_graph *g, const group *members, int bound) {
    int best = MX_NO_NODE;
    for (int m = 0; m < members->count; m++)
        for (int i = 0; i < g->nodes[members->members[m]].num_in; i++) {
            const int source = mx_graph_input(g, members->members[m], i).node;
            if (source < bound && source > best) best = source;
        }
    return best;
}

static void grow(const mx_facts *f, group *members) {
    fusion trial;
    for (int n = members->members[0]; members->count < MX_FUSED_STEPS;) {
        n = next_candidate(f->graph, members, n);
        if (n == MX_NO_NODE) return;
        if (!can_join(f, members, n)) continue;
        members->members[members->count++] = n;
        if (!describe(f, members, &trial)) members->count--;
    }
}

static mx_status form_groups(mx_facts *f) {
    group **groups = f->state = MX_SCRATCH(f->scratch, group *, f->graph->num_nodes);
    if (!groups) return MX_ERR_MEMORY;
    for (int n = f->graph->num_nodes - 1; n >= 0; n--) {
        if (groups[n] || !f->runs[n] || !is_pointwise(f->graph, n)) continue;
        group members = {{n}, 1};
        grow(f, &members);
        if (members.count == 1) continue;
        group *kept = MX_SCRATCH(f->scratch, group, 1);
        if (!kept) return MX_ERR_MEMORY;
        *kept = members;
        for (int m = 0; m < members.count; m++) groups[members.members[m]] = kept;
    }
    return MX_OK;
}

static mx_status rule(mx_rewriter *r, int n, void *facts) {
    const group *members = ((group **)((mx_facts *)facts)->state)[n];
    MX_TRY(mx_rewrite_keep(r, n));
    if (!members || members->members[0] != n) return MX_OK;
    fusion made;
    mx_entry first;
    describe(facts, members, &made);
    for (int i = 0; i < made.attrs.num_inputs; i++) made.inputs[i] = mx_rewritten(r, made.inputs[i]);
    MX_TRY(mx_emit(r, n, "fused", &mx_op_fused_pointwise, &made.attrs, made.inputs, made.attrs.num_inputs, &first));
    for (int i = 0; i < made.attrs.num_outputs; i++)
        mx_rewrite_map(r, (mx_entry){made.outputs[i], 0}, (mx_entry){first.node, i});
    return MX_OK;
}

mx_status mx_fuse_pointwise(mx_graph **graph) { return mx_rewrite_with_facts(graph, form_groups, rule); }
