/* The main program of each suite. This process never calls CUDA, so each child starts afresh. */
#include "tests/emulator/tests/cases.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sstream>

#undef fail /* cmocka has its own */
extern "C" {
#include <cmocka.h>
}

enum { SKIPPED = 77 };
static const char *planted_bug = "";

bool planted(const char *bug) {
    return strcmp(bug, planted_bug) == 0;
}

void wrong_result(const char *condition, const char *file, int line) {
    fprintf(stderr, WRONG " at %s:%d: %s\n", file, line, condition);
    _exit(EXIT_FAILURE);
}

void skip_case(const char *reason) {
    fprintf(stderr, "%s\n", reason);
    _exit(SKIPPED);
}

static std::string read_and_close(FILE *file) {
    std::string text;
    rewind(file);
    for (int c; (c = getc(file)) != EOF;) text += (char)c;
    fclose(file);
    return text;
}

/* The child's status, as waitpid gives it. */
static int in_child(const std::function<void()> &body) {
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) body(), _exit(EXIT_SUCCESS);
    int status;
    want(child > 0 && waitpid(child, &status, 0) == child);
    return status;
}

static void set(const std::string &setting, const std::string &value) {
    ok(setenv(("NIBBLE_EMULATOR_" + setting).c_str(), value.c_str(), true));
}

std::string file_written_by(void (*program)(), const char *setting) {
    FILE *file = tmpfile();
    want(file);
    ok(in_child([&] {
        set(setting, "/proc/self/fd/" + std::to_string(fileno(file)));
        program();
        exit(EXIT_SUCCESS);
    }));
    return read_and_close(file);
}

struct Outcome {
    int status;
    std::string err;
};

static Outcome run(const Case &c, const char *bug) {
    FILE *err = tmpfile();
    want(err);
    int status = in_child([&] {
        const rlimit no_core = {};
        want(clearenv() == 0 && setrlimit(RLIMIT_CORE, &no_core) == 0 &&
             signal(SIGSEGV, SIG_DFL) != SIG_ERR && dup2(fileno(err), STDERR_FILENO) >= 0);
        std::istringstream words(c.settings ? c.settings : "");
        for (std::string word; words >> word;)
            set(word.substr(0, word.find('=')), word.substr(word.find('=') + 1));
        planted_bug = bug;
        c.program();
    });
    return {status, read_and_close(err)};
}

static void try_case(void **state) {
    static Outcome outcome; /* cmocka leaves by longjmp, which would skip its destructor */
    const Case &c = *(const Case *)*state;
    outcome = run(c, "");
    if (WIFEXITED(outcome.status) && WEXITSTATUS(outcome.status) == SKIPPED) {
        print_message("skipped: %s", outcome.err.c_str());
        skip();
    }
    if (outcome.status != 0) fail_msg("the correct program failed: %s", outcome.err.c_str());
    if (!c.symptom) return;
    if (c.needs_sanitizers && !SANITIZED) {
        print_message("skipped: only a build with NIBBLE_SANITIZE sees this\n");
        skip();
    }
    outcome = run(c, c.name);
    if (outcome.status == 0) fail_msg("the bug went unnoticed");
    if (outcome.err.find(c.symptom) == std::string::npos)
        fail_msg("'%s' is not in: %s", c.symptom, outcome.err.c_str());
    bool is_contract = !c.needs_sanitizers && strcmp(c.symptom, WRONG) != 0;
    if (is_contract && (WTERMSIG(outcome.status) != SIGABRT ||
                        outcome.err.find("emulated GPU: ") == std::string::npos))
        fail_msg("it was not the emulator that stopped it: %s", outcome.err.c_str());
}

int main() {
    std::vector<CMUnitTest> tests;
    tests.reserve(CASES.size());
    for (const Case &c : CASES) tests.push_back({c.name, try_case, NULL, NULL, (void *)&c});
    return _cmocka_run_group_tests("cases", tests.data(), tests.size(), NULL, NULL) != 0;
}
