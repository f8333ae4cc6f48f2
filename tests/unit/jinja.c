/* The interpreter for chat templates: each construct, each refusal and each limit.
 * tests/oracle/test_jinja.py compares real templates with jinja2. */
#include "tests/support/check.h"

#include "base/threads.h"
#include "data/jinja/jinja.h"

static const char VARIABLES[] =
    "{\"chat\": [{\"role\": \"user\", \"content\": \" Hi \"}, {\"role\": \"assistant\", "
    "\"content\": \"é🙂\", \"n\": 2}], \"given\": \"G\", \"__now\": 1709622489}";

typedef struct {
    const char *source, *expected;
} Case;

static bool render(Bytes *text, const char *source, const json_t *variables, Arena *arena) {
    if (!variables) variables = json_parse_object(literal(VARIABLES), "test", arena, &test_error);
    const Template *template = jinja_parse(literal(source), arena, &test_error);
    return template && jinja_render(text, template, variables, arena, &test_error);
}

static void expect_texts(const Case *cases, int64_t count) {
    for (const Case *c = cases; c < cases + count; c++) {
        Arena arena = {0};
        Bytes text;
        expect(render(&text, c->source, NULL, &arena), "%s: %s", c->source, test_error.message);
        expect(text_is(text.data, c->expected), "%s gives %s", c->source, text.data);
        arena_free(&arena);
    }
}

static void expect_errors(const Case *cases, int64_t count, ErrorKind kind) {
    for (const Case *c = cases; c < cases + count; c++) {
        Arena arena = {0};
        Bytes text;
        expect(!render(&text, c->source, NULL, &arena), "%.200s is rendered", c->source);
        expect(test_error.kind == kind && strstr(test_error.message, c->expected), "%.200s: %s",
               c->source, test_error.message);
        arena_free(&arena);
    }
}

static void white_space_is_controlled(void **state) {
    static const Case CASES[] = {
        {"", ""},
        {"a\r\nb\rc\n\n", "a\nb\nc\n"},
        {"  {% if 1 %}\n  a\n\t{% endif %}\nb", "  a\nb"},
        {"a {% if 1 %} b{% endif %}", "a  b"},
        {"  {{ 1 }}\nb", "  1\nb"},
        {"a \n{{- 1 -}}\n b {%- if 1 -%} \n c{% endif %}", "a1bc"},
        {"  {%+ if 1 +%}\na{% endif %}", "  \na"},
        {" {# {{ #}\na {#- x -#} b", "ab"},
    };
    expect_texts(CASES, COUNT(CASES));
}

static void expressions_are_pythons(void **state) {
    static const Case CASES[] = {
        {"{{ 1 + 2 * 3, -7 // 2, -7 % 2, 1 / 4, true + 1, 'a' ~ 1 ~ x }}",
         "(7, -4, 1, 0.25, 2, 'a1')"},
        {"{{ [1.0, 1e16, 1e15, 0.0001, 1e-5, 0.1 + 0.2, none] }}",
         "[1.0, 1e+16, 1000000000000000.0, 0.0001, 1e-05, 0.30000000000000004, None]"},
        {"{{ {'a': (1,), 1: \"'\", true: '\\u00a0é\\n\\q'} }}", "{'a': (1,), 1: '\\xa0é\\n\\\\q'}"},
        {"{{ 1 < 2 < 2, 1 == 1.0, [1, 2] < [1, 3], 'b' in 'abc', 1 not in x }}",
         "(False, True, True, True, True)"},
        {"{{ 0 or 'a' }}{{ '' and 1 }}{{ not x }}{{ 1 if x }}{{ 1 if x else 2 }}", "aTrue2"},
        {"{{ chat[-1].content[1] }}{{ chat.0['role'][1:-1] }}{{ 'aé🙂'[::-1] }}{{ chat[2] }}",
         "🙂se🙂éa"},
        {"{{ range(9, 0, -4) | list + [0] * 2 }}{{ [1, 2, 3][-9:9:2] }}", "[9, 5, 1, 0, 0][1, 3]"},
        {"{% set a = [1] + [2] %}{{ a + [3], a + [4], a }}", "([1, 2, 3], [1, 2, 4], [1, 2])"},
        {"{{ {'items': 1}.items is callable, {'items': 1}['items'], {'pop': 1}.pop }}",
         "(True, 1, Undefined)"},
        {"{{ '<' + '<' | safe }} {{ '<' ~ '<' | safe }} {{ '\"' | e }}", "&lt;< << &#34;"},
        {"{{ dict({'a': 1}, b=2, **{'a': 3}) }}", "{'a': 3, 'b': 2}"},
        {"{{ strftime_now('%d %b %Y, %-H:%M') }}", "05 Mar 2024, 7:08"},
    };
    expect_texts(CASES, COUNT(CASES));
}

static void statements_have_jinjas_scopes(void **state) {
    static const Case CASES[] = {
        {"{% if 0 %}a{% elif 1 %}b{% else %}c{% endif %}", "b"},
        {"{% set a, b = 1, 2 %}{% set c | upper %}x{{ b }}{% endset %}{{ c }}{{ a }}", "X21"},
        {"{% set a = 0 %}{% for i in 1, 2 %}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}", "120"},
        {"{% set n = namespace(a=0) %}{% for i in range(9) if n.a < 2 %}{% set n.a = n.a + 1 %}"
         "{{ i }}{% endfor %}",
         "01"},
        {"{% for c in 'abc' if c != 'c' %}{{ loop.index, loop.revindex, loop.last }}"
         "{{ loop.previtem }}{{ loop.nextitem }}{% endfor %}",
         "(1, 2, False)b(2, 1, True)a"},
        {"{% for k, v in chat[0].items() %}{{ k }}{{ v }}{% endfor %}", "roleusercontent Hi "},
        {"{% for i in x %}a{% else %}b{% endfor %}", "b"},
        {"{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 4 %}{% break %}"
         "{% endif %}{{ i }}{% endfor %}",
         "024"},
        {"{% macro f(n, m=n + 1) %}{{ f(n - 1, m=0) if n }}{{ n }}{{ m }}{% endmacro %}{{ f(2) }}",
         "001023"},
        {"{% macro f() %}{{ i }}{{ a }}{% endmacro %}{% set a = 1 %}{% for i in [5] %}{{ f() }}"
         "{% endfor %}",
         "1"},
        {"{% for i in [1] %}{{ given }}{% endfor %}{% set given = 1 %}", ""},
        {"{% for i in [1] %}{{ given }}{% endfor %}{% if 1 %}{% set given = 1 %}{% endif %}", "G"},
        {"{% generation %}{% set a = 1 %}{{ a }}{% endgeneration %}{{ a }}", "1"},
        {"{% filter trim %} a {% endfilter %}", "a"},
    };
    expect_texts(CASES, COUNT(CASES));
}

static void filters_tests_and_methods_work(void **state) {
    static const Case CASES[] = {
        {"{{ chat[1] | tojson }}", "{\"role\": \"assistant\", \"content\": \"é🙂\", \"n\": 2}"},
        {"{{ {'b': [], 'a': [none]} | tojson(indent=1, sort_keys=true) }}",
         "{\n \"a\": [\n  null\n ],\n \"b\": []\n}"},
        {"{{ {1: '🙂\"'} | tojson(true, separators=(',', ':')) }}",
         "{\"1\":\"\\ud83d\\ude42\\\"\"}"},
        {"{{ chat | selectattr('role', 'eq', 'user') | map(attribute='content') | join }}", " Hi "},
        {"{{ ['b', 'A', 'a'] | sort, ['b', 'A', 'a'] | unique | list, [0, 2] | select | list }}",
         "(['A', 'a', 'b'], ['b', 'A'], [2])"},
        {"{{ {'b': 1, 'a': 2} | dictsort | first, [1, 3] | max, [1, 3] | sum, 'é' | length }}",
         "(('a', 2), 3, 4, 1)"},
        {"{{ x | default(1), '' | d(2, true), ' 2.5' | int, 'a' | int, '1' | float, -1 | abs }}",
         "(1, 2, 2, 0, 1.0, 1)"},
        {"{{ 'é b-c' | title }}{{ 'a\n\nb' | indent(1) }}{{ '\\u3000x' | trim | upper }}",
         "É B-Ca\n\n bX"},
        {"{{ x is iterable, {} is sequence, true is number, true is integer, 0 is false }}",
         "(True, True, True, False, False)"},
        {"{{ ' a  b '.split(), 'a,b,c'.rsplit(',', 1), 'a\\r\\nb'.splitlines() }}",
         "(['a', 'b'], ['a,b', 'c'], ['a', 'b'])"},
        {"{{ 'éèé'.strip('é'), 'éa'.find('a'), 'ab'.endswith(('x', 'b')), 'ab'.replace('', '-') }}",
         "('è', 1, True, '-a-b-')"},
        {"{{ '{}{{'.format(1), '-'.join(chat[0].keys()), chat[0].get('n'), {}.get(1, 2) }}",
         "('1{', 'role-content', None, 2)"},
    };
    expect_texts(CASES, COUNT(CASES));
}

static void what_is_lacking_is_refused_by_name(void **state) {
    static const Case CASES[] = {
        {"\n\n{% include 'a' %}",
         "line 3 of the chat template: nibble's Jinja lacks the tag 'include'"},
        {"{% raw %}{{ ' {% endraw %}", "the tag 'raw'"},
        {"{% if 0 %}{{ 1 | wordwrap }}{% endif %}", "the filter 'wordwrap'"},
        {"{{ 1 is escaped }}", "the test 'escaped'"},
        {"{{ [1] | map('round') | list }}", "the filter 'round'"},
        {"{{ 'a'.zfill(3) }}", "the method 'zfill'"},
        {"{{ ''.__class__ }}", "the attribute '__class__'"},
        {"{{ lipsum() }}", "the function 'lipsum'"},
        {"{{ 2 ** 3 }}", "'**'"},
        {"{{ '%s' % 1 }}", "formatting with %"},
        {"{{ 9223372036854775807 + 1 }}", "beyond 64 bits"},
        {"{{ 'ß' | upper }}", "U+00DF"},
        {"{{ strftime_now('%c') }}", "'%c'"},
        {"{{ chat | select }}", "printing a generator"},
        {"{% set g = chat | select %}{{ g | list }}{{ g | list }}", "a generator twice"},
        {"{% for i in x recursive %}{% endfor %}", "'recursive'"},
    };
    expect_errors(CASES, COUNT(CASES), ERROR_REFUSED);
}

static void errors_give_their_line_and_cause(void **state) {
    static const Case CASES[] = {
        {"\n{{ raise_exception('No ' ~ given) }}",
         "line 2 of the chat template: the template says \"No G\""},
        {"{{ x.y }}", "'x' is undefined"},
        {"{{ 'a' + 1 }}", "expected a string, but got an integer"},
        {"{{ chat.append(1) }}", "'append' is undefined"},
        {"{% set chat.a = 1 %}", "expected a namespace"},
        {"{% set a, b = [1] %}", "to unpack"},
        {"{{ 1 // 0 }}", "division by zero"},
        {"{{ dict(a=1, **{'a': 2}) }}", "keyword"},
        {"{% macro f() %}{% endmacro %}{{ f(1) }}", "the macro 'f'"},
        {"{% if 1 %}", "endif"},
        {"{{ 'a }}", "not closed"},
        {"\xff", "not UTF-8"},
    };
    expect_errors(CASES, COUNT(CASES), ERROR_FAILURE);
}

static char *repeated(const char *start, const char *part, int times, const char *end,
                      Arena *arena) {
    char *text = arena_array(
        arena, (int64_t)(strlen(start) + times * strlen(part) + strlen(end) + 1), 1, &test_error);
    expect_ok(text);
    char *at = stpcpy(text, start);
    while (times--) at = stpcpy(at, part);
    stpcpy(at, end);
    return text;
}

#define GROWING(first, next, times)                                                                \
    "{% set n = namespace(a=" first ") %}{% for i in range(" times ") %}{% set n.a = " next        \
    " %}{% endfor %}"

static void a_template_cannot_run_away(void **state) {
    Arena arena = {0};
    const Case cases[] = {
        {repeated("", "a", (256 << 10) + 1, "", &arena), "longer than 256"},
        {repeated(repeated("{{ ", "(", 9999, "1", &arena), ")", 9999, " }}", &arena), "too deeply"},
        {repeated("{{ ", "not ", 9999, "1 }}", &arena), "too deeply"},
        {repeated("{{ 1", "+1", 9999, " }}", &arena), "too deeply"},
        {repeated("", "{% if 1 %}", 9999, "", &arena), "too deeply"},
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deeply"},
        {GROWING("0", "[n.a]", "9999") "{{ n.a }}", "too deeply"},
        {GROWING("0", "[n.a]", "9999") "{{ n.a | tojson }}", "too deeply"},
        {GROWING("0", "[n.a, n.a]", "99") "{{ n.a == n.a }}", "too many steps"},
        {GROWING("'a'", "n.a ~ n.a", "99"), "too much memory"},
        {"{% for i in range(99999) %}{% for k in range(99999) %}{% endfor %}{% endfor %}",
         "too many steps"},
        {"{{ 'ab' * 9223372036854775807 }}", "too much memory"},
        {"{% set a = 'a' * 9999 %}{% for i in range(9999) %}{{ a }}{% endfor %}",
         "too much memory"},
        {"{{ range(100001) }}", "at most 100000"},
    };
    expect_errors(cases, COUNT(cases), ERROR_FAILURE);
    arena_free(&arena);
}

/* The template gathers its text piece by piece, and looks back over the chat at each message. */
static void a_long_chat_is_within_the_limits(void **state) {
    enum { MESSAGES = 2000, LENGTH = 2000 };
    Arena arena = {0};
    const char *content = repeated("", "a", LENGTH, "", &arena);
    json_t *chat = json_array();
    for (int i = 0; i < MESSAGES; i++)
        json_array_append_new(chat, json_pack("{ssss}", "role", "user", "content", content));
    Bytes text;
    expect_ok(render(&text,
                     "{% set n = namespace(text='') %}{% for m in chat %}"
                     "{% for earlier in chat[:loop.index0] %}{% endfor %}"
                     "{% set n.text = n.text + m.content + '\n' %}{% endfor %}{{ n.text }}",
                     json_in_arena(json_pack("{so}", "chat", chat), &arena, &test_error), &arena));
    assert_int_equal(text.size, MESSAGES * (LENGTH + 1));
    arena_free(&arena);
}

static _Atomic int right_renderings;

static void render_numbers(Worker *w, const void *template) {
    EACH_TASK(i, w) {
        Arena own = {0};
        Error err;
        Bytes text;
        const json_t *variables = json_in_arena(json_pack("{si}", "i", (int)i), &own, &err);
        right_renderings += jinja_render(&text, template, variables, &own, &err) &&
                            text_is(text.data, arena_format(&own, &err, "ab%d", (int)i));
        arena_free(&own);
    }
}

static void threads_share_a_template(void **state) {
    Arena arena = {0};
    const Template *template = jinja_parse(literal("{{ 'a' 'b' ~ i }}"), &arena, &test_error);
    expect_ok(template);
    parallel_for(4, 4000, render_numbers, template);
    assert_int_equal(right_renderings, 4000);
    arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(white_space_is_controlled),
        cmocka_unit_test(expressions_are_pythons),
        cmocka_unit_test(statements_have_jinjas_scopes),
        cmocka_unit_test(filters_tests_and_methods_work),
        cmocka_unit_test(what_is_lacking_is_refused_by_name),
        cmocka_unit_test(errors_give_their_line_and_cause),
        cmocka_unit_test(a_template_cannot_run_away),
        cmocka_unit_test(a_long_chat_is_within_the_limits),
        cmocka_unit_test(threads_share_a_template),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
