/* A journal lists operator calls whose kernels have been put off (lazy evaluation).
 *
 * Each call has been checked and inferred, and its new outputs are stand-ins: arrays with no elements yet. Operands are
 * written down by buffer, one for each storage in the order of first use, and never by address. So two runs of the same
 * code on other arrays leave the same listing, and one plan serves both. */
#pragma once

#include "autograd/graph/map.h"
#include "ops/core/invoke.h"

typedef struct mx_listed_call {
    const mx_op *op; /* NULL makes an array whose elements are unspecified. */
    mx_context ctx;
    int num_in, num_out;
    int16_t is_train, has_number; /* A number that may vary is taken out of the attributes. */
    int stage;                    /* Odd in a backward pass. See mx_traits. */
} mx_listed_call;

enum { MX_NO_BUFFER = -1 };

typedef struct mx_listed_operand {
    int buffer; /* MX_NO_BUFFER for an output that is not wanted, and for an input that has no storage. */
    uint8_t dtype, stype, req;
    enum { MX_REAL_BUFFER, MX_DEFERRED_BUFFER, MX_NEW_BUFFER } __attribute__((packed)) origin;
    mx_context ctx;
    int64_t offset; /* In bytes, from the buffer's base. */
    mx_shape shape;
} mx_listed_operand;

/* All that a plan depends on. It has no padding or unused bytes that are not zero, so it is compared as memory. */
typedef struct mx_listing {
    mx_listed_call *calls;
    mx_listed_operand *operands; /* Each call's inputs and then outputs. */
    char *attrs;                 /* Each call's, padded to 8 bytes. */
    size_t num_calls, num_operands, attrs_bytes;
} mx_listing;

bool mx_listings_equal(const mx_listing *a, const mx_listing *b);
uint64_t mx_listing_hash(const mx_listing *listing);
mx_status mx_listing_copy(const mx_listing *listing, mx_listing *copy); /* Free the copy even if this fails. */
void mx_listing_free(mx_listing *listing);

typedef struct mx_journal_buffer {
    mx_storage *storage; /* Owned. */
    int64_t base;        /* The offset of the first array that was seen in it. */
    size_t last_call;
    bool is_deferred, is_written;
    bool is_constant;  /* The calling code made it from numbers of its own. */
    uint64_t version;  /* Of the storage, while the kernels run. */
    mx_ndarray *value; /* Owned: the elements of a deferred buffer, until they move into its storage. */
} mx_journal_buffer;

/* Whether anything but the journal holds a deferred buffer, so that its elements must be made. */
static inline bool mx_buffer_is_live(const mx_journal_buffer *b) {
    return b->is_deferred && b->storage->references > 1;
}

/* It starts zeroed, with its map `by_address`. */
typedef struct mx_journal {
    mx_listing listing;
    mx_journal_buffer *buffers;
    mx_number *numbers; /* One for each call that has one. */
    mx_draw *draws;     /* One for each random call, taken when it was made. */
    size_t num_buffers, num_numbers, num_draws;
    size_t deferred_bytes, real_bytes;
    bool has_borrowed;     /* Only then can two storages share bytes. */
    mx_map buffer_numbers; /* By storage. */
    size_t calls_room, operands_room, attrs_room, buffers_room, numbers_room, draws_room;
} mx_journal;

/* An interceptor's `take`. A call that fails is not listed. */
mx_status mx_journal_add(mx_journal *journal, const mx_invocation *call, const mx_inferred *inferred,
                         mx_ndarray **made);
/* An interceptor's `empty`. */
mx_status mx_journal_add_empty(mx_journal *journal, const mx_inferred *type, mx_ndarray **out);
mx_status mx_journal_add_constant(mx_journal *journal, const mx_ndarray *array);

/* MX_NO_BUFFER if the journal has not seen the storage. */
int mx_journal_find(const mx_journal *journal, const mx_storage *storage);

/* Whether reading the array, or writing it, has to wait for the listed calls. */
bool mx_journal_conflicts(const mx_journal *journal, const mx_ndarray *array, bool will_write);

size_t mx_journal_count_live(const mx_journal *journal);

/* Of the real buffers that nothing but the journal holds, which eager code would have freed. */
size_t mx_journal_abandoned_bytes(const mx_journal *journal);

/* Whether a buffer that is written shares bytes with another, as borrowed memory can. A plan would not know. */
bool mx_buffers_overlap(const mx_journal_buffer *buffers, size_t count);

/* Invokes the listed calls, under whatever interceptor is current, and leaves the `value` of each deferred buffer that
 * `keeps` names; with NULL, of those that are live. Where `number_inputs` has an array for a number, the call reads
 * that instead. */
mx_status mx_journal_play(mx_journal *journal, const bool *keeps, mx_ndarray *const *number_inputs);

/* Call these around the kernels. Each write has raised its version already, when it was listed and the tape could note
 * that, so the second puts the versions back. It gives the live buffers their values, and empties the journal. */
void mx_journal_begin_run(mx_journal *journal);
mx_status mx_journal_end_run(mx_journal *journal, mx_status status);

void mx_journal_drop_values(mx_journal *journal);
void mx_journal_free(mx_journal *journal);
