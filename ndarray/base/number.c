#include "ndarray/base/number.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

/* The C library hands out the "C" locale from static memory, so this cannot fail or leak. */
static locale_t enter_c_locale(void) { return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0)); }

double mx_number_parse(const char *text, const char **end) {
    const locale_t saved = enter_c_locale();
    const double value = strtod(text, (char **)end);
    uselocale(saved);
    return value;
}

mx_number_name mx_number_format(double value) {
    mx_number_name name;
    const locale_t saved = enter_c_locale();
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(name.text, sizeof name.text, "%.*g", digits, value);
        if (strtod(name.text, NULL) == value) break;
    }
    uselocale(saved);
    return name;
}
