/* `nibble chat`: a conversation through the model's chat template.
 *
 * Each turn renders and tokenises the whole conversation, as any client of the model would. The KV
 * cache is kept for the tokens that have not changed since the last turn, which is usually all of
 * them, though some templates rewrite earlier turns. */
#include "train/cli/commands.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "data/chat/template.h"
#include "train/generate.h"
#include "train/load/load.h"

enum { LONGEST_MESSAGE = 16 << 20 };

typedef struct {
    Trainer *trainer;
    const ChatTemplate *template;
    Encoder *encoder;
    json_t *messages;
    size_t first_turn; /* 1 after a system message, which is never forgotten */
    Window window;
} Conversation;

static bool add_message(Conversation *c, const char *role, Bytes text, Error *err) {
    if (!is_utf8(text))
        return fail_usage(err, "the %s's message is not valid UTF-8; check its encoding", role);
    json_t *message = json_pack("{s:s, s:s%}", "role", role, "content", text.data ? text.data : "",
                                (size_t)text.size);
    return json_built(json_array_append_new(c->messages, message), err);
}

/* The ids of the conversation so far, with the generation prompt. The oldest turns are forgotten
 * until the reply has --tokens positions to itself, or a quarter of --seq-len if that is less. */
static bool encode_prompt(TokenIds *ids, Conversation *c, Error *err) {
    const Spec *spec = &c->trainer->spec;
    int64_t T = spec->data.seq_len, wanted = size_min(spec->sampling.max_tokens, T / 4);
    for (int64_t forgotten = 0;; forgotten++) {
        Arena arena = {0};
        Bytes text;
        bool ok = chat_render(&text, c->template, c->messages, NULL, true, &arena, err) &&
                  encode(ids, c->encoder, text, 0, err);
        arena_free(&arena);
        if (!ok) return false;
        if (ids->count + wanted <= T || json_array_size(c->messages) == c->first_turn + 1) {
            if (forgotten > 0 && ids->count <= T)
                notice("the oldest %" PRId64 " of the turns no longer fit --seq-len %" PRId64
                       ", and are forgotten",
                       forgotten, T);
            break;
        }
        json_array_remove(c->messages, c->first_turn); /* a user's message, */
        json_array_remove(c->messages, c->first_turn); /* and its reply */
    }
    return ids->count <= T ||
           fail(err,
                "the message takes %s tokens in the chat template, but --seq-len is %s (the model "
                "has %s positions); shorten the message, or raise --seq-len",
                show_count(ids->count).text, show_count(T).text,
                show_count(spec->meta->shape.max_seq_len).text);
}

/* A message that is refused leaves the conversation as it was. */
static bool ask(TokenIds *prompt, Conversation *c, Bytes message, Error *err) {
    json_t *before = json_copy(c->messages);
    if (!json_built(before ? 0 : -1, err)) return false;
    bool ok = add_message(c, "user", message, err) && encode_prompt(prompt, c, err);
    if (!ok) { /* the array keeps its room, so this cannot fail */
        json_array_clear(c->messages);
        json_array_extend(c->messages, before);
    }
    json_decref(before);
    return ok;
}

static bool answer(Conversation *c, TokenIds prompt, Error *err) {
    Vector reply = {0};
    bool ok = generate_reply(&reply, c->trainer, &c->window, prompt, stdout, err) &&
              add_message(c, "assistant", vector_text(&reply), err);
    free(reply.data);
    return ok;
}

static bool take_turn(Conversation *c, Bytes message, Error *err) {
    TokenIds prompt;
    return ask(&prompt, c, message, err) && answer(c, prompt, err);
}

/* Reads standard input up to the byte `last`, or to its end. Line ends that close the message, and
 * a byte-order mark, are not part of it. */
static bool read_message(Bytes *message, Vector *buffer, int last, Error *err) {
    buffer->size = 0;
    if (!vector_reserve(buffer, 1, err)) return false;
    for (int c; (c = getchar()) != EOF && c != last;) {
        if (buffer->size == LONGEST_MESSAGE)
            return fail(err, "the message is over %s; shorten it",
                        show_bytes(LONGEST_MESSAGE).text);
        if (!vector_add(buffer, &(char){(char)c}, 1, err)) return false;
    }
    *message = without_mark(vector_text(buffer));
    while (message->size > 0 &&
           (message->data[message->size - 1] == '\n' || message->data[message->size - 1] == '\r'))
        message->size--;
    return !ferror(stdin) || fail_system(err, "cannot read standard input");
}

static bool converse(Conversation *c, Vector *buffer, Error *err) {
    notice("Each line is a message. Ctrl-D ends the conversation.");
    for (Bytes line; !feof(stdin);) {
        fputs("\n> ", stderr);
        if (!read_message(&line, buffer, '\n', err)) return false;
        if (line.size == 0) continue;
        TokenIds prompt;
        if (!ask(&prompt, c, line, err))
            notice("%s", err->message);
        else if (!answer(c, prompt, err))
            return false;
        if (fflush(stdout) != 0) return fail_system(err, "cannot write the output");
    }
    fputc('\n', stderr);
    return true;
}

bool command_chat(Invocation *call, Error *err) {
    const Config *config = &call->config;
    Arena *arena = call->arena;
    ModelMetadata meta;
    Device *device;
    Trainer t;
    Conversation c = {&t, .first_turn = config->system != NULL};
    if (!open_model_and_device(&meta, &device, call, err) ||
        !check_reads_text(&meta, "a chat", err) ||
        !(c.template = open_chat_template(&meta, arena, err)) ||
        !(c.encoder = encoder_create(&meta.tokenizer, arena, err)) ||
        !(c.messages = json_in_arena(json_array(), arena, err)) ||
        (config->system && !add_message(&c, "system", literal(config->system), err)) ||
        !plan_trainer(&t, &meta, device, call, err) || !trainer_start(&t, err))
        return false;
    metadata_add_end_token(&meta, c.template->end_of_turn);
    if (chat_template_kind(&meta.tokenizer) == TEMPLATE_PLAIN)
        notice("%s has no chat template, so a plain one is used; --chat-template names another",
               config->model);
    if (config->prompt) return take_turn(&c, literal(config->prompt), err);

    Vector *buffer = arena_array(arena, 1, sizeof *buffer, err);
    if (!buffer || !vector_in_arena(buffer, arena, err)) return false;
    if (isatty(STDIN_FILENO)) return announce_device(config, &t), converse(&c, buffer, err);
    Bytes message;
    if (!read_message(&message, buffer, EOF, err)) return false;
    if (message.size == 0)
        return fail_usage(err, "standard input holds no message; give one there, or as --prompt");
    return take_turn(&c, message, err);
}
