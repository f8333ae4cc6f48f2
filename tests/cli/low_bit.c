/* Low-bit state must be as small as it claims, and train nearly as well as fp32. */
#include "tests/support/cli_files.h"

/* At three times this learning rate the run is chaotic, and a change of seed moves the loss by 1.
 */
static double final_loss(const char *optimizer) {
    succeeds(TRAIN_SMALL "--batch-size 8 --steps 300 --lr 1e-3 --eval-every 0 --no-save --out run "
                         "--overwrite --optim %s",
             optimizer);
    const json_t *steps = events("run", "step");
    for (int i = 0; i < 300; i++) number_at(steps, formatted("%d/grad_norm", i)); /* not null */
    double loss = number_at(last_event("run", "eval"), "loss");
    print_message("validation loss %.4f with %s\n", loss, optimizer);
    return loss;
}

/* The least loss of a model that knows only how often each byte occurs. */
static double byte_entropy(Bytes text) {
    double shares[256] = {0}, entropy = 0;
    for (int64_t i = 0; i < text.size; i++) shares[(uint8_t)text.data[i]] += 1 / (double)text.size;
    for (int i = 0; i < 256; i++) entropy -= shares[i] > 0 ? shares[i] * log(shares[i]) : 0;
    return entropy;
}

/* A format may cost what another seed does: fp32's own loss varies by 0.03. */
static void low_bit_state_ends_close_to_fp32(void **state) {
    static const char *const optimizers[] = {"adamw8bit", "adamwfp8", "adamw4bit"};
    put_prose("text.txt", 100000, 0);
    double fp32 = final_loss("adamw");
    assert_true(fp32 + 0.2 < byte_entropy(contents("text.txt")));
    for (int64_t i = 0; i < COUNT(optimizers); i++) {
        double loss = final_loss(optimizers[i]);
        expect_near(loss, fp32, 0.03);
    }
}

/* Each element has two moments, and each block of a moment a 4-byte scale. */
static void the_log_and_the_checkpoint_give_bytes_by_format(void **state) {
    enum { TABLES = (256 + 128) * 64, MATRICES = TABLES + 2 * 12 * 64 * 64, VECTORS = 28 * 64 };
    static const struct {
        const char *options, *format;
        int64_t quantised, bits, block;
    } cases[] = {
        {"--optim adamw8bit", "8bit", MATRICES, 8, 256},
        {"--optim adamw4bit", "4bit", MATRICES, 4, 128},
        {"--optim adamwfp8", "fp8", MATRICES, 8, 256},
        {"--optim adamw8bit --block-size 32", "8bit", MATRICES, 8, 32},
        {"--optim adamw4bit --fp32-state *.w?e.weight", "4bit", MATRICES - TABLES, 4, 128},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        int64_t count = cases[i].quantised, plain = 8 * (MATRICES + VECTORS - count);
        int64_t codes = 2 * count * cases[i].bits / 8, scales = 2 * count * 4 / cases[i].block;
        Outcome o = succeeds(TRAIN_SMALL "--steps 1 --out run --overwrite %s", cases[i].options);
        expect_phrases(o.err, formatted("%s in %s, %s in fp32", show_bytes(codes + scales).text,
                                        cases[i].format, show_bytes(plain).text));
        assert_int_equal(integer_at(last_event("run", "start"), "bytes/device/optimizer"),
                         codes + scales + plain);
        const json_t *saved = json_from("inspect run/checkpoints/step-1");
        assert_int_equal(integer_at(saved, "optimizer_bytes/fp32"), plain);
        assert_int_equal(integer_at(saved, "optimizer_bytes/scales"), scales);
    }
}

static void a_run_keeps_the_codes_that_it_began_with(void **state) {
    static const struct {
        const char *options, *m, *v;
    } cases[] = {{"--optim adamw8bit", "r8", "l8"},
                 {"--optim adamw4bit", "r4", "l4"},
                 {"--optim adamw8bit --codes books", "s8", "u8"},
                 {"--optim adamw4bit --compat torchao", "s4", "u4"}};
    for (int64_t i = 0; i < COUNT(cases); i++) {
        succeeds(TRAIN_SMALL "--steps 2 --stop-after 1 --out run --overwrite %s", cases[i].options);
        expect_error(nibble("train --out run --resume --codes %s", i < 2 ? "books" : "dithered"), 2,
                     "--codes");
        succeeds("train --out run --resume --codes auto %s", cases[i].options);
        const json_t *bytes =
            member_at(json_from("inspect run/checkpoints/step-2"), "optimizer_bytes");
        assert_true(integer_at(bytes, cases[i].m) > 0 && integer_at(bytes, cases[i].v) > 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(low_bit_state_ends_close_to_fp32),
        cli_test(the_log_and_the_checkpoint_give_bytes_by_format),
        cli_test(a_run_keeps_the_codes_that_it_began_with),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
