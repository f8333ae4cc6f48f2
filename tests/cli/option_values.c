/* Options that would do nothing, or something else than they seem to. */
#include "tests/support/cli_files.h"

#define TRAIN_2 TRAIN_SMALL "--steps 2 "

static void an_option_without_effect_is_refused(void **state) {
    static const struct {
        const char *others, *option;
    } cases[] = {
        {"", "--tokens 1000000"},
        {"", "--tokens 256"},
        {"", "--prompt a"},
        {"", "--temperature 1"},
        {"", "--top-k 5"},
        {"", "--top-p 0.5"},
        {"--sample-every 1 --temperature 0", "--top-k 5"},
        {"--sample-every 1 --temperature 0", "--top-p 0.5"},
        {"", "--augment crop-flip"},
        {"--val other.txt", "--val-fraction 0.1"},
        {"--val-fraction 0", "--eval-every 1"},
        {"--val-fraction 0", "--keep-best"},
        {"", "--muon-momentum 0.9"},
        {"", "--block-size 64"},
        {"--optim adamw8bit --scales tensor", "--block-size 64"},
        {"", "--scales rank-1"},
        {"", "--codes linear"},
        {"", "--fp32-state *.wte.*"},
        {"--schedule constant", "--min-lr 1e-5"},
        {"--no-save", "--save-every 1"},
        {"--no-save", "--keep 1"},
        {"--no-save", "--keep-best"},
        {"--no-save", "--export-dtype bf16"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        const char *option = cases[i].option;
        expect_error(nibble(TRAIN_2 "--out run %s %s", cases[i].others, option), 2,
                     formatted("%.*s has no effect", (int)strcspn(option, " "), option));
        assert_false(path_exists("run"));
    }
    put_text("settings", "tokens = 1000000\n");
    expect_error(nibble(TRAIN_2 "--out run --config settings"), 2, "--tokens|--steps");
    put_model("base");
    expect_error(nibble("eval --model base --data text.txt --seed 1"), 2, "--seed has no effect");
}

static void saved_and_overridden_settings_may_be_idle(void **state) {
    succeeds(TRAIN_2
             "--optim muon8bit --muon-momentum 0.9 --sample-every 9 --tokens 3 --stop-after 1 "
             "--out run");
    succeeds("train --out run --resume --sample-every 0");
    succeeds("train --config run/config --optim adamw --no-save --out again");
    expect_error(nibble("train --out run --resume --tokens 5"), 2, "--tokens has no effect");

    put_text("settings", "optim = muon\nmuon-momentum = 0.9\ntop-k = 0\n");
    succeeds(TRAIN_2 "--config settings --optim adamw --out overridden");
}

static void a_tilde_is_the_home_folder(void **state) {
    const char *home = formatted("HOME=%s", path_absolute("home", &cli_arena, &test_error));
    put_model("base");
    put_prose("home/book.txt", TEXT_BYTES, 1);
    put_prose("home/val.txt", 100, 2);
    move_path("base", "home/base");
    put_text("home/first", "model = ~/base\ntokenizer = \"~/base\"\nconfig = ~/more/second\n");
    put_text("home/more/second", "data = ~/book.txt\nout = ~/runs/x\n");
    succeeds("%s train --config=~/first --val=~/val.txt --steps 1 --threads 1", home);
    assert_true(path_exists("home/runs/x/model/config.json"));
    assert_false(path_exists("~"));

    put_text("settings", "out = $HOME/runs/x\n");
    expect_error(nibble(TRAIN_2 "--config settings"), 2, "settings:1|$HOME|~");
}

static void a_small_size_needs_its_unit(void **state) {
    const char *plan = "plan --model gpt2-tiny --device-memory";
    expect_error(nibble("%s 24", plan), 2, "--device-memory 24 has no unit|24GiB");
    expect_error(nibble("%s 81920", plan), 2, "81920MiB");
    expect_phrases(succeeds("%s 1073741824", plan).out, "it fits in 1.00 GiB");
    expect_phrases(succeeds("%s 24B", plan).out, "does not fit");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(an_option_without_effect_is_refused),
        cli_test(saved_and_overridden_settings_may_be_idle),
        cli_test(a_tilde_is_the_home_folder),
        cli_test(a_small_size_needs_its_unit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
