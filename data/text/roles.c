#include "data/text/roles.h"

#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#include "base/sizes.h"
#include "data/text/documents.h"
#include "data/unpack.h"

enum { LARGEST_NOTE = 64 << 10 }; /* a licence or a file of settings; a larger file is data */

/* Patterns for a file's name, in any case, with | between them. */
// clang-format off
static const char NOTES[] =
    "readme*|licen[cs]e|licen[cs]e[.-]*|copying|copying.*|notice|notice.*|citation|citation.*|"
    "changelog|changelog.*|contributing.*|requirements.txt";
static const char NEVER_DATA[] =
    "readme.md|dataset_info.json|dataset_infos.json|dataset_dict.json|state.json|"
    "sha*sums*|md5sums*|checksums*|*.md5|*.sha256|nohup.out|slurm-*.out|thumbs.db|desktop.ini|"
    "tokenizer*.json|vocab.json|vocab.txt|merges.txt|"
    "*.safetensors|*.gguf|pytorch_model*.bin|training_args.bin|*.partial";
static const char SCRIPTS[] =
    "*.py|*.ipynb|*.sh|*.bat|*.ps1|*.r|*.yaml|*.yml|*.toml|*.ini|*.cfg|*.conf|makefile|dockerfile";
static const char CONTAINERS[] =
    "*.txt|*.pkl|*.pickle|*.pt|*.npz|*.h5|*.hdf5|*.feather|*.msgpack|*.tfrecord*|*.db|*.doc|*.xls|"
    "*.rar|*.lz4";
static const char PICTURES[] = "*.png|*.jpg|*.jpeg|*.gif|*.webp|*.svg";
// clang-format on

#define TO_JSONL "convert it to JSONL, with a `text` field or a `prompt` and a `completion`"
static const OtherFormat TABLE = {"a table", TO_JSONL ", or name it .txt to train on it as text"};
static const OtherFormat MISNAMED = {"JSON records",
                                     "name it .jsonl, or .txt to train on it as text"};
static const OtherFormat UNKNOWN_JSON = {"JSON without records that nibble knows",
                                         TO_JSONL ", or name it .txt to train on it as text"};
static const OtherFormat PICTURE = {"a picture", "images need an image model, such as vit-tiny"};
static const OtherFormat NULS = {"binary", NULS_REMEDY};

bool name_matches(const char *path, const char *patterns) {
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
    Arena arena = {0};
    Unpacker *file = unpack_open(path, &arena, err);
    bool ok = file && unpack_read(&start->size, file, start->data, TEXT_PROBE_BYTES, err);
    arena_free(&arena);
    return ok;
}

/* What this process prints; what an earlier run printed, as after `| tee log`; or a report. */
static bool is_own_output(const char *path, Bytes start) {
    struct stat file, output;
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fstat(descriptor, &output) == 0 && S_ISREG(output.st_mode) && stat(path, &file) == 0 &&
            file.st_dev == output.st_dev && file.st_ino == output.st_ino)
            return true;
    static const char *const OPENINGS[] = {"model      ", "cache      ", "tokenizer  ",
                                           "left out   ", "train on   ", "nibble: "};
    for (int64_t i = 0; i < COUNT(OPENINGS); i++)
        if (bytes_start_with(start, OPENINGS[i])) return true;
    return bytes_contain(start, "\nmodel      ") ||
           (bytes_start_with(start, "<!DOCTYPE") &&
            bytes_contain(start, "<title>nibble report</title>"));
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
    if (!is_utf16(start)) start = without_mark(start);
    for (int64_t i = 0, used = 0; i < start.size && used < 3; i++)
        if (!strchr(" \t\r\n", start.data[i])) shape[used++] = start.data[i];
    if (text_is(shape, "[{\"")) return true;
    const char *end = memchr(start.data, '\n', (size_t)start.size);
    if (!starts_with(shape, "{\"")) return false;
    return end ? memchr(start.data, '}', (size_t)(end - start.data)) &&
                     bytes_start_with(slice(start, end - start.data, start.size), "\n{")
               : start.size == TEXT_PROBE_BYTES;
}

static const OtherFormat *unread_format(const char *path, Bytes start) {
    if (name_matches(path, "*.[ct]sv|*.[ct]sv.gz")) return &TABLE;
    if (name_matches(path, "*.jsonlines|*.jsonlines.gz|*.jl|*.jl.gz|*.ldjson")) return &MISNAMED;
    if (name_matches(path, "*.txt|*.txt.gz") || holds_records(path)) return NULL;
    if (name_kind(path) == NAMED_JSON) return &UNKNOWN_JSON;
    return looks_like_records(start) ? &MISNAMED : NULL;
}

/* Sets the file's format too, if it is one that is not read. */
static FileRole role_of(Candidate *file, Bytes start, int64_t nuls) {
    static const FileRole BY_USE[] = {
        [MAY_BE_DATA] = ROLE_CONTAINER, [IS_DATA] = ROLE_UNREAD, [IS_PICTURE] = ROLE_OTHER};
    const char *path = file->path;
    bool is_small = file->bytes <= LARGEST_NOTE;
    if (name_matches(path, NEVER_DATA) || is_own_output(path, start) ||
        (is_small && name_matches(path, NOTES) && name_kind(path) == NAMED_TEXT))
        return ROLE_ABOUT;
    if (file->folder && name_matches(path, PICTURES) && !other_format(start))
        return file->format = &PICTURE, ROLE_OTHER;
    if ((file->format = other_format(start))) return BY_USE[file->format->use];
    if (is_token_file(path)) return ROLE_TOKENS;
    /* A file that the user named is still text if it has only a few NULs. */
    if (nuls > 0 && (file->folder || is_full_of_nuls(start)))
        return file->format = &NULS, name_matches(path, CONTAINERS) ? ROLE_CONTAINER : ROLE_OTHER;
    if (name_matches(path, SCRIPTS) || (file->folder && looks_like_settings(start)))
        return ROLE_SCRIPT;
    if (!(file->format = unread_format(path, start))) return ROLE_TEXT;
    bool is_settings = file->format == &UNKNOWN_JSON && is_small && !looks_like_records(start);
    return is_settings ? ROLE_SCRIPT : ROLE_UNREAD;
}

bool find_role(Candidate *file, Error *err) {
    char probe[TEXT_PROBE_BYTES];
    Bytes start = {probe};
    const char *path = file->path;
    if (!read_start(&start, path, err)) return false;
    int64_t nuls = name_kind(path) == NAMED_JSONL ? 0 : early_nuls(start);
    file->role = role_of(file, start, nuls);
    if (nuls > 0 && file->role == ROLE_TEXT)
        notice("warning: %s has NUL bytes, which are read as text like the rest", path);
    bool is_pointer = bytes_start_with(start, "version https://git-lfs.");
    return !is_pointer || file->role == ROLE_ABOUT || file->role == ROLE_OTHER ||
           fail(err, "%s is only a Git LFS pointer to its data; run `git lfs pull` there", path);
}

bool is_text_by_first_rules(bool *is_text, const char *path, Error *err) {
    char probe[TEXT_PROBE_BYTES];
    Bytes start = {probe};
    if (!read_start(&start, path, err)) return false;
    *is_text = name_kind(path) == NAMED_JSONL || (!other_format(start) && early_nuls(start) == 0);
    return true;
}
