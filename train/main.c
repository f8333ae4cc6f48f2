/* nibble's entry point. It reads the command line into a Config, runs the command, and is the one
 * place that prints an error and ends the process. docs/tour.md follows a training run from here.
 *
 * A function that can fail returns false, with the cause in `err`. So `a() && b()` reads as "do a,
 * and then b unless a has failed". */
#include <fcntl.h>
#include <stdlib.h>

#include "kernels/comm/ranks.h"
#include "model/hf/parallel_file.h"
#include "train/cli/commands.h"
#include "train/load/load.h"
#include "train/signals.h"

/* Jansson's parser overlooks some failed allocations, and would go on with the wrong text. Quitting
 * here loses nothing that a kill would not. */
static void *allocate_or_quit(size_t bytes) {
    void *block = malloc(bytes);
    if (block) return block;
    notice_own("nibble: out of memory while reading or writing JSON");
    _Exit(EXIT_FAILURE);
}

static bool asks_for_help(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (text_is(argv[i], "--help") || text_is(argv[i], "-h")) return true;
    return argc > 1 && text_is(argv[1], "help");
}

static const CommandRow *find_command(const char *name, Error *err) {
    for (const CommandRow *row = COMMANDS; row->name; row++)
        if (text_is(name, row->name)) return row;
    error_set(err, ERROR_USAGE, "unknown command '%s'; `nibble --help` lists them", name);
    return NULL;
}

/* Under mpirun or srun, the processes either join one job, or all but one of them exit here. */
static bool start_process(int argc, char **argv, Error *err) {
    /* A file would take the number of a closed standard stream, and messages would land in it. The
     * stand-ins are read-only, so that writing a result to a closed output is still an error. */
    for (int descriptor = 0; descriptor <= 2; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != descriptor)
            _Exit(EXIT_FAILURE);
    json_set_alloc_funcs(allocate_or_quit, free);

    if (argc > 1 && !asks_for_help(argc, argv) && !text_is(argv[1], "--version")) {
        /* Ranks join for a misspelt command too, since they can then end the job more quietly. */
        const CommandRow *row = find_command(argv[1], err);
        if (!row || command_traits(row->command)->uses_ranks) return ranks_start(err);
    }
    if (!ranks_choose_one()) _Exit(EXIT_SUCCESS);
    return true;
}

/* Sets call->command and call->config. If help or the version is all that was asked for, this
 * prints it and leaves the command NULL. */
static bool read_command_line(Invocation *call, int argc, char **argv, Error *err) {
    if (argc < 2) return print_overview(stderr), call->exit_status = EXIT_USAGE, true;
    if (text_is(argv[1], "--version")) return print_version(), true;
    bool starts_with_help = asks_for_help(2, argv);
    if (starts_with_help && argc == 2) return print_overview(stdout), true;
    if (starts_with_help && text_is(argv[2], "--man")) return print_manual(true), true;
    if (starts_with_help && text_is(argv[2], "--markdown")) return print_manual(false), true;
    const CommandRow *row = find_command(argv[starts_with_help ? 2 : 1], err);
    if (!row) return false;
    if (asks_for_help(argc, argv)) return print_command_help(row), true;

    call->command = row;
    call->arguments = (Arguments){argc - 2, argv + 2};
    if (!config_start(&call->config, row->command, call->arena, err) ||
        !config_read_arguments(&call->config, &call->arguments, call->arena, err))
        return false;
    ranks_set_deadline(call->config.rank_timeout);
    shared_files_trust_disk(call->config.shared_disk);
    return agree_on_settings(row->name, &call->config, call->arena, err);
}

/* Of several ranks that fail, only the first prints its error. */
static int end_process(Invocation *call, bool ok, Error *err) {
    if (ok && (fflush(stdout) != 0 || ferror(stdout)))
        ok = fail_system(err, "cannot write the output");
    if (!ok || !ranks_agree(true, err)) {
        if (ranks_fail(err)) notice_own("nibble: %s", err->message);
        call->exit_status = err->kind == ERROR_USAGE ? EXIT_USAGE : EXIT_FAILURE;
    }
    arena_free(call->arena);
    return ranks_finish(call->exit_status);
}

int main(int argc, char **argv) {
    Arena arena = {0}; /* owns the command's allocations and open files */
    Invocation call = {.arena = &arena};
    Error err;
    bool ok = start_process(argc, argv, &err) && read_command_line(&call, argc, argv, &err) &&
              (!call.command || call.command->run(&call, &err));
    return end_process(&call, ok, &err);
}
