#include "data/text/roles.h"

#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#include "base/sizes.h"
#include "data/text/documents.h"
#include "data/unpack.h"

enum {
    MOST_SCRIPTS_BESIDE_DATA = 10,
    LARGEST_SETTINGS = 64 << 10, /* a larger JSON object is a data set of some kind */
    NEGLIGIBLE_SHARE = 50,       /* one in this many bytes, as an index of the files may be */
    SECONDS_OF_A_COPY = 60,
};

/* Patterns for a file's name, in any case, with | between them. */
static const char ABOUT[] =
    "readme*|licen[cs]e|licen[cs]e[.-]*|copying*|notice|notice.*|citation|citation.*|changelog|"
    "changelog.*|contributing.*|dataset_*.json|state.json|sha*sums*|md5sums*|checksums*|*.md5|*."
    "sha256|"
    "requirements.txt|nohup.out|slurm-*.out|tokenizer*.json|vocab.json|vocab.txt|merges.txt|"
    "*.safetensors|*.gguf|pytorch_model*.bin|training_args.bin|*.partial|thumbs.db|desktop.ini";
static const char SCRIPTS[] =
    "*.py|*.ipynb|*.sh|*.bat|*.ps1|*.r|*.yaml|*.yml|*.toml|*.ini|*.cfg|*.conf|makefile|dockerfile";
static const char CONTAINERS[] = "*.txt|*.pkl|*.pickle|*.pt|*.npz|*.h5|*.hdf5|*.feather|*.msgpack|*"
                                 ".tfrecord*|*.db|*.doc|*.xls|*.rar|*.lz4";

#define TO_JSONL "convert it to JSONL, with a `text` field or a `prompt` and a `completion`"
static const OtherFormat TABLE = {"a table", TO_JSONL ", or name it .txt to train on it as text"};
static const OtherFormat MISNAMED = {"JSON records",
                                     "name it .jsonl, or .txt to train on it as text"};
static const OtherFormat UNKNOWN_JSON = {"JSON without records that nibble knows",
                                         TO_JSONL ", or name it .txt to train on it as text"};
static const OtherFormat NULS = {"binary", "if it is UTF-16 without a byte-order mark, save it as "
                                           "UTF-8, and if it holds tokens, end its name in .bin"};

static bool name_matches(const char *path, const char *patterns) {
    for (size_t length; *patterns; patterns += length + (patterns[length] == '|')) {
        char pattern[32];
        length = strcspn(patterns, "|");
        snprintf(pattern, sizeof pattern, "%.*s", (int)length, patterns);
        if (fnmatch(pattern, path_base_name(path), FNM_CASEFOLD) == 0) return true;
    }
    return false;
}

Candidate candidate_of(const char *path, const char *folder, const struct stat *status) {
    double modified = (double)status->st_mtim.tv_sec + 1e-9 * (double)status->st_mtim.tv_nsec;
    return (Candidate){path, folder, status->st_size, modified};
}

/* `start` has room for TEXT_PROBE_BYTES. */
static bool read_start(Bytes *start, const char *path, Error *err) {
    Pool pool = {0};
    Unpacker *file = unpack_open(path, &pool, err);
    bool ok = file && unpack_read(&start->size, file, start->data, TEXT_PROBE_BYTES, err);
    pool_free(&pool);
    return ok;
}

/* What this process prints, or what an earlier run printed, as after `| tee log`. */
static bool is_log(const char *path, Bytes start) {
    struct stat file, output;
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fstat(descriptor, &output) == 0 && S_ISREG(output.st_mode) && stat(path, &file) == 0 &&
            file.st_dev == output.st_dev && file.st_ino == output.st_ino)
            return true;
    static const char *const OPENINGS[] = {"model      ", "cache      ", "tokenizer  ",
                                           "left out   ", "train on   ", "nibble: "};
    for (int64_t i = 0; i < COUNT(OPENINGS); i++)
        if (bytes_start_with(start, OPENINGS[i])) return true;
    const char *later = "\nmodel      ";
    return memmem(start.data, (size_t)start.size, later, strlen(later)) != NULL;
}

/* A short file of `name = value` lines and comments, such as one for --config. */
static bool looks_like_settings(Bytes start) {
    int64_t settings = 0;
    for (int64_t at = 0, end; at < start.size; at = end + 1) {
        const char *line = start.data + at, *next = memchr(line, '\n', (size_t)(start.size - at));
        end = next ? next - start.data : start.size;
        bool is_setting = *line >= 'a' && *line <= 'z' && memchr(line, '=', (size_t)(end - at));
        if (!is_setting && !strchr("#\r\n", *line)) return false;
        settings += is_setting;
    }
    return settings > 0 && start.size < TEXT_PROBE_BYTES;
}

/* An object or an array on a line of its own with another after it, or an array of objects. */
static bool looks_like_records(Bytes start) {
    char shape[4] = ""; /* its first marks, without white space */
    start = without_mark(start);
    for (int64_t i = 0, used = 0; i < start.size && used < 3; i++)
        if (!strchr(" \t\r\n", start.data[i])) shape[used++] = start.data[i];
    if (text_is(shape, "[{\"")) return true;
    const char *end = memchr(start.data, '\n', (size_t)start.size);
    if (!starts_with(shape, "{\"")) return false;
    return end ? memchr(start.data, '}', (size_t)(end - start.data)) &&
                     bytes_start_with(slice(start, end - start.data, start.size), "\n{")
               : start.size == TEXT_PROBE_BYTES;
}

static const OtherFormat *unread_format(const Candidate *file, Bytes start) {
    const char *path = file->path;
    if (name_matches(path, "*.[ct]sv|*.[ct]sv.gz")) return &TABLE;
    if (name_matches(path, "*.jsonlines|*.jsonlines.gz|*.jl|*.jl.gz|*.ldjson")) return &MISNAMED;
    if (name_matches(path, "*.txt|*.txt.gz") || holds_records(path)) return NULL;
    if (name_kind(path) != NAMED_JSON) return looks_like_records(start) ? &MISNAMED : NULL;
    bool is_settings =
        file->folder && file->bytes <= LARGEST_SETTINGS && !looks_like_records(start);
    return is_settings ? NULL : &UNKNOWN_JSON;
}

static bool find_role(Candidate *file, Error *err) {
    char probe[TEXT_PROBE_BYTES];
    Bytes start = {probe};
    const char *path = file->path;
    if (!read_start(&start, path, err)) return false;
    /* A few NULs leave a named file text. English in UTF-16 is half NULs. */
    int64_t nuls = is_utf16(start) || name_kind(path) == NAMED_JSONL ? 0 : early_nuls(start);
    bool is_binary = file->folder ? nuls > 0 : nuls >= size_max(4, start.size / 4);
    if ((name_matches(path, ABOUT) && name_kind(path) != NAMED_JSONL) || is_log(path, start))
        file->role = ROLE_ABOUT;
    else if ((file->format = other_format(start)))
        file->role =
            (FileRole[]){
                [MAY_BE_DATA] = ROLE_CONTAINER, [IS_DATA] = ROLE_UNREAD, [IS_PICTURE] = ROLE_OTHER}
                [file->format->use];
    else if (is_token_file(path))
        file->role = ROLE_TOKENS;
    else if (is_binary)
        file->role = name_matches(path, CONTAINERS) ? ROLE_CONTAINER : ROLE_OTHER,
        file->format = &NULS;
    else if (name_matches(path, SCRIPTS) || (file->folder && looks_like_settings(start)))
        file->role = ROLE_SCRIPT;
    else if ((file->format = unread_format(file, start)))
        file->role = ROLE_UNREAD;
    else
        file->role =
            name_kind(path) == NAMED_JSON && !holds_records(path) ? ROLE_SCRIPT : ROLE_TEXT;
    if (nuls > 0 && file->role == ROLE_TEXT)
        notice("warning: %s has NUL bytes, which are read as text like the rest", path);
    return true;
}

/* Its path without the endings that say its format, as in data.jsonl.gz. */
static int64_t stem_length(const char *path) {
    int64_t length = (int64_t)strlen(path), name = path_base_name(path) - path;
    for (int dots = name_matches(path, "*.*.gz|*.*.zst|*.*.xz|*.*.bz2") ? 2 : 1; dots > 0; dots--) {
        const char *dot = memrchr(path + name, '.', (size_t)(length - name));
        if (dot) length = dot - path;
    }
    return length;
}

/* The same data in another format. The files are sorted, so it is among the neighbours. */
static const Candidate *twin_of(const Candidate *file, const Candidate *files, int64_t count,
                                FileRole role) {
    enum { NEIGHBOURS = 8 };
    int64_t stem = stem_length(file->path), at = file - files;
    for (int64_t i = size_max(at - NEIGHBOURS, 0); i < size_min(at + NEIGHBOURS, count); i++)
        if (i != at && files[i].role == role && stem_length(files[i].path) == stem &&
            strncmp(files[i].path, file->path, (size_t)stem) == 0)
            return &files[i];
    return NULL;
}

typedef struct {
    int64_t count, bytes;
    const Candidate *largest;
    double newest;
} Group;

static void group_by_role(Group groups[ROLE_COUNT], const Candidate *files, int64_t count) {
    memset(groups, 0, ROLE_COUNT * sizeof *groups);
    for (const Candidate *file = files; file < files + count; file++) {
        Group *group = &groups[file->role];
        if (file->left_out) continue;
        group->count++, group->bytes += file->bytes;
        if (!group->largest || file->bytes > group->largest->bytes) group->largest = file;
        if (file->modified > group->newest) group->newest = file->modified;
    }
}

static bool refuse_format(const Candidate *file, bool has_text, Error *err) {
    error_set(err, ERROR_FAILURE, "%s is %s, which is not read as text; %s", file->path,
              file->format->what, file->format->remedy);
    if (!file->folder) return false;
    if (!has_text)
        return fail(err, "the folder %s holds no text or token files: %s is %s; %s", file->folder,
                    file->path, file->format->what, file->format->remedy);
    return fail(err, "%s. If it is no data, name the files of %s that are", err->message,
                file->folder);
}

/* Token files stand for the text that they were made from, which is older. A copy of nanoGPT's
 * folder may give its input.txt a slightly later time. */
static bool keep_only_tokens(Candidate *files, int64_t count, double newest, Error *err) {
    for (Candidate *file = files; file < files + count; file++) {
        if (file->role == ROLE_TOKENS || file->left_out) continue;
        const Candidate *tokens = twin_of(file, files, count, ROLE_TOKENS);
        double made = tokens ? tokens->modified : newest;
        if (name_matches(file->path, "input.txt")) made += SECONDS_OF_A_COPY;
        if ((file->role == ROLE_TEXT || file->role == ROLE_UNREAD) && file->modified > made)
            return fail(
                err,
                "%s is newer than the token files beside it, which may lack it; remove those "
                "and tokenize again, or give --data either the text or the .bin files",
                file->path);
        file->left_out = "beside token files";
    }
    return true;
}

/* A file that is named is data, unless it may have come in by a pattern together with the data. */
static bool choose_among_named(Candidate *files, int64_t count, const Group *groups, Error *err) {
    int64_t data_bytes = groups[ROLE_TOKENS].bytes + groups[ROLE_TEXT].bytes;
    for (Candidate *file = files; file < files + count; file++) {
        Path held_out;
        int folder = (int)(path_base_name(file->path) - file->path);
        if (!path_format(&held_out, err, "%.*sval.bin", folder, file->path)) return false;
        if (file->role != ROLE_TOKENS && groups[ROLE_TOKENS].count > 1 &&
            path_exists(held_out.text))
            return keep_only_tokens(files, count, groups[ROLE_TOKENS].newest, err);
    }
    for (Candidate *file = files; file < files + count; file++) {
        if (file->role == ROLE_ABOUT && data_bytes == 0) file->left_out = NULL;
        if (!file->left_out && file->format) return refuse_format(file, true, err);
    }
    return true;
}

bool choose_data(Candidate *files, int64_t count, Error *err) {
    Group groups[ROLE_COUNT];
    for (int64_t i = 0; i < count; i++)
        if (!find_role(&files[i], err)) return false;
    group_by_role(groups, files, count);
    bool are_helpers = groups[ROLE_SCRIPT].count <= MOST_SCRIPTS_BESIDE_DATA &&
                       groups[ROLE_SCRIPT].bytes < groups[ROLE_TEXT].bytes +
                                                       groups[ROLE_TOKENS].bytes +
                                                       groups[ROLE_UNREAD].bytes;
    for (Candidate *file = files; file < files + count; file++) {
        const Candidate *twin = twin_of(file, files, count, ROLE_TEXT);
        if (file->role == ROLE_ABOUT) file->left_out = "not data";
        if (file->folder && file->bytes == 0) file->left_out = "empty";
        if (file->role == ROLE_SCRIPT && are_helpers) file->left_out = "a script or settings";
        if (twin && (file->format || (file->folder && starts_with(file->path, twin->path))))
            file->left_out = "the same in another format";
    }
    group_by_role(groups, files, count);
    if (count > 0 && !files[0].folder) return choose_among_named(files, count, groups, err);
    if (groups[ROLE_TOKENS].count > 0)
        return keep_only_tokens(files, count, groups[ROLE_TOKENS].newest, err);
    int64_t text_bytes = groups[ROLE_TEXT].bytes + groups[ROLE_SCRIPT].bytes;
    if (groups[ROLE_UNREAD].bytes > text_bytes / NEGLIGIBLE_SHARE)
        return refuse_format(groups[ROLE_UNREAD].largest, text_bytes > 0, err);
    if (groups[ROLE_CONTAINER].bytes > text_bytes)
        return refuse_format(groups[ROLE_CONTAINER].largest, text_bytes > 0, err);
    if (groups[ROLE_OTHER].count > 0 && text_bytes == 0)
        return refuse_format(groups[ROLE_OTHER].largest, false, err);
    for (Candidate *file = files; file < files + count; file++)
        if (file->format && !file->left_out) file->left_out = file->format->what;
    return true;
}

bool choose_data_by_first_rules(Candidate *files, int64_t count, Error *err) {
    bool has_tokens = false;
    for (int64_t i = 0; i < count; i++) has_tokens |= is_token_file(files[i].path);
    for (Candidate *file = files; file < files + count && file->folder; file++) {
        char probe[TEXT_PROBE_BYTES];
        Bytes start = {probe};
        if (has_tokens && !is_token_file(file->path)) file->left_out = "beside token files";
        if (has_tokens || name_kind(file->path) == NAMED_JSONL) continue;
        if (!read_start(&start, file->path, err)) return false;
        if (other_format(start) || (early_nuls(start) > 0 && !is_utf16(start)))
            file->left_out = "binary";
    }
    return true;
}
