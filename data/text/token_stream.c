/* One thread reads the files and cuts them into a batch of jobs, all threads encode the jobs,
 * and the first thread emits the results in order. The cuts depend only on the text. */
#include "data/text/token_stream.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/machine.h"
#include "base/sizes.h"
#include "base/status.h"
#include "base/threads.h"
#include "data/file_kinds.h"

enum {
    CHUNK_BYTES = 1 << 15,             /* text is cut once there is this much */
    MAX_CHUNK_BYTES = 64 << 20,        /* the limit for text with no place to cut */
    FIRST_RULES_CHUNK_BYTES = 4 << 20, /* --data-rules 1 then cuts even inside a word */
    BYTES_PER_THREAD = 1 << 20,
    JOBS_PER_THREAD = 1 << 10,
    MAX_ENCODERS = 64, /* one reader cannot keep more of them busy */
};

typedef struct {
    const TextRules *rules;
    TokenSink *sink;
    void *context;
    Arena arena;

    const char *path; /* of the current file */
    Vector uncut;     /* the current text file's text since its last cut */
    int64_t next_try;
    bool in_document;

    int64_t threads;
    Encoder *encoders[MAX_ENCODERS];
    EncodeJob *jobs;
    int64_t job_count, job_bytes;

    Piece first; /* where the first tokens came from; no path until there are any */
    bool has_samples;
    bool has_ended; /* the latest tokens finished with the end token */

    int64_t total_bytes, done_bytes; /* of the files as they are stored */
    double started_at, shown_at;
} Stream;

static void show_progress(Stream *s, int64_t consumed) {
    double now = machine_seconds();
    if (now - s->started_at < 1 || !status_is_due(now - s->shown_at)) return;
    s->shown_at = now;
    int64_t done = size_max(s->done_bytes + consumed, 1);
    double fraction = (double)done / (double)size_max(s->total_bytes, done);
    status_show(fraction, "reading text: %.0f%% of %s, %s left", 100 * fraction,
                show_bytes(s->total_bytes).text,
                show_duration((now - s->started_at) * (1 - fraction) / fraction).text);
}

static bool emit(Stream *s, const Tokens *tokens, const Piece *from, Error *err) {
    bool is_sample = tokens->kind == TOKENS_SAMPLE, is_first = !s->first.path;
    if (!is_sample && tokens->count == 0) return true;
    if (is_first) s->first = (Piece){from->path, from->line}, s->has_samples = is_sample;
    if (is_sample != s->has_samples) {
        static const char *const KINDS[] = {"running text", "a sample with a scored answer"};
        char line[40] = "";
        if (s->first.line > 0) snprintf(line, sizeof line, ", line %" PRId64, s->first.line);
        error_set(err, ERROR_FAILURE, "this is %s, but %s%s is %s; give data of one kind",
                  KINDS[!s->has_samples], s->first.path, line, KINDS[s->has_samples]);
        return fail_in_piece(from, err);
    }
    Tokens join = {TOKENS_JOIN, &s->rules->end_token, NULL, 1, from->path};
    bool joins = !is_first && tokens->kind == TOKENS_OPENING && !s->has_ended &&
                 !starts_with_end_token(tokens, s->rules);
    s->has_ended = ends_with_end_token(tokens, s->rules);
    if (joins && !check_end_token(s->rules->end_token, s->rules->vocab, err)) return false;
    return (!joins || s->sink(s->context, &join, err)) && s->sink(s->context, tokens, err);
}

static bool create_encoders(Stream *s, int64_t count, Error *err) {
    for (int64_t i = 0; s->rules->tokenizer && i < count; i++)
        if (!s->encoders[i] &&
            !(s->encoders[i] = encoder_create(s->rules->tokenizer, &s->arena, err)))
            return false;
    return true;
}

typedef struct {
    Stream *s;
    _Atomic int64_t *first_failed;
    Error *err;
} Encoding;

static void encode_jobs(Worker *w, const void *args) {
    const Encoding *batch = args;
    Stream *s = batch->s;
    EACH_TASK(i, w) {
        Error own;
        /* A template may take long to fail, and would fail on every record. */
        if (i > *batch->first_failed ||
            encode_job(&s->jobs[i], s->encoders[w->thread], s->rules, &own))
            continue;
        workers_lock();
        if (i < *batch->first_failed) {
            *batch->first_failed = i;
            *batch->err = own;
        }
        workers_unlock();
    }
}

/* Encodes and emits the waiting jobs. The batch is empty afterwards, even on failure. */
static bool finish_batch(Stream *s, Error *err) {
    if (s->job_count == 0) return true;
    int64_t threads = size_min(s->threads, ceil_div(s->job_bytes, CHUNK_BYTES));
    int64_t count = create_encoders(s, threads, err) ? s->job_count : 0, done = 0;
    _Atomic int64_t first_failed = count;
    parallel_for_in_order((int)threads, count, encode_jobs, &(Encoding){s, &first_failed, err});
    while (done < first_failed && emit(s, &s->jobs[done].tokens, &s->jobs[done].piece, err)) done++;
    bool ok = done == s->job_count;
    while (s->job_count > 0) arena_free(&s->jobs[--s->job_count].arena);
    s->job_bytes = 0;
    return ok;
}

static bool add_job(Stream *s, Piece piece, TokensKind kind, Error *err) {
    EncodeJob *job = &s->jobs[s->job_count];
    *job = (EncodeJob){.piece = piece, .tokens = {kind}};
    if (!(job->piece.text.data = arena_array(&job->arena, piece.text.size, 1, err))) return false;
    memcpy(job->piece.text.data, piece.text.data, (size_t)piece.text.size);
    s->job_count++;
    s->job_bytes += piece.text.size;
    if (s->job_count < s->threads * JOBS_PER_THREAD && s->job_bytes < s->threads * BYTES_PER_THREAD)
        return true;
    show_progress(s, piece.consumed);
    return finish_batch(s, err);
}

/* How many bytes of the uncut text can become a job now. After a search finds no cut, the next
 * search waits until the text has doubled. */
static int64_t choose_cut(Stream *s, const Piece *latest) {
    Bytes text = vector_text(&s->uncut);
    if (latest->text.size == 0 || !s->rules->tokenizer) return text.size;
    if (text.size < s->next_try) return 0;
    int64_t cut = encoder_find_cut(s->encoders[0], text);
    bool by_first_rules = s->rules->by_first_rules;
    s->next_try =
        size_min(2 * text.size, by_first_rules ? FIRST_RULES_CHUNK_BYTES : MAX_CHUNK_BYTES);
    return cut == 0 && by_first_rules && text.size >= FIRST_RULES_CHUNK_BYTES ? text.size : cut;
}

static bool take_piece(void *stream, const Piece *piece, Error *err) {
    Stream *s = stream;
    if (piece->line > 0) return add_job(s, *piece, TOKENS_OPENING, err);
    if (!create_encoders(s, 1, err) || !vector_add_text(&s->uncut, piece->text, err)) return false;
    Vector *text = &s->uncut;
    Piece chunk = *piece;
    chunk.text = (Bytes){text->data, choose_cut(s, piece)};
    if (chunk.text.size == 0)
        return text->size < MAX_CHUNK_BYTES ||
               fail(err,
                    "%s has over %s of text with no place where this tokenizer is known to split "
                    "words; split it into smaller files",
                    piece->path, show_bytes(MAX_CHUNK_BYTES).text);
    if (!add_job(s, chunk, s->in_document ? TOKENS_MORE : TOKENS_OPENING, err)) return false;
    text->size -= chunk.text.size;
    memmove(text->data, (char *)text->data + chunk.text.size, (size_t)text->size);
    s->in_document = true;
    s->next_try = CHUNK_BYTES;
    return true;
}

static bool read_text(Stream *s, const char *path, Error *err) {
    Utf8Rule rule = s->rules->warns_of_bad_utf8 ? BAD_UTF8_WARNS
                    : reads_bytes(s->rules)     ? BAD_UTF8_PASSES
                                                : BAD_UTF8_FAILS;
    s->in_document = false;
    s->next_try = CHUNK_BYTES;
    if ((s->rules->by_first_rules ? pieces_visit_by_first_rules : pieces_visit)(path, rule,
                                                                                take_piece, s, err))
        return true;
    Error earlier; /* report the first error in the file, whatever the batch size */
    if (!finish_batch(s, &earlier)) *err = earlier;
    return false;
}

static bool copy_ids(void *stream, const int32_t *ids, int64_t count, Error *err) {
    Stream *s = stream;
    return emit(s, &(Tokens){TOKENS_MORE, ids, NULL, count, s->path}, &(Piece){s->path}, err);
}

static bool read_token_file(Stream *s, const char *path, Error *err) {
    Arena arena = {0};
    Segment segment;
    bool ok = finish_batch(s, err) && token_file_map(&segment, path, s->rules, &arena, err) &&
              segment_visit(&segment, s->rules->vocab, NULL, copy_ids, s, err);
    arena_free(&arena);
    return ok;
}

/* Only for showing progress: a file that cannot be examined is reported when it is opened. */
static int64_t stored_size(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? status.st_size : 0;
}

bool tokens_visit(const Strings *files, const TextRules *rules, TokenSink *sink, void *context,
                  Error *err) {
    Stream s = {rules, sink, context, .threads = size_min(rules->threads, MAX_ENCODERS)};
    s.shown_at = s.started_at = machine_seconds();
    for (int64_t i = 0; i < files->count; i++) s.total_bytes += stored_size(files->items[i]);
    s.jobs = arena_array(&s.arena, s.threads * JOBS_PER_THREAD, sizeof *s.jobs, err);
    bool ok = s.jobs != NULL;
    for (int64_t i = 0; ok && i < files->count; i++) {
        const char *path = s.path = files->items[i];
        ok = is_token_file(path) ? read_token_file(&s, path, err) : read_text(&s, path, err);
        s.done_bytes += stored_size(path);
    }
    ok = ok && finish_batch(&s, err);
    if (s.shown_at > s.started_at) status_clear();
    free(s.uncut.data);
    arena_free(&s.arena);
    return ok;
}
