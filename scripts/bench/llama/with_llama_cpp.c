/* llama.cpp's side, with its default settings. It takes the arguments of ours.lua, and follows protocol.py.
 * `quantize FROM TO FILE_TYPE` makes a file as llama-quantize does. */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { CONTEXT = 512, CHECKED_TOKENS = 16 };

typedef struct generator {
    struct llama_context *context;
    struct llama_sampler *sampler;
    llama_token prompt[CONTEXT];
    int length;
} generator;

static void log_errors(enum ggml_log_level level, const char *text, void *unused) {
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}

static generator open_model(const char *path, const char *text) {
    struct llama_model *model = llama_model_load_from_file(path, llama_model_default_params());
    if (!model) exit(1);
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = CONTEXT;
    settings.n_threads = settings.n_threads_batch = atoi(getenv("OMP_NUM_THREADS"));
    generator g = {llama_init_from_model(model, settings), llama_sampler_init_greedy()};
    g.length = llama_tokenize(llama_model_get_vocab(model), text, (int)strlen(text), g.prompt, CONTEXT, true, false);
    if (!g.context || g.length <= 0) exit(1);
    return g;
}

/* Gives the last of the new tokens. */
static llama_token generate(generator *g, int prompt_tokens, int new_tokens) {
    llama_memory_clear(llama_get_memory(g->context), false);
    llama_token token = 0;
    for (int i = 0; i < new_tokens; i++) {
        if (llama_decode(g->context,
                         i ? llama_batch_get_one(&token, 1) : llama_batch_get_one(g->prompt, prompt_tokens)))
            exit(1);
        token = llama_sampler_sample(g->sampler, g->context, -1);
    }
    return token;
}

int main(int count, char **words) {
    llama_log_set(log_errors, NULL);
    llama_backend_init();
    if (strcmp(words[1], "quantize") == 0) {
        struct llama_model_quantize_params settings = llama_model_quantize_default_params();
        settings.ftype = atoi(words[4]);
        return (int)llama_model_quantize(words[2], words[3], &settings);
    }
    generator g = open_model(words[1], words[2]);
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%d\n", generate(&g, g.length < CHECKED_TOKENS ? g.length : CHECKED_TOKENS, 1));
    if (count == 3) return 0;
    if (g.length < atoi(words[3])) return 1;
    for (int runs; scanf("%d", &runs) == 1;) {
        const double start = now();
        while (runs-- > 0) generate(&g, atoi(words[3]), atoi(words[4]));
        printf("%.9f\n", now() - start);
    }
    return 0;
}
