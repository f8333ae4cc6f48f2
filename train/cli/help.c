/* --help and --version. The options' help is printed from their table, so it cannot drift. */
#include "train/cli/commands.h"

#include <zlib.h>

#include "data/hub/hub.h"
#include "kernels/comm/mpi/library.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "train/checkpoint/manifest.h"

enum { HELP_INDENT = 28, HELP_WIDTH = 100 };

void print_overview(FILE *out) {
    fputs("nibble trains transformers in as few bytes as possible.\n\nCommands:\n", out);
    for (const CommandRow *row = COMMANDS; row->name; row++)
        fprintf(out, "  %-9s%s\n", row->name, row->summary);
    fputs("\nExamples:\n", out);
    for (const CommandRow *row = COMMANDS; row->name; row++)
        fprintf(out, "%.*s\n", (int)strcspn(row->examples, "\n"), row->examples);
    fputs(
        "\n`nibble COMMAND --help` lists a command's options, and `nibble --version` what is "
        "built in.\n`nibble help --man` and `nibble help --markdown` print them all as one page.\n",
        out);
}

/* Prints text from `column` on, wrapping at spaces to HELP_INDENT. Returns the new column. */
static int print_words(const char *text, int column) {
    for (int length; *text; text += length + (text[length] == ' ')) {
        length = (int)strcspn(text, " ");
        if (column + 1 + length > HELP_WIDTH) column = printf("\n%*s", HELP_INDENT, "") - 1;
        column += printf(" %.*s", length, text);
    }
    return column;
}

static void print_option(const Option *o) {
    int column = o->type == OPT_SWITCH ? printf("  --%s, --no-%s", o->name, o->name)
                                       : printf("  --%s %s", o->name, option_placeholder(o).text);
    if (column > HELP_INDENT) putchar('\n'), column = 0;
    printf("%*s", HELP_INDENT - column, "");
    column = print_words(o->help, HELP_INDENT);
    if (o->initial && column + (int)(strlen(" (default: )") + strlen(o->initial)) > HELP_WIDTH)
        printf("\n%*s", HELP_INDENT, "");
    if (o->initial) printf(" (default: %s)", o->initial);
    putchar('\n');
}

void print_command_help(const CommandRow *row) {
    printf("nibble %s: %s\n\nUsage: nibble %s %s [options]\n\nExamples:\n%s", row->name,
           row->summary, row->name, row->arguments, row->examples);
    const char *heading = NULL;
    for (const Option *option = OPTIONS; option->name; option++) {
        if (option->heading) heading = option->heading;
        if (!(option->commands & row->command)) continue;
        if (heading) printf("\n%s:\n", heading);
        heading = NULL;
        print_option(option);
    }
    if (row->command & (INSPECT | REPORT | SELFTEST)) return;
    int column = printf("\n%-*s", HELP_INDENT, "Presets:") - 1;
    for (const Preset *preset = PRESETS; preset->name; preset++)
        column = print_words(preset->name, column);
    putchar('\n');
}

void print_version(void) {
    const char *cuda = cuda_version(), *nccl = cuda_nccl_version();
    const char *curl = hub_library_version(), *mpi = mpi_version();
    printf("nibble %s\ncheckpoint format: %d\ndevices: cpu%s\ncpu kernels:", NIBBLE_VERSION,
           CHECKPOINT_FORMAT, cuda ? " cuda" : "");
    for (int i = 0; cpu_kernel_set(i); i++) printf(" %s", cpu_kernel_set(i)->name);
    printf("\nlibraries: Jansson %s, zlib %s", JANSSON_VERSION, zlibVersion());
    if (cuda) printf(", CUDA %s", cuda);
    if (nccl) printf(", NCCL %s", nccl);
    if (curl) printf(", %s", curl);
    if (mpi) printf(", %s", mpi);
    const char *lead = "\nnot built in: ";
    const char *absent[] = {cuda ? NULL : "CUDA", nccl ? NULL : "NCCL", mpi ? NULL : "MPI",
                            curl ? NULL : "libcurl"};
    for (int64_t i = 0; i < COUNT(absent); i++)
        if (absent[i]) printf("%s%s", lead, absent[i]), lead = ", ";
    putchar('\n');
}
