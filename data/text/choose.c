#include "data/text/choose.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/sizes.h"
#include "data/json.h"
#include "data/splits.h"
#include "data/tables/json_records.h"
#include "data/tables/sheet.h"
#include "data/text/documents.h"
#include "data/unpack.h"

enum { MAX_NOTE_BYTES = 64 << 10 }; /* a licence or a file of settings; a larger file is data */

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
    "*.txt|*.pkl|*.pickle|*.pt|*.npz|*.h5|*.hdf5|*.msgpack|*.tfrecord*|*.db|*.doc|"
    "*.rar|*.lz4";
static const char PICTURES[] = "*.png|*.jpg|*.jpeg|*.gif|*.webp|*.svg";
// clang-format on

#define TO_JSONL "convert it to JSONL, with a `text` field or a `prompt` and a `completion`"
static const OtherFormat WORKBOOK = {"a spreadsheet workbook", "save its sheet as CSV in UTF-8"};
static const OtherFormat ARROW = {"an Arrow file", ARROW_REMEDY};
static const OtherFormat MISNAMED = {"JSON records",
                                     "name it .jsonl, or .txt to train on it as text"};
static const OtherFormat UNKNOWN_JSON = {"JSON without records that nibble knows",
                                         TO_JSONL ", or name it .txt to train on it as text"};
static const OtherFormat PICTURE = {"a picture", "images need an image model, such as vit-tiny"};
static const OtherFormat NULS = {"binary", NULS_REMEDY};

/* `start` must hold TEXT_PROBE_BYTES. */
static bool read_start(Bytes *start, const char *path, Error *err) {
    Arena arena = {0};
    Unpacker *file = unpack_open(path, &arena, err);
    bool ok = file && unpack_read(&start->size, file, start->data, TEXT_PROBE_BYTES, err);
    arena_free(&arena);
    return ok;
}

/* Whether the file is this process's own output, an earlier run's log, or a report. */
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

/* Sets the file's format too, if it is one that is not read. */
static FileRole role_of(Candidate *file, Bytes start, int64_t nuls) {
    static const FileRole BY_USE[] = {
        [MAY_BE_DATA] = ROLE_CONTAINER, [IS_DATA] = ROLE_UNREAD, [IS_PICTURE] = ROLE_OTHER};
    const char *path = file->path;
    NameKind kind = name_kind(path);
    bool is_small = file->bytes <= MAX_NOTE_BYTES;
    if (name_matches(path, NEVER_DATA) || is_own_output(path, start) ||
        (is_small && name_matches(path, NOTES) && kind == NAMED_TEXT))
        return ROLE_ABOUT;
    if (file->folder && name_matches(path, PICTURES) && !other_format(start))
        return file->format = &PICTURE, ROLE_OTHER;
    if (name_matches(path, "*.xls|*.xls[xmb]|*.ods|*.numbers"))
        return file->format = &WORKBOOK, name_matches(path, "~$*") ? ROLE_OTHER : ROLE_UNREAD;
    if (name_matches(path, "*.arrow|*.feather")) return file->format = &ARROW, ROLE_UNREAD;
    if (kind == NAMED_PARQUET) return ROLE_TEXT;
    if ((file->format = other_format(start))) return BY_USE[file->format->use];
    if (is_token_file(path)) return ROLE_TOKENS;
    if (kind == NAMED_CSV || kind == NAMED_TSV) return sheet_survey(path) ? ROLE_TEXT : ROLE_TABLE;
    /* A file that the user named is still text if it has only a few NULs. */
    if (nuls > 0 && (file->folder || is_full_of_nuls(start)))
        return file->format = &NULS, name_matches(path, CONTAINERS) ? ROLE_CONTAINER : ROLE_OTHER;
    if (name_matches(path, SCRIPTS) || (file->folder && looks_like_settings(start)))
        return ROLE_SCRIPT;
    if (kind == NAMED_JSON && !json_starts_with_record(path, KNOWN_FIELDS)) {
        if (json_starts_with_record(path, ANY_FIELDS)) return ROLE_TABLE;
        return file->format = &UNKNOWN_JSON, is_small ? ROLE_SCRIPT : ROLE_UNREAD;
    }
    bool is_misnamed = name_matches(path, "*.jl|*.jl.gz|*.jl.zst|*.ldjson") ||
                       (kind == NAMED_TEXT && looks_like_records(start) &&
                        !name_matches(path, "*.txt|*.txt.gz|*.txt.zst"));
    if (is_misnamed) file->format = &MISNAMED;
    return is_misnamed ? ROLE_UNREAD : ROLE_TEXT;
}

/* Sets `role` and `format`, from the file's name and first bytes. */
static bool find_role(Candidate *file, Error *err) {
    char probe[TEXT_PROBE_BYTES];
    Bytes start = {probe};
    const char *path = file->path;
    if (!read_start(&start, path, err)) return false;
    int64_t nuls =
        name_kind(path) == NAMED_TEXT || name_kind(path) == NAMED_JSON ? early_nuls(start) : 0;
    file->role = role_of(file, start, nuls);
    if (nuls > 0 && file->role == ROLE_TEXT)
        notice("warning: %s has NUL bytes, which are read as text like the rest", path);
    bool is_pointer = bytes_start_with(start, "version https://git-lfs.");
    return !is_pointer || file->role == ROLE_ABOUT || file->role == ROLE_OTHER ||
           fail(err, "%s is only a Git LFS pointer to its data; run `git lfs pull` there", path);
}

enum {
    MAX_SCRIPTS_BESIDE_DATA = 10,
    NEGLIGIBLE_RATIO = 50, /* one in this many bytes, as an index of the files may be */
    SECONDS_OF_A_COPY = 60,
    NEIGHBOURS = 16, /* how far apart the sorted files of one stem may lie */
};

/* Its path without the endings that say its format, as in data.jsonl.gz. */
static int64_t stem_length(const char *path) {
    int64_t length = (int64_t)strlen(path), name = path_base_name(path) - path;
    for (int dots = name_matches(path, "*.*.gz|*.*.gzip|*.*.zst|*.*.zstd|*.*.xz|*.*.bz2") ? 2 : 1;
         dots > 0; dots--) {
        const char *dot = memrchr(path + name, '.', (size_t)(length - name));
        if (dot) length = dot - path;
    }
    return length;
}

static bool have_same_stem(const char *a, const char *b) {
    int64_t stem = stem_length(a);
    return stem == stem_length(b) && strncmp(a, b, (size_t)stem) == 0;
}

/* Finds the file with this role and the same stem. The files are sorted, so it is nearby. */
static const Candidate *find_same_stem(const Candidate *file, const Candidate *files, int64_t count,
                                       FileRole role) {
    int64_t at = file - files;
    for (int64_t i = size_max(at - NEIGHBOURS, 0); i < size_min(at + NEIGHBOURS, count); i++)
        if (i != at && files[i].role == role && have_same_stem(files[i].path, file->path))
            return &files[i];
    return NULL;
}

static bool take_first(void *record, const Piece *piece, Error *err) {
    *(json_t **)record = json_load_record(piece->text, &(json_error_t){0});
    return false; /* ends the reading */
}

/* Whether a field of the first record has one text in this file and another in that. */
static bool start_with_other_records(const char *path, const char *other_path) {
    Error ignored;
    json_t *first = NULL, *other = NULL, *value;
    pieces_visit(path, BAD_UTF8_FAILS, take_first, &first, &ignored);
    pieces_visit(other_path, BAD_UTF8_FAILS, take_first, &other, &ignored);
    const char *key;
    bool differ = false;
    json_object_foreach(first, key, value) {
        const json_t *twin = json_object_get(other, key);
        differ |= json_is_string(value) && json_is_string(twin) && !json_equal(value, twin);
    }
    json_decref(first);
    json_decref(other);
    return differ;
}

/* Whether the file's records are also there in a format that is preferred. A much smaller file is
 * only an excerpt, unless it is compressed. */
static bool has_better_copy(const Candidate *file, const Candidate *files, int64_t count) {
    int64_t at = file - files;
    NameKind kind = name_kind(file->path);
    if (kind == NAMED_TEXT || (file->role != ROLE_TEXT && file->role != ROLE_TABLE)) return false;
    for (int64_t i = size_max(at - NEIGHBOURS, 0); i < size_min(at + NEIGHBOURS, count); i++) {
        const char *path = files[i].path;
        if (files[i].role != file->role || !have_same_stem(path, file->path)) continue;
        NameKind other = name_kind(path);
        bool is_compressed = other == NAMED_PARQUET || path[length_unpacked(path)];
        if (other != NAMED_TEXT && (other < kind || (other == kind && i < at)) &&
            (is_compressed || files[i].bytes >= file->bytes / 4) &&
            !start_with_other_records(path, file->path))
            return true;
    }
    return false;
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

/* Token files replace the text that they were made from, which must be older. Copying nanoGPT's
 * folder may give its input.txt a slightly later time. */
static bool keep_only_tokens(Candidate *files, int64_t count, double newest, Error *err) {
    bool all_have_sources = true; /* if so, no token file covers any other text */
    for (const Candidate *file = files; file < files + count; file++)
        all_have_sources &=
            file->role != ROLE_TOKENS || find_same_stem(file, files, count, ROLE_TEXT);
    for (Candidate *file = files; file < files + count; file++) {
        if (file->role == ROLE_TOKENS || file->left_out) continue;
        const Candidate *tokens = find_same_stem(file, files, count, ROLE_TOKENS);
        double made = tokens ? tokens->modified : newest;
        if (name_matches(file->path, "input.txt")) made += SECONDS_OF_A_COPY;
        bool is_newer = file->modified > made;
        if ((file->role == ROLE_TEXT || file->role == ROLE_UNREAD) &&
            (is_newer || (all_have_sources && !tokens)))
            return fail(err,
                        "%s is %s the token files beside it, which may lack it; remove those and "
                        "tokenize again, or give --data either the text or the .bin files",
                        file->path, is_newer ? "newer than" : "named unlike");
        file->left_out = "beside token files";
    }
    return true;
}

/* The user may name text and token files together. But text beside a held-out token file, or
 * beside a token file of the same name, came in by a glob and is the tokens' source. */
static bool names_tokens_and_source(const Candidate *files, int64_t count) {
    const Candidate *held_out = NULL;
    for (const Candidate *file = files; file < files + count && !held_out; file++)
        if (file->role == ROLE_TOKENS &&
            is_held_out(split_of_name(literal(path_base_name(file->path)))))
            held_out = file;
    int64_t folder = held_out ? path_base_name(held_out->path) - held_out->path : 0; /* length */
    for (const Candidate *file = files; file < files + count; file++)
        if (file->role != ROLE_TOKENS && !file->left_out &&
            ((held_out && path_base_name(file->path) - file->path == folder &&
              strncmp(file->path, held_out->path, (size_t)folder) == 0) ||
             find_same_stem(file, files, count, ROLE_TOKENS)))
            return true;
    return false;
}

/* Leaves out READMEs, scripts and duplicates in other formats. This applies to named files too
 * if there is other data, since the shell may have expanded a glob. */
static void leave_out_companions(Candidate *files, int64_t count, int64_t bytes_elsewhere) {
    Group groups[ROLE_COUNT];
    group_by_role(groups, files, count);
    int64_t data_bytes = bytes_elsewhere + groups[ROLE_TEXT].bytes + groups[ROLE_TOKENS].bytes +
                         groups[ROLE_TABLE].bytes + groups[ROLE_UNREAD].bytes;
    bool are_helpers = groups[ROLE_SCRIPT].count <= MAX_SCRIPTS_BESIDE_DATA &&
                       groups[ROLE_SCRIPT].bytes < data_bytes;
    for (Candidate *file = files; file < files + count; file++) {
        const Candidate *text_copy = file->format || file->role == ROLE_TABLE
                                         ? find_same_stem(file, files, count, ROLE_TEXT)
                                         : NULL;
        if (file->role == ROLE_ABOUT && (file->folder || data_bytes > 0))
            file->left_out = "not data";
        if (file->folder && file->bytes == 0) file->left_out = "empty";
        if (file->role == ROLE_SCRIPT && are_helpers) file->left_out = "a script or settings";
        if (file->role == ROLE_SCRIPT && file->format)
            file->role = ROLE_CONTAINER; /* JSON is never prose */
        /* A converted table may have lost some columns, but a mere note about it is far smaller. */
        if ((text_copy && text_copy->bytes >= file->bytes / 4) ||
            has_better_copy(file, files, count))
            file->left_out = "the same in another format";
    }
    group_by_role(groups, files, count);
    bool are_indexes = files[0].folder &&
                       groups[ROLE_TABLE].bytes <=
                           (groups[ROLE_TEXT].bytes + groups[ROLE_TOKENS].bytes) / NEGLIGIBLE_RATIO;
    for (Candidate *file = files; file < files + count; file++) {
        if (file->role != ROLE_TABLE || file->left_out) continue;
        if (are_indexes) file->left_out = "a small table of other fields";
        if (!are_indexes) file->role = ROLE_TEXT;
    }
}

bool choose_data(Candidate *files, int64_t count, int64_t bytes_elsewhere, Error *err) {
    Group groups[ROLE_COUNT];
    bool are_named = !files[0].folder;
    for (int64_t i = 0; i < count; i++)
        if (!find_role(&files[i], err)) return false;
    leave_out_companions(files, count, bytes_elsewhere);
    group_by_role(groups, files, count);
    if (are_named ? names_tokens_and_source(files, count) : groups[ROLE_TOKENS].count > 0)
        return keep_only_tokens(files, count, groups[ROLE_TOKENS].newest, err);
    int64_t text_bytes = groups[ROLE_TEXT].bytes + groups[ROLE_SCRIPT].bytes;
    if (groups[ROLE_UNREAD].largest && groups[ROLE_UNREAD].bytes > text_bytes / NEGLIGIBLE_RATIO)
        return refuse_format(groups[ROLE_UNREAD].largest, text_bytes > 0, err);
    if (groups[ROLE_CONTAINER].largest && groups[ROLE_CONTAINER].bytes > text_bytes)
        return refuse_format(groups[ROLE_CONTAINER].largest, text_bytes > 0, err);
    for (Candidate *file = files; file < files + count; file++) {
        if (!file->format || file->left_out) continue;
        if (are_named || text_bytes == 0) return refuse_format(file, false, err);
        file->left_out = file->format->what;
    }
    return true;
}

bool choose_data_by_first_rules(Candidate *files, int64_t count, Error *err) {
    bool has_tokens = false;
    for (int64_t i = 0; i < count; i++) has_tokens |= is_token_file(files[i].path);
    for (Candidate *file = files; file < files + count; file++) {
        if (is_token_file(file->path)) continue;
        if (file->folder && has_tokens) {
            file->left_out = "beside token files";
            continue;
        }
        char probe[TEXT_PROBE_BYTES];
        Bytes start = {probe};
        Arena arena = {0};
        Unpacker *from = unpack_open(file->path, &arena, err);
        bool ok = from && (from->zstd || unpack_read(&start.size, from, probe, sizeof probe, err));
        bool is_newer = ok && (from->zstd || bytes_start_with(start, "PAR1\x15"));
        arena_free(&arena);
        if (!ok) return false;
        if (file->folder && name_kind_by_first_rules(file->path) != NAMED_JSONL &&
            (is_newer || other_format(start) || early_nuls(start) > 0))
            file->left_out = "binary";
        else if (is_newer)
            return fail(err,
                        "%s is in zstd or Parquet, which --data-rules 1 does not read; leave that "
                        "option out, or convert the file",
                        file->path);
    }
    return true;
}
