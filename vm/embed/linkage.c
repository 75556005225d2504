/* Binding to our own Lua.
 *
 * Every Lua names its functions alike, and the dynamic linker takes the first definition in the process. Symbol
 * versions do not help, because a definition with no version, such as LuaJIT's, satisfies them all. Both our calls into
 * liblua and its calls to itself would then reach the other Lua. Linking a private copy is no answer, since hosts use
 * liblua's API on our states. So when this library loads, it finds the Lua 5.4 of the process, and points at it each
 * relocation that names a Lua function, here and in that Lua. */
#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vm/embed/vm.h"

static void *own_lua; /* A handle, or NULL if Lua is part of the program, which comes before any other. */
static bool has_failed;

/* A loaded library or program. */
typedef struct image {
    uintptr_t inside, base;
    const ElfW(Dyn) * dynamic;
    uintptr_t protected_start, protected_end; /* The pages that became read-only after relocation. */
} image;

static void *at_address(uintptr_t address) { return (void *)address; } // NOLINT(performance-no-int-to-ptr)

static uintptr_t page_of(uintptr_t address) { return address & -(uintptr_t)getpagesize(); }

static int describe_if_inside(struct dl_phdr_info *info, size_t size, void *wanted) {
    image found = {.inside = ((image *)wanted)->inside, .base = info->dlpi_addr};
    bool is_wanted = false;
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        const uintptr_t start = found.base + segment->p_vaddr;
        if (segment->p_type == PT_LOAD) is_wanted |= found.inside - start < segment->p_memsz;
        if (segment->p_type == PT_DYNAMIC) found.dynamic = at_address(start);
        if (segment->p_type != PT_GNU_RELRO) continue;
        found.protected_start = page_of(start);
        found.protected_end = page_of(start + segment->p_memsz);
    }
    if (is_wanted) *(image *)wanted = found;
    return is_wanted;
}

static uintptr_t dynamic_value(const image *im, ElfW(Sxword) tag) {
    for (const ElfW(Dyn) *entry = im->dynamic; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

/* Some loaders add the base to these entries, and some do not. */
static const void *dynamic_table(const image *im, ElfW(Sxword) tag) {
    const uintptr_t address = dynamic_value(im, tag);
    return at_address(address < im->base ? im->base + address : address);
}

static void store(const image *im, uintptr_t address, void *function) {
    void **slot = at_address(address), *page = at_address(page_of(address));
    if (*slot == function) return;
    const bool is_protected = address >= im->protected_start && address < im->protected_end;
    if (is_protected && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) {
        has_failed = true;
        return;
    }
    *slot = function;
    if (is_protected) mprotect(page, 1, PROT_READ);
}

static void rebind_table(const image *im, ElfW(Sxword) table_tag, ElfW(Sxword) size_tag) {
    const ElfW(Sym) *symbols = dynamic_table(im, DT_SYMTAB);
    const char *names = dynamic_table(im, DT_STRTAB);
    const ElfW(Rela) *relocations = dynamic_table(im, table_tag);
    /* The many that name no symbol come first. */
    const size_t first = table_tag == DT_RELA ? dynamic_value(im, DT_RELACOUNT) : 0;
    for (size_t i = first; i < dynamic_value(im, size_tag) / sizeof *relocations; i++) {
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        const char *name = names + symbol->st_name;
        if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || strncmp(name, "lua", strlen("lua")) != 0) continue;
        void *function = dlsym(own_lua, name);
        if (function) store(im, im->base + relocations[i].r_offset, function);
    }
}

static void rebind(const void *inside) {
    image im = {.inside = (uintptr_t)inside};
    dl_iterate_phdr(describe_if_inside, &im);
    rebind_table(&im, DT_RELA, DT_RELASZ);
    rebind_table(&im, DT_JMPREL, DT_PLTRELSZ);
}

__attribute__((constructor)) static void bind_to_own_lua(void) {
    const void *only_in_5_4 = (const void *)lua_setcstacklimit;
    Dl_info lua;
    if (dladdr(only_in_5_4, &lua)) own_lua = dlopen(lua.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (own_lua) {
        rebind(only_in_5_4);
        rebind(&own_lua);
    }
    dlerror(); /* The host's next look at it should find nothing of ours. */
}

mx_status mxlua_check_linkage(void) {
    if (!has_failed) return MX_OK;
    return mx_fail(MX_ERR_STATE,
                   "another Lua was loaded first, and the system refused the mprotect that binds to ours");
}

/* C modules look Lua's functions up as any library does. */
static bool would_modules_find_another_lua(void) {
    const void *first = dlsym(RTLD_DEFAULT, "lua_gettop");
    return own_lua && first && first != dlsym(own_lua, "lua_gettop");
}

#define NO_MODULES "no C module can be loaded, as it would call the other Lua in this process"

static int search_nothing(lua_State *L) {
    lua_pushliteral(L, NO_MODULES);
    return 1;
}

static int l_loadlib(lua_State *L) {
    luaL_pushfail(L);
    lua_pushliteral(L, NO_MODULES);
    lua_pushliteral(L, "absent");
    return 3;
}

void mxlua_guard_modules(lua_State *L) {
    enum { C_SEARCHER = 3, ALL_IN_ONE_SEARCHER };
    if (!would_modules_find_another_lua()) return;
    lua_getglobal(L, "package");
    lua_pushcfunction(L, l_loadlib);
    lua_setfield(L, -2, "loadlib");
    lua_getfield(L, -1, "searchers");
    lua_pushcfunction(L, search_nothing);
    lua_rawseti(L, -2, C_SEARCHER);
    lua_pushnil(L);
    lua_rawseti(L, -2, ALL_IN_ONE_SEARCHER);
    lua_pop(L, 2);
}
