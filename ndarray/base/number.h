/* Numbers as text, with a decimal point whatever the host's locale says. */
#pragma once

#include <stdbool.h>

/* Like strtod. */
double mx_number_parse(const char *text, const char **end);

typedef struct mx_number_name {
    char text[32];
} mx_number_name;

/* The shortest of 15 to 17 digits that reads back the same. The text lasts to the end of the calling statement. */
mx_number_name mx_number_format(double value);
#define MX_NUMBER_TEXT(value) (mx_number_format(value).text)
