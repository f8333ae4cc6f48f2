#include "data/text/corpus.h"

#include "base/sizes.h"
#include "data/file_kinds.h"

enum { MAX_MAPPED_TEXTS = 4096 }; /* Linux allows a process about 65,000 mappings */

typedef struct {
    Corpus *corpus;
    const TextRules *rules;
    Arena *arena;
    Error *err;
} Opening;

static void append(Corpus *corpus, Segment ids) {
    corpus->parts[corpus->part_count++] = (CorpusPart){ids, corpus->tokens};
    corpus->tokens += ids.count;
}

/* Adds an end token between documents, and checksums it at the same width as a cache would. */
static void join_documents(Opening *o, int summed_bytes) {
    if (o->corpus->tokens == 0) return;
    append(o->corpus, (Segment){.count = 1});
    ids_checksum(&o->corpus->checksum, &o->rules->end_token, summed_bytes, 1);
}

static bool add_mapped(Opening *o, Segment s) {
    if (s.count == 0) return true;
    append(o->corpus, s);
    return segment_visit(&s, o->rules->vocab, &o->corpus->checksum, NULL, NULL, o->err);
}

static bool add_plain_text(Opening *o, const char *path) {
    MappedFile *file = mapped_file_open(path, o->arena, o->err);
    char first[3];
    Bytes start = {first, file ? size_min(file->mapping.size, sizeof first) : 0};
    if (!file || !mapped_file_read(first, file, 0, start.size, &(Cursor){0}, o->err)) return false;
    int64_t mark = start.size - without_mark(start).size;
    if (file->mapping.size > mark) join_documents(o, 4);
    return add_mapped(o, (Segment){file, 1, mark, file->mapping.size - mark});
}

static bool add_cached(Opening *o, const Strings *files) {
    Corpus *c = o->corpus;
    TokenCache cache;
    if (!token_cache_open(&cache, files, o->rules, o->arena, o->err) ||
        (cache.path && !strings_add(&c->caches, cache.path, o->arena, o->err)))
        return false;
    c->samples = cache.samples;
    if (c->records.shortened == 0) c->records = cache.records;
    if (cache.sequence.count > 0) {
        if (c->tokens > 0 && !check_end_token(o->rules->end_token, o->rules->vocab, o->err))
            return false;
        join_documents(o, reads_bytes(o->rules) ? 4 : cache.sequence.token_bytes);
        append(c, cache.sequence);
        c->parts[c->part_count - 1].joins_offset = cache.joins_offset;
        c->parts[c->part_count - 1].joins = cache.joins;
    }
    checksum_join(&c->checksum, cache.checksum);
    return true;
}

bool corpus_open(Corpus *corpus, const Strings *files, const TextRules *rules, Arena *arena,
                 Error *err) {
    *corpus = (Corpus){.parts = arena_array(arena, 2 * files->count, sizeof(CorpusPart), err),
                       .end_token = rules->end_token};
    if (!corpus->parts) return false;
    Opening *o = &(Opening){corpus, rules, arena, err};
    /* Consecutive text files share one cache. */
    bool may_map = reads_bytes(rules) && files->count <= MAX_MAPPED_TEXTS;
    for (int64_t i = 0; i < files->count;) {
        Strings texts = {files->items + i, 0};
        while (i < files->count && !is_token_file(files->items[i])) texts.count++, i++;
        bool are_plain = may_map;
        for (int64_t k = 0; are_plain && k < texts.count; k++)
            if (!text_file_is_plain(&are_plain, texts.items[k], err)) return false;
        for (int64_t k = 0; are_plain && k < texts.count; k++)
            if (!add_plain_text(o, texts.items[k])) return false;
        if (!are_plain && texts.count > 0 && !add_cached(o, &texts)) return false;
        if (corpus->samples.count > 0 && texts.count < files->count)
            return fail(err,
                        "%s holds samples with scored answers, which cannot be joined to token "
                        "files; give data of one kind",
                        texts.items[0]);
        Segment ids;
        if (i < files->count &&
            !(token_file_map(&ids, files->items[i++], rules, arena, err) && add_mapped(o, ids)))
            return false;
    }
    return true;
}

static const CorpusPart *part_at(const Corpus *corpus, int64_t place) {
    const CorpusPart *p = corpus->parts;
    for (int64_t span = corpus->part_count; span > 1; span -= span / 2)
        if (p[span / 2].first <= place) p += span / 2;
    return p;
}

bool corpus_read(int32_t *tokens, const Corpus *corpus, int64_t first, int64_t count,
                 Cursor *cursor, Error *err) {
    const CorpusPart *p = part_at(corpus, first);
    for (int64_t done = 0; done < count; p++) {
        int64_t within = first + done - p->first,
                part = size_min(count - done, p->ids.count - within);
        tokens[done] = corpus->end_token;
        if (p->ids.file && !segment_read(tokens + done, &p->ids, within, part, cursor, err))
            return false;
        done += part;
    }
    return true;
}

bool corpus_visit_documents(const Corpus *corpus, EndVisitor *visit, void *context, Error *err) {
    Cursor cursor = {0};
    for (const CorpusPart *p = corpus->parts; p < corpus->parts + corpus->part_count; p++) {
        for (int64_t i = 0, join; i < p->joins; i++)
            if (!mapped_file_read(&join, p->ids.file, p->joins_offset + i * (int64_t)sizeof join,
                                  sizeof join, &cursor, err) ||
                !visit(context, p->first + join, err))
                return false;
        if (p->ids.file && !visit(context, p->first + p->ids.count, err)) return false;
    }
    return true;
}

bool corpus_append(Corpus *corpus, const Corpus *from, int64_t first, int64_t count, Arena *arena,
                   Error *err) {
    corpus->end_token = from->end_token;
    for (const CorpusPart *p = part_at(from, first); count > 0; p++) {
        Segment ids = p->ids;
        ids.file_offset += (first - p->first) * ids.token_bytes;
        ids.count = size_min(count, ids.count - (first - p->first));
        first += ids.count, count -= ids.count;
        Segment *last = corpus->part_count ? &corpus->parts[corpus->part_count - 1].ids : NULL;
        if (last && ids.file && last->file == ids.file &&
            last->file_offset + last->count * last->token_bytes == ids.file_offset) {
            last->count += ids.count, corpus->tokens += ids.count;
            continue;
        }
        if (!(corpus->parts = arena_grow(arena, corpus->parts, corpus->part_count, sizeof *p, err)))
            return false;
        append(corpus, ids);
    }
    return true;
}
