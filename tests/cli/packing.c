/* Packing changes what is computed, but neither a step's samples nor its loss. */
#include "tests/support/cli_text.h"

#include "kernels/cpu/cpu.h"
#include "train/dataloader.h"

#define TRAIN_RECORDS                                                                              \
    "train --seq-len 80 --data r.jsonl --val-fraction 0.3 "                                        \
    "--batch-size 3 --steps 3 --threads 1 --precision fp32 --overwrite "
#define GPT2 "--model gpt2-tiny --layers 2 --width 32 --heads 2 "
#define LLAMA "--model llama-tiny --layers 2 --width 32 --heads 2 "

/* Records of 2 to 81 tokens, in which every second run of five tokens is scored. One has nothing
 * scored, and one has only its first target scored. */
static void put_records(void) {
    static const int lengths[] = {81, 2, 30, 9, 66, 17, 4, 2, 40, 12, 23, 70, 7};
    const char *text = "";
    for (int r = 0; r < COUNT(lengths); r++) {
        const char *ids = "", *labels = "";
        for (int t = 0; t < lengths[r]; t++) {
            int id = 1 + (r * 31 + t * t * 7) % 250;
            bool is_scored = lengths[r] == 2 || (r == 8 ? t == 1 : t / 5 % 2 == 1);
            ids = formatted("%s%s%d", ids, t ? ", " : "", id);
            labels = formatted("%s%s%d", labels, t ? ", " : "", is_scored ? id : -100);
        }
        text = formatted("%s{\"input_ids\": [%s], \"labels\": [%s]}\n", text, ids, labels);
    }
    put_text("r.jsonl", text);
}

/* The gradient's norm is a sum of about the same length as the loss, and so has the same relative
 * error. */
static void expect_same_steps(const char *a, const char *b, int steps) {
    for (int step = 1; step <= steps; step++) {
        assert_true(step_metric(a, step, "tokens") == step_metric(b, step, "tokens"));
        expect_near(step_metric(a, step, "loss"), step_metric(b, step, "loss"), LOSS_TOLERANCE);
        expect_near(step_metric(a, step, "grad_norm") / step_metric(b, step, "grad_norm"), 1,
                    LOSS_TOLERANCE / log(256));
    }
}

static void expect_same_validation(const char *a, const char *b) {
    static const char *const fields[] = {"loss", "bits_per_byte"};
    for (int i = 0; i < COUNT(fields); i++)
        expect_near(number_at(last_event(a, "eval"), fields[i]),
                    number_at(last_event(b, "eval"), fields[i]), LOSS_TOLERANCE / M_LN2);
}

static void train_both_ways(const char *where, const char *options) {
    put_records();
    succeeds("%s" TRAIN_RECORDS "%s --out packed", where, options);
    succeeds("%s" TRAIN_RECORDS "%s --out padded --no-pack", where, options);
}

static void expect_same_training(const char *where, const char *options) {
    train_both_ways(where, options);
    expect_same_steps("packed", "padded", 3);
    expect_same_validation("packed", "padded");
}

/* The first four records need 79, 1, 29 and 8 rows, and score 40, 1, 15 and 4 of them. */
static void the_model_gets_only_the_rows_that_it_needs(void **state) {
    put_records();
    Dataset data = dataset_from(SMALL "--seq-len 80 --data r.jsonl");
    Device *cpu = cpu_open(NULL, 1, &cli_arena, &test_error);
    expect_ok(cpu);
    ModelMetadata meta = {0};
    Spec spec = {&meta, cpu, .model.workload.packs = true, .data = {80, .micro_batch = 4}};
    Memory memory = {.device = cpu, .arena = &cli_arena};
    DataLoader loader;
    dataloader_reserve(&loader, &spec, &memory);
    expect_ok(memory_allocate(&memory, &test_error) &&
              dataloader_start(&loader, &cli_arena, &test_error) &&
              dataloader_read(&loader, (BatchRequest){&data, 0, 4}, &test_error));
    Batch batch = dataloader_micro_batch(&loader, 0, 4);
    assert_int_equal(batch.tokens.rows, round_up(79 + 1 + 29 + 8, 16));
    assert_int_equal(batch.scored_rows.rows, round_up(40 + 1 + 15 + 4, 16));
    assert_int_equal(loader.current.scored, 40 + 1 + 15 + 4);
    assert_true(loader.current.work.units == 79 + 1 + 29 + 8); /* what progress counts */
}

static void the_loss_is_that_of_the_padded_batch(void **state) {
    expect_same_training("", GPT2 "--dropout 0.2 --grad-accum 2");
    expect_same_training("", LLAMA "--dropout 0.2 --recompute --threads 3");
    expect_same_training("", LLAMA "--batch-size 1 --grad-accum 5");
    expect_same_training("", GPT2 "--batch-size 10");
    expect_same_training("NIBBLE_KERNELS=reference ", LLAMA "--dropout 0.2");
}

static void and_so_on_a_gpu(void **state) {
    needs_gpu();
    expect_same_training(ON_GPU, LLAMA "--device cuda --dropout 0.2 --grad-accum 2 --recompute "
                                       "--offload weights");
}

static void and_with_windows_and_other_norms(void **state) {
    put_gemma_and_olmo();
    expect_same_training("", GEMMA "--dropout 0.2 --grad-accum 2");
    expect_same_training("", OLMO "--dropout 0.2 --recompute");
    needs_gpu();
    expect_same_training(ON_GPU, GEMMA "--device cuda --batch-size 2 --recompute");
}

static void and_with_ranks_that_have_unequal_numbers_of_tokens(void **state) {
    needs_ranks();
    put_records();
    succeeds("RANKS=2 " TRAIN_RECORDS GPT2
             "--dropout 0.2 --batch-size 2 --grad-accum 2 --out packed");
    succeeds(TRAIN_RECORDS GPT2 "--dropout 0.2 --batch-size 8 --no-pack --out padded");
    expect_same_steps("packed", "padded", 3);
    expect_same_validation("packed", "padded");
}

/* Only the first step can be compared: after it, a weight that differs in its last bit may get
 * another float8 code. */
static void expect_same_float8_step(const char *where, const char *options) {
    train_both_ways(where, formatted("%s --steps 1 --batch-size 6", options));
    expect_same_steps("packed", "padded", 1);
}

static void and_in_float8(void **state) {
    expect_same_float8_step("", GPT2 "--float8 rowwise");
    expect_same_float8_step("", LLAMA "--float8 rowwise-gw-hp --recompute");
}

static void tensorwise_scales_keep_the_padding(void **state) {
    train_both_ways("", LLAMA "--float8 tensorwise");
    expect_same_run("packed", "padded", 3);
    expect_phrases(succeeds(TRAIN_RECORDS GPT2 "--float8 tensorwise --steps 1 --out run").err,
                   "the samples are not packed|--float8 rowwise");
}

static void and_in_float8_on_a_gpu(void **state) {
    needs_emulator();
    expect_same_float8_step(ON_EMULATOR, GPT2 "--device cuda --float8 rowwise");
}

static void eval_gives_the_same_score(void **state) {
    put_records();
    const char *eval = "eval " SMALL "--seq-len 80 --data r.jsonl --batch-size 5";
    const json_t *packed = json_from("%s", eval), *padded = json_from("%s --no-pack", eval);
    expect_near(number_at(packed, "loss"), number_at(padded, "loss"), LOSS_TOLERANCE);
    assert_int_equal(integer_at(packed, "tokens"), integer_at(padded, "tokens"));
}

static void a_resumed_run_keeps_its_bits(void **state) {
    const char *options = LLAMA "--dropout 0.2";
    train_both_ways("", options);
    succeeds(TRAIN_RECORDS "%s --stop-after 1 --out again", options);
    succeeds("train --out again --resume");
    expect_same_run("packed", "again", 3);

    /* Settings without the option are those of a run that was padded. */
    succeeds(TRAIN_RECORDS "%s --stop-after 1 --no-pack --out old", options);
    replace_in_file("old/config", "pack = false\n", "");
    succeeds("train --out old --resume");
    expect_same_run("padded", "old", 3);
    expect_phrases(contents("old/config").data, "pack = false");
}

static void running_text_is_not_packed(void **state) {
    succeeds(TRAIN_SMALL "--steps 2 --dropout 0.1 --out a");
    succeeds(TRAIN_SMALL "--steps 2 --dropout 0.1 --no-pack --out b");
    expect_same_run("a", "b", 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(the_model_gets_only_the_rows_that_it_needs),
        cli_test(the_loss_is_that_of_the_padded_batch),
        cli_test(and_so_on_a_gpu),
        cli_test(and_with_windows_and_other_norms),
        cli_test(and_with_ranks_that_have_unequal_numbers_of_tokens),
        cli_test(and_in_float8),
        cli_test(and_in_float8_on_a_gpu),
        cli_test(tensorwise_scales_keep_the_padding),
        cli_test(eval_gives_the_same_score),
        cli_test(a_resumed_run_keeps_its_bits),
        cli_test(running_text_is_not_packed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
