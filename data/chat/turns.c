/* A template marks no turns, so each is found by rendering the chat twice more:
 *
 *     prompt   the messages before it, with the generation prompt
 *     so_far   the messages up to and including it
 *
 * Usually prompt begins so_far, and so_far begins the whole text. But a template may rewrite
 * earlier turns, as Qwen3's drops their reasoning. The turn is then scored as the whole text has
 * it. */
#include "data/chat/turns.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "data/bpe/containers.h"

/* The messages times the bytes of the text, which bounds the work of all those renderings. */
enum { MAX_MESSAGES = 2048, MAX_WORK = 1 << 30 };

/* A thread holds many samples at once, so a stranger's template may add only so much to each. */
enum { MAX_GROWTH = 16, MAX_ADDED_BYTES = 1 << 16 };

#define ONE_TURN_REMEDY                                                                            \
    "give each answer its own record, with lists of messages as `prompt` and `completion`, or "    \
    "give another --chat-template"

typedef struct {
    int64_t start, end; /* in bytes */
} Turn;

typedef struct {
    const Chat *chat;
    const ChatTemplate *template;
    Encoder *encoder;
    Bytes text, end_of_turn;
} Scoring;

/* The offset just past the first `word` that starts at or after `from`, or -1. */
static int64_t find_end(Bytes text, int64_t from, Bytes word) {
    if (from < 0 || word.size == 0) return -1;
    const char *found =
        memmem(text.data + from, (size_t)(text.size - from), word.data, (size_t)word.size);
    return found ? found - text.data + word.size : -1;
}

static Bytes trimmed(Bytes text) {
    while (text.size > 0 && isspace((uint8_t)text.data[0])) text = slice(text, 1, text.size);
    while (text.size > 0 && isspace((uint8_t)text.data[text.size - 1])) text.size--;
    return text;
}

/* Where `prompt` ends in `text`, or -1. If the text before that has been rewritten, and the
 * prompt's last special token is its k-th of that kind, then the text's k-th marks the place. */
static bool find_prompt_end(int64_t *end, const Scoring *s, Bytes prompt, Bytes text, Error *err) {
    *end = prompt.size;
    if (begins_with(text, prompt)) return true;
    const Tokenizer *tokenizer = s->template->tokenizer;
    TokenIds t;
    if (!encode(&t, s->encoder, prompt, 0, err)) return false;
    while (t.count > 0 && !tokenizer_is_special(tokenizer, t.ids[t.count - 1])) t.count--;
    Bytes mark = t.count ? tokenizer_decode(tokenizer, t.ids[t.count - 1], false) : s->end_of_turn;
    int64_t in_prompt = 0, in_text = 0;
    for (int64_t next; (next = find_end(prompt, in_prompt, mark)) >= 0; in_prompt = next)
        in_text = find_end(text, in_text, mark);
    Bytes tail = slice(prompt, in_prompt, prompt.size);
    bool matches = in_text >= 0 && begins_with(slice(text, in_text, text.size), tail);
    *end = matches ? in_text + tail.size : -1;
    return true;
}

/* `earlier` holds the messages before the turn, and gets the turn's own. */
static bool find_turn(Turn *turn, const Scoring *s, json_t *earlier, Arena *arena, Error *err) {
    const Chat *chat = s->chat;
    size_t at = json_array_size(earlier);
    Bytes prompt = {0}, so_far = s->text;
    if ((at > 0 && !chat_render(&prompt, s->template, earlier, chat->tools, true, arena, err)) ||
        !json_built(json_array_append(earlier, json_array_get(chat->messages, at)), err) ||
        (at + 1 < json_array_size(chat->messages) &&
         !chat_render(&so_far, s->template, earlier, chat->tools, false, arena, err)))
        return false;
    /* Templates cannot render no messages, so an opening turn is found by its header. */
    if (at == 0) prompt = slice(so_far, 0, find_end(so_far, 0, s->template->generation_prompt));

    Turn own = {-1, -1}; /* in so_far */
    int64_t ends = 0;    /* over one if the message spells the token itself */
    if (prompt.size >= 0 && !find_prompt_end(&own.start, s, prompt, so_far, err)) return false;
    if (own.start < 0)
        return fail(err, "the chat template does not write it after its generation prompt, which "
                         "may expect reasoning; add that, or give another --chat-template");
    for (int64_t end = own.start; (end = find_end(so_far, end, s->end_of_turn)) >= 0; ends++)
        own.end = end;
    if (ends == 0)
        return fail(err, "the chat template ends it with no special token, so the model could not "
                         "learn to stop; give a --chat-template that writes eos_token after it");
    *turn = own;
    if (begins_with(so_far, prompt) && begins_with(s->text, slice(so_far, 0, own.end))) return true;

    /* What is found in the whole text must be this turn, with at most its beginning dropped. */
    if (!find_prompt_end(&turn->start, s, prompt, s->text, err)) return false;
    turn->end = find_end(s->text, turn->start, s->end_of_turn);
    if (ends == 1 && turn->end >= 0) {
        Bytes kept = trimmed(slice(s->text, turn->start, turn->end));
        Bytes whole = trimmed(slice(so_far, own.start, own.end));
        if (kept.size <= whole.size &&
            same_bytes(kept, slice(whole, whole.size - kept.size, whole.size)))
            return true;
    }
    return fail(err, "the chat template rewrites it once the chat goes on; " ONE_TURN_REMEDY);
}

/* A message keeps its weight only if that is 0 (messages.c). */
static bool is_scored(const Chat *chat, int64_t i) {
    const json_t *message = json_array_get(chat->messages, (size_t)i);
    return i >= chat->first_scored && message_has_role(message, "assistant") &&
           !json_object_get(message, "weight");
}

static bool find_turns(Turn *turns, int64_t *count, const Scoring *s, Arena *arena, Error *err) {
    json_t *earlier = json_in_arena(json_array(), arena, err);
    bool ok = earlier != NULL;
    for (size_t i = 0; ok && i < json_array_size(s->chat->messages); i++) {
        if (!is_scored(s->chat, (int64_t)i)) {
            ok = json_built(json_array_append(earlier, json_array_get(s->chat->messages, i)), err);
            continue;
        }
        Arena scratch = {0};
        Turn *turn = &turns[(*count)++];
        ok = find_turn(turn, s, earlier, &scratch, err) &&
             (turn == turns || turn[-1].end <= turn->start ||
              fail(err, "the chat template joins it to the turn before; " ONE_TURN_REMEDY));
        arena_free(&scratch);
        if (!ok) return fail(err, "message %zu cannot be scored: %s", i + 1, err->message);
    }
    return ok;
}

static bool decode(Vector *text, const Tokenizer *tokenizer, TokenIds t, Error *err) {
    text->size = 0;
    bool ok = vector_reserve(text, 1, err);
    for (int64_t i = 0; ok && i < t.count; i++)
        ok = vector_add_text(text, tokenizer_decode(tokenizer, t.ids[i], false), err);
    return ok;
}

/* Moves an offset in the text to the same place in the decoded tokens. The two differ where a
 * tokenizer normalises characters, adds a space, or lets a special token swallow one. */
static bool to_decoded(int64_t *offset, const Scoring *s, Bytes decoded, Error *err) {
    TokenIds t;
    Vector start = {0};
    bool ok = encode(&t, s->encoder, slice(s->text, 0, *offset), 0, err) &&
              decode(&start, s->template->tokenizer, t, err);
    int64_t most = size_min(start.size, decoded.size);
    for (*offset = 0; *offset < most && ((char *)start.data)[*offset] == decoded.data[*offset];)
        ++*offset;
    free(start.data);
    return ok;
}

static bool mark_tokens(ChatSample *sample, const Scoring *s, Turn *turns, int64_t count,
                        Error *err) {
    const Tokenizer *tokenizer = s->template->tokenizer;
    Vector decoded = {0};
    bool ok = decode(&decoded, tokenizer, (TokenIds){sample->ids, sample->count}, err);
    bool is_moved = ok && !same_bytes(vector_text(&decoded), s->text);
    int64_t i = 0, end = 0; /* the next token, and the end of the one before it */
    for (Turn *turn = turns; ok && turn < turns + count; turn++) {
        ok = !is_moved || (to_decoded(&turn->start, s, vector_text(&decoded), err) &&
                           to_decoded(&turn->end, s, vector_text(&decoded), err));
        for (; ok && i < sample->count && end < turn->end; i++) {
            end += tokenizer_decode(tokenizer, sample->ids[i], false).size;
            sample->scored[i] = end > turn->start;
        }
        if (ok && (i == 0 || sample->ids[i - 1] != s->template->end_of_turn))
            ok = fail(err, "the tokenizer does not read the end of a turn as one token; name an "
                           "added token as eos_token in tokenizer_config.json");
    }
    free(decoded.data);
    return ok;
}

/* Whether the text has all of `words` in order, but for the characters that a template may escape,
 * trim or split at. */
static bool text_has(Bytes text, Bytes words) {
    int64_t at = 0;
    for (int64_t start = 0, end = 0; at >= 0 && start < words.size; start = ++end) {
        while (end < words.size && !is_control_code(words.data[end]) &&
               !strchr("\"'\\<>&", words.data[end]))
            end++;
        Bytes piece = trimmed(slice(words, start, end));
        if (piece.size > 0) at = find_end(text, at, piece);
    }
    return at >= 0;
}

/* A template that fails without them has evidently read them. */
static bool changes_nothing(const Scoring *s, const json_t *messages, const json_t *tools) {
    Arena scratch = {0};
    Bytes text;
    Error ignored;
    bool is_same = chat_render(&text, s->template, messages, tools, false, &scratch, &ignored) &&
                   same_bytes(text, s->text);
    arena_free(&scratch);
    return is_same;
}

/* A turn that has lost its tool call would teach an empty answer, so that is refused. Other text
 * may be dropped by design, as earlier reasoning is, and earns a warning. */
static bool find_left_out(const char **left_out, const Scoring *s, Arena *arena, Error *err) {
    static const char *const TEXTS[] = {"content", "reasoning_content", "reasoning", "thinking"};
    const Chat *chat = s->chat;
    json_t *without_calls = NULL;
    for (size_t i = 0; i < json_array_size(chat->messages); i++) {
        const json_t *message = json_array_get(chat->messages, i);
        for (int64_t k = 0; !*left_out && k < COUNT(TEXTS); k++)
            if (!text_has(s->text, json_get_bytes(message, TEXTS[k])) &&
                !(*left_out = arena_format(arena, err,
                                           "the chat template omits text from `%s` of message %zu",
                                           TEXTS[k], i + 1)))
                return false;
        if (!json_object_get(message, "tool_calls")) continue;
        if (!without_calls &&
            !(without_calls = json_in_arena(json_deep_copy(chat->messages), arena, err)))
            return false;
        json_object_del(json_array_get(without_calls, i), "tool_calls");
    }
    const char *ignored = chat->tools && changes_nothing(s, chat->messages, NULL) ? "tools"
                          : without_calls && changes_nothing(s, without_calls, chat->tools)
                              ? "tool_calls"
                              : NULL;
    return !ignored || fail(err,
                            "the chat template has no place for `%s`; give a --chat-template that "
                            "has, or remove such chats",
                            ignored);
}

bool chat_encode(ChatSample *sample, const Chat *chat, const ChatTemplate *template,
                 Encoder *encoder, Arena *arena, Error *err) {
    Scoring s = {chat, template, encoder,
                 .end_of_turn =
                     tokenizer_decode(template->tokenizer, template->end_of_turn, false)};
    int64_t messages = (int64_t)json_array_size(chat->messages), count = 0;
    if (messages > MAX_MESSAGES)
        return fail(err, "the chat has over %s messages; split it", show_count(MAX_MESSAGES).text);
    if (!chat_render(&s.text, template, chat->messages, chat->tools, false, arena, err))
        return false;
    int64_t most = MAX_GROWTH * chat->record_bytes + MAX_ADDED_BYTES;
    if (s.text.size > most)
        return fail(
            err,
            "the chat template makes over %s of so short a record; give another --chat-template",
            show_bytes(most).text);
    if (size_mul(messages, s.text.size) > MAX_WORK)
        return fail(err, "the chat has %" PRId64 " messages, and so may have up to %s; split it",
                    messages, show_bytes(MAX_WORK / messages).text);

    *sample = (ChatSample){0};
    Turn *turns = arena_array(arena, messages, sizeof *turns, err);
    TokenIds t;
    if (!turns || !find_left_out(&sample->left_out, &s, arena, err) ||
        !find_turns(turns, &count, &s, arena, err) || !encode(&t, encoder, s.text, 0, err) ||
        !(sample->ids = arena_array(arena, t.count, sizeof *sample->ids, err)) ||
        !(sample->scored = arena_array(arena, t.count, sizeof *sample->scored, err)))
        return false;
    for (; sample->count < t.count; sample->count++)
        sample->ids[sample->count] = t.ids[sample->count];
    return mark_tokens(sample, &s, turns, count, err);
}
