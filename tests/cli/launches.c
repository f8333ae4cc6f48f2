/* What a step asks of the GPU, and in which order. The emulator checks each request and runs none,
 * so the shapes can be of full size. */
#include "tests/support/cli_files.h"

#define DRY                                                                                        \
    ON_EMULATOR                                                                                    \
    "NIBBLE_EMULATOR_DRY=1 NIBBLE_EMULATOR_REPORT=report.json NIBBLE_EMULATOR_TRACE=trace "
#define DRY_TRAIN                                                                                  \
    DRY "train --device cuda --tokenizer bytes --data long.txt --val-fraction 0 --no-save "        \
        "--overwrite --out run "

/* The trace as one letter for each request: k for a kernel, g for a matmul by cuBLASLt, u and d
 * for copies on the upload and download streams, and S where the host waits. */
static char *requests(void) {
    Bytes trace = contents("trace");
    char *letters = arena_array(&cli_arena, trace.size, 1, &test_error), *next = letters;
    expect_ok(letters);
    for (const char *line = trace.data; *line; line = strchr(line, '\n') + 1) {
        const char *what = strchr(line, ' ') + 1;
        if (starts_with(what, "launch")) *next++ = 'k';
        if (starts_with(what, "gemm")) *next++ = 'g';
        if (starts_with(what, "sync")) *next++ = 'S';
        if (starts_with(line, "1 upload")) *next++ = 'u';
        if (starts_with(line, "2 download")) *next++ = 'd';
    }
    return letters;
}

/* Of the letters in [from, to). */
static int64_t count(char letter, const char *from, const char *to) {
    int64_t found = 0;
    for (const char *c = from; c < to; c++) found += *c == letter;
    return found;
}

/* Returns the emulator's report. */
static const json_t *valid_step(const char *options) {
    const json_t *plan = json_from("plan %s --device cuda --device-memory 80GiB", options);
    succeeds(DRY_TRAIN "--steps 1 %s", options);
    const json_t *report = json_in_file("report.json");
    assert_int_equal(integer_at(report, "peak_bytes"), planned_bytes(plan, "device"));
    return report;
}

static void expect_valid(const char *options, int64_t matmuls, int64_t launches) {
    const json_t *report = valid_step(options);
    /* No matmul is left to the plain kernel, the classifier's with its 50,257 tokens included. */
    assert_int_equal(integer_at(report, "gemms"), 3 * matmuls);
    /* Before the step come one launch that tries the GPU, and those that fill the weights. */
    int64_t fills = integer_at(member_at(report, "kernels"), "fill_normal");
    assert_int_equal(integer_at(report, "launches") - 1 - fills, launches);
}

static void full_size_steps_keep_to_the_limits(void **state) {
    needs_emulator();
    put_prose("long.txt", 70000, 0);
    enum { CHUNKS = 16, LLAMA_CHUNKS = 4096 / 2048 }; /* of logits */
    /* In launches. Every block has 2 norms and its activation and attention forward, 7 for those
     * backward, and 3 for the gradient's norm and the update. A bias's gradient takes 2. */
    enum { BLOCK = 4 + 7 + 3, GPT2_BLOCK = BLOCK + 4 * 2, LLAMA_BLOCK = BLOCK + 2 /* rotations */ };
    /* The head and the embedding have those last 3 too. The final norm takes 3, the losses' sum 2,
     * and each table 3. */
    enum { ENDS = CHUNKS + 2 * 3 + 3 + 2, TABLE = 3, GPT2 = 12 * GPT2_BLOCK + ENDS + 2 * TABLE };
    /* Each unit is cast once. If the casts are not kept, so is every block but the last again. */
    expect_valid("--model gpt2-124m --batch-size 64", 12 * 4 + CHUNKS, GPT2 + 14);
    expect_valid("--model gpt2-124m --batch-size 64 --no-keep-casts", 12 * 4 + CHUNKS,
                 GPT2 + 14 + 11);
    expect_valid("--model gpt2-124m --batch-size 32 --precision fp32 --dropout 0.1",
                 12 * 4 + CHUNKS, GPT2 + 2 * (12 * 2 + 1));
    /* 4,096 losses are few enough for one launch. */
    expect_valid(
        "--model llama3-8b --seq-len 4096 --batch-size 1 --precision bf16-true --optim adamw8bit",
        32 * 7 + LLAMA_CHUNKS, 32 * LLAMA_BLOCK + ENDS - CHUNKS + LLAMA_CHUNKS + TABLE - 1);
    assert_true(number_at(last_event("run", "start"), "params") > 8e9);
}

static void lean_steps_keep_to_the_limits(void **state) {
    needs_emulator();
    put_prose("long.txt", 9000, 0);
    const char *lean = "--model llama3-8b --seq-len 4096 --batch-size 1 --lean";
    /* In a block, q and o are square, and k and v have a side too short for strips. The Gram form's
     * three phases have 14 symmetric products, and the plain form's five have 10. */
    enum { MATRICES = 32 * 7, STRIPS = 4, SQUARE = 10 * STRIPS + 5, OBLONG = 14 * STRIPS + 3 };
    const json_t *factored = valid_step(lean);
    assert_int_equal(integer_at(factored, "kernels/sum_factored_stats"), MATRICES + 2);
    assert_int_equal(integer_at(factored, "kernels/advance_factored_stats"), 32 + 2);
    /* None of Muon's matmuls is left to the plain kernel. */
    const json_t *muon = valid_step(formatted("%s --optim muon4bit", lean));
    assert_int_equal(integer_at(muon, "kernels/look_ahead"), MATRICES);
    assert_int_equal(integer_at(muon, "gemms") - integer_at(factored, "gemms"),
                     32 * (2 * SQUARE + 2 * (14 + 3) + 3 * OBLONG));
}

#define SPARING "plan --device cuda --model gpt2-124m --batch-size 4 "

static int64_t planned_within(int64_t memory, const char *options) {
    const json_t *plan =
        json_from(SPARING "--device-memory %ldKiB %s", (long)(memory >> 10), options);
    assert_true(json_is_true(member_at(plan, "fits")));
    return planned_bytes(plan, "device");
}

static void spare_memory_goes_to_the_head_and_then_to_casts(void **state) {
    const int64_t plenty = INT64_C(80) << 30, row = 2L * 50304, block = 2L * (12 * 768 + 13) * 768;
    const int64_t head = (2048 - 256) * row, with_gap = block + 256;
    int64_t least = planned_within(plenty, "--head-rows 256 --no-keep-casts");
    assert_int_equal(planned_within(plenty, ""), least + head + 11 * with_gap);
    /* A tenth of the device is left alone, and what fits only just gets nothing more. */
    assert_int_equal(planned_within((least + head + 5 * block + block / 2) / 9 * 10, ""),
                     least + head + 5 * with_gap);
    assert_int_equal(planned_within((least + 800 * row) / 9 * 10, ""), least + (1024 - 256) * row);
    assert_int_equal(planned_within(least + 1024, ""), least);
    const char *parts =
        "--precision bf16-mixed --optim adamw-factored --update-in-backward --recompute";
    assert_int_equal(
        planned_within(plenty, "--lean --precision bf16-mixed"),
        planned_within(plenty, formatted("%s --head-rows 256 --no-keep-casts", parts)));
}

static void kept_casts_serve_every_micro_batch(void **state) {
    needs_emulator();
    put_prose("long.txt", 9000, 0);
    succeeds(DRY_TRAIN "--model gpt2-tiny --layers 6 --batch-size 2 --grad-accum 3 --steps 2");
    assert_int_equal(integer_at(json_in_file("report.json"), "kernels/convert_all"), 2 * (6 + 2));
}

/* The head's rows decide the order of a sum, so they must not follow the memory that is free. */
static void a_resume_keeps_the_heads_rows(void **state) {
    needs_emulator();
    const char *train = ON_EMULATOR TRAIN_SMALL
        "--layers 1 --batch-size 20 --val-fraction 0 --steps 2 --device cuda";
    succeeds("%s --stop-after 1 --out run", train);
    expect_phrases(contents("run/config").data, "head-rows = 2048");
    succeeds("%s --head-rows 256 --out narrow", train);
    /* Settings that lack the option come from a release whose head always took 256. */
    succeeds("%s --head-rows 256 --stop-after 1 --out old", train);
    assert_false(same_contents("run/checkpoints/step-1/optimizer.safetensors",
                               "old/checkpoints/step-1/optimizer.safetensors"));
    replace_in_file("old/config", "head-rows = 256\n", "");
    succeeds(ON_EMULATOR "train --resume --out old");
    expect_same_run("narrow", "old", 2);
}

#define SIX_BLOCKS "--model gpt2-tiny --layers 6 --batch-size 2 --grad-accum 2 "

static void the_host_waits_once_in_a_step(void **state) {
    needs_emulator();
    put_prose("long.txt", 9000, 0);
    succeeds(DRY_TRAIN SIX_BLOCKS "--steps 3");
    const char *first = strchr(requests(), 'g'), *last = strrchr(first, 'g');
    assert_int_equal(count('S', first, last), 2);
    /* Before that wait come the next step's three rows of ids, and one update for each unit. */
    assert_true(starts_with(strchr(first, 'u'), "uuukkkkkkkkS"));
    assert_int_equal(count('u', strchr(strchr(first, 'S') + 1, 'S'), last), 0);
}

static void transfers_overlap_the_passes_and_the_update(void **state) {
    needs_emulator();
    put_prose("long.txt", 9000, 0);
    enum { IN_BLOCK = 12, BLOCKS = 6, ELSEWHERE = 4 }; /* tensors */
    succeeds(DRY_TRAIN SIX_BLOCKS "--steps 1 --offload optimizer");
    const char *first = strchr(requests(), 'g'), *last = strrchr(first, 'g');
    assert_int_equal(count('S', first, last) + count('u', first, last), 0);
    /* Each gradient leaves once, and all but the first block's and the embedding's do so early. */
    assert_int_equal(count('d', first, strchr(first, '\0')), BLOCKS * IN_BLOCK + ELSEWHERE);
    assert_int_equal(count('d', first, last), (BLOCKS - 1) * IN_BLOCK + 2);
    /* The host waits for the norm, then for each unit in turn, and sends it back before
     * the next. */
    assert_true(starts_with(strchr(last, 'S'), "SSuuSuuuuuuuuuuuuSuuuuuuuuuuuuS"));

    succeeds(DRY_TRAIN SIX_BLOCKS "--steps 1 --offload weights");
    first = strchr(requests(), 'g'), last = strrchr(first, 'g');
    assert_int_equal(count('S', first, last), 0);
    /* Two blocks are on their way before the first matmul, and stay for each turn of direction.
     * The second micro-batch also takes back the gradients. */
    assert_int_equal(count('u', first, last), (4 * (BLOCKS - 2) + BLOCKS) * IN_BLOCK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(full_size_steps_keep_to_the_limits),
        cli_test(lean_steps_keep_to_the_limits),
        cli_test(spare_memory_goes_to_the_head_and_then_to_casts),
        cli_test(kept_casts_serve_every_micro_batch),
        cli_test(a_resume_keeps_the_heads_rows),
        cli_test(the_host_waits_once_in_a_step),
        cli_test(transfers_overlap_the_passes_and_the_update),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
