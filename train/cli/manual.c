/* The man page and docs/options.md: the tables of commands and of options, in two markups. */
#include "train/cli/commands.h"

#include <ctype.h>

/* The markup before and after a piece of text. */
typedef struct {
    const char *before, *after;
} Marks;

typedef struct {
    const char *opening, *closing;
    const char *escapes[128]; /* by ASCII code; NULL where a character needs no escape */
    Marks section, group, usage, sentence, example, name, value, help;
    const char *options_start, *option_end;
} Markup;

static const Markup MARKDOWN = {
    .opening =
        "<!-- Made by `build/nibble help --markdown >docs/options.md`, from train/cli/commands.c"
        " and train/config/table.c. -->\n# Commands and options\n\n"
        "`nibble COMMAND --help` and `man nibble` say the same.\n",
    .closing = "",
    .escapes = {['*'] = "\\*", ['|'] = " \\| "},
    .section = {"\n## ", "\n"},
    .group = {"\n### ", "\n"},
    .usage = {"\n`", "`\n"},
    .sentence = {"\n", ".\n\n"},
    .example = {"    ", "\n"},
    .options_start = "\n| Option | Meaning | Commands |\n|---|---|---|\n",
    .name = {"| `--", "`"},
    .value = {" ", ""},
    .help = {" | ", " | "},
    .option_end = " |\n",
};

static const Markup ROFF = {
    .opening = ".TH NIBBLE 1 \"\" \"nibble " NIBBLE_VERSION "\"\n.nh\n.ad l\n"
               ".SH Name\nnibble \\- train transformers in little memory\n"
               ".SH Synopsis\n.B nibble\n.I COMMAND\n[options]\n.br\n"
               ".B nibble \\-\\-help\n|\n.B \\-\\-version\n"
               ".SH Description\n"
               "nibble trains GPT\\-2, Llama and ViT on CPUs and CUDA GPUs, with low\\-bit "
               "optimizers, bf16, float8, offload and sharding.\n"
               "It reads and writes Hugging Face folders.\n",
    .closing =
        ".SH Exit status\n"
        ".TP\n0\nsuccess\n.TP\n1\na failure\n.TP\n2\nbad usage\n"
        ".TP\n75\nstopped by SIGTERM, SIGUSR1, SIGHUP or \\-\\-time\\-limit; "
        "\\-\\-resume continues the run\n"
        ".TP\n130\nthe same, by Ctrl\\-C\n"
        ".SH Environment\n"
        ".TP\n.B NIBBLE_CACHE\nthe folder for tokenised text, in place of ~/.cache/nibble\n"
        ".TP\n.B NIBBLE_KERNELS\none of the CPU's kernel sets that \\-\\-version lists\n"
        ".TP\n.B HF_HOME, HF_TOKEN, HF_HUB_OFFLINE\nas in Hugging Face's own tools\n"
        ".SH See also\n"
        "The manual, which starts at share/doc/nibble/README.md under the installation's prefix.\n",
    .escapes = {['-'] = "\\-", ['|'] = "|\\:", ['\\'] = "\\e", ['\''] = "\\(aq", ['`'] = "\\(ga"},
    .section = {".SH ", "\n"},
    .group = {".SS ", "\n"},
    .usage = {"\\fB", "\\fR\n"},
    .sentence = {".PP\n", ".\n.PP\n"},
    .example = {".in +4n\n.ti -2n\n", "\n.in\n"},
    .options_start = "",
    .name = {".TP\n\\fB\\-\\-", "\\fR"},
    .value = {" \\fI", "\\fR"},
    .help = {"\n", " ["},
    .option_end = "]\n",
};

/* Prints only the text's first line. */
static void print_escaped(const Markup *m, const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c && *c != '\n'; c++) {
        const char *escape = *c < COUNT(m->escapes) ? m->escapes[*c] : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*c);
    }
}

static void print_marked(const Markup *m, Marks marks, const char *text) {
    fputs(marks.before, stdout);
    print_escaped(m, text);
    fputs(marks.after, stdout);
}

static void print_command(const Markup *m, const CommandRow *row) {
    static const Markup VERBATIM = {0}; /* Markdown has no escapes inside code */
    const Markup *code = m == &MARKDOWN ? &VERBATIM : m;
    print_marked(m, m->group, row->name);
    printf("%snibble %s ", m->usage.before, row->name);
    print_marked(code, (Marks){"", m->usage.after}, row->arguments);
    printf("%s%c", m->sentence.before, toupper(*row->summary));
    print_marked(m, (Marks){"", m->sentence.after}, row->summary + 1);
    for (const char *line = row->examples; *line; line = strchr(line, '\n') + 1)
        print_marked(code, m->example, line + strspn(line, " "));
}

static void print_option(const Markup *m, const Option *option) {
    print_marked(m, m->name, option->name);
    if (option->type != OPT_SWITCH) print_marked(m, m->value, option_placeholder(option).text);
    print_marked(m, (Marks){m->help.before, ""}, option->help);
    if (option->initial) print_marked(m, (Marks){" (default: ", ")"}, option->initial);
    const char *lead = m->help.after;
    for (const CommandRow *row = COMMANDS; row->name; row++)
        if (option->commands & row->command) printf("%s%s", lead, row->name), lead = ", ";
    fputs(m->option_end, stdout);
}

void print_manual(bool as_man_page) {
    const Markup *m = as_man_page ? &ROFF : &MARKDOWN;
    fputs(m->opening, stdout);
    print_marked(m, m->section, "Commands");
    for (const CommandRow *row = COMMANDS; row->name; row++) print_command(m, row);
    print_marked(m, m->section, "Options");
    print_marked(m, (Marks){m->sentence.before, "\n"},
                 "Each ends with the commands that take it. One that takes no value is a switch, "
                 "which --no-NAME turns off. One that takes PATH... or a GLOB may be repeated.");
    for (const Option *option = OPTIONS; option->name; option++) {
        if (option->heading) print_marked(m, m->group, option->heading);
        if (option->heading) fputs(m->options_start, stdout);
        print_option(m, option);
    }
    print_marked(m, m->section, "Presets");
    const char *lead = m->sentence.before;
    for (const Preset *preset = PRESETS; preset->name; preset++, lead = ", ")
        print_marked(m, (Marks){lead, ""}, preset->name);
    printf("\n%s", m->closing);
}
