#include "train/metrics.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/machine.h"
#include "data/own_files.h"
#include "kernels/comm/ranks.h"

static bool map_metrics(Bytes *text, Path *path, const char *run, Arena *arena, Error *err) {
    *text = (Bytes){0};
    return path_join(path, run, METRICS_FILE, err) && check_stays_in(run, path->text, err) &&
           (!path_exists(path->text) || file_map(text, path->text, arena, err));
}

bool metrics_finished_at(int64_t *step, const char *run, Arena *arena, Error *err) {
    Bytes text;
    Path path;
    *step = 0;
    if (!map_metrics(&text, &path, run, arena, err)) return false;
    if (text.size == 0) return true;
    int64_t start = text.size - 1;
    while (start > 0 && text.data[start - 1] != '\n') start--;
    json_t *line = json_loadb(text.data + start, (size_t)(text.size - start), 0, NULL);
    if (text_is(json_get_text(line, "reason", ""), REASON_FINISHED))
        *step = json_get_integer(line, "step", 0);
    json_decref(line);
    return true;
}

/* The length of the whole lines up to `step`. The last step's validation follows its checkpoint,
 * so a resume repeats it. A line that a crash has garbled says nothing about where to cut. */
static int64_t bytes_to_keep(Bytes text, int64_t step, int64_t steps) {
    int64_t kept = 0;
    for (const char *end; kept < text.size; kept = end + 1 - text.data) {
        end = memchr(text.data + kept, '\n', (size_t)(text.size - kept));
        if (!end) break;
        json_t *line = json_loadb(text.data + kept, (size_t)(end - text.data - kept), 0, NULL);
        int64_t its_step = json_get_integer(line, "step", 0);
        bool is_eval = text_is(json_get_text(line, "event", ""), "eval");
        json_decref(line);
        if (its_step > step || (its_step == steps && is_eval)) break;
    }
    return kept;
}

Writer *metrics_open(const char *run, int64_t step, int64_t steps, Arena *arena, Error *err) {
    Arena scratch = {0};
    Bytes text;
    Path path;
    bool mapped = map_metrics(&text, &path, run, &scratch, err);
    int64_t kept = mapped && step > 0 ? bytes_to_keep(text, step, steps) : 0;
    arena_free(&scratch);
    Writer *file = mapped ? writer_open(path.text, true, arena, err) : NULL;
    if (!file || ftruncate(file->descriptor, kept) == 0) return file;
    error_set(err, ERROR_SYSTEM, "cannot write %s", path.text);
    return NULL;
}

bool metrics_validations(Validations *v, const char *run, Error *err) {
    static const char START[] = "{\"event\": \"eval\"";
    *v = (Validations){-1, -1, .lowest_loss = INFINITY, .kept_step = -1};
    Arena arena = {0};
    Bytes text;
    Path path;
    bool mapped = map_metrics(&text, &path, run, &arena, err);
    for (const char *at; mapped && text.size > 0 &&
                         (at = memmem(text.data, (size_t)text.size, START, strlen(START)));) {
        text = slice(text, at - text.data, text.size);
        json_t *line = json_loadb(text.data, (size_t)text.size, JSON_DISABLE_EOF_CHECK, NULL);
        const json_t *loss = json_get(line, "loss");
        if (line)
            validations_add(v, json_get_integer(line, "step", 0),
                            loss ? json_number_value(loss) : NAN);
        json_decref(line);
        text = slice(text, 1, text.size);
    }
    arena_free(&arena);
    return mapped;
}

/* Takes over `event`. Each line is one write, so that a reader never sees half of one. */
static bool write_line(Writer *file, json_t *event, Error *err) {
    char line[2048];
    size_t length = event ? json_dumpb(event, line, sizeof line - 1, JSON_SHORT_FLOATS) : 0;
    json_decref(event);
    if (!file) return true;
    if (length == 0 || length >= sizeof line)
        return fail(err, "cannot make a line of %s", file->path);
    line[length] = '\n';
    return writer_write(file, line, (int64_t)length + 1, err);
}

static json_t *with_plan(json_t *object, const Trainer *t) {
    json_t *places = json_object();
    for (Place place = 0; place < PLACE_COUNT; place++) {
        json_t *uses = json_object();
        for (Use use = 0; use < USE_COUNT; use++)
            json_set_or_drop(&uses, USE_NAMES[use], json_integer(t->memory.bytes[place][use]));
        json_set_or_drop(&places, PLACE_NAMES[place], uses);
    }
    json_set_or_drop(&object, "params", json_integer(params_elements(&t->params)));
    json_set_or_drop(&object, "device", json_string(t->device->name));
    json_set_or_drop(&object, "ranks", json_integer(t->params.mesh.all.size));
    json_set_or_drop(&object, "bytes", places);
    return object;
}

json_t *metrics_plan(const Trainer *t) {
    return with_plan(json_object(), t);
}

bool metrics_start(Writer *file, const Trainer *t, Error *err) {
    return write_line(file, with_plan(json_pack("{s:s}", "event", "start"), t), err);
}

bool metrics_step(Writer *file, const Trainer *t, int64_t step, const StepResult *result,
                  Error *err) {
    json_t *event = json_pack("{s:s, s:I, s:o, s:o, s:f, s:f, s:I}", "event", "step", "step",
                              (json_int_t)step, "loss", json_float(result->loss), "grad_norm",
                              json_float(result->grad_norm), "lr", result->lr, "seconds",
                              result->seconds, t->task->unit, (json_int_t)result->scored);
    const Float8Tally *tally = t->model.float8.host_tally;
    if (tally && result->scored > 0) {
        double all = (double)tally->values;
        json_set_or_drop(&event, "float8_underflow", json_float((double)tally->underflowed / all));
        json_set_or_drop(&event, "float8_saturation", json_float((double)tally->saturated / all));
    }
    if (ranks()->count > 1) {
        json_set_or_drop(&event, "bytes_sent", json_integer(result->bytes_sent));
        json_set_or_drop(&event, "seconds_waited", json_float(result->seconds_waited));
    }
    if (result->skipped) json_set_or_drop(&event, "skipped", json_true());
    if (result->skipped_units)
        json_set_or_drop(&event, "skipped_units", json_integer(result->skipped_units));
    return write_line(file, event, err);
}

bool metrics_eval(Writer *file, int64_t step, const Score *score, const Task *task, Error *err) {
    json_t *event = json_pack("{s:s, s:I}", "event", "eval", "step", (json_int_t)step);
    score_add_to_json(&event, score, task);
    return write_line(file, event, err);
}

/* A GPU's memory is all allocated at the start, so its peak is its plan. The peaks are those of
 * the rank that had the highest. */
bool metrics_end(Writer *file, const Trainer *t, int64_t step, const char *reason, Error *err) {
    double peak = (double)machine_peak_memory();
    if (!ranks_max(&peak, 1, err)) return false;
    json_int_t host = (json_int_t)peak;
    json_int_t device = t->device->is_host ? host : memory_total(&t->memory, PLACE_DEVICE);
    return write_line(file,
                      json_pack("{s:s, s:I, s:s, s:I, s:I}", "event", "end", "step",
                                (json_int_t)step, "reason", reason, "peak_bytes", device,
                                "peak_host_bytes", host),
                      err) &&
           (!file || writer_finish(file, err));
}
