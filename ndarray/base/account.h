/* A memory limit for one user of the runtime among several. While an account is a thread's, all that the thread
 * allocates is charged to it, until any thread frees that. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct mx_account {
    atomic_size_t held; /* The bytes charged, and one more until it is closed. It is freed when this reaches 0. */
    /* The rest belongs to whichever thread has the account. */
    size_t outside; /* What its owner holds elsewhere, such as a Lua heap. */
    size_t limit;   /* On both together. */
    bool has_refused;
} mx_account;

/* It starts with no limit. NULL, with the message set, if memory ran out. */
mx_account *mx_account_open(void);
void mx_account_close(mx_account *account); /* Accepts NULL. What is still charged to it stays valid. */

/* Sets the calling thread's account, or with NULL removes it, and gives the previous one. */
mx_account *mx_account_swap(mx_account *account);
mx_account *mx_current_account(void);

static inline size_t mx_account_used(const mx_account *account) {
    return atomic_load_explicit(&account->held, memory_order_relaxed) - 1 + account->outside;
}

/* Whether that many more bytes would be within the limit. It notes a refusal, and sets no message. */
static inline bool mx_account_allows(mx_account *account, size_t bytes) {
    const bool allows = bytes <= account->limit && mx_account_used(account) <= account->limit - bytes;
    account->has_refused |= !allows;
    return allows;
}

/* Both accept NULL, and need `bytes` above 0. A charge that is refused sets the message. */
bool mx_account_charge(mx_account *account, size_t bytes);
void mx_account_refund(mx_account *account, size_t bytes);
