/* usage: search search.lua [MODEL] < commands
 *
 * A command palette that searches by meaning, and learns from what its user picks. Each line of input is a query, or
 * the number of the result that the user wanted. The host runs at 60 frames a second, and gives the script part of
 * each. MODEL is a folder or a name on huggingface.co. */
#define _POSIX_C_SOURCE 200809L
#include <mxlua.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SHOWN = 3, FRAME_MS = 16, MOST_FRAMES = 300, SEARCH_MS = 2000, MOST_LINE = 512 };

static const char *const commands[] = {
    "Save the game",   "Load a saved game",  "Quit to the desktop", "Open the map",       "Drink a healing potion",
    "Light a torch",   "Draw your sword",    "Make camp and sleep", "Talk to the trader", "Sell an item",
    "Call your horse", "Repair your armour", "Cook a meal",         "Read the quest log", "Turn the music down",
};

static void check(mx_status status) {
    if (status == MX_OK) return;
    fprintf(stderr, "search: %s\n", mx_last_error());
    exit(EXIT_FAILURE);
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static mxlua_value text(const char *bytes) { return (mxlua_value){.kind = MXLUA_STRING, .text = bytes}; }

static void search(mxlua_vm *vm, const char *query, mxlua_value *found) {
    const mxlua_value arguments[] = {text(query), {.kind = MXLUA_INTEGER, .integer = SHOWN}};
    check(mxlua_set_limits(vm, SEARCH_MS, 0));
    check(mxlua_call_values(vm, "search", arguments, 2, found, SHOWN));
    printf("%s\n", query);
    for (int i = 0; i < SHOWN; i++) printf("  %d. %s\n", i + 1, commands[found[i].integer - 1]);
}

/* A step that does not fit in its frame is cut off, and the next frame tries again, for five seconds at most. */
static void learn(mxlua_vm *vm, const mxlua_value *picked) {
    check(mxlua_set_limits(vm, SEARCH_MS, 0));
    check(mxlua_call_values(vm, "pick", picked, 1, NULL, 0));
    check(mxlua_set_limits(vm, FRAME_MS, 0));
    int frames = 0;
    double longest = 0;
    for (mxlua_value is_done = {0}; !is_done.integer && frames < MOST_FRAMES; frames++) {
        const double start = milliseconds();
        const mx_status status = mxlua_call_values(vm, "learn_a_little", NULL, 0, &is_done, 1);
        if (status != MX_ERR_TIMEOUT) check(status);
        if (milliseconds() - start > longest) longest = milliseconds() - start;
    }
    printf("learnt in %d frames, of which the longest took %.2f ms\n", frames, longest);
}

int main(int count, char **words) {
    if (count < 2 || count > 3) {
        fputs("usage: search search.lua [MODEL] < commands\n", stderr);
        return 2;
    }
    /* Loading has no time limit. */
    mxlua_vm *vm;
    check(mxlua_open(NULL, &vm));
    check(mxlua_run_file(vm, words[1]));
    mxlua_value texts[1 + sizeof commands / sizeof *commands], found[SHOWN] = {{0}};
    const int num_texts = (int)(sizeof texts / sizeof *texts);
    texts[0] = text(count == 3 ? words[2] : "sentence-transformers/all-MiniLM-L6-v2");
    for (int i = 1; i < num_texts; i++) texts[i] = text(commands[i - 1]);
    check(mxlua_call_values(vm, "load_index", texts, num_texts, NULL, 0));

    for (char line[MOST_LINE]; fgets(line, sizeof line, stdin);) {
        line[strcspn(line, "\r\n")] = '\0';
        const int choice = strlen(line) == 1 ? line[0] - '1' : -1;
        if (choice >= 0 && choice < SHOWN && found[0].kind != MXLUA_NIL)
            learn(vm, &found[choice]);
        else if (line[0])
            search(vm, line, found);
    }
    mxlua_close(vm);
    return EXIT_SUCCESS;
}
