#include "vm/cli/options.h"

#include <stdio.h>
#include <string.h>

static const char usage[] = "Runs Lua 5.4 with the deep-learning library in the global 'mx'.\n"
                            "  -e code        run the code\n"
                            "  -l module      require the module, into the global of that name\n"
                            "  -l name=module require the module, into the global 'name'\n"
                            "  -i             open a prompt after the script\n"
                            "  -v             print the version\n"
                            "  -E             ignore LUA_INIT, LUA_PATH and LUA_CPATH\n"
                            "  -W             print warnings\n"
                            "  -m tool        end the options, and run a built-in tool; -m alone lists them\n"
                            "  --             end the options\n"
                            "  -              end the options, and run standard input as the script\n";

mxlua_options mxlua_options_begin(int count, char **words) {
    return (mxlua_options){.count = count, .next = count > 0, .words = words};
}

static bool refuse(mxlua_options *options, const char *problem, const char *word) {
    const char *program = options->words[0];
    fprintf(stderr, "%s: %s '%s'\nusage: %s [options] [script [args]]\n%s", program, problem, word, program, usage);
    options->failed = true;
    return false;
}

bool mxlua_options_next(mxlua_options *options, mxlua_option *option) {
    if (options->next == options->count) return false;
    const char *word = options->words[options->next];
    if (word[0] != '-' || word[1] == '\0') return false;
    options->next++;
    options->after_dashes = strcmp(word, "--") == 0;
    options->after_m = strcmp(word, "-m") == 0;
    if (options->after_dashes || options->after_m) return false;

    *option = (mxlua_option){.letter = word[1], .value = word + 2};
    if (strchr("ivEW", option->letter) && *option->value == '\0') return true;
    if (!strchr("el", option->letter)) return refuse(options, "unrecognized option", word);
    if (*option->value) return true;
    if (options->next == options->count || options->words[options->next][0] == '-')
        return refuse(options, "no argument after", word);
    option->value = options->words[options->next++];
    return true;
}
