/* Which chat template a command uses, and which one a run saves with its model. */
#include "train/load/load.h"

#include <time.h>

enum { MAX_TEMPLATE_FILE = 16 << 20, SECONDS_IN_A_DAY = 24 * 60 * 60 };

const ChatTemplate *open_chat_template(const ModelMetadata *meta, Arena *arena, Error *err) {
    return check_reads_text(meta, "a chat", err)
               ? chat_template_open(&meta->tokenizer, meta->end_tokens[0], meta->chat_date, arena,
                                    err)
               : NULL;
}

static bool use_file(ModelMetadata *meta, const char *path, Arena *arena, Error *err) {
    Bytes source;
    if (!path_exists(path))
        return fail(err, "--chat-template %s is not a file; give auto, none, or a file of Jinja",
                    path);
    if (!file_read(&source, path, MAX_TEMPLATE_FILE, arena, err)) return false;
    source = without_mark(source);
    if (source.size == 0 || !is_utf8(source))
        return fail(err, "--chat-template %s is empty or not UTF-8; give a file of Jinja", path);
    return (check_reads_text(meta, "a chat", err) &&
            tokenizer_set_chat_template(&meta->tokenizer, source, arena, err) &&
            open_chat_template(meta, arena, err)) ||
           fail(err, "--chat-template %s: %s", path, err->message);
}

bool settle_chat_template(ModelMetadata *meta, const Config *config, Arena *arena, Error *err) {
    const char *choice = config->chat_template;
    bool is_none = text_is(choice, "none");
    if (!is_none && !text_is(choice, "auto") && !use_file(meta, choice, arena, err)) return false;
    meta->chat_date = 0;
    Error later; /* a command that needs the tokenizer will report it */
    if (!tokenizer_load(&meta->tokenizer, &later)) return true;
    /* A run keeps the model's own template until its data turns out to use Alpaca's. */
    if (is_none && !config->command->starts_run)
        return chat_template_install(&meta->tokenizer, TEMPLATE_ALPACA, meta->end_tokens[0], arena,
                                     err);
    /* Midnight, so that the token cache lasts the day. transformers writes the local date. */
    time_t now = time(NULL);
    struct tm local;
    if (chat_template_uses_date(&meta->tokenizer) && localtime_r(&now, &local))
        meta->chat_date = (now + local.tm_gmtoff) / SECONDS_IN_A_DAY * SECONDS_IN_A_DAY;
    return true;
}

bool chat_rules_for(TextRules *rules, const Config *config, int64_t date, Arena *arena,
                    Error *err) {
    TemplateKind kind = text_is(config->chat_template, "none")
                            ? TEMPLATE_ALPACA
                            : chat_template_kind(rules->tokenizer);
    rules->records.template = kind;
    /* A template that nibble cannot run matters only if a record turns out to be a chat. */
    Error *later = &rules->no_chat;
    if (kind != TEMPLATE_ALPACA &&
        !(rules->chat = chat_template_open(rules->tokenizer, rules->end_token, date, arena, later)))
        error_set(later, later->kind, "%s; give another --chat-template", later->message);
    if (kind == TEMPLATE_OWN) return true;

    Tokenizer *copy = arena_array(arena, 1, sizeof *copy, err);
    if (!copy) return false;
    *copy = *rules->tokenizer;
    if (!chat_template_install(copy, TEMPLATE_ALPACA, rules->end_token, arena, err) ||
        !(rules->alpaca = chat_template_open(copy, rules->end_token, date, arena, err)))
        return false;
    if (kind == TEMPLATE_ALPACA) rules->chat = rules->alpaca;
    return true;
}

bool adopt_chat_template(bool *must_reopen, ModelMetadata *meta, const Dataset *data,
                         const Dataset *validation, const Config *config, Arena *arena,
                         Error *err) {
    const RecordCounts *a = &data->corpus.records, *b = &validation->corpus.records;
    bool has_chats = a->chats + b->chats > 0, has_alpaca = a->alpaca + b->alpaca > 0;
    *must_reopen = false;
    if ((!has_chats && !has_alpaca) || config_has_first_data_rules(config)) return true;
    bool is_none = text_is(config->chat_template, "none");
    if (is_none || chat_template_kind(&meta->tokenizer) == TEMPLATE_PLAIN) {
        TemplateKind kind = has_chats && !is_none ? TEMPLATE_PLAIN : TEMPLATE_ALPACA;
        if (!chat_template_install(&meta->tokenizer, kind, meta->end_tokens[0], arena, err))
            return false;
        *must_reopen = kind == TEMPLATE_PLAIN && has_alpaca;
        if (kind == TEMPLATE_PLAIN)
            notice("template   the model has none, so %s a plain one",
                   has_alpaca ? "chats and instructions alike get" : "chats get");
    }
    const ChatTemplate *template = open_chat_template(meta, arena, err);
    if (template) metadata_add_end_token(meta, template->end_of_turn);
    return template != NULL;
}

void warn_of_left_out_text(const RecordCounts *records) {
    if (records->shortened > 0)
        notice("warning: some text is missing or left out in %s of the records, first at %s; "
               "`nibble inspect "
               "--show` shows what is trained",
               show_count(records->shortened).text, records->first_shortened);
}
