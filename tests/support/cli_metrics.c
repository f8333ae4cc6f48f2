/* The parts of cli.h that deal in JSON. */
#include "tests/support/cli.h"

#include <stdlib.h>

#include "tests/support/cli_files.h"

json_t *events(const char *run, const char *event) {
    json_t *found = json_in_arena(json_array(), &cli_arena, &test_error);
    const char *path = formatted("%s/metrics.jsonl", run);
    for (char *line = contents(path).data, *end; (end = strchr(line, '\n')); line = end + 1) {
        json_t *value = json_parse_object((Bytes){line, end - line}, path, &cli_arena, &test_error);
        expect_ok(value);
        if (text_is(text_at(value, "event"), event)) json_array_append(found, value);
    }
    return found;
}

json_t *last_event(const char *run, const char *event) {
    const json_t *all = events(run, event);
    expect(json_array_size(all) > 0, "%s has no `%s` line", run, event);
    return json_array_get(all, json_array_size(all) - 1);
}

static const char *shown(const json_t *value) {
    return json_to_text(value, JSON_ENCODE_ANY, &cli_arena, &test_error);
}

json_t *member_at(const json_t *value, const char *path) {
    const char *slash = strchr(path, '/');
    const char *key = slash ? formatted("%.*s", (int)(slash - path), path) : path;
    json_t *member = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                          : json_object_get(value, key);
    expect(member, "`%s` is not in %.500s", key, shown(value));
    return slash ? member_at(member, slash + 1) : member;
}

double number_at(const json_t *value, const char *path) {
    expect(json_is_number(member_at(value, path)), "%s is no number in %.500s", path, shown(value));
    return json_number_value(member_at(value, path));
}

int64_t integer_at(const json_t *value, const char *path) {
    expect(json_is_integer(member_at(value, path)), "%s is no integer in %.500s", path,
           shown(value));
    return json_integer_value(member_at(value, path));
}

const char *text_at(const json_t *value, const char *path) {
    expect(json_is_string(member_at(value, path)), "%s is no text in %.500s", path, shown(value));
    return json_string_value(member_at(value, path));
}

double step_metric(const char *run, int64_t step, const char *field) {
    return number_at(events(run, "step"), formatted("%d/%s", (int)step - 1, field));
}

void expect_steps(const char *run, int64_t last) {
    const json_t *steps = events(run, "step");
    assert_int_equal(json_array_size(steps), last);
    for (int64_t i = 0; i < last; i++)
        assert_int_equal(integer_at(json_array_get(steps, (size_t)i), "step"), i + 1);
}

static void expect_same_events(const char *a, const char *b, const char *event) {
    const json_t *ours = events(a, event), *theirs = events(b, event);
    assert_int_equal(json_array_size(ours), json_array_size(theirs));
    for (size_t i = 0; i < json_array_size(ours); i++) {
        json_t *x = json_array_get(ours, i), *y = json_array_get(theirs, i);
        const char *costs[] = {"seconds", "seconds_waited", "bytes_sent"};
        for (int c = 0; c < COUNT(costs); c++)
            json_object_del(x, costs[c]), json_object_del(y, costs[c]);
        expect(json_equal(x, y), "%s has %s,\nbut %s has %s", a, shown(x), b, shown(y));
    }
}

void expect_same_run(const char *a, const char *b, int64_t step) {
    static const char *const files[] = {"model.safetensors", "optimizer.safetensors"};
    expect_steps(b, step);
    expect_same_events(a, b, "step");
    for (int64_t i = 0; i < COUNT(files); i++)
        expect(same_contents(formatted("%s/checkpoints/step-%d/%s", a, (int)step, files[i]),
                             formatted("%s/checkpoints/step-%d/%s", b, (int)step, files[i])),
               "%s and %s saved different bits in %s", a, b, files[i]);
}

json_t *json_in_file(const char *path) {
    json_t *value = json_read_object(path, &cli_arena, &test_error);
    expect_ok(value);
    return value;
}

int64_t planned_bytes(const json_t *plan, const char *place) {
    const char *use;
    const json_t *bytes;
    int64_t total = 0;
    json_object_foreach(member_at(plan, formatted("bytes/%s", place)), use, bytes)
        total += json_integer_value(bytes);
    return total;
}
