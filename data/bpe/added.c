#include "data/bpe/added.h"

#include "data/bpe/unicode.h"

/* Links are 1 + an index into the nodes, or 0. */
typedef struct {
    char byte;
    bool is_token;
    int32_t child, sibling;
    AddedToken token;
} Node;

static Node *node_at(const AddedTokens *set, int32_t link) {
    return (Node *)set->nodes.data + link - 1;
}

/* The link to follow for this byte from a node, or from the root (0). The link is 0 if there is
 * no such branch. */
static int32_t *branch(const AddedTokens *set, int32_t from, char byte) {
    if (from == 0) return (int32_t *)&set->roots[(uint8_t)byte];
    int32_t *link = &node_at(set, from)->child;
    while (*link && node_at(set, *link)->byte != byte) link = &node_at(set, *link)->sibling;
    return link;
}

bool added_insert(AddedTokens *set, Bytes text, AddedToken token, Arena *arena, Error *err) {
    if (!set->nodes.data && !vector_in_arena(&set->nodes, arena, err)) return false;
    int32_t at = 0;
    for (int64_t i = 0; i < text.size; i++) {
        if (!*branch(set, at, text.data[i])) {
            if (!vector_add(&set->nodes, &(Node){text.data[i]}, sizeof(Node), err)) return false;
            *branch(set, at, text.data[i]) = (int32_t)(set->nodes.size / (int64_t)sizeof(Node));
        }
        at = *branch(set, at, text.data[i]);
        if (i > 0) set->adjacent[(uint8_t)text.data[i - 1]][(uint8_t)text.data[i]] = true;
    }
    node_at(set, at)->is_token = true;
    node_at(set, at)->token = token;
    set->ends[(uint8_t)text.data[text.size - 1]] = true;
    set->any_single_word |= token.single_word;
    return true;
}

static const AddedToken *longest_at(int64_t *end, const AddedTokens *set, Bytes text,
                                    int64_t start) {
    const AddedToken *longest = NULL;
    int32_t at = 0;
    for (int64_t i = start; i < text.size && (at = *branch(set, at, text.data[i])); i++)
        if (node_at(set, at)->is_token) {
            longest = &node_at(set, at)->token;
            *end = i + 1;
        }
    return longest;
}

const AddedToken *added_lookup(const AddedTokens *set, Bytes text) {
    int64_t end = 0;
    const AddedToken *token = longest_at(&end, set, text, 0);
    return end == text.size ? token : NULL;
}

static bool precedes(bool (*is_kind)(int32_t), Bytes text, int64_t at) {
    return at > 0 && is_kind(code_point(text.data + character_before(text, at)));
}

static bool follows(bool (*is_kind)(int32_t), Bytes text, int64_t at) {
    return at < text.size && is_kind(code_point(text.data + at));
}

const AddedToken *added_next(AddedSearch *search, const AddedTokens *set, Bytes text) {
    int64_t taken = search->span.end;
    for (int64_t start = search->resume, end = 0; set->nodes.size && start < text.size; start++) {
        const AddedToken *token = longest_at(&end, set, text, start);
        if (!token) continue;
        if (token->is_split || (token->single_word && (precedes(is_word_character, text, start) ||
                                                       follows(is_word_character, text, end)))) {
            start = end - 1;
            continue;
        }
        search->resume = end;
        if (token->rstrip) end = size_max(end, taken); /* up to there, all is white space */
        while (token->lstrip && start > taken && precedes(is_white_space, text, start))
            start = character_before(text, start);
        while (token->rstrip && follows(is_white_space, text, end))
            end += character_size(text.data[end]);
        search->span = (Span){start, end};
        return token;
    }
    search->span = (Span){text.size, text.size};
    return NULL;
}

bool added_allow_cut(const AddedTokens *set, char before, char after) {
    uint8_t a = (uint8_t)before, b = (uint8_t)after;
    return !set->ends[a] && !set->adjacent[a][b] && !(set->any_single_word && set->roots[b]);
}
