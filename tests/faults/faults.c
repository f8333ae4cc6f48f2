/* A run survives being killed at any moment, and the failure of any one call: it ends with a
 * message, keeps a whole checkpoint, and resumes to the bits of a run that nothing disturbed.
 *
 * inject.c makes the faults. Of the calls that come from one place only the first is tried, unless
 * NIBBLE_TEST_ALL=1. */
#include "tests/support/cli_files.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/random.h"

#define PRELOAD "'LD_PRELOAD=" INJECTOR "' "

/* The same line starts the run and resumes it. Its MLP's matrices have quantised state. */
#define TRAIN                                                                                      \
    "train --model gpt2-tiny --layers 1 --width 32 --heads 1 --seq-len 8 --batch-size 2 "          \
    "--data text.txt --threads 1 --optim adamw4bit --dropout 0.1 --schedule constant --warmup 0 "  \
    "--save-every 1 --keep 1 --resume "

typedef struct {
    const char *before; /* the options of a run that has ended there already, if any */
    const char *options;
    int64_t steps;
} Scene;

/* The first writes a best and takes it away. The second loads, prunes, and replaces a model that
 * holds a user's file. The third, which is left to NIBBLE_TEST_ALL,
 * learns a tokenizer and fills the token cache. */
static const Scene SCENES[] = {{NULL, "--steps 1", 1},
                               {"--steps 2 --keep 2", "--steps 3", 3},
                               {NULL, "--steps 1 --vocab-size 260", 1}};

static void link_tree(const char *from, const char *to) {
    Strings names;
    expect_ok(folder_list(&names, from, &cli_arena, &test_error) && folder_create(to, &test_error));
    for (int64_t i = 0; i < names.count; i++) {
        const char *source = formatted("%s/%s", from, names.items[i]);
        const char *copy = formatted("%s/%s", to, names.items[i]);
        if (path_is_folder(source))
            link_tree(source, copy);
        else if (text_is(names.items[i], "metrics.jsonl")) /* the one file that changes in place */
            put_text(copy, contents(source).data);
        else
            assert_int_equal(link(source, copy), 0);
    }
}

static Outcome run_with_fault(const Scene *scene, const char *kind, long call) {
    remove_path("run"), remove_path(".cache");
    if (scene->before) link_tree("before", "run"), put_text("run/model/NOTES.md", "mine");
    return nibble(PRELOAD "FAULT=%s:%ld " TRAIN "--out run %s", kind, call, scene->options);
}

/* The last line, which the C library may write as well as nibble. */
static void expect_cause(Outcome o, const char *cause) {
    const char *line = o.err + strlen(o.err) - 1;
    while (line > o.err && line[-1] != '\n') line--;
    expect_status(o, 1);
    expect(strcasestr(line, cause), "`%s` did not blame `%s`:\n%s", o.command, cause, o.err);
}

static void expect_unbroken(int64_t steps) {
    expect_same_run("straight", "run", steps);
    assert_true(same_contents("straight/model/model.safetensors", "run/model/model.safetensors"));
    assert_string_equal(listing("run"), listing("straight"));
    assert_true(!path_exists("run/best") ||
                same_contents("straight/best/model.safetensors", "run/best/model.safetensors"));
    assert_string_equal(listing("run/model"), listing("straight/model"));
    assert_string_equal(listing("run/checkpoints"), listing("straight/checkpoints"));
}

/* `cause` is what a failure's message must hold, or NULL for a kill. */
static void try_fault(const Scene *scene, const char *kind, long call, const char *cause) {
    Outcome o = run_with_fault(scene, kind, call);
    expect_phrases(o.err, formatted("fault %ld\n", call));
    /* Some reads and allocations can be done without, such as a buffer of stdio's. So, with a
     * warning, can the token cache and the removal of an old checkpoint or best. */
    bool left_one = strstr(o.err, "delete it yourself");
    bool coped =
        o.status == 0 && (text_is(kind, "read") || text_is(kind, "allocate") || left_one ||
                          strstr(o.err, "tried again") || strstr(o.err, "set NIBBLE_CACHE"));
    for (int step = 1; left_one && step < scene->steps; step++)
        remove_path(formatted("run/checkpoints/step-%d.partial", step));
    if (!cause) expect_status(o, -SIGKILL);
    if (cause && !coped) expect_cause(o, cause);
    if (!coped) o = succeeds(PRELOAD TRAIN "--out run %s", scene->options);
    expect(!scene->before || !strstr(o.err, "afresh"), "%s %ld lost the checkpoint", kind, call);
    expect_unbroken(scene->steps);
}

static void sweep_scene(const Scene *scene, const char *kind, const char *cause) {
    bool all = getenv("NIBBLE_TEST_ALL");
    remove_path("straight");
    succeeds(PRELOAD TRAIN "--out straight %s", scene->options);
    if (scene->before) {
        put_text("straight/model/NOTES.md", "mine");
        succeeds(PRELOAD TRAIN "--out before %s", scene->before);
    }
    long call = 0, tried = 0;
    const char *list = run_with_fault(scene, kind, 0).err;
    for (char *end = NULL; (list = strstr(list, "fault ")); list = end) {
        call = strtol(list + strlen("fault "), &end, 10);
        if (*end != '*' && !all) continue;
        /* Thousands of tries would fill the pool, and forks would slow down. */
        Arena kept = cli_arena;
        cli_arena = (Arena){0};
        try_fault(scene, kind, call, cause);
        arena_free(&cli_arena);
        cli_arena = kept;
        tried++;
    }
    expect(tried > 0, "no call was intercepted");
    print_message("%s: tried %ld of %ld calls\n", scene->options, tried, call);
}

static void sweep(const char *kind, const char *cause) {
    for (int64_t i = 0; i < COUNT(SCENES) - !getenv("NIBBLE_TEST_ALL"); i++)
        sweep_scene(&SCENES[i], kind, cause);
}

static void any_read_may_fail(void **state) {
    sweep("read", "Input/output error");
}

static void any_change_to_the_disk_may_fail(void **state) {
    sweep("write", "Input/output error");
}

static void the_disk_may_fill_at_any_call(void **state) {
    sweep("full", "No space left");
}

static void a_kill_may_come_at_any_change_to_the_disk(void **state) {
    sweep("kill", NULL);
}

/* Step 2's best outlives the checkpoint of step 3, and is then beaten by step 4's, which stays. */
static void a_kill_leaves_the_right_best(void **state) {
    const Scene scene = {NULL, "--steps 5 --eval-every 2 --save-every 3 --lr 0.2 --val val.txt", 5};
    put_prose("val.txt", 100, 0);
    sweep_scene(&scene, "kill", NULL);
    assert_int_equal(integer_at(json_from("inspect run/best"), "step"), 4);
}

static void any_allocation_may_fail(void **state) {
    sweep("allocate", "memory");
}

/* Each life lasts up to as long as a start and three steps with their saves, so most kills land in
 * a load or a save. How long that is decides only where they land. The interval of validation is
 * given, since `auto` would follow the length, which changes. */
static void a_run_survives_200_kills_at_random_moments(void **state) {
    enum { KILLS = 200 };
    double began = machine_seconds();
    succeeds(PRELOAD TRAIN "--out straight --eval-every 2 --steps 1e6 --stop-after 3");
    double life = machine_seconds() - began;
    int in_saves = 0;
    for (int i = 0; i < KILLS; i++) {
        Child *child =
            child_start(PRELOAD TRAIN "--out run --eval-every 2 --steps 1e6", (Surroundings){0});
        usleep((useconds_t)(1e6 * life * random_uniform(random_key(0, RANDOM_DROPOUT), i)));
        child_signal(child, SIGKILL);
        expect_status(child_finish(child), -SIGKILL);
        in_saves +=
            path_exists("run/checkpoints") && strstr(listing("run/checkpoints"), ".partial");
    }
    int64_t steps = (int64_t)json_array_size(events("run", "step")) + 3;
    print_message("%d of %d kills left a partial checkpoint, in %d steps\n", in_saves, KILLS,
                  (int)steps);
    succeeds(PRELOAD TRAIN "--out run --steps %d", (int)steps);
    succeeds(PRELOAD TRAIN "--out straight --steps %d --save-every 0", (int)steps);
    expect_unbroken(steps);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cli_test(any_read_may_fail),
        cli_test(any_change_to_the_disk_may_fail),
        cli_test(the_disk_may_fill_at_any_call),
        cli_test(a_kill_may_come_at_any_change_to_the_disk),
        cli_test(a_kill_leaves_the_right_best),
        cli_test(any_allocation_may_fail),
        cli_test(a_run_survives_200_kills_at_random_moments),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
