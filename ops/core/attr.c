#include "ops/core/attr.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "ndarray/base/error.h"
#include "ndarray/base/number.h"
#include "ndarray/core/dtype.h"
#include "ndarray/core/scalar.h"

mx_number mx_number_of_real(double real) { return (mx_number){real, mx_to_int64(real)}; }

const char *mx_attr_kind_name(mx_attr_kind kind) {
    static const char *const names[] = {
        [MX_ATTR_IGNORED] = "anything", [MX_ATTR_BOOL] = "a boolean",           [MX_ATTR_INT] = "an integer",
        [MX_ATTR_REAL] = "a number",    [MX_ATTR_NUMBER] = "a number",          [MX_ATTR_CHOICE] = "a word",
        [MX_ATTR_DTYPE] = "a dtype",    [MX_ATTR_INTS] = "a tuple of integers", [MX_ATTR_REALS] = "a tuple of numbers",
        [MX_ATTR_TEXT] = "a string",
    };
    return names[kind];
}

static bool is_tuple(const mx_attr *attr) { return attr->kind == MX_ATTR_INTS || attr->kind == MX_ATTR_REALS; }
static bool holds_integers(const mx_attr *attr) { return attr->kind == MX_ATTR_INT || attr->kind == MX_ATTR_INTS; }
static bool takes_none(const mx_attr *attr) {
    return attr->optional || (attr->preset && !strcmp(attr->preset, "None"));
}

static mx_status refuse(const mx_attr *attr, const char *got) {
    static const char *const bounds[] = {"", " of 0 or more", " above 0"};
    mx_error_set("attribute '%s' expects ", attr->name);
    if (attr->kind == MX_ATTR_CHOICE)
        for (int i = 0; attr->choices[i]; i++)
            mx_error_append("%s'%s'", i == 0 ? "" : attr->choices[i + 1] ? ", " : " or ", attr->choices[i]);
    else
        mx_error_append("%s%s%s", mx_attr_kind_name(attr->kind), bounds[attr->bound],
                        attr->bound && holds_integers(attr) ? " and below 2^31" : "");
    mx_error_append(", got %.80s", got);
    return MX_ERR_ARGUMENT;
}

static bool number_fits(const mx_attr *attr, mx_number number) {
    if (attr->kind == MX_ATTR_BOOL) return number.real == 0 || number.real == 1;
    if (attr->kind == MX_ATTR_CHOICE || attr->kind == MX_ATTR_DTYPE || attr->kind == MX_ATTR_TEXT) return false;
    if (holds_integers(attr) && (!mx_number_is_whole(number) || number.integer == MX_NONE)) return false;
    if (attr->bound == MX_UNBOUNDED) return true;
    if (holds_integers(attr) && number.integer > INT32_MAX) return false;
    return attr->bound == MX_POSITIVE ? number.real > 0 : number.real >= 0;
}

static mx_status check(const mx_attr *attr, const mx_attr_value *value) {
    if (value->is_list && !is_tuple(attr)) return refuse(attr, "a tuple");
    for (int i = 0; i < value->count; i++) {
        const mx_number number = value->items[i].number;
        if (!value->items[i].is_none) {
            if (!number_fits(attr, number)) return refuse(attr, MX_NUMBER_TEXT(number.real));
        } else if (value->is_list ? !attr->optional || !holds_integers(attr) : !is_tuple(attr) && !takes_none(attr)) {
            return refuse(attr, "None");
        }
    }
    return MX_OK;
}

static int64_t integer_at(const mx_attr_value *value, int i) {
    return value->items[i].is_none ? MX_NONE : value->items[i].number.integer;
}

static double real_at(const mx_attr_value *value, int i) {
    return value->items[i].is_none ? NAN : value->items[i].number.real;
}

mx_status mx_attr_set(const mx_attr *attr, void *attrs, const mx_attr_value *value) {
    if (attr->kind == MX_ATTR_IGNORED) return MX_OK;
    MX_TRY(check(attr, value));
    void *field = (char *)attrs + attr->offset;
    const int count = !value->is_list && value->items[0].is_none ? 0 : value->count;
    /* Unused items are zeroed, so that equal attributes have equal bytes. */
    switch (attr->kind) {
    case MX_ATTR_BOOL:
        *(bool *)field = count ? integer_at(value, 0) == 1 : attr->preset && !strcmp(attr->preset, "True");
        break;
    case MX_ATTR_INT: *(int64_t *)field = integer_at(value, 0); break;
    case MX_ATTR_REAL: *(double *)field = real_at(value, 0); break;
    case MX_ATTR_NUMBER: *(mx_number *)field = (mx_number){real_at(value, 0), integer_at(value, 0)}; break;
    case MX_ATTR_INTS:
        *(mx_ints *)field = (mx_ints){.count = count};
        for (int i = 0; i < count; i++) ((mx_ints *)field)->at[i] = integer_at(value, i);
        break;
    case MX_ATTR_REALS:
        *(mx_reals *)field = (mx_reals){.count = count};
        for (int i = 0; i < count; i++) ((mx_reals *)field)->at[i] = real_at(value, i);
        break;
    default: return refuse(attr, "None");
    }
    return MX_OK;
}

static const char *skip_blanks(const char *text) { return text + strspn(text, " \t"); }

static bool take_word(const char **text, const char *word) {
    if (strncasecmp(*text, word, strlen(word)) != 0) return false;
    *text += strlen(word);
    return true;
}

static bool take_item(const char **text, mx_attr_value *value) {
    if (value->count == MX_MAX_TUPLE) return false;
    mx_number *number = &value->items[value->count].number;
    if ((value->items[value->count++].is_none = take_word(text, "None"))) return true;
    const bool is_true = take_word(text, "True");
    if (is_true || take_word(text, "False")) {
        *number = mx_number_of_integer(is_true);
        return true;
    }
    const char *start = *text;
    char *integer_end;
    const int64_t integer = strtoll(start, &integer_end, 10);
    *number = mx_number_of_real(mx_number_parse(start, text));
    if (*text == start) return false;
    if (integer_end == *text) number->integer = integer;
    take_word(text, "L"); /* Python 2's long. */
    return true;
}

static bool parse_value(const char *text, mx_attr_value *value) {
    text = skip_blanks(text);
    const char *closer = take_word(&text, "(") ? ")" : take_word(&text, "[") ? "]" : NULL;
    value->is_list = closer != NULL;
    value->count = 0;
    if (!closer) return take_item(&text, value) && !*skip_blanks(text);
    for (bool more = true;; more = take_word(&text, ",")) {
        text = skip_blanks(text);
        if (take_word(&text, closer)) return !*skip_blanks(text);
        if (!more || !take_item(&text, value)) return false;
        text = skip_blanks(text);
    }
}

static mx_status refuse_text(const mx_attr *attr, const char *text) {
    char quoted[80];
    snprintf(quoted, sizeof quoted, "'%.70s'", text);
    return refuse(attr, quoted);
}

mx_status mx_attr_set_text(const mx_attr *attr, void *attrs, const char *text) {
    void *field = (char *)attrs + attr->offset;
    mx_attr_value value;
    switch (attr->kind) {
    case MX_ATTR_IGNORED: return MX_OK;
    case MX_ATTR_CHOICE:
        for (int i = 0; attr->choices[i]; i++) {
            if (strcmp(text, attr->choices[i]) != 0) continue;
            *(int *)field = i;
            return MX_OK;
        }
        return refuse_text(attr, text);
    case MX_ATTR_DTYPE:
        if (takes_none(attr) && strcmp(text, "None") == 0) {
            *(mx_dtype *)field = MX_DTYPE_UNKNOWN;
        } else if (mx_dtype_parse(text, field) != MX_OK) {
            mx_error_prepend("attribute '%s': ", attr->name);
            return MX_ERR_DTYPE;
        }
        return MX_OK;
    case MX_ATTR_TEXT:
        if (strlen(text) >= MX_MAX_TEXT)
            return mx_fail(MX_ERR_ARGUMENT, "attribute '%s' expects fewer than %d bytes, got %zu", attr->name,
                           MX_MAX_TEXT, strlen(text));
        memcpy(memset(field, 0, MX_MAX_TEXT), text, strlen(text) + 1);
        return MX_OK;
    default: return parse_value(text, &value) ? mx_attr_set(attr, attrs, &value) : refuse_text(attr, text);
    }
}

static void append(mx_attr_text *out, const char *text) {
    const size_t length = strlen(out->text);
    snprintf(out->text + length, sizeof out->text - length, "%s", text);
}

static void append_integer(mx_attr_text *out, int64_t integer) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, integer);
    append(out, integer == MX_NONE ? "None" : text);
}

static void append_tuple(mx_attr_text *out, const mx_attr *attr, const void *field) {
    const mx_ints *ints = field;
    const mx_reals *reals = field;
    const int64_t count = holds_integers(attr) ? ints->count : reals->count;
    append(out, "(");
    for (int i = 0; i < count; i++) {
        if (i > 0) append(out, ", ");
        if (holds_integers(attr))
            append_integer(out, ints->at[i]);
        else
            append(out, MX_NUMBER_TEXT(reals->at[i]));
    }
    append(out, count == 1 ? ",)" : ")");
}

mx_attr_text mx_attr_format(const mx_attr *attr, const void *attrs) {
    mx_attr_text out = {""};
    const void *field = (const char *)attrs + attr->offset;
    const mx_number *number = field;
    switch (attr->kind) {
    case MX_ATTR_IGNORED: append(&out, "None"); break;
    case MX_ATTR_BOOL: append(&out, *(const bool *)field ? "True" : "False"); break;
    case MX_ATTR_INT: append_integer(&out, *(const int64_t *)field); break;
    case MX_ATTR_CHOICE: append(&out, attr->choices[*(const int *)field]); break;
    case MX_ATTR_REAL:
        append(&out,
               isnan(*(const double *)field) && takes_none(attr) ? "None" : MX_NUMBER_TEXT(*(const double *)field));
        break;
    case MX_ATTR_NUMBER:
        if (number->integer == MX_NONE ? isnan(number->real) && takes_none(attr) : mx_number_is_whole(*number))
            append_integer(&out, number->integer);
        else
            append(&out, MX_NUMBER_TEXT(number->real));
        break;
    case MX_ATTR_DTYPE:
        append(&out, *(const mx_dtype *)field == MX_DTYPE_UNKNOWN ? "None" : mx_dtype_name(*(const mx_dtype *)field));
        break;
    case MX_ATTR_INTS:
    case MX_ATTR_REALS: append_tuple(&out, attr, field); break;
    case MX_ATTR_TEXT: append(&out, field); break;
    }
    return out;
}
