#include "train/cli/commands.h"

#include "base/machine.h"
#include "train/config/devices.h"
#include "train/generate.h"
#include "train/load/load.h"
#include "train/run.h"
#include "train/signals.h"

const CommandRow COMMANDS[] = {
    {"train", TRAIN, command_train, "--model M --data PATH... --out DIR",
     "train a model, or go on training one",
     "  nibble train --model gpt2-tiny --data book.txt --optim adamw8bit --steps 600 --out run\n"
     "  nibble train --model openai-community/gpt2 --data tokens/ --time-limit 3h50m --out run\n"
     "  nibble train --model google/vit-base-patch16-224 --data photos/ --out run\n"
     "  nibble train --out run --resume\n"},
    {"eval", EVAL, command_eval, "--model M --data PATH...",
     "give the loss, and perplexity or accuracy, on data",
     "  nibble eval --model run --data other-book.txt\n"
     "  nibble eval --model gpt2/ --data val.bin --json\n"},
    {"sample", SAMPLE, command_sample, "--model M --prompt TEXT", "continue a text",
     "  nibble sample --model run --prompt \"ROMEO:\"\n"
     "  nibble sample --model run --prompt \"ROMEO:\" --tokens 1000 --top-p 0.9 --seed 7\n"},
    {"predict", PREDICT, command_predict, "--model M IMAGE...",
     "give the likeliest labels of each image",
     "  nibble predict --model run cat.jpg\n"
     "  nibble predict --model google/vit-base-patch16-224 photos/*.jpg --json\n"},
    {"tokenize", TOKENIZE, command_tokenize, "--model M --data PATH... --out FILE.bin",
     "write text as a token file, in llm.c's format",
     "  nibble tokenize --model openai-community/gpt2 --data books/ --out tokens/train.bin\n"
     "  nibble tokenize --model run --data 'web/*.jsonl.gz' --out web.bin --threads 16\n"},
    {"plan", PLAN, command_plan, "--model M",
     "say how much memory a run would need, without weights, data or a GPU",
     "  nibble plan --model gpt2-124m --batch-size 8 --optim adamw4bit\n"
     "  nibble plan --model gpt2-1558m --recompute --device cuda --device-memory 16GiB --json\n"},
    {"inspect", INSPECT, command_inspect, "PATH",
     "describe and verify a run, a checkpoint, a model or data",
     "  nibble inspect run/checkpoints/step-600\n"
     "  nibble inspect openai-community/gpt2\n"
     "  nibble inspect tokens/ --json\n"},
    {"report", REPORT, command_report, "DIR... --out FILE.html",
     "plot and compare runs, finished or not, in one HTML page or one SVG plot",
     "  nibble report run other-run --out report.html\n"
     "  nibble report runs/*/seed-* --plot bytes --out bytes.svg\n"},
    {"bench", BENCH, command_bench, "[--model M]",
     "time training on random data; by default gpt2-124m on a GPU, gpt2-tiny on a CPU",
     "  nibble bench --model gpt2-124m --batch-size 64\n"
     "  nibble bench --optim adamw8bit --offload optimizer --steps 20 --json\n"},
    {"selftest", SELFTEST, command_selftest, "[--device D]",
     "check each of a device's kernels against the reference",
     "  nibble selftest --device cuda\n"
     "  nibble selftest --device cpu --threads 4\n"
     "  mpirun -n 8 --bind-to none nibble selftest --device cuda   # the exchanges\n"},
    {0},
};

bool print_json(json_t *value, Arena *arena, Error *err) {
    const char *text = json_in_arena(value, arena, err)
                           ? json_to_text(value, JSON_SHORT_FLOATS, arena, err)
                           : NULL;
    if (text) puts(text);
    return text != NULL;
}

bool command_train(Invocation *call, Error *err) {
    Run run = {.config = call->config, .started_at = machine_seconds()};
    return stop_listen(err) && run_set_up(&run, call->arguments, call->arena, err) &&
           (!run.has_work || run_loop(&run, &call->exit_status, err));
}

bool open_trainer(Trainer *t, ModelMetadata *meta, Invocation *call, Error *err) {
    return plan_model(t, meta, call, err) && trainer_start(t, err);
}

bool command_sample(Invocation *call, Error *err) {
    ModelMetadata meta;
    Trainer t;
    if (!plan_model(&t, &meta, call, err) || !check_reads_text(&meta, "a sample", err) ||
        !trainer_start(&t, err))
        return false;
    if (!meta.folder) announce_model(&meta, params_elements(&t.params));
    if (text_is(call->config.device, "auto")) announce_device(&call->config, &t.memory);
    return generate(&t, &meta, stdout, err);
}
