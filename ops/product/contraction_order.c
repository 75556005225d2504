/* The order in which to multiply the factors of a contraction, two at a time.
 *
 * A product costs one operation for each combination of its operands' labels, and one for each element that it
 * writes. Up to MOST_SEARCHED factors, dynamic programming over their subsets finds the cheapest order. Beyond that,
 * each step greedily takes the pair that shrinks the most, and outer products come last. */
#include <math.h>

#include "ops/product/contraction.h"

enum { MOST_SEARCHED = 8 };

typedef struct planner {
    const mx_contraction *c;
    mx_pairing *pairings;
    int num_pairings;
} planner;

static double size_of(const mx_contraction *c, mx_labels labels) {
    double size = 1;
    for (; labels; labels &= labels - 1) size *= (double)c->lengths[__builtin_ctzll(labels)];
    return size;
}

static bool fits_an_array(mx_labels labels) { return __builtin_popcountll(labels) <= MX_MAX_RANK; }

static const mx_term *term_of(const planner *p, int array) {
    return array < p->c->num_factors ? &p->c->factors[array] : &p->pairings[array - p->c->num_factors].result;
}

static void take_labels(mx_term *to, const mx_term *from, mx_labels wanted) {
    for (int axis = 0; axis < from->rank; axis++)
        if (wanted & ~mx_term_labels(to) & MX_LABEL(from->labels[axis])) to->labels[to->rank++] = from->labels[axis];
}

/* Gives the product's number. Its axes are in the order of a batch of matrix products. */
static int pair(planner *p, int left, int right, mx_labels kept) {
    mx_pairing *pairing = &p->pairings[p->num_pairings++];
    *pairing = (mx_pairing){(uint8_t)left, (uint8_t)right, {0}};
    take_labels(&pairing->result, term_of(p, left), kept & mx_term_labels(term_of(p, right)));
    take_labels(&pairing->result, term_of(p, left), kept);
    take_labels(&pairing->result, term_of(p, right), kept);
    return p->c->num_factors + p->num_pairings - 1;
}

/* The product of a set of factors, which is a bit for each. */
typedef struct subset {
    mx_labels held, kept; /* Those of its factors, and those of them that are needed outside it. */
    double cost;
    unsigned left; /* The factors of its left operand. */
} subset;

/* The recursion is no deeper than MOST_SEARCHED. */
static int pair_subset(planner *p, const subset *subsets, unsigned set) { // NOLINT(misc-no-recursion)
    if (!(set & (set - 1))) return __builtin_ctz(set);
    const int left = pair_subset(p, subsets, subsets[set].left);
    return pair(p, left, pair_subset(p, subsets, set ^ subsets[set].left), subsets[set].kept);
}

static bool search(planner *p) {
    const mx_contraction *c = p->c;
    const unsigned all = (1U << c->num_factors) - 1;
    subset subsets[1 << MOST_SEARCHED];
    subsets[0] = (subset){0};
    for (unsigned set = 1; set <= all; set++)
        subsets[set].held = subsets[set & (set - 1)].held | mx_term_labels(&c->factors[__builtin_ctz(set)]);
    for (unsigned set = 1; set <= all; set++) {
        subset *s = &subsets[set];
        const unsigned first = set & -set;
        s->kept = s->held & (subsets[all ^ set].held | mx_term_labels(&c->result));
        s->cost = set == first ? 0 : INFINITY;
        for (unsigned left = (set - 1) & set; left && fits_an_array(s->kept); left = (left - 1) & set) {
            if (!(left & first)) continue;
            const subset *a = &subsets[left], *b = &subsets[set ^ left];
            const double cost = a->cost + b->cost + size_of(c, a->kept | b->kept) + size_of(c, s->kept);
            if (cost < s->cost) *s = (subset){s->held, s->kept, cost, left};
        }
    }
    if (isinf(subsets[all].cost)) return false;
    pair_subset(p, subsets, all);
    return true;
}

typedef struct candidate {
    int left, right;
    mx_labels kept;
    bool is_outer;
    double growth;
} candidate;

/* `left` is negative if no product fits an array. */
static candidate best_pair(const mx_contraction *c, const mx_labels *held, int count) {
    mx_labels once = mx_term_labels(&c->result), twice = 0, thrice = 0;
    for (int i = 0; i < count; i++) {
        thrice |= twice & held[i];
        twice |= once & held[i];
        once |= held[i];
    }
    candidate best = {.left = -1};
    for (int i = 0; i < count; i++) {
        for (int j = i + 1; j < count; j++) {
            const mx_labels shared = held[i] & held[j], kept = (shared & thrice) | ((held[i] ^ held[j]) & twice);
            const candidate next = {i, j, kept, !shared, size_of(c, kept) - size_of(c, held[i]) - size_of(c, held[j])};
            const bool is_better = next.is_outer == best.is_outer ? next.growth < best.growth : best.is_outer;
            if (fits_an_array(kept) && (best.left < 0 || is_better)) best = next;
        }
    }
    return best;
}

static bool choose_greedily(planner *p) {
    int arrays[MX_MAX_FACTORS];
    mx_labels held[MX_MAX_FACTORS];
    for (int i = 0; i < p->c->num_factors; i++) {
        arrays[i] = i;
        held[i] = mx_term_labels(&p->c->factors[i]);
    }
    for (int count = p->c->num_factors; count > 1; count--) {
        const candidate best = best_pair(p->c, held, count);
        if (best.left < 0) return false;
        arrays[best.left] = pair(p, arrays[best.left], arrays[best.right], best.kept);
        held[best.left] = best.kept;
        arrays[best.right] = arrays[count - 1];
        held[best.right] = held[count - 1];
    }
    return true;
}

mx_status mx_contraction_order(const mx_contraction *c, mx_pairing *pairings) {
    planner p = {c, pairings, 0};
    if (!(c->num_factors <= MOST_SEARCHED ? search(&p) : choose_greedily(&p)))
        return mx_fail(MX_ERR_UNSUPPORTED, "found no order in which every product has at most %d axes", MX_MAX_RANK);
    for (int i = 0; i < p.num_pairings - 1; i++)
        if (size_of(c, mx_term_labels(&pairings[i].result)) >= (double)MX_MAX_ELEMENTS)
            return mx_fail(MX_ERR_SHAPE, "the product of some operands would have 2^56 elements or more");
    if (p.num_pairings) pairings[p.num_pairings - 1].result = c->result;
    return MX_OK;
}

double mx_contraction_flops(const mx_contraction *c) {
    mx_pairing pairings[MX_MAX_FACTORS] = {0};
    const planner p = {c, pairings, 0};
    double flops = 0;
    if (mx_contraction_order(c, pairings) != MX_OK) return 0;
    for (const mx_pairing *step = pairings; step < pairings + c->num_factors - 1; step++)
        flops += 2 * size_of(c, mx_term_labels(term_of(&p, step->left)) | mx_term_labels(term_of(&p, step->right)));
    return flops;
}
