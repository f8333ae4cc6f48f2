#include "data/shards.h"

#include "data/own_files.h"

#define INDEX_FILE WEIGHTS_FILE ".index.json"

enum { MAX_SHARDS = 1000 }; /* each stays open, and a process may have only 1,024 files */

/* Lists the files that the index names, each once. Their own headers say which tensors they
 * hold. */
static bool list_shards(Strings *names, const char *path, Arena *arena, Error *err) {
    json_t *index = json_read_object(path, arena, err), *value;
    json_t *seen = index ? json_in_arena(json_object(), arena, err) : NULL;
    const char *key;
    if (!seen) return false;
    json_object_foreach(json_object_get(index, "weight_map"), key, value) {
        const char *name = json_string_value(value);
        if (!name || strchr(name, '/') || !ends_with(name, ".safetensors"))
            return fail(err, "%s does not put %s in a safetensors file beside it; restore it", path,
                        key);
        if (json_object_get(seen, name)) continue;
        if (names->count == MAX_SHARDS)
            return fail(err, "%s names over %s files; save the weights in larger shards", path,
                        show_count(MAX_SHARDS).text);
        if (json_object_set(seen, name, value) != 0) return fail(err, "out of memory in %s", path);
        if (!strings_add(names, name, arena, err)) return false;
    }
    return names->count > 0 || fail(err, "%s has no weight_map; restore it", path);
}

bool shards_open(Shards *shards, const char *folder, Arena *arena, Error *err) {
    bool is_whole = folder_names(folder, WEIGHTS_FILE);
    if (!is_whole && !folder_names(folder, INDEX_FILE)) {
        if (folder_has(folder, "pytorch_model.bin") ||
            folder_has(folder, "pytorch_model.bin.index.json"))
            return fail(err,
                        "%s holds pickled weights, which cannot be read; save them as " WEIGHTS_FILE
                        " with transformers' save_pretrained",
                        folder);
        return fail(err,
                    "%s has no " WEIGHTS_FILE
                    "; to train its shape from random weights, add --from-scratch",
                    folder);
    }
    Strings names = {0};
    Path path;
    *shards = (Shards){0};
    if (!path_join(&path, folder, is_whole ? WEIGHTS_FILE : INDEX_FILE, err) ||
        !(shards->path = arena_format(arena, err, "%s", path.text)) ||
        !(is_whole ? strings_add(&names, WEIGHTS_FILE, arena, err)
                   : list_shards(&names, path.text, arena, err)) ||
        !(shards->files = arena_array(arena, names.count, sizeof(Safetensors), err)))
        return false;
    for (int64_t tensors = 0, header_bytes = 0; shards->count < names.count; shards->count++) {
        Safetensors *file = &shards->files[shards->count];
        if (!path_join(&path, folder, names.items[shards->count], err) ||
            !safetensors_open(file, path.text, arena, err))
            return false;
        tensors += file->count, header_bytes += file->data_start;
        if (!is_whole && (tensors > MAX_STORED_TENSORS || header_bytes > MAX_SAFETENSORS_HEADER))
            return fail(err, "the files of %s have over %s tensors, or %s of headers; restore them",
                        shards->path, show_count(MAX_STORED_TENSORS).text,
                        show_bytes(MAX_SAFETENSORS_HEADER).text);
        for (const StoredTensor *t = file->tensors; t < file->tensors + file->count; t++) {
            const Safetensors *earlier = shards_find(shards, t->name).file;
            if (earlier)
                return fail(err, "%s is in both %s and %s; restore them", t->name,
                            earlier->reader->path, path.text);
        }
    }
    return true;
}

Source shards_find(const Shards *shards, const char *name) {
    for (const Safetensors *file = shards->files; file < shards->files + shards->count; file++) {
        const StoredTensor *found = safetensors_find(file, name);
        if (found) return (Source){file, found};
    }
    return (Source){0};
}
