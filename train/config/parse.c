/* Settings from flags and from files, and back into a file. */
#include "train/config/config.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum { LONGEST_NAME = 63, DEEPEST_CONFIG = 8, MOST_CONFIGS = 256 };
#define NO_BREAK_SPACE "\xc2\xa0"

const Option *config_option(const char *name) {
    for (const Option *option = OPTIONS; option->name; option++)
        if (text_is(name, option->name)) return option;
    return NULL;
}

/* Also finds the switch X under the name no-X. */
static const Option *find_spelling(const char *name, bool *negated) {
    const Option *option = config_option(name);
    *negated = !option && starts_with(name, "no-");
    if (!*negated) return option;
    option = config_option(name + strlen("no-"));
    return option && option->type == OPT_SWITCH ? option : NULL;
}

/* The fewest insertions, deletions and replacements that turn one name, in either case, into the
 * other. */
static int64_t edit_distance(const char *a, const char *b) {
    int64_t row[LONGEST_NAME + 1], length = size_min((int64_t)strlen(b), LONGEST_NAME);
    for (int64_t j = 0; j <= length; j++) row[j] = j;
    for (; *a; a++) {
        int64_t diagonal = row[0]++;
        for (int64_t j = 1; j <= length; j++) {
            int64_t best = size_min(size_min(row[j], row[j - 1]) + 1,
                                    diagonal + (tolower((unsigned char)*a) != b[j - 1]));
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

static bool refuse_name(const Config *config, const char *name, const Option *found, Error *err) {
    if (found) return fail_usage(err, "this command has no option --%s; see its --help", name);
    const Option *nearest = NULL;
    int64_t least = size_min(3, (int64_t)strlen(name) - 1);
    for (const Option *option = OPTIONS; option->name && strlen(name) <= LONGEST_NAME; option++) {
        bool abbreviates = strlen(name) > 2 && starts_with(option->name, name);
        int64_t distance = abbreviates ? 1 : edit_distance(name, option->name);
        if (option->commands & config->command->id && distance < least)
            least = distance, nearest = option;
    }
    if (!nearest) return fail_usage(err, "unknown option --%s; see --help", name);
    return fail_usage(err, "unknown option --%s; did you mean --%s?", name, nearest->name);
}

/* Every value enters here. A layer's first item of a list replaces what earlier layers had. */
static bool set(Config *config, const char *name, const char *text, Arena *arena, Error *err) {
    bool negated = false;
    const Option *option = find_spelling(name, &negated);
    if (!option || !(option->commands & config->command->id))
        return refuse_name(config, name, option, err);
    if (option->is_path && *text == '$' && config->layer != config->saved_layer &&
        !path_exists(text))
        return fail_usage(err,
                          "--%s %s names a variable, which only a shell expands; write the path "
                          "out, or start it with ~",
                          name, text);
    int *layer = &config->layer_of[option - OPTIONS];
    if (*layer != config->layer && !option_reset(option, config, arena, err)) return false;
    if (!option_parse(option, config, text, arena, err)) return false;
    if (negated) *(bool *)((char *)config + option->offset) ^= true;
    bool is_auto = text_is(text, "auto") && option->initial && text_is(option->initial, "auto");
    *layer = is_auto ? 0 : config->layer;

    const Option *rival = option->excludes && !is_auto ? config_option(option->excludes) : NULL;
    if (!rival) return true;
    if (config->layer_of[rival - OPTIONS] == config->layer)
        return fail_usage(err, "give --%s or --%s, not both", rival->name, option->name);
    config->layer_of[rival - OPTIONS] = 0;
    return option_reset(rival, config, arena, err);
}

static int layer_of(const Config *config, const char *name) {
    return config->layer_of[config_option(name) - OPTIONS];
}

bool config_is_given(const Config *config, const char *name) {
    return layer_of(config, name) > config->saved_layer;
}

bool config_is_saved(const Config *config, const char *name) {
    return layer_of(config, name) > 0 && !config_is_given(config, name);
}

bool config_is_set(const Config *config, const char *name) {
    return layer_of(config, name) > 0;
}

bool config_asks_for(const Config *config, const char *name) {
    const Option *option = config_option(name);
    if (!config_is_given(config, name) || (config->resume && config_has_first_data_rules(config)))
        return false;
    if (layer_of(config, name) == config->layer || !option->initial) return true;
    Arena arena = {0};
    Error ignored;
    const char *value = option_shown(option, config, &arena, &ignored);
    bool is_default = value && text_is(value, option->initial);
    arena_free(&arena);
    return !is_default;
}

bool config_overrides(const Config *config, const char *later, const char *earlier) {
    return layer_of(config, later) > layer_of(config, earlier);
}

void config_drop_stale(Config *config, const char *name, const char *owner) {
    const Option *option = config_option(name);
    Error impossible; /* a default parses, and only a text needs an arena */
    assert(option->type != OPT_TEXT);
    if (config_overrides(config, owner, name)) option_reset(option, config, NULL, &impossible);
}

bool config_start(Config *config, Command command, Arena *arena, Error *err) {
    *config = (Config){.command = command_traits(command)};
    for (const Option *option = OPTIONS; option->name; option++)
        if (!option_reset(option, config, arena, err)) return false;
    return true;
}

/* The bytes of the space at `text`, if any. Lines pasted from a web page have no-break ones. */
static int space_at(const char *text) {
    return isspace((unsigned char)*text) ? 1 : starts_with(text, NO_BREAK_SPACE) ? 2 : 0;
}

static char *trim(char *text) {
    while (space_at(text)) text += space_at(text);
    char *end = text;
    for (char *c = text; *c; c += size_max(space_at(c), 1))
        if (!space_at(c)) end = c + 1;
    *end = '\0';
    return text;
}

/* A value runs to a # that starts a word, or is quoted. Double quotes know \", \\, \n and \r.
 * Returns NULL if a quote is not closed or something follows it. */
static char *unquote(char *text) {
    char quote = *text;
    if (quote != '"' && quote != '\'') {
        char *c = text;
        while (*c && !(*c == '#' && (c == text || isspace((unsigned char)c[-1])))) c++;
        *c = '\0';
        return trim(text);
    }
    char *to = text, *from = text + 1;
    for (; *from != quote; from++) {
        if (!*from) return NULL;
        bool escape = quote == '"' && from[0] == '\\' && from[1] && strchr("\"\\nr", from[1]);
        from += escape;
        *to++ = (char)(escape && *from == 'n' ? '\n' : escape && *from == 'r' ? '\r' : *from);
    }
    *to = '\0';
    const char *rest = trim(from + 1);
    return !*rest || *rest == '#' ? text : NULL;
}

/* The config files that one --config has led to. A file counts each time that it is named. */
typedef struct {
    int64_t files, bytes;
} Tally;

/* A file is read twice: for the files that it names, and then for its own settings, which win. */
typedef struct {
    const char *path;
    int depth;
    Tally *named; /* NULL if the file may name no other */
    bool own_settings;
} Reading;

static bool read_text(Config *config, Bytes text, Reading reading, Arena *arena, Error *err);

static bool read_named(Config *config, const char *name, Reading from, Arena *arena, Error *err) {
    if (!*name) return fail_usage(err, "config needs a value");
    if (!from.named)
        return fail_usage(err,
                          "a run's own settings cannot name another file; give it as --config");
    if (from.depth == DEEPEST_CONFIG)
        return fail_usage(err, "over %d config files name one another; is there a loop?",
                          DEEPEST_CONFIG);
    if (!(name = path_expand_home(name, arena, err))) return false;
    const char *slash = *name == '/' ? NULL : strrchr(from.path, '/');
    int folder = slash ? (int)(slash + 1 - from.path) : 0;
    const char *path = arena_format(arena, err, "%.*s%s", folder, from.path, name);
    Bytes text;
    if (!path) return false;
    if (!file_read(&text, path, LARGEST_CONFIG, arena, err))
        return err->kind == ERROR_SYSTEM && errno == ENOENT ? fail_usage(err, "%s", err->message)
                                                            : false;
    if (++from.named->files > MOST_CONFIGS || (from.named->bytes += text.size) > LARGEST_CONFIG)
        return fail_usage(err, "over %d config files, or %s of them, are named; name each once",
                          MOST_CONFIGS, show_bytes(LARGEST_CONFIG).text);
    return read_text(config, text, (Reading){path, from.depth + 1, from.named}, arena, err);
}

static bool read_line(Config *config, char *line, Reading reading, Arena *arena, Error *err) {
    line = trim(line);
    if (!*line || *line == '#') return true;
    char *equals = strchr(line, '=');
    if (!equals) return fail_usage(err, "expected `name = value`, not '%.60s'", line);
    *equals = '\0';
    const char *name = trim(line), *value = unquote(trim(equals + 1));
    if (starts_with(name, "--")) name += 2;
    if (!value) return fail_usage(err, "the quotes around the value of %s do not match", name);
    if (text_is(name, "config"))
        return reading.own_settings || read_named(config, value, reading, arena, err);
    return !reading.own_settings || set(config, name, value, arena, err);
}

static bool read_lines(Config *config, Bytes text, Reading reading, Arena *arena, Error *err) {
    char *line = arena_format(arena, err, "%s", without_mark(text).data);
    if (!line) return false;
    for (int64_t number = 1; *line; number++) {
        char *end = line + strcspn(line, "\r\n");
        char *next = end + (starts_with(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';
        if (!read_line(config, line, reading, arena, err))
            return err->kind == ERROR_USAGE
                       ? fail_usage(err, "%s:%" PRId64 ": %s", reading.path, number, err->message)
                       : fail(err, "%s:%" PRId64 ": %s", reading.path, number, err->message);
        line = next;
    }
    return true;
}

static bool read_text(Config *config, Bytes text, Reading reading, Arena *arena, Error *err) {
    if (is_utf16(text) || memchr(text.data, '\0', (size_t)text.size))
        return fail_usage(err, "%s is not UTF-8 text; save it as that", reading.path);
    if (!read_lines(config, text, reading, arena, err)) return false;
    config->layer++;
    if (bytes_start_with(text, CONFIG_HEADER)) config->saved_layer = config->layer;
    reading.own_settings = true;
    return read_lines(config, text, reading, arena, err);
}

bool config_read_text(Config *config, Bytes text, const char *path, Arena *arena, Error *err) {
    return read_text(config, text, (Reading){path, 1}, arena, err);
}

/* --name, --name=value, --name value, or for a list, --name and every word up to the next flag. */
static bool read_flag(Config *config, Arguments arguments, int *at, Arena *arena, Error *err) {
    char *name = arena_format(arena, err, "%s", arguments.words[(*at)++] + 2);
    if (!name) return false;
    char *equals = strchr(name, '=');
    if (equals) *equals = '\0';
    if (equals) return set(config, name, equals + 1, arena, err);
    bool negated = false;
    const Option *option = find_spelling(name, &negated);
    if (!option || option->type == OPT_SWITCH) return set(config, name, "true", arena, err);
    int first = *at;
    for (; *at < arguments.count && (*at == first || option->type == OPT_LIST); ++*at) {
        const char *word = arguments.words[*at];
        if (starts_with(word, "--") && isalpha((unsigned char)word[2])) break;
        if (!set(config, name, word, arena, err)) return false;
    }
    return *at > first || fail_usage(err, "--%s needs a value", name);
}

static bool read_flags(Config *config, Arguments arguments, Arena *arena, Error *err) {
    config->layer++;
    for (int at = 0; at < arguments.count;) {
        const char *word = arguments.words[at];
        if (starts_with(word, "--")) {
            if (!read_flag(config, arguments, &at, arena, err)) return false;
        } else if (config->operands.count < config->command->most_operands) {
            if (!strings_add(&config->operands, arguments.words[at++], arena, err)) return false;
        } else {
            return fail_usage(err, "unexpected argument '%s'; options start with --, see --help",
                              word);
        }
    }
    return true;
}

bool config_read_arguments(Config *config, Arguments *arguments, Arena *arena, Error *err) {
    Config flags_alone;
    if (!config_start(&flags_alone, config->command->id, arena, err) ||
        !read_flags(&flags_alone, *arguments, arena, err))
        return false;
    const char *path = flags_alone.config_file;
    Bytes *text = &arguments->config_text;
    if (path && !text->data && !file_read(text, path, LARGEST_CONFIG, arena, err)) return false;
    return (!path || read_text(config, *text, (Reading){path, 1, &(Tally){0}}, arena, err)) &&
           read_flags(config, *arguments, arena, err);
}

static void print_value(FILE *file, const char *value) {
    bool plain = *value && !strpbrk(value, "#\"' \t\n\r\v\f") && !strstr(value, NO_BREAK_SPACE);
    if (!plain) fputc('"', file);
    for (const char *c = value; *c; c++) {
        if (!plain && strchr("\"\\\n\r", *c)) fputc('\\', file);
        fputc(*c == '\n' ? 'n' : *c == '\r' ? 'r' : *c, file);
    }
    fputs(plain ? "\n" : "\"\n", file);
}

static bool print_settings(FILE *file, const Config *config, Arena *arena, Error *err) {
    fputs(CONFIG_HEADER, file);
    for (const Option *option = OPTIONS; option->name; option++) {
        Strings values = {0};
        if (option->heading) fprintf(file, "\n# %s\n", option->heading);
        if (!option->unsaved && !option_values(&values, option, config, arena, err)) return false;
        for (int64_t i = 0; i < values.count; i++) {
            fprintf(file, "%s = ", option->name);
            print_value(file, values.items[i]);
        }
    }
    return !ferror(file) || fail(err, "out of memory while writing the settings");
}

bool config_write_file(const Config *config, const char *path, Error *err) {
    char *text = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    if (!file) return fail_system(err, "cannot write %s", path);
    Arena arena = {0};
    bool ok = print_settings(file, config, &arena, err);
    if (fclose(file) != 0 && ok) ok = fail_system(err, "cannot write %s", path);
    ok = ok && file_write(path, text, (int64_t)size, err);
    free(text);
    arena_free(&arena);
    return ok;
}
