/* Cuts the source into tokens, and drops the white space that Jinja drops. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "data/jinja/syntax.h"

typedef struct {
    Jinja *j;
    char *start, *at, *end; /* the source, which ends in a NUL */
    Buffer tokens;
} Lexer;

static void advance(Lexer *l, const char *to) {
    for (; l->at < to; l->at++) l->j->line += *l->at == '\n';
}

static Bytes rest(const Lexer *l) {
    return (Bytes){l->at, l->end - l->at};
}

static void emit(Lexer *l, LexemeKind kind, Value value, const char *end) {
    Lexeme token = {kind, l->j->line, value};
    buffer_add(l->j, &l->tokens, (Bytes){(char *)&token, sizeof token});
    advance(l, end);
}

static void emit_bytes(Lexer *l, LexemeKind kind, int64_t size) {
    emit(l, kind, string_value((Bytes){l->at, size}), l->at + size);
}

static void skip_space(Lexer *l) {
    advance(l, jinja_strip(l->j, rest(l), NULL, STRIP_LEFT).data);
}

/* One of Python's escapes. `at` follows the backslash, and the result follows the escape. */
static char *lex_escape(Jinja *j, Buffer *text, char *at) {
    static const char LETTERS[] = "\\'\"abfnrtv", MEANINGS[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = *at ? strchr(LETTERS, *at) : NULL;
    int digits = *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0;
    int64_t point = 0;
    if (*at == 'N' || (*at & 0x80)) jinja_refuse(j, "a backslash before N or beyond ASCII");
    if (*at == '\n') return at + 1;
    if (letter) {
        point = (uint8_t)MEANINGS[letter - LETTERS], at++;
    } else if (digits) {
        for (at++; digits--; at++) {
            if (!isxdigit((uint8_t)*at)) jinja_raise(j, "an escape has too few digits");
            point = 16 * point + (*at <= '9' ? *at - '0' : (*at | 0x20) - 'a' + 10);
        }
    } else {
        for (; digits < 3 && *at >= '0' && *at <= '7'; digits++) point = 8 * point + (*at++ - '0');
        if (!digits) point = '\\'; /* an unknown escape stays as it is */
    }
    if (point > 0x10ffff || !utf8proc_codepoint_valid((int32_t)point))
        jinja_refuse(j, "escapes that are not characters");
    buffer_add_character(j, text, (int32_t)point);
    return at;
}

static void lex_string(Lexer *l) {
    Buffer text = {0};
    char *at = l->at + 1;
    while (*at != *l->at) {
        if (at == l->end) jinja_raise(l->j, "a string is not closed");
        if (*at == '\\')
            at = lex_escape(l->j, &text, at + 1);
        else
            buffer_add(l->j, &text, (Bytes){at++, 1});
    }
    emit(l, T_CONSTANT, buffer_value(V_STRING, text), at + 1);
}

static void lex_number(Lexer *l) {
    char *end;
    errno = 0;
    Value number = int_value(strtoll(l->at, &end, 10));
    bool is_real = (*end == '.' && isdigit((uint8_t)end[1])) || *end == 'e' || *end == 'E';
    if (is_real && l->at[-1] != '.') { /* a.0.1 has two indices */
        errno = 0;
        number = (Value){V_FLOAT, .real = strtod(l->at, &end)};
    }
    bool padded = number.kind == V_INT && *l->at == '0' && number.integer != 0;
    if (errno || padded || isalpha((uint8_t)*end) || *end == '_')
        jinja_refuse(l->j, "the number that starts '%.*s'", (int)(end + 1 - l->at), l->at);
    emit(l, T_CONSTANT, number, end);
}

/* After a tag, "-" drops all white space, and trim_blocks one line break unless there is a "+". */
static void after_tag(Lexer *l, char sign, bool is_block) {
    if (sign == '-')
        skip_space(l);
    else if (sign != '+' && is_block && *l->at == '\n')
        advance(l, l->at + 1);
}

static void lex_tag(Lexer *l, bool is_block) {
    skip_space(l);
    if (is_block && starts_with(l->at, "raw")) jinja_refuse(l->j, "the tag 'raw'");
    for (int64_t brackets = 0;;) {
        skip_space(l);
        char c = *l->at;
        bool sign = c == '-' || (c == '+' && is_block);
        if (l->at == l->end) jinja_raise(l->j, "a tag is not closed");
        if (brackets == 0 && starts_with(l->at + sign, is_block ? "%}" : "}}")) {
            l->at += sign;
            emit_bytes(l, T_SYMBOL, 2);
            after_tag(l, c, is_block);
            return;
        }
        if (isdigit((uint8_t)c)) {
            lex_number(l);
        } else if (c == '"' || c == '\'') {
            lex_string(l);
        } else if (isalpha((uint8_t)c) || c == '_') {
            int64_t size = 1;
            while (isalnum((uint8_t)l->at[size]) || l->at[size] == '_') size++;
            emit_bytes(l, T_NAME, size);
        } else if (c & 0x80) {
            jinja_refuse(l->j, "names beyond ASCII");
        } else {
            brackets += (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
            emit_bytes(l, T_SYMBOL, is_among((Bytes){l->at, 2}, "// ** == != <= >=") ? 2 : 1);
        }
    }
}

/* Before a tag, "-" drops all white space, and lstrip_blocks a block's indentation. */
static Bytes text_before(Lexer *l, const char *tag) {
    Bytes text = {l->at, tag - l->at};
    if (tag == l->end) return text;
    if (tag[2] == '-') return jinja_strip(l->j, text, NULL, STRIP_RIGHT);
    if (tag[2] == '+' || tag[1] == '{') return text;
    int64_t line = text.size;
    while (line > 0 && text.data[line - 1] != '\n') line--;
    bool starts_line = line > 0 || l->at == l->start || l->at[-1] == '\n';
    bool blank = jinja_strip(l->j, slice(text, line, text.size), NULL, STRIP_LEFT).size == 0;
    return starts_line && blank ? slice(text, 0, line) : text;
}

const Lexeme *jinja_lex(Jinja *j, Bytes source) {
    /* Every line break becomes \n, and one at the very end is dropped. */
    char *copy = jinja_allocate(j, source.size + 1), *end = copy;
    for (int64_t i = 0; i < source.size; i++)
        if (source.data[i] == '\r')
            *end++ = '\n';
        else if (source.data[i] != '\n' || i == 0 || source.data[i - 1] != '\r')
            *end++ = source.data[i];
    if (end > copy && end[-1] == '\n') *--end = 0;

    Lexer l = {j, copy, copy, end};
    while (l.at < end) {
        char *tag = l.at;
        while (tag < end && !(*tag == '{' && (tag[1] == '{' || tag[1] == '%' || tag[1] == '#')))
            tag++;
        Bytes text = text_before(&l, tag);
        if (text.size) emit_bytes(&l, T_TEXT, text.size);
        advance(&l, tag);
        if (tag == end) break;
        if (tag[1] != '#') emit_bytes(&l, T_SYMBOL, 2);
        l.at = tag + 2 + (tag[2] == '-' || tag[2] == '+');
        if (tag[1] != '#') {
            lex_tag(&l, tag[1] == '%');
            continue;
        }
        char *close = l.at;
        while (close < end && !(close[0] == '#' && close[1] == '}')) close++;
        if (close == end) jinja_raise(j, "a comment is not closed");
        const char *sign = close > l.at ? close - 1 : close;
        advance(&l, close + 2);
        after_tag(&l, *sign, true);
    }
    emit(&l, T_END, string_value(literal("the end")), end);
    return (const Lexeme *)l.tokens.data;
}
