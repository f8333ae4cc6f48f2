#include "train/cli/report/markup.h"

#include <ctype.h>
#include <stdlib.h>

#include "data/bpe/unicode.h"

enum { REPLACEMENT = 0xfffd, CONTROL_PICTURES = 0x2400, LONGEST_LABEL = 40 };

/* Consumes one character, or one byte of invalid UTF-8, and returns what to show for it. XML
 * forbids U+FFFE and U+FFFF, and the bidirectional controls would reorder the text around them. */
static int32_t take_character(const char **text) {
    Bytes bytes = {(char *)*text, (int64_t)strnlen(*text, (size_t)character_size(**text))};
    bool is_valid = is_utf8(bytes);
    int32_t c = is_valid ? code_point(*text) : REPLACEMENT;
    *text += is_valid ? bytes.size : 1;
    bool is_unfit = (c >= 0x7f && c <= 0x9f) || (c >= 0x202a && c <= 0x202e) ||
                    (c >= 0x2066 && c <= 0x2069) || c == 0xfffe || c == 0xffff;
    return is_unfit ? REPLACEMENT : c < ' ' ? CONTROL_PICTURES + c : c;
}

void put_escaped(FILE *out, const char *text) {
    while (*text) {
        int32_t c = take_character(&text);
        if (c < 0x7f && !strchr("<>&\"'", c))
            fputc(c, out);
        else
            fprintf(out, "&#%d;", c);
    }
}

/* At 12 pixels, in DejaVu Sans, which is the widest of the usual fonts. */
static double character_width(int32_t c) {
    if (c > 0x7f) return c < 0x2000 ? 10 : 15;
    if (strchr("mwMW%@#&+<=>^~", c)) return 12;
    if (strchr(" ,./:;-()'fijlrtI", c)) return 5;
    return isupper(c) ? 9.5 : 7.7;
}

Label label_of(const char *text) {
    int64_t length = 0;
    for (const char *at = text; *at; length++) take_character(&at);
    Label label = {""};
    for (int64_t i = 0; *text; i++) {
        const char *from = text;
        double width = character_width(take_character(&text));
        if (i < LONGEST_LABEL / 2 || i >= length - LONGEST_LABEL / 2)
            strncat(label.text, from, (size_t)(text - from)), label.width += width;
        else if (i == LONGEST_LABEL / 2)
            memcpy(strchr(label.text, 0), "…", sizeof "…"), label.width += 12;
    }
    return label;
}

static void release_draft(void *object) {
    Draft *draft = object;
    fclose(draft->out);
    free(draft->data);
}

Draft *draft_open(Arena *arena, Error *err) {
    Draft *draft = arena_array(arena, 1, sizeof *draft, err);
    if (!draft) return NULL;
    draft->out = open_memstream(&draft->data, &draft->size);
    if (!draft->out) error_set(err, ERROR_SYSTEM, "cannot start the report");
    return draft->out && arena_adopt(arena, release_draft, draft, err) ? draft : NULL;
}

bool draft_finish(Bytes *text, Draft *draft, Error *err) {
    if (fflush(draft->out) != 0 || ferror(draft->out))
        return fail(err, "out of memory while writing the report");
    *text = (Bytes){draft->data, (int64_t)draft->size};
    return true;
}
