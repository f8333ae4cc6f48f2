/* Low-bit state must be as small as it claims, and train nearly as well as fp32. */
#include "tests/support/cli_files.h"

/* At three times this rate the run is chaotic, and a change of seed moves the loss by 1. */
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

/* Eight bits may cost what another seed does: fp32's own loss varies by 0.03. A 4-bit second moment
 * is never under a sixteenth of its block's largest, which slows small gradients down. It may cost
 * half of the 0.4 that fp32 loses at half the rate. */
static void low_bit_state_ends_close_to_fp32(void **state) {
    static const struct {
        const char *optimizer;
        double gap;
    } cases[] = {{"adamw8bit", 0.03}, {"adamwfp8", 0.03}, {"adamw4bit", 0.2}};
    put_prose("text.txt", 100000, 0);
    double fp32 = final_loss("adamw");
    assert_true(fp32 + 0.2 < byte_entropy(contents("text.txt")));
    for (int64_t i = 0; i < COUNT(cases); i++) {
        double loss = final_loss(cases[i].optimizer);
        expect_near(loss, fp32, cases[i].gap);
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(low_bit_state_ends_close_to_fp32),
        cli_test(the_log_and_the_checkpoint_give_bytes_by_format),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
