#include "ndarray/base/account.h"

#include "ndarray/base/alloc.h"
#include "ndarray/base/error.h"

static _Thread_local mx_account *current;

mx_account *mx_account_open(void) {
    mx_account *account = mx_alloc_aligned(sizeof *account);
    if (account) *account = (mx_account){.held = 1, .limit = SIZE_MAX};
    return account;
}

void mx_account_close(mx_account *account) { mx_account_refund(account, 1); }

mx_account *mx_account_swap(mx_account *account) {
    mx_account *previous = current;
    current = account;
    return previous;
}

mx_account *mx_current_account(void) { return current; }

bool mx_account_charge(mx_account *account, size_t bytes) {
    if (!account) return true;
    if (!mx_account_allows(account, bytes)) {
        mx_error_set("out of memory: %zu more bytes beside %zu in use would pass the VM's limit", bytes,
                     mx_account_used(account));
        return false;
    }
    atomic_fetch_add_explicit(&account->held, bytes, memory_order_relaxed);
    return true;
}

void mx_account_refund(mx_account *account, size_t bytes) {
    if (account && atomic_fetch_sub_explicit(&account->held, bytes, memory_order_acq_rel) == bytes) mx_free(account);
}
