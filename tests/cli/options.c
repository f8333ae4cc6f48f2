/* Help, the version, flags and config files. */
#include "tests/support/cli_files.h"

#include "train/cli/commands.h"

static void help_lists_each_commands_options_and_defaults(void **state) {
    const char *overview = succeeds("--help").out;
    for (const CommandRow *row = COMMANDS; row->name; row++) {
        expect_phrases(overview, formatted("  %s |  nibble %s ", row->name, row->name));
        const char *help = succeeds("%s --help", row->name).out;
        assert_string_equal(succeeds("help %s", row->name).out, help);
        assert_string_equal(succeeds("%s --nonsense -h", row->name).out, help);
        for (const Option *o = OPTIONS; o->name; o++) {
            const char *entry = strstr(
                help, formatted("\n  --%s%s", o->name, o->type == OPT_SWITCH ? ", --no-" : " "));
            expect(!entry == !(o->commands & row->command), "%s: --%s", row->name, o->name);
            if (entry && o->initial)
                assert_true(starts_with(strstr(entry, "(default: "),
                                        formatted("(default: %s)", o->initial)));
        }
    }
    Outcome bare = nibble(" ");
    expect_status(bare, 2);
    assert_string_equal(bare.err, overview);
}

/* The last two sets run on any processor. */
static void every_kernel_set_in_the_version_trains(void **state) {
    const char *version = succeeds("--version").out;
    expect_phrases(version, "nibble " NIBBLE_VERSION "\n|devices: cpu| portable reference\n|"
                            "NCCL|MPI");
    assert_int_equal(!strstr(version, "devices: cpu cuda"),
                     !!strstr(version, "not built in: CUDA"));
    const char *train = TRAIN_SMALL "--steps 1 --no-save --overwrite";
    succeeds("%s --out usual", train);
    for (const char *at = strstr(version, "cpu kernels:") + strlen("cpu kernels:"); *at == ' ';) {
        const char *name = formatted("%.*s", (int)strcspn(at + 1, " \n"), at + 1);
        expect_phrases(succeeds("NIBBLE_KERNELS=%s %s --out run", name, train).err,
                       formatted("%s kernels", name));
        expect_near(step_metric("run", 1, "loss"), step_metric("usual", 1, "loss"), LOSS_TOLERANCE);
        at += 1 + strlen(name);
    }
    expect_error(nibble("NIBBLE_KERNELS=z80 %s --out run", train), 2,
                 "NIBBLE_KERNELS|z80|portable");
}

static void bad_options_are_refused_before_anything_is_written(void **state) {
    static const struct {
        const char *options, *message;
    } cases[] = {
        {"--stpes 5", "--stpes|did you mean --steps"},
        {"--batch_size 5", "did you mean --batch-size"},
        {"--no-steps", "--no-steps"},
        {"--json", "--json"},
        {"-s 5", "'-s'"},
        {"--", "unknown option"},
        {"--steps", "--steps needs a value"},
        {"--steps --seed 1", "--steps needs a value"},
        {"--out ''", "--out needs a value"},
        {"--steps 0", "--steps|from 1"},
        {"--steps 1.5", "--steps|'1.5'"},
        {"--steps 1.000", "--steps|'1.000'"},
        {"--warmup 2.000", "--warmup|'2.000'"},
        {"--STEPS 5", "did you mean --steps"},
        {"--steps 1,000", "--steps|'1,000'"},
        {"--steps 99999999999999999999", "--steps"},
        {"--steps 5 --epochs 1", "--steps|--epochs|not both"},
        {"--epochs 1e9 --seq-len 1", "--epochs"},
        {"--grad-accum 2 --global-batch 8", "--grad-accum|--global-batch|not both"},
        {"--global-batch 6", "--batch-size 4|--global-batch"},
        {"--batch-size 16777216 --grad-accum 16777216", "--batch-size|--grad-accum"},
        {"--batch-size -1", "--batch-size|'-1'"},
        {"--threads 0", "--threads"},
        {"--lr nan", "--lr|'nan'"},
        {"--lr 1e999", "--lr"},
        {"--lr 0,001", "--lr|'0,001'"},
        {"--lr 1e-4 --min-lr 1e-3", "--min-lr|--lr"},
        {"--beta2 1", "--beta2|below 1"},
        {"--beta1 0.99999999999", "--beta1|below 1"},
        {"--eps 0", "--eps"},
        {"--dropout 1", "--dropout"},
        {"--val-fraction 1", "--val-fraction"},
        {"--warmup 101%", "--warmup|5%"},
        {"--warmup 0.1", "--warmup|5%"},
        {"--time-limit 3:50:00", "--time-limit|3h50m"},
        {"--time-limit 3h50", "--time-limit|3h50m"},
        {"--optim sgd", "--optim|sgd|adamw8bit"},
        {"--precision bf16", "ambiguous|bf16-mixed|bf16-true"},
        {"--rounding kahan", "--rounding|--precision bf16-true"},
        {"--block-size 100", "--block-size|power of two"},
        {"--device gpu", "--device|gpu|cuda|cpu"},
        {"--device cuda:", "--device|cuda:N"},
        {"--device cuda:-1", "--device|cuda:N"},
        {"--offload all", "--offload|all|optimizer|weights"},
        {"--amsgrad=maybe", "--amsgrad|true or false"},
        {"--heads 3", "--width 64|--heads 3"},
        {"--freeze wte", "--freeze|'wte' matches no tensor"},
        {"--freeze *", "--freeze|every tensor"},
        {"--no-decay *.h.2.*", "--no-decay|matches no tensor"},
        {"--optim adamw8bit --fp32-state lm_head.*", "--fp32-state|matches no tensor"},
        {"--lr-scale *.wte.*", "--lr-scale|GLOB=FACTOR"},
        {"--lr-scale nothing=2", "--lr-scale|matches no tensor"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        expect_error(nibble(TRAIN_SMALL "--out run %s", cases[i].options), 2, cases[i].message);
        assert_string_equal(listing("."), "text.txt");
    }
}

static void what_a_command_needs_is_named(void **state) {
    static const struct {
        const char *command, *message;
    } cases[] = {
        {"trian", "'trian'|--help"},
        {"train --data text.txt --out run", "--model"},
        {"train --out run --resume", "--model"},
        {"train --model gpt2-tiny --out run", "--data"},
        {"train --model gpt2-tiny --data text.txt", "--out"},
        {"eval --model gpt2-tiny", "--data"},
        {"eval --model gpt2-tiny --data text.txt --lr 1", "no option --lr"},
        {"sample --prompt a", "--model"},
        {"sample --model gpt2-tiny --prompt two words", "'words'"},
        {"plan", "--model"},
        {"plan --model gpt2-tiny --device-memory lots", "--device-memory|24GiB"},
        {"inspect", "path"},
        {"inspect a b", "'b'"},
    };
    for (int64_t i = 0; i < COUNT(cases); i++)
        expect_error(nibble("%s", cases[i].command), 2, cases[i].message);
    assert_string_equal(listing("."), "text.txt");
}

static void a_runs_config_repeats_the_run(void **state) {
    move_path("text.txt", "my #1 \"text\".txt");
    succeeds("train " SMALL "--data 'my #1 \"text\".txt' --out run --epochs 0.2 --global-batch 6 "
             "--optim adamw4bit --precision bf16-true --lr 0.0012345678901234567 --warmup 50%% "
             "--seed 9007199254740991 --no-shuffle --freeze *.wpe.* *.ln_f.* --lr-scale *.h.*=0.5 "
             "--prompt ' a\\n\n\"b\" # c' --sample-every 9 --time-limit 1d2h");
    move_path("run", "first");
    succeeds("train --config first/config");
    expect_same_run("first", "run", 2);
    assert_string_equal(contents("run/config").data, contents("first/config").data);
}

static void flags_win_over_a_config_file(void **state) {
    put_text("settings", "steps = 9\nlr = 0.5\ngrad-accum = 3\nsave = false\ndata = missing.txt\n"
                         "precision = bf16-true\nrounding = kahan\nwarmup = 0\n");
    succeeds(TRAIN_SMALL "--lr 0.25 --save --config settings --epochs 0.1 --global-batch 8 "
                         "--precision fp32 --out run");
    expect_steps("run", 1);
    assert_true(step_metric("run", 1, "lr") == 0.25);
    assert_int_equal(integer_at(last_event("run", "step"), "tokens"), 8 * 16);
    assert_true(path_exists("run/model"));
}

static void a_config_file_may_be_written_in_many_ways(void **state) {
    static const char *const files[] = {
        "optim = adamw4bit\namsgrad = true\n",
        "\xef\xbb\xbfoptim = adamw4bit\r\namsgrad = true\r\n",
        "optim\u00a0=\u00a0adamw4bit\u00a0 \namsgrad = true\n",
        "optim=adamw4bit\ramsgrad=1",
        "# a comment\n\n\toptim\t=  adamw4bit  # another\n  \namsgrad = Yes\n",
        "--optim = \"adamw4bit\"\nno-amsgrad = 'false'\n",
        "optim = adamw\noptim = adamw4bit\namsgrad = on\n",
    };
    const json_t *expected = json_from("plan --model gpt2-tiny --optim adamw4bit --amsgrad");
    for (int64_t i = 0; i < COUNT(files); i++) {
        put_text("settings", files[i]);
        expect(json_equal(json_from("plan --model gpt2-tiny --config settings"), expected),
               "this was misread:\n%s", files[i]);
    }
}

static void a_config_file_wins_over_those_that_it_names(void **state) {
    expect_ok(folder_create("sets/arms", &test_error));
    put_text("sets/base", "layers = 1\nwidth = 64\nfreeze = *.wte.*\nbatch-size = 3\nsteps = 5\n");
    put_text("sets/wide", "config = base\nwidth = 96\noptim = adamw8bit\n");
    put_text("sets/arms/fp8", "optim = adamwfp8\nm-format = 4bit\n");
    put_text("sets/arms/arm", "layers = 3\nconfig = ../wide\nconfig = fp8\nfreeze = *.wpe.*\n"
                              "epochs = 1\n");
    assert_true(
        json_equal(json_from("plan --model gpt2-tiny --config sets/arms/arm --m-format fp32"),
                   json_from("plan --model gpt2-tiny --layers 3 --width 96 --batch-size 3 "
                             "--freeze *.wpe.* --optim adamwfp8 --m-format fp32")));
}

static void a_bad_config_file_is_refused_with_its_line(void **state) {
    static const struct {
        const char *text, *message;
    } cases[] = {
        {"# first\r\n\r\nstpes = 5\r\n", "settings:3|stpes|steps"},
        {"steps = 5\nlr = fast\n", "settings:2|lr|'fast'"},
        {"steps: 5\n", "settings:1|name = value"},
        {"steps =\n", "settings:1|needs a value"},
        {"prompt = \"open\n", "settings:1|quotes"},
        {"steps = 5\nepochs = 1\n", "settings:2|not both"},
        {"config = settings\n", "settings:1|loop"},
        {"config =\n", "settings:1|needs a value"},
        {"\nconfig = missing\n", "settings:2|missing|No such file"},
        {"config = typo\n", "settings:1: typo:2|stpes"},
        {"\xff\xfes", "settings|UTF-8"},
    };
    put_text("typo", "\nstpes = 5\n");
    for (int64_t i = 0; i < COUNT(cases); i++) {
        put_text("settings", cases[i].text);
        expect_error(nibble(TRAIN_SMALL "--out run --config settings"), 2, cases[i].message);
    }
    expect_error(nibble(TRAIN_SMALL "--out run --config missing"), 1, "missing|No such file");
    expect_error(nibble(TRAIN_SMALL "--out run --config ."), 1, "Is a directory");
    assert_false(path_exists("run"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cli_test(help_lists_each_commands_options_and_defaults),
        cli_test(every_kernel_set_in_the_version_trains),
        cli_test(bad_options_are_refused_before_anything_is_written),
        cli_test(what_a_command_needs_is_named),
        cli_test(a_runs_config_repeats_the_run),
        cli_test(flags_win_over_a_config_file),
        cli_test(a_config_file_may_be_written_in_many_ways),
        cli_test(a_config_file_wins_over_those_that_it_names),
        cli_test(a_bad_config_file_is_refused_with_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
