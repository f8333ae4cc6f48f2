#include "train/checkpoint/rank0.h"

#include "base/sizes.h"
#include "model/hf/parallel_file.h"

/* Rank 0 alone has a `reader`. If it cannot read its part, all ranks may carry on. */
static bool sum_together(Checksum *sum, const Reader *reader, Arena *arena, Error *err) {
    SharedFile file;
    if (!shared_file_for_reading(&file, reader, arena, err)) return false;
    int64_t place = 0, readers = 0;
    for (int rank = 0; rank < ranks()->count; rank++) {
        readers += file.is_direct[rank];
        place += file.is_direct[rank] && rank < ranks()->rank;
    }
    int64_t share = ceil_div(file.size, size_max(readers, 1));
    int64_t first = size_min(place * share, file.size);
    Checksum own = *sum = (Checksum){0};
    bool ok = !file.reader ||
              reader_checksum(&own, file.reader, first, size_min(share, file.size - first), err);
    return (ok || is_rank0()) && ranks_agree_patiently(true, err) &&
           checksum_add_ranks(sum, own, err) && ok;
}

/* Rank 0 says whether it wants help, or has finished. */
static bool wake(bool *wants_help, Error *err) {
    return ranks_agree_patiently(true, err) &&
           ranks_broadcast(wants_help, sizeof *wants_help, 0, err);
}

bool rank0_checksum(Checksum *sum, const char *path, Error *err) {
    Arena arena = {0};
    const Reader *reader = reader_open(path, &arena, err);
    bool ok = reader && wake(&(bool){true}, err) && sum_together(sum, reader, &arena, err);
    arena_free(&arena);
    return ok;
}

bool await_rank0(bool ok, Error *err) {
    for (bool wants_help = false; ok && wake(&wants_help, err);) {
        if (!wants_help) return true;
        Arena arena = {0};
        ok = sum_together(&(Checksum){0}, NULL, &arena, err);
        arena_free(&arena);
    }
    return false;
}

bool share_bytes(Bytes *bytes, Arena *arena, Error *err) {
    int64_t size = is_rank0() && bytes->data ? bytes->size : -1;
    if (!ranks_broadcast(&size, sizeof size, 0, err)) return false;
    if (size < 0) return *bytes = (Bytes){0}, true;
    if (!is_rank0()) *bytes = (Bytes){arena_array(arena, size + 1, 1, err), size};
    return bytes->data && ranks_broadcast(bytes->data, size, 0, err);
}

bool share_text(const char **text, Arena *arena, Error *err) {
    Bytes bytes = is_rank0() && *text ? literal(*text) : (Bytes){0};
    if (!share_bytes(&bytes, arena, err)) return false;
    *text = bytes.data;
    return true;
}

bool share_strings(Strings *list, Arena *arena, Error *err) {
    Strings copy = {0};
    int64_t count = list->count;
    if (!ranks_broadcast(&count, sizeof count, 0, err)) return false;
    for (int64_t i = 0; i < count; i++) {
        const char *text = is_rank0() ? list->items[i] : NULL;
        if (!share_text(&text, arena, err) ||
            (!is_rank0() && !strings_add(&copy, text, arena, err)))
            return false;
    }
    if (!is_rank0()) *list = copy;
    return true;
}
