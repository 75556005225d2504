/* The command line, which is lua5.4's, with -m added. */
#pragma once

#include <stdbool.h>

typedef struct mxlua_option {
    char letter;
    const char *value; /* For -e and -l. */
} mxlua_option;

/* A place in the command line. Once the options are spent, `next` is the script's index, or `count` without one. */
typedef struct mxlua_options {
    int count, next;
    char **words;
    bool after_dashes; /* "--" ended the options, so a script named "-" is a file. */
    bool after_m;      /* "-m" ended the options, so the script is a tool. */
    bool failed;
} mxlua_options;

mxlua_options mxlua_options_begin(int count, char **words);

/* False when there are no more. A bad option also sets `failed`, and writes the usage to stderr. */
bool mxlua_options_next(mxlua_options *options, mxlua_option *option);
