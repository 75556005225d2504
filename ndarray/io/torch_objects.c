/* The tensors and containers in a PyTorch pickle. */
#include <inttypes.h>
#include <stdlib.h>

#include "ndarray/base/number.h"
#include "ndarray/base/watch.h"
#include "ndarray/io/formats.h"
#include "ndarray/io/torch.h"

enum { MOST_DEPTH = 32, MOST_PATH_BYTES = 1024 };

/* A pickle can use one container, text or storage any number of times, and a stride of 0 repeats an element. So what
 * comes out is held to a multiple of what went in. */
enum { FREE_BYTES = 16 << 20, MOST_GROWTH = 64, BYTES_OF_A_MEMBER = 64 };

/* An element type has a class of storage, or in newer files is named beside an untyped one. */
static const struct element_type {
    const char *storage, *dtype;
    mx_stored_type stored; /* With MX_DTYPE_UNKNOWN if no dtype holds it. */
} element_types[] = {
    {"DoubleStorage", "float64", {MX_FLOAT64, .size = 8}},
    {"FloatStorage", "float32", {MX_FLOAT32, .size = 4}},
    {"HalfStorage", "float16", {MX_FLOAT16, .size = 2}},
    {"BFloat16Storage", "bfloat16", {MX_BFLOAT16, .size = 2}},
    {"LongStorage", "int64", {MX_INT64, .size = 8}},
    {"IntStorage", "int32", {MX_INT32, .size = 4}},
    {"ShortStorage", "int16", {MX_INT32, .size = 2}},
    {"CharStorage", "int8", {MX_INT8, .size = 1}},
    {"ByteStorage", "uint8", {MX_UINT8, .size = 1}},
    {"BoolStorage", "bool", {MX_BOOL, .size = 1}},
    {"UntypedStorage", NULL, {MX_UINT8, .size = 1}},
    {NULL, "uint16", {MX_INT32, .size = 2, .is_unsigned = true}},
    {NULL, "uint32", {MX_INT64, .size = 4, .is_unsigned = true}},
    {NULL, "uint64", {MX_INT64, .size = 8, .is_unsigned = true}},
    {"ComplexFloatStorage", NULL, {MX_DTYPE_UNKNOWN, .size = 8}},
    {"ComplexDoubleStorage", NULL, {MX_DTYPE_UNKNOWN, .size = 16}},
    {"QInt8Storage", NULL, {MX_DTYPE_UNKNOWN, .size = 1}},
    {"QUInt8Storage", NULL, {MX_DTYPE_UNKNOWN, .size = 1}},
    {"QInt32Storage", NULL, {MX_DTYPE_UNKNOWN, .size = 4}},
};

/* The names that a file may hold: those of tensors, and of the plain data that training scripts save beside them. One
 * that ends in '*' stands for any that go on without another dot. None of them is ever called. */
// clang-format off
static const char *const known_globals[] = {
    "torch.*", "torch.cuda.*", "torch._utils._rebuild_*", "torch._tensor._rebuild_from_type_v2",
    "torch.storage.UntypedStorage", "torch.nn.parameter.Parameter", "torch.serialization._get_layout",
    "torch.torch_version.TorchVersion", "collections.OrderedDict", "collections.Counter", "collections.defaultdict",
    "collections.deque", "argparse.Namespace", "types.SimpleNamespace", "pathlib.PosixPath", "pathlib.WindowsPath",
    "pathlib._local.PosixPath", "pathlib._local.WindowsPath", "datetime.date", "datetime.datetime", "datetime.timedelta",
    "datetime.timezone", "_codecs.encode", "builtins.bytearray", "builtins.complex", "builtins.dict", "builtins.float",
    "builtins.int", "builtins.list", "builtins.range", "builtins.set", "builtins.slice", "__builtin__.bytearray",
    "__builtin__.bytes", "__builtin__.complex", "__builtin__.dict", "__builtin__.float", "__builtin__.frozenset",
    "__builtin__.list", "__builtin__.long", "__builtin__.set", "__builtin__.slice", "__builtin__.xrange",
    "numpy.dtype", "numpy.ndarray", "numpy.core.multiarray._reconstruct", "numpy.core.multiarray.scalar",
    "numpy.core.numeric._frombuffer", "numpy._core.multiarray._reconstruct", "numpy._core.multiarray.scalar",
    "numpy._core.numeric._frombuffer",
};
// clang-format on

static bool is_known(const char *global) {
    for (int i = 0; i < MX_COUNT(known_globals); i++) {
        const char *known = known_globals[i];
        const size_t stem = strcspn(known, "*");
        if (strncmp(global, known, stem) == 0 && (known[stem] ? !strchr(global + stem, '.') : !global[stem]))
            return true;
    }
    return false;
}

/* By the last part of a global's name. NULL for any other value. */
static const struct element_type *find_type(const mx_py_value *global) {
    const char *name = global->kind == MX_PY_GLOBAL ? strrchr(global->text, '.') + 1 : "";
    for (const struct element_type *type = element_types; type < element_types + MX_COUNT(element_types); type++)
        if ((type->storage && strcmp(name, type->storage) == 0) || (type->dtype && strcmp(name, type->dtype) == 0))
            return type;
    return NULL;
}

static bool is_list_of(const mx_py_value *value, size_t least) {
    return value->kind == MX_PY_LIST && value->count >= least;
}

static bool is_size(const mx_py_value *value) {
    return value->kind == MX_PY_INTEGER && value->integer >= 0 && value->integer < MX_MAX_ELEMENTS;
}

/* A storage's id is ("storage", class, key, device, length), and in old files ends with None or a view's place. */
enum { ID_CLASS = 1, ID_KEY, ID_DEVICE, ID_LENGTH, ID_VIEW };

static const mx_py_value *storage_id(const mx_py_value *value) {
    const mx_py_value *id = value->kind == MX_PY_PERSISTENT ? value->items[0] : NULL;
    return id && is_list_of(id, ID_VIEW) && id->items[ID_KEY]->kind == MX_PY_TEXT ? id : NULL;
}

static int compare_keys(const void *a, const void *b) {
    const char *left = ((const mx_torch_storage *)a)->key, *right = ((const mx_torch_storage *)b)->key;
    return strncmp(left, right, MOST_PATH_BYTES);
}

mx_torch_storage *mx_torch_find_storage(const mx_torch_file *file, const char *key) {
    if (!file->storage_count) return NULL;
    return bsearch(&(mx_torch_storage){.key = key}, file->storages, file->storage_count, sizeof *file->storages,
                   compare_keys);
}

static mx_status list_storages(mx_torch_file *file) {
    size_t count = 0;
    for (const mx_py_value *value = file->heap.latest; value; value = value->previous) {
        const mx_py_value *id = storage_id(value);
        if (!id) continue;
        if (!mx_reserve(&file->storages, &file->storage_capacity, count + 1, sizeof *file->storages))
            return MX_ERR_MEMORY;
        const struct element_type *type = find_type(id->items[ID_CLASS]);
        file->storages[count++] =
            (mx_torch_storage){id->items[ID_KEY]->text, .element_bytes = type ? type->stored.size : 0};
    }
    if (count) qsort(file->storages, count, sizeof *file->storages, compare_keys);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || compare_keys(&file->storages[i], &file->storages[file->storage_count - 1]) != 0)
            file->storages[file->storage_count++] = file->storages[i];
    return MX_OK;
}

mx_status mx_torch_read_pickle(mx_torch_file *file) {
    const uint64_t start = file->reader->position;
    const mx_status status = mx_pickle_read(file->reader, &file->heap, &file->root);
    file->pickle_bytes = file->reader->position - start;
    const char *first_unknown = NULL;
    for (const mx_py_value *value = file->heap.latest; value; value = value->previous)
        if (value->kind == MX_PY_GLOBAL && !is_known(value->text)) first_unknown = value->text;
    if (first_unknown && (status == MX_OK || status == MX_ERR_FORMAT))
        return mx_fail(MX_ERR_UNSUPPORTED,
                       "expected only tensors and containers, got '%.200s', which would take running Python's code; "
                       "save a model's state_dict() instead",
                       first_unknown);
    return status == MX_OK ? list_storages(file) : status;
}

void mx_torch_file_free(mx_torch_file *file) {
    for (size_t i = 0; i < file->storage_count; i++) mx_ndarray_release(file->storages[i].contents);
    mx_free(file->storages);
    mx_py_heap_free(&file->heap);
}

/* Tensors. */

typedef struct tensor {
    mx_torch_storage *storage;
    mx_stored_type type;
    mx_shape shape;
    int64_t first, strides[MX_MAX_RANK]; /* In elements. */
} tensor;

static mx_status malformed(void) {
    return mx_fail(MX_ERR_FORMAT, "expected a storage, an offset, a shape and strides");
}

static mx_status read_geometry(const mx_py_value *sizes, const mx_py_value *strides, tensor *t) {
    if (!is_list_of(sizes, 0) || !is_list_of(strides, 0) || sizes->count != strides->count) return malformed();
    int64_t dims[MX_MAX_RANK];
    for (size_t axis = 0; axis < sizes->count && axis < MX_MAX_RANK; axis++) {
        if (!is_size(sizes->items[axis]) || !is_size(strides->items[axis])) return malformed();
        dims[axis] = sizes->items[axis]->integer;
        t->strides[axis] = strides->items[axis]->integer;
    }
    return mx_shape_make(dims, (int64_t)sizes->count, &t->shape) == MX_OK ? MX_OK : MX_ERR_FORMAT;
}

static mx_status check_bounds(const tensor *t) {
    if (mx_shape_size(&t->shape) == 0) return MX_OK;
    const int64_t length = (int64_t)(t->storage->bytes / t->type.size);
    int64_t room = length - 1 - t->first;
    for (int axis = 0; axis < t->shape.rank && room >= 0; axis++) {
        const int64_t steps = t->shape.dims[axis] - 1;
        room = steps && t->strides[axis] > room / steps ? -1 : room - steps * t->strides[axis];
    }
    if (room >= 0) return MX_OK;
    return mx_fail(MX_ERR_FORMAT, "with shape %s it reaches past the %" PRId64 " elements of its storage",
                   MX_SHAPE_TEXT(&t->shape), length);
}

/* The arguments of _rebuild_tensor and of its later versions: storage, offset, shape, strides; from version 2 on,
 * requires_grad and hooks; in version 3, a dtype; and perhaps flags that negate or conjugate the elements. */
static mx_status describe_tensor(const mx_torch_file *file, const mx_py_value *arguments, bool has_dtype, tensor *t) {
    enum { STORAGE, OFFSET, SHAPE, STRIDES, DTYPE = 6 };
    mx_py_value *const *given = arguments->items;
    const mx_py_value *id =
        is_list_of(arguments, (has_dtype ? DTYPE : STRIDES) + 1) ? storage_id(given[STORAGE]) : NULL;
    if (!id || !is_size(given[OFFSET])) return malformed();
    const mx_py_value *type_name = has_dtype ? given[DTYPE] : id->items[ID_CLASS];
    const struct element_type *type = find_type(type_name);
    if (!type || !mx_dtype_is_valid(type->stored.dtype))
        return mx_fail(MX_ERR_UNSUPPORTED, "the dtype of %.60s is not supported", type_name->text);
    const size_t flags = has_dtype ? DTYPE + 1 : DTYPE;
    if (arguments->count > flags && given[flags]->count)
        return mx_fail(MX_ERR_UNSUPPORTED, "it is a negated view; save its resolve_neg() instead");

    t->storage = mx_torch_find_storage(file, id->items[ID_KEY]->text);
    if (!t->storage || !t->storage->offset)
        return mx_fail(MX_ERR_FORMAT, "the file lacks its storage, '%.60s'", id->items[ID_KEY]->text);
    t->type = type->stored;
    t->type.is_big_endian = file->is_big_endian && t->type.size > 1;
    t->first = given[OFFSET]->integer;
    if (id->count > ID_VIEW && id->items[ID_VIEW]->kind != MX_PY_NONE) {
        const mx_py_value *view = id->items[ID_VIEW]; /* (key, offset, length) */
        if (!is_list_of(view, 2) || !is_size(view->items[1])) return malformed();
        t->first += view->items[1]->integer;
    }
    MX_TRY(read_geometry(given[SHAPE], given[STRIDES], t));
    return check_bounds(t);
}

static bool is_contiguous(const tensor *t) {
    for (int axis = 0; axis < t->shape.rank; axis++)
        if (t->shape.dims[axis] > 1 && t->strides[axis] != mx_shape_span(&t->shape, axis + 1, t->shape.rank))
            return false;
    return true;
}

static void gather(unsigned char *to, const unsigned char *storage, const tensor *t) {
    const size_t size = t->type.size;
    int64_t index[MX_MAX_RANK] = {0}, place = t->first;
    for (int64_t left = mx_shape_size(&t->shape); left > 0; left--, to += size) {
        memcpy(to, storage + (size_t)place * size, size);
        for (int axis = t->shape.rank - 1; axis >= 0; axis--) {
            place += t->strides[axis];
            if (++index[axis] < t->shape.dims[axis]) break;
            place -= index[axis] * t->strides[axis];
            index[axis] = 0;
        }
    }
}

/* The caller releases *out, also after a failure. */
static mx_status read_tensor(mx_reader *reader, const tensor *t, mx_ndarray **out) {
    mx_torch_storage *storage = t->storage;
    if (mx_shape_size(&t->shape) == 0) return mx_array_new(&t->shape, t->type.dtype, MX_HOST, out);
    if (is_contiguous(t)) {
        MX_TRY(mx_reader_seek(reader, storage->offset + (uint64_t)t->first * t->type.size));
        return mx_map_elements(reader, &t->shape, t->type, out);
    }
    if (!storage->contents) {
        MX_TRY(mx_reader_seek(reader, storage->offset));
        MX_TRY(mx_map_elements(reader, &MX_SHAPE((int64_t)storage->bytes), (mx_stored_type){MX_UINT8, .size = 1},
                               &storage->contents));
    }
    MX_TRY(mx_array_new(&t->shape, t->type.dtype, MX_HOST, out));
    gather(mx_array_data(*out), mx_array_data(storage->contents), t);
    return mx_decode_elements(mx_array_data(*out), mx_shape_size(&t->shape), t->type);
}

/* The walk over containers. */

typedef struct walk {
    mx_torch_file *file;
    mx_array_list *list;
    uint64_t room_for_text, room_for_arrays; /* In bytes. */
    char path[MOST_PATH_BYTES + 1];          /* The dotted name of the value in hand. */
} walk;

static mx_status spend(uint64_t *room, uint64_t bytes) {
    if (bytes > *room)
        return mx_fail(MX_ERR_FORMAT, "it repeats its contents to over %d MiB and %d times their size",
                       FREE_BYTES >> 20, MOST_GROWTH);
    *room -= bytes;
    return mx_check_interrupt();
}

static bool is_named(const mx_py_value *global, const char *name) { return strcmp(global->text, name) == 0; }

/* Looks through what wraps a tensor: a parameter, and a tensor with attributes. */
static mx_status read_object(walk *w, const mx_py_value *value, mx_ndarray **out) {
    if (value->kind == MX_PY_PERSISTENT) return mx_fail(MX_ERR_UNSUPPORTED, "it is a storage with no tensor");
    if (value->kind == MX_PY_DICT) return mx_fail(MX_ERR_UNSUPPORTED, "it has keys that are not texts or numbers");
    if (value->kind != MX_PY_CALL) return mx_fail(MX_ERR_UNSUPPORTED, "it is bytes or a very large integer");
    const mx_py_value *callee = value->items[0], *arguments = value->items[1];
    if ((is_named(callee, "torch._utils._rebuild_parameter") ||
         is_named(callee, "torch._utils._rebuild_parameter_with_state")) &&
        arguments->count && arguments->items[0]->kind == MX_PY_CALL) {
        callee = arguments->items[0]->items[0];
        arguments = arguments->items[0]->items[1];
    }
    if (is_named(callee, "torch._tensor._rebuild_from_type_v2") && arguments->count > 2) {
        callee = arguments->items[0];
        arguments = arguments->items[2];
    }
    const bool has_dtype = is_named(callee, "torch._utils._rebuild_tensor_v3");
    if (!has_dtype && !is_named(callee, "torch._utils._rebuild_tensor_v2") &&
        !is_named(callee, "torch._utils._rebuild_tensor"))
        return mx_fail(MX_ERR_UNSUPPORTED, "it is made by %.200s, and is no dense tensor", callee->text);
    tensor t;
    MX_TRY(describe_tensor(w->file, arguments, has_dtype, &t));
    MX_TRY(spend(&w->room_for_arrays, (uint64_t)mx_shape_size(&t.shape) * t.type.size));
    return read_tensor(w->file->reader, &t, out);
}

static mx_status add_object(walk *w, const mx_py_value *value) {
    mx_ndarray *array = NULL;
    mx_status status = mx_blame_array(read_object(w, value, &array), w->path);
    if (status == MX_OK)
        status = mx_array_list_append(w->list, w->path, array);
    else if (status == MX_ERR_UNSUPPORTED)
        status = mx_array_list_append_unread(w->list, w->path);
    mx_ndarray_release(array);
    return status;
}

/* NULL for a value that is no number or text. */
static const char *spell(const mx_py_value *value, mx_number_name *room) {
    switch (value->kind) {
    case MX_PY_TEXT:
    case MX_PY_GLOBAL: return value->text;
    case MX_PY_BOOL: return value->integer ? "true" : "false";
    case MX_PY_INTEGER: snprintf(room->text, sizeof room->text, "%" PRId64, value->integer); return room->text;
    case MX_PY_FLOAT: *room = mx_number_format(value->number); return room->text;
    default: return NULL;
    }
}

static bool can_name_items(const mx_py_value *value) {
    mx_number_name room;
    for (size_t key = 0; value->kind == MX_PY_DICT && key < value->count; key += 2)
        if (!spell(value->items[key], &room)) return false;
    return value->kind == MX_PY_DICT || value->kind == MX_PY_LIST;
}

/* Lists count from 0, as the names of PyTorch's own modules do. */
static mx_status extend_path(walk *w, size_t length, const mx_py_value *holder, size_t item) {
    mx_number_name room;
    const mx_py_value position = {MX_PY_INTEGER, .integer = (int64_t)item};
    const char *key = spell(holder->kind == MX_PY_DICT ? holder->items[item - 1] : &position, &room);
    w->path[length] = '\0';
    if (!key) return mx_fail(MX_ERR_FORMAT, "expected texts or numbers as the keys of its outermost dict");
    if (length + 1 + strnlen(key, MOST_PATH_BYTES) > MOST_PATH_BYTES)
        return mx_fail(MX_ERR_FORMAT, "a dotted name takes at most %d bytes", MOST_PATH_BYTES - 1);
    snprintf(w->path + length, sizeof w->path - length, "%s%s", length ? "." : "", key);
    return MX_OK;
}

static mx_status visit(walk *w, const mx_py_value *value, int depth) {
    mx_number_name room;
    const char *text = spell(value, &room);
    const size_t length = strlen(w->path);
    MX_TRY(spend(&w->room_for_text, BYTES_OF_A_MEMBER + length + (text ? strlen(text) : value->count)));
    if (text) return mx_array_list_add_metadata(w->list, w->path, text);
    if (value->kind == MX_PY_NONE) return MX_OK;
    const bool is_outermost_dict = depth == 0 && value->kind == MX_PY_DICT;
    if (!is_outermost_dict && !can_name_items(value)) return add_object(w, value);
    if (depth == MOST_DEPTH)
        return mx_fail(MX_ERR_FORMAT, "containers may nest %d deep, and not in a cycle", MOST_DEPTH);
    const size_t step = value->kind == MX_PY_DICT ? 2 : 1;
    for (size_t item = step - 1; item < value->count; item += step) {
        MX_TRY(extend_path(w, length, value, item));
        MX_TRY(visit(w, value->items[item], depth + 1));
    }
    return MX_OK;
}

/* One tensor, or a list of nothing else, needs no names. */
static bool needs_names(const mx_py_value *root) {
    for (size_t i = 0; root->kind == MX_PY_LIST && i < root->count; i++)
        if (root->items[i]->kind != MX_PY_CALL) return true;
    return root->kind == MX_PY_DICT;
}

mx_status mx_torch_flatten(mx_torch_file *file, mx_array_list *list) {
    const mx_py_kind kind = file->root->kind;
    if (kind != MX_PY_DICT && kind != MX_PY_LIST && kind != MX_PY_CALL)
        return mx_fail(MX_ERR_FORMAT, "expected a tensor or a container of them, got a single value of another kind");
    walk w = {file, list, FREE_BYTES + MOST_GROWTH * file->pickle_bytes, FREE_BYTES + MOST_GROWTH * file->reader->limit,
              ""};
    MX_TRY(visit(&w, file->root, 0));
    if (needs_names(file->root)) return mx_array_list_sort_distinct(list, MX_ERR_FORMAT);
    mx_array_list_drop_names(list);
    list->is_one_array = kind == MX_PY_CALL;
    return MX_OK;
}
