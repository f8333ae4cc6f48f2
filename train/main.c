/* nibble: picks the command, and is the one place that prints an error and ends the process.
 * docs/tour.md follows a training run from here. */
#include <fcntl.h>
#include <stdlib.h>

#include "data/json.h"
#include "kernels/comm/ranks.h"
#include "model/hf/parallel_file.h"
#include "train/checkpoint/overlap.h"
#include "train/cli/commands.h"
#include "train/config/agree.h"
#include "train/signals.h"

static bool asks_for_help(const char *word) {
    return text_is(word, "--help") || text_is(word, "-h");
}

static const CommandRow *find_command(const char *name, Error *err) {
    for (const CommandRow *row = COMMANDS; row->name; row++)
        if (text_is(name, row->name)) return row;
    error_set(err, ERROR_USAGE, "unknown command '%s'; `nibble --help` lists them", name);
    return NULL;
}

static bool dispatch(Invocation *call, int argc, char **argv, Error *err) {
    bool help = asks_for_help(argv[1]) || text_is(argv[1], "help");
    if (text_is(argv[1], "--version")) return print_version(), true;
    if (help && argc == 2) return print_overview(stdout), true;
    if (help && text_is(argv[2], "--man")) return print_manual(true), true;
    if (help && text_is(argv[2], "--markdown")) return print_manual(false), true;
    const CommandRow *row = find_command(argv[help ? 2 : 1], err);
    if (!row) return false;
    for (int i = 2; i < argc; i++) help |= asks_for_help(argv[i]);
    if (help) return print_command_help(row), true;
    call->arguments = (Arguments){argc - 2, argv + 2};
    if (!config_start(&call->config, row->command, call->arena, err) ||
        !config_read_arguments(&call->config, &call->arguments, call->arena, err))
        return false;
    if (row->command & (TOKENIZE | REPORT) && !check_file_spares_inputs(&call->config, err))
        return false;
    ranks_set_deadline(call->config.rank_timeout);
    shared_files_trust_disk(call->config.shared_disk);
    return agree_on_settings(row->name, &call->config, call->arena, err) && row->run(call, err);
}

/* A misspelt command counts as one that does, since ranks can end a job more quietly. */
static bool uses_ranks(int argc, char **argv) {
    Error unused;
    for (int i = 1; i < argc; i++)
        if (asks_for_help(argv[i])) return false;
    if (argc < 2 || text_is(argv[1], "help") || text_is(argv[1], "--version")) return false;
    const CommandRow *row = find_command(argv[1], &unused);
    return !row || row->command & (TRAIN | EVAL | BENCH | SELFTEST);
}

static int report(Error *err) {
    if (ranks_fail(err)) notice_own("nibble: %s", err->message);
    return err->kind == ERROR_USAGE ? EXIT_USAGE : EXIT_FAILURE;
}

/* Jansson's parser overlooks some failed allocations, and would go on with the wrong text. Quitting
 * here loses nothing that a kill would not. */
static void *allocate_or_quit(size_t bytes) {
    void *block = malloc(bytes);
    if (block) return block;
    notice_own("nibble: out of memory while reading or writing JSON");
    _Exit(EXIT_FAILURE);
}

/* A file would take the number of a closed standard stream, and messages would land in it. The
 * stand-ins are read-only, so that writing a result to a closed output is still an error. */
static bool fill_standard_descriptors(void) {
    for (int descriptor = 0; descriptor <= 2; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != descriptor)
            return false;
    return true;
}

int main(int argc, char **argv) {
    if (!fill_standard_descriptors()) return EXIT_FAILURE;
    json_set_alloc_funcs(allocate_or_quit, free);
    bool together = uses_ranks(argc, argv);
    if (!together && !ranks_choose_one()) return EXIT_SUCCESS;
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    Arena arena = {0};
    Error err;
    Invocation call = {.arena = &arena};
    bool ok = (!together || ranks_start(&err)) && dispatch(&call, argc, argv, &err);
    if (ok && (fflush(stdout) != 0 || ferror(stdout)))
        ok = fail_system(&err, "cannot write the output");
    int status = ok && ranks_agree(true, &err) ? call.exit_status : report(&err);
    arena_free(&arena);
    return ranks_finish(status);
}
