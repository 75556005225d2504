#include "check.h"

#include <pthread.h>

#include "ndarray/base/random.h"

/* The known answers that Philox's authors publish for 4x32-10. */
TEST(gives_the_known_answers_of_philox) {
    static const struct {
        mx_draw draw;
        uint64_t position;
        uint32_t bits[4];
    } answers[] = {
        {{0, 0}, 0, {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}},
        {{UINT64_MAX, UINT64_MAX}, UINT64_MAX, {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}},
        {{0x299f31d0a4093822, 0x0370734413198a2e},
         0x85a308d3243f6a88,
         {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}},
    };
    for (int i = 0; i < MX_COUNT(answers); i++) {
        const philox4x32_ctr_t block = mx_random_block(answers[i].draw, answers[i].position);
        for (int word = 0; word < 4; word++) CHECK_EQUAL(block.v[word], answers[i].bits[word]);
    }
}

TEST(gives_the_same_blocks_in_bulk) {
    enum { COUNT = 21 };
    const mx_draw draw = {0xfedcba9876543210, 0x8123456789abcdef};
    const uint64_t first = UINT32_MAX - 4; /* The position carries into its second word. */
    uint32_t words[4 * COUNT];
    mx_random_blocks(draw, first, COUNT, words);
    for (int i = 0; i < 4 * COUNT; i++) CHECK_EQUAL(words[i], mx_random_block(draw, first + i / 4).v[i % 4]);
}

TEST(keeps_unit_values_below_one) {
    CHECK_NEAR(mx_random_unit_float(0), 0, 0);
    CHECK_NEAR(mx_random_unit_float(UINT32_MAX), 1 - 0x1p-24, 0);
    CHECK_NEAR(mx_random_unit_double(UINT32_MAX, UINT32_MAX), 1 - 0x1p-53, 0);
}

static void *draw_elsewhere(void *unused) {
    mx_random_seed(99);
    mx_random_next_draw();
    return NULL;
}

TEST(gives_each_thread_a_stream_that_a_seed_restarts) {
    for (int round = 0; round < 2; round++) {
        mx_random_seed(42);
        CHECK_EQUAL(mx_random_next_draw().number, 0);
        pthread_t other;
        CHECK(pthread_create(&other, NULL, draw_elsewhere, NULL) == 0 && pthread_join(other, NULL) == 0);
        const mx_draw second = mx_random_next_draw();
        CHECK(second.seed == 42 && second.number == 1);
    }
}
