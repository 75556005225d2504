/* Each block is a mapping of its own, which ends at a page that nothing may touch. */
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/mman.h>

#include "emulator.h"

enum { PAGE = 4096, ALIGNMENT = 256 };

typedef struct block {
    char *mapping, *data;
    size_t mapped_bytes, bytes;
} block;

static block *blocks;
static size_t num_blocks, capacity;
static int key = -1;

__attribute__((constructor)) static void take_key(void) { key = pkey_alloc(0, PKEY_DISABLE_ACCESS); }

void set_memory_open(bool open) {
    if (key >= 0) (void)pkey_set(key, open ? 0 : PKEY_DISABLE_ACCESS);
}

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

mx_status allocate_block(size_t bytes, void **data) {
    if (!mx_reserve(&blocks, &capacity, num_blocks + 1, sizeof *blocks)) return MX_ERR_MEMORY;
    const size_t usable = round_up(bytes, PAGE);
    char *mapping = mmap(NULL, usable + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return mx_fail(MX_ERR_MEMORY, "the host has no memory for the emulator");
    if (pkey_mprotect(mapping, usable, PROT_READ | PROT_WRITE, key) != 0) {
        munmap(mapping, usable + PAGE);
        return mx_fail(MX_ERR_MEMORY, "the host has no memory for the emulator");
    }
    memset(mapping, POISON, usable);
    *data = mapping + usable - round_up(bytes, ALIGNMENT);
    ASAN_POISON_MEMORY_REGION(mapping, usable);
    ASAN_UNPOISON_MEMORY_REGION(*data, bytes);
    blocks[num_blocks++] = (block){mapping, *data, usable + PAGE, bytes};
    return MX_OK;
}

static block *find(const void *data, size_t bytes) {
    for (size_t i = 0; i < num_blocks; i++) {
        const size_t offset = (uintptr_t)data - (uintptr_t)blocks[i].data;
        if (offset <= blocks[i].bytes && bytes <= blocks[i].bytes - offset) return &blocks[i];
    }
    return NULL;
}

void free_block(void *data) {
    block *found = find(data, 0);
    if (!found) return;
    ASAN_UNPOISON_MEMORY_REGION(found->mapping, found->mapped_bytes);
    munmap(found->mapping, found->mapped_bytes);
    *found = blocks[--num_blocks];
}

mx_status check_on_device(const char *what, const void *data, size_t bytes) {
    if (!bytes || find(data, bytes)) return MX_OK;
    return mx_fail(MX_ERR_DEVICE, "%s, of %zu bytes, is not within one block of the device", what, bytes);
}
