/* Attention in float32 arithmetic, by tiles in shared memory, so that a row is fetched once for a whole tile of others.
 *
 * A block owns a tile of queries, or of keys for their gradients, and passes over the tiles of the other kind. A team
 * of 16 threads owns 4 of its rows, and each thread meets those with 4 rows of the other tile. A head has at most 16 K0
 * features. */
#include "ops/attention/heads.cuh"

enum { SIDE = MX_ATTENTION_TILE, TEAM = MX_ATTENTION_TEAM, ROWS = SIDE / TEAM, THREADS = TEAM * TEAM };

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define OWN(i) (threadIdx.x / TEAM * ROWS + (i))
#define OTHER(j) (threadIdx.x % TEAM + (j)*TEAM)

typedef mx_vector<float, 4> Quad;

/* The extra quad puts neighbouring rows in different banks. */
template <int COLUMNS> struct Tile {
    Quad quads[SIDE][COLUMNS / 4 + 1];

    __device__ float &at(int row, int column) { return ((float *)quads[row])[column]; }
};

struct Rows : Tile<K0 * TEAM> {
    /* Zeros stand for the features past the head's, and the rows from `end` on. */
    __device__ void load(const Head &h, const mx_plain_heads &t, void *data, int64_t first, int64_t end) {
        EACH(i, ROWS) EACH(j, K0) {
            const bool exists = first + OWN(i) < end && OTHER(j) < t.width;
            at(OWN(i), OTHER(j)) = exists ? (float)h.row(t, data, first + OWN(i))[OTHER(j)] : 0;
        }
    }
};

/* The forward pass leaves out the last. */
struct Tiles {
    Tile<SIDE> weights;
    Rows q, k, v, dy;
};

/* A dot product for each pair of one of the thread's own rows and one of the other tile's. */
struct Pairs {
    float at[ROWS][ROWS] = {};

    __device__ __forceinline__ Pairs(const Rows &own, const Rows &other) {
#pragma unroll 2
        for (int quad = 0; quad < K0 * TEAM / 4; quad++) {
            Quad left[ROWS];
            EACH(i, ROWS) left[i] = own.quads[OWN(i)][quad];
            EACH(j, ROWS) {
                const Quad right = other.quads[OTHER(j)][quad];
                EACH(i, ROWS) EACH(k, 4) at[i][j] += left[i].at[k] * right.at[k];
            }
        }
    }
};

/* A thread's share of the features of its team's rows. */
struct Sums {
    float at[ROWS][K0] = {};

    /* Adds every row of the other tile, weighted by the team's pairs. A team lies within a warp. */
    __device__ __forceinline__ void mix(const Pairs &pairs, Tile<SIDE> &weights, Rows &other) {
        __syncwarp();
        EACH(i, ROWS) EACH(j, ROWS) weights.at(OWN(i), OTHER(j)) = pairs.at[i][j];
        __syncwarp();
#pragma unroll 2
        for (int quad = 0; quad < SIDE / 4; quad++) {
            Quad left[ROWS];
            EACH(i, ROWS) left[i] = weights.quads[OWN(i)][quad];
            EACH(k, 4) EACH(j, K0) {
                const float right = other.at(4 * quad + k, OTHER(j));
                EACH(i, ROWS) at[i][j] += left[i].at[k] * right;
            }
        }
    }

    __device__ __forceinline__ void scale(int i, float factor) { EACH(j, K0) at[i][j] *= factor; }

    __device__ __forceinline__ void store(const Head &h, const mx_plain_heads &t, void *data, int64_t first,
                                          float factor) const {
        EACH(i, ROWS) EACH(j, K0) {
            if (first + OWN(i) < t.time && OTHER(j) < t.width)
                h.row(t, data, first + OWN(i))[OTHER(j)] = at[i][j] * factor;
        }
    }
};

template <class Combine> __device__ float team_reduce(float value, Combine combine) {
    for (int distance = TEAM / 2; distance; distance /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
    return value;
}

/* One tile of a head's rows. Those with the most work under a causal mask are started first. */
struct Job : Head {
    int32_t first;      /* The tile's first row. */
    int64_t statistics; /* The head's first, in the arrays that have a number a query. */

    __device__ Job(const mx_plain_attention &a, int64_t number, int64_t tiles, bool owns_queries)
        : Head(a, number % (a.batch * a.heads)), statistics(number % (a.batch * a.heads) * a.q.time) {
        const int64_t tile = number / (a.batch * a.heads);
        first = (owns_queries ? tiles - 1 - tile : tile) * SIDE;
    }
};

#define EACH_JOB(number, tiles, rows)                                                                         \
    for (int64_t number = blockIdx.x, tiles = ((rows) + SIDE - 1) / SIDE; number < a.batch * a.heads * tiles; \
         number += gridDim.x)

__device__ __forceinline__ void fetch_keys(Tiles &t, const mx_plain_attention &a, const Head &h, int64_t first) {
    __syncthreads();
    t.k.load(h, a.k, a.k.data, first, h.keys);
    t.v.load(h, a.v, a.v.data, first, h.keys);
    __syncthreads();
}

__device__ __forceinline__ void fetch_queries(Tiles &t, const mx_plain_attention &a, const Head &h, int64_t first) {
    __syncthreads();
    t.q.load(h, a.q, a.q.data, first, a.q.time);
    if (a.o.grad) t.dy.load(h, a.o, a.o.grad, first, a.q.time);
    __syncthreads();
}

__device__ __forceinline__ Tiles &shared_tiles() {
    extern __shared__ Quad memory[];
    return *(Tiles *)memory;
}

/* Shared memory has room for two blocks only if heads are narrow. */
MX_KERNEL __launch_bounds__(THREADS, K0 <= 4 ? 2 : 1) attend(const mx_plain_attention a) {
    Tiles &t = shared_tiles();
    EACH_JOB(number, tiles, a.q.time) {
        const Job job(a, number, tiles, true);
        fetch_queries(t, a, job, job.first);
        Sums mixed;
        float peak[ROWS], sum[ROWS] = {};
        EACH(i, ROWS) peak[i] = -INFINITY;
        for (int32_t key = 0; key < job.horizon(a, job.first + SIDE - 1); key += SIDE) {
            fetch_keys(t, a, job, key);
            Pairs p(t.q, t.k);
            EACH(i, ROWS) {
                float next = peak[i];
                EACH(j, ROWS) {
                    p.at[i][j] =
                        job.sees(a, job.first + OWN(i), key + OTHER(j)) ? p.at[i][j] * (float)a.scale : -INFINITY;
                    next = mx_maximum()(next, p.at[i][j]);
                }
                next = team_reduce(next, mx_maximum());
                const float base = next == -INFINITY ? 0 : next, kept = exp(peak[i] - base);
                peak[i] = next;
                sum[i] *= kept;
                mixed.scale(i, kept);
                EACH(j, ROWS) sum[i] += p.at[i][j] = exp(p.at[i][j] - base);
            }
            mixed.mix(p, t.weights, t.v);
        }
        EACH(i, ROWS) {
            const float total = team_reduce(sum[i], mx_sum());
            mixed.scale(i, total == 0 ? 0 : 1 / total);
            if (OTHER(0) == 0 && job.first + OWN(i) < a.q.time)
                ((float *)a.log_sums)[job.statistics + job.first + OWN(i)] = total == 0 ? 0 : peak[i] + log(total);
        }
        mixed.store(job, a.o, a.o.data, job.first, 1);
    }
}

/* Turns a score into its weight, and the gradient of that weight into the score's. */
__device__ __forceinline__ void go_back(const mx_plain_attention &a, bool is_seen, float log_sum, float overlap,
                                        float &score, float &grad) {
    score = is_seen ? exp(score * (float)a.scale - log_sum) : 0;
    grad = is_seen ? score * (grad - overlap) : 0;
}

MX_KERNEL __launch_bounds__(THREADS, 1) query_grads(const mx_plain_attention a) {
    Tiles &t = shared_tiles();
    EACH_JOB(number, tiles, a.q.time) {
        const Job job(a, number, tiles, true);
        fetch_queries(t, a, job, job.first);
        float log_sum[ROWS], overlap[ROWS] = {};
        EACH(i, ROWS) {
            const int64_t query = job.first + OWN(i);
            EACH(j, K0) {
                if (query < a.q.time && OTHER(j) < a.o.width)
                    overlap[i] += t.dy.at(OWN(i), OTHER(j)) * (float)job.row(a.o, a.o.data, query)[OTHER(j)];
            }
            overlap[i] = team_reduce(overlap[i], mx_sum());
            log_sum[i] = query < a.q.time ? ((float *)a.log_sums)[job.statistics + query] : 0;
            if (query < a.q.time && OTHER(0) == 0) ((float *)a.overlaps)[job.statistics + query] = overlap[i];
        }
        Sums dq;
        for (int32_t key = 0; key < job.horizon(a, job.first + SIDE - 1); key += SIDE) {
            fetch_keys(t, a, job, key);
            Pairs p(t.q, t.k), grads(t.dy, t.v);
            EACH(i, ROWS) EACH(j, ROWS) {
                go_back(a, job.sees(a, job.first + OWN(i), key + OTHER(j)), log_sum[i], overlap[i], p.at[i][j],
                        grads.at[i][j]);
            }
            dq.mix(grads, t.weights, t.k);
        }
        dq.store(job, a.q, a.q.grad, job.first, (float)a.scale);
    }
}

MX_KERNEL __launch_bounds__(THREADS, 1) key_grads(const mx_plain_attention a) {
    Tiles &t = shared_tiles();
    EACH_JOB(number, tiles, a.k.time) {
        const Job job(a, number, tiles, false);
        fetch_keys(t, a, job, job.first);
        Sums dk, dv;
        for (int64_t first = job.first_to_see(a, job.first); job.first < job.keys && first < a.q.time; first += SIDE) {
            fetch_queries(t, a, job, first);
            Pairs p(t.k, t.q), grads(t.v, t.dy);
            EACH(j, ROWS) {
                const int64_t query = first + OTHER(j), at = job.statistics + (query < a.q.time ? query : 0);
                const float log_sum = ((float *)a.log_sums)[at], overlap = ((float *)a.overlaps)[at];
                EACH(i, ROWS) {
                    go_back(a, job.sees(a, query, job.first + OWN(i)), log_sum, overlap, p.at[i][j], grads.at[i][j]);
                }
            }
            dv.mix(p, t.weights, t.dy);
            dk.mix(grads, t.weights, t.q);
        }
        dk.store(job, a.k, a.k.grad, job.first, (float)a.scale);
        dv.store(job, a.v, a.v.grad, job.first, 1);
    }
}
