/* The parts of cli.h that deal in processes. */
#include "tests/support/cli.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/cli_files.h"

struct Child {
    const char *command, *out, *err; /* the last two are files */
    pid_t pid;                       /* 0 once it has been waited for */
    int terminal;                    /* our side of it, or -1 */
};

enum { MOST_WORDS = 128, FREE_WORDS = 4 };

Arena cli_arena;
static Path scratch;

/* On a disk, a small run spends nine tenths of its time waiting for fsync. */
static const char *scratch_parent(void) {
    const char *chosen = getenv("TMPDIR");
    struct statvfs memory;
    if (chosen && *chosen) return chosen;
    bool serves = statvfs("/dev/shm", &memory) == 0 && access("/dev/shm", W_OK) == 0 &&
                  !(memory.f_flag & ST_NOEXEC) && memory.f_bavail * memory.f_frsize >= 4ull << 30;
    return serves ? "/dev/shm" : "/tmp";
}

int cli_enter(void **state) {
    expect_ok(path_join(&scratch, scratch_parent(), "nibble-test-XXXXXX", &test_error));
    expect(mkdtemp(scratch.text) && chdir(scratch.text) == 0 &&
               getcwd(scratch.text, sizeof scratch.text),
           "cannot work in %s", scratch.text);
    put_prose("text.txt", TEXT_BYTES, 0);
    return 0;
}

int cli_leave(void **state) {
    arena_free(&cli_arena);
    return chdir("..") == 0 && path_remove(scratch.text, &test_error) ? 0 : -1;
}

static const char *format_list(const char *format, va_list args) {
    char *text = NULL;
    expect(vasprintf(&text, format, args) >= 0, "out of memory");
    expect_ok(arena_adopt(&cli_arena, free, text, &test_error));
    return text;
}

/* Declares `text`, from a variadic function's own arguments. */
#define FORMAT_INTO(text, format)                                                                  \
    va_list args;                                                                                  \
    va_start(args, format);                                                                        \
    const char *(text) = format_list(format, args);                                                \
    va_end(args)

const char *formatted(const char *format, ...) {
    FORMAT_INTO(text, format);
    return text;
}

static void split_words(char **words, const char *command) {
    int count = 0;
    for (const char *c = command; *(c += strspn(c, " "));) {
        bool quoted = *c == '\'';
        int length = (int)strcspn(c + quoted, quoted ? "'" : " ");
        expect(count + 1 < MOST_WORDS && (!quoted || c[1 + length]), "cannot split %s", command);
        words[count++] = (char *)formatted("%.*s", length, c + quoted);
        c += length + 2 * quoted;
    }
    words[count] = NULL;
}

#ifndef NIBBLE_EMULATED_BINARY
#define NIBBLE_EMULATED_BINARY ""
#endif
#ifndef NIBBLE_MPIRUN
#define NIBBLE_MPIRUN ""
#endif

bool tests_use_gpu(void) {
    const char *setting = getenv("NIBBLE_TEST_CARD");
    return setting && text_is(setting, "1");
}

void needs_emulator(void) {
    if (*NIBBLE_EMULATED_BINARY && !tests_use_gpu()) return;
    print_message("skipped: this needs the emulated GPU, which %s\n",
                  tests_use_gpu() ? "NIBBLE_TEST_CARD turns off" : "needs CUDA's headers");
    skip();
}

void needs_true_peaks(void) {
    if (!SANITIZED) return;
    print_message("skipped: AddressSanitizer's own memory would count towards the peak\n");
    skip();
}

void needs_gpu(void) {
    if (!tests_use_gpu()) needs_emulator();
}

void needs_ranks(void) {
    if (*NIBBLE_MPIRUN) return;
    print_message("skipped: this needs Open MPI\n");
    skip();
}

void needs_nccl(void) {
    needs_emulator();
    needs_ranks();
    if (!strstr(succeeds(ON_EMULATOR "--version").out, "not built in: NCCL")) return;
    print_message("skipped: this needs nccl.h\n");
    skip();
}

/* A test neither reads nor fills the user's caches, and reaches no network unless it asks to. */
static void isolate(void) {
    static const char *const NAMES[] = {"GPU",         "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE",
                                        "HF_ENDPOINT", "HF_TOKEN",     "HF_TOKEN_PATH",
                                        "RANKS",       "PROGRAM"};
    for (int64_t i = 0; i < COUNT(NAMES); i++) unsetenv(NAMES[i]);
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("HF_HOME", formatted("%s/hf-home", scratch.text), 1);
    setenv("NIBBLE_CACHE", formatted("%s/.cache", scratch.text), 1);
}

/* Puts mpirun before `words`, and returns their new start. */
static char **under_mpirun(char **words, char *count) {
    setenv("NIBBLE_EMULATOR_CARDS", count, 0);
    setenv("OMPI_MCA_mca_base_param_files", NIBBLE_SOURCE "/tests/support/mpi.conf", 1);
    setenv("LSAN_OPTIONS",
           "print_suppressions=0:suppressions='" NIBBLE_SOURCE "/tests/support/mpi.leaks'", 1);
    setenv("OMPI_MCA_orte_tmpdir_base", scratch.text, 1);
    setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", 1);
    setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", 1);
    setenv("EVENT_NOEPOLL", "1", 1);  /* or mpirun may warn of a closed socket as a job ends */
    prctl(PR_SET_PDEATHSIG, SIGTERM); /* on which mpirun takes its ranks with it */
    if (!freopen("/dev/null", "r", stdin)) _exit(127);
    *--words = count;
    *--words = "-n";
    *--words = NIBBLE_MPIRUN;
    return words;
}

/* `words` has FREE_WORDS places before its first. */
static _Noreturn void become_nibble(const Child *child, char **words, int64_t largest_file) {
    const struct rlimit limit = {(rlim_t)largest_file, (rlim_t)largest_file};
    const char *err = child->terminal < 0 ? child->err : ptsname(child->terminal);
    if (!freopen(child->out, "w", stdout) || !freopen(err, "w", stderr) ||
        (largest_file > 0 && setrlimit(RLIMIT_FSIZE, &limit) != 0))
        _exit(127);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* an endless run must not outlive a test that crashes */
    signal(SIGHUP, SIG_DFL);          /* even if the tests run under nohup */
    isolate();
    while (*words && **words >= 'A' && **words <= 'Z' && strchr(*words, '=')) putenv(*words++);
    /* Only a command that asks for a GPU sees one, so that the rest mean the same on
     * any machine. */
    const char *asks = getenv("GPU");
    bool on_gpu = asks && text_is(asks, "any") && tests_use_gpu();
    if (!on_gpu) setenv("CUDA_VISIBLE_DEVICES", "", 1);
    char *program = getenv("PROGRAM"), *count = getenv("RANKS");
    *--words = program ? program : asks && !on_gpu ? NIBBLE_EMULATED_BINARY : NIBBLE_BINARY;
    if (count) words = under_mpirun(words, count);
    execv(*words, words);
    _exit(127);
}

static int open_terminal(void) {
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    const struct winsize size = {.ws_row = 24, .ws_col = TERMINAL_COLUMNS};
    expect(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0 &&
               ioctl(terminal, TIOCSWINSZ, &size) == 0,
           "cannot open a terminal");
    return terminal;
}

static void end_child(void *object) {
    const Child *child = object;
    int signal_number = strstr(child->command, "RANKS=") ? SIGTERM : SIGKILL;
    if (child->pid > 0 && kill(child->pid, signal_number) == 0) waitpid(child->pid, NULL, 0);
    if (child->terminal >= 0) close(child->terminal);
}

Child *child_start(const char *command, Surroundings surroundings) {
    static int serial;
    char *words[FREE_WORDS + MOST_WORDS];
    split_words(words + FREE_WORDS, command);
    Child *child = arena_array(&cli_arena, 1, sizeof *child, &test_error);
    expect_ok(child);
    serial++;
    /* The dots hide these files from a command that reads the whole folder. */
    *child = (Child){command, formatted("%s/.out-%d", scratch.text, serial),
                     formatted("%s/.err-%d", scratch.text, serial),
                     .terminal = surroundings.on_terminal ? open_terminal() : -1};
    expect_ok(arena_adopt(&cli_arena, end_child, child, &test_error));
    put_text(child->out, ""), put_text(child->err, ""); /* it may be killed before it opens them */
    fflush(NULL);
    child->pid = fork();
    expect(child->pid >= 0, "cannot start a process");
    if (child->pid == 0) become_nibble(child, words + FREE_WORDS, surroundings.largest_file);
    return child;
}

void child_await_step(Child *child, const char *run, int64_t step) {
    const char *path = formatted("%s/metrics.jsonl", run);
    while (!path_exists(path) || (int64_t)json_array_size(events(run, "step")) < step) {
        bool ended = waitpid(child->pid, NULL, WNOHANG) != 0;
        if (ended) child->pid = 0;
        expect(!ended, "`%s` ended early:\n%s", child->command, contents(child->err).data);
        usleep(2000);
    }
}

void child_signal(const Child *child, int signal_number) {
    expect(child->pid > 0 && kill(child->pid, signal_number) == 0, "cannot signal the process");
}

static bool is_rank(long pid, int rank) {
    const char *wanted = formatted("OMPI_COMM_WORLD_RANK=%d", rank);
    FILE *file = fopen(formatted("/proc/%ld/environ", pid), "re");
    char *entry = NULL;
    bool found = false;
    for (size_t size = 0; file && !found && getdelim(&entry, &size, '\0', file) > 0;)
        found = text_is(entry, wanted);
    free(entry);
    if (file) fclose(file);
    return found;
}

pid_t child_rank(const Child *child, int rank) {
    FILE *file = fopen(formatted("/proc/%d/task/%d/children", child->pid, child->pid), "re");
    char list[1024] = "";
    expect(file && fgets(list, sizeof list, file) && fclose(file) == 0, "mpirun has no ranks");
    char *next = list;
    for (long pid; (pid = strtol(next, &next, 10)) > 0;)
        if (is_rank(pid, rank)) return (pid_t)pid;
    fail_test(__FILE__, __LINE__, "`%s` has no rank %d", child->command, rank);
}

static const char *read_terminal(int terminal) {
    const char *text = "";
    char piece[4096];
    for (ssize_t got; (got = read(terminal, piece, sizeof piece)) > 0;)
        text = formatted("%s%.*s", text, (int)got, piece);
    return text;
}

Outcome child_finish(Child *child) {
    const char *shown = child->terminal < 0 ? NULL : read_terminal(child->terminal);
    int status = 0;
    expect(waitpid(child->pid, &status, 0) == child->pid, "cannot wait for the process");
    child->pid = 0;
    Outcome o = {child->command, WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
                 contents(child->out).data, shown ? shown : contents(child->err).data};
    /* The sanitizers exit with 1, which would pass for a refusal. */
    expect(!strstr(o.err, "Sanitizer") && !strstr(o.err, "runtime error"), "`%s`:\n%s", o.command,
           o.err);
    return o;
}

Outcome nibble(const char *format, ...) {
    FORMAT_INTO(command, format);
    return child_finish(child_start(command, (Surroundings){0}));
}

Outcome succeeds(const char *format, ...) {
    FORMAT_INTO(command, format);
    Outcome outcome = nibble("%s", command);
    expect_status(outcome, 0);
    return outcome;
}

json_t *json_from(const char *format, ...) {
    FORMAT_INTO(command, format);
    const char *out = succeeds("%s --json", command).out;
    json_t *value = json_parse_object((Bytes){(char *)out, (int64_t)strlen(out)}, command,
                                      &cli_arena, &test_error);
    expect_ok(value);
    return value;
}

void expect_phrases(const char *text, const char *phrases) {
    for (int length; *phrases; phrases += length + (phrases[length] == '|')) {
        length = (int)strcspn(phrases, "|");
        expect(memmem(text, strlen(text), phrases, (size_t)length), "`%.*s` is not in:\n%s", length,
               phrases, text);
    }
}

void expect_status(Outcome o, int status) {
    expect(o.status == status, "`%s` ended with %d, not %d:\n%s", o.command, o.status, status,
           o.err);
}

void expect_error(Outcome o, int status, const char *phrases) {
    expect_status(o, status);
    const char *message = starts_with(o.err, "nibble: ") ? o.err : strstr(o.err, "\nnibble: ");
    const char *end = message ? strchr(message + 1, '\n') : NULL;
    expect(end && !end[1] && !*o.out, "`%s` did not end with one message:\n%s%s", o.command, o.out,
           o.err);
    expect_phrases(message, phrases);
}
