#include "data/text/corpus.h"

#include "base/sizes.h"
#include "data/file_kinds.h"
#include "data/text/encode_job.h"
#include "data/text/token_cache.h"

enum { MOST_MAPPED_TEXTS = 4096 }; /* Linux allows a process about 65,000 mappings */

typedef struct {
    Corpus *corpus;
    const TextRules *rules;
    Segment join;
    Pool *pool;
    Error *err;
} Opening;

static void append(Corpus *corpus, Segment ids) {
    corpus->parts[corpus->part_count++] = (CorpusPart){ids, corpus->tokens};
    corpus->tokens += ids.count;
}

/* The checksum takes the end token at the width that a cache takes its own at. */
static void join_documents(Opening *o, int summed_bytes) {
    if (o->corpus->tokens == 0) return;
    append(o->corpus, o->join);
    ids_checksum(&o->corpus->checksum, &o->rules->end_token, summed_bytes, 1);
}

typedef struct {
    Checksum *sum;
    const Segment *segment;
    int64_t done;
} Summing;

static bool add_to_sum(void *summing, const int32_t *ids, int64_t count, Error *err) {
    Summing *s = summing;
    int64_t bytes = count * s->segment->token_bytes;
    checksum_add(s->sum, s->segment->data + s->done, bytes);
    s->done += bytes;
    return true;
}

static bool add_mapped(Opening *o, Segment s) {
    if (s.count == 0) return true;
    append(o->corpus, s);
    return segment_visit(&s, o->rules->vocab, add_to_sum, &(Summing){&o->corpus->checksum, &s},
                         o->err);
}

static bool add_token_file(Opening *o, const char *path) {
    Segment s;
    return token_file_map(&s, path, o->pool, o->err) && add_mapped(o, s);
}

static bool add_plain_text(Opening *o, const char *path) {
    Bytes file;
    if (!file_map(&file, path, o->pool, o->err)) return false;
    warn_if_binary(path, file);
    Bytes text = without_mark(file);
    if (text.size > 0) join_documents(o, 4);
    return add_mapped(o, (Segment){path, text.data, 1, file.size - text.size, text.size});
}

static bool add_cached(Opening *o, const Strings *files) {
    Corpus *c = o->corpus;
    TokenCache cache;
    if (!token_cache_open(&cache, files, o->rules, o->pool, o->err) ||
        (cache.path && !strings_add(&c->caches, cache.path, o->pool, o->err)))
        return false;
    c->samples = cache.samples;
    if (cache.sequence.count > 0) {
        if (c->tokens > 0 && !check_end_token(o->rules->end_token, o->rules->vocab, o->err))
            return false;
        join_documents(o, reads_bytes(o->rules) ? 4 : cache.sequence.token_bytes);
        append(c, cache.sequence);
    }
    checksum_join(&c->checksum, cache.checksum);
    return true;
}

static bool add_texts(Opening *o, const Strings *files, bool may_map) {
    for (int64_t i = 0; may_map && i < files->count; i++)
        if (!text_file_is_plain(&may_map, files->items[i], o->err)) return false;
    if (!may_map) return add_cached(o, files);
    for (int64_t i = 0; i < files->count; i++)
        if (!add_plain_text(o, files->items[i])) return false;
    return true;
}

/* Text files that follow one another share a cache. */
static bool add_files(Opening *o, const Strings *files) {
    bool may_map = reads_bytes(o->rules) && files->count <= MOST_MAPPED_TEXTS;
    for (int64_t i = 0; i < files->count;) {
        Strings texts = {files->items + i, 0};
        while (i < files->count && !is_token_file(files->items[i])) texts.count++, i++;
        if (texts.count > 0 && !add_texts(o, &texts, may_map)) return false;
        if (o->corpus->samples.count > 0 && texts.count < files->count)
            return fail(o->err,
                        "%s holds samples with scored answers, which cannot be joined to token "
                        "files; give data of one kind",
                        texts.items[0]);
        if (i < files->count && !add_token_file(o, files->items[i++])) return false;
    }
    return true;
}

bool corpus_open(Corpus *corpus, const Strings *files, const TextRules *rules, Pool *pool,
                 Error *err) {
    *corpus = (Corpus){.parts = pool_array(pool, 2 * files->count, sizeof(CorpusPart), err)};
    int32_t *end_token = pool_array(pool, 1, sizeof *end_token, err);
    if (!corpus->parts || !end_token) return false;
    *end_token = rules->end_token;
    Segment join = {.data = (char *)end_token, .token_bytes = sizeof *end_token, .count = 1};
    return add_files(&(Opening){corpus, rules, join, .pool = pool, .err = err}, files);
}

void corpus_read(const Corpus *corpus, int64_t first, int64_t count, int32_t *tokens) {
    const CorpusPart *p = corpus->parts;
    for (int64_t span = corpus->part_count; span > 1; span -= span / 2)
        if (p[span / 2].first <= first) p += span / 2;
    for (int64_t done = 0; done < count; p++) {
        const Segment *s = &p->ids;
        int64_t within = first + done - p->first, part = size_min(count - done, s->count - within);
        ids_read(tokens + done, s->data + within * s->token_bytes, s->token_bytes, part);
        done += part;
    }
}
