#include "data/text/choose.h"

#include "base/sizes.h"
#include "data/splits.h"

enum {
    MOST_SCRIPTS_BESIDE_DATA = 10,
    NEGLIGIBLE_SHARE = 50, /* one in this many bytes, as an index of the files may be */
    SECONDS_OF_A_COPY = 60,
};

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
static const Candidate *pair_of(const Candidate *file, const Candidate *files, int64_t count,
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
    bool all_have_sources = true; /* then any other text is in none of them */
    for (const Candidate *file = files; file < files + count; file++)
        all_have_sources &= file->role != ROLE_TOKENS || pair_of(file, files, count, ROLE_TEXT);
    for (Candidate *file = files; file < files + count; file++) {
        if (file->role == ROLE_TOKENS || file->left_out) continue;
        const Candidate *tokens = pair_of(file, files, count, ROLE_TOKENS);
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

static bool share_a_folder(const char *a, const char *b) {
    size_t length = (size_t)(path_base_name(a) - a);
    return length == (size_t)(path_base_name(b) - b) && strncmp(a, b, length) == 0;
}

/* Text and token files may be named together. But text that lies beside a held-out token file, or
 * beside one of its own name, has come in by a pattern and is their source. */
static bool names_tokens_and_source(const Candidate *files, int64_t count) {
    const Candidate *held_out = NULL;
    for (const Candidate *file = files; file < files + count && !held_out; file++)
        if (file->role == ROLE_TOKENS &&
            is_held_out(split_of_name(literal(path_base_name(file->path)))))
            held_out = file;
    for (const Candidate *file = files; file < files + count; file++)
        if (file->role != ROLE_TOKENS && !file->left_out &&
            ((held_out && share_a_folder(file->path, held_out->path)) ||
             pair_of(file, files, count, ROLE_TOKENS)))
            return true;
    return false;
}

/* A named file may have come in by a pattern, so the same holds for it if there is other data. */
static void leave_out_companions(Candidate *files, int64_t count, int64_t bytes_elsewhere) {
    Group groups[ROLE_COUNT];
    group_by_role(groups, files, count);
    int64_t data_bytes = bytes_elsewhere + groups[ROLE_TEXT].bytes + groups[ROLE_TOKENS].bytes +
                         groups[ROLE_UNREAD].bytes;
    bool are_helpers = groups[ROLE_SCRIPT].count <= MOST_SCRIPTS_BESIDE_DATA &&
                       groups[ROLE_SCRIPT].bytes < data_bytes;
    for (Candidate *file = files; file < files + count; file++) {
        const Candidate *twin = file->format ? pair_of(file, files, count, ROLE_TEXT) : NULL;
        if (file->role == ROLE_ABOUT && (file->folder || data_bytes > 0))
            file->left_out = "not data";
        if (file->folder && file->bytes == 0) file->left_out = "empty";
        if (file->role == ROLE_SCRIPT && are_helpers) file->left_out = "a script or settings";
        if (file->role == ROLE_SCRIPT && file->format)
            file->role = ROLE_CONTAINER; /* JSON is never prose */
        /* A converted table may have lost some columns, but a note about it is far smaller. */
        if (twin && twin->bytes >= file->bytes / 4) file->left_out = "the same in another format";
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
    if (groups[ROLE_UNREAD].largest && groups[ROLE_UNREAD].bytes > text_bytes / NEGLIGIBLE_SHARE)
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
    for (Candidate *file = files; file < files + count && file->folder; file++) {
        bool is_wanted = is_token_file(file->path);
        if (!has_tokens && !is_text_by_first_rules(&is_wanted, file->path, err)) return false;
        if (!is_wanted) file->left_out = has_tokens ? "beside token files" : "binary";
    }
    return true;
}
