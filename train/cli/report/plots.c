#include "train/cli/report/plots.h"

static const char *const TITLES[PLOT_COUNT] = {
    [PLOT_LOSS] = "Loss",
    [PLOT_GRAD_NORM] = "Gradient norm",
    [PLOT_LR] = "Learning rate",
    [PLOT_SPEED] = "Speed",
    [PLOT_MEMORY] = "Memory by category",
    [PLOT_BYTES] = "Final loss against bytes a parameter",
    [PLOT_DIVISOR] = "Histogram of the inverse of Adam's divisor",
};

void note_comparison(Chart *c, const Comparisons *all, int64_t which) {
    const Comparison *own = &all->items[which];
    if (own->metric == METRIC_BITS_PER_BYTE)
        chart_note(c, "The tokenizers differ, so losses per token cannot be compared.", NULL);
    if (all->count == 1) return;
    chart_note(c, "Cannot be compared with the other panels. Scored on:", own->data);
    if (own->tokenizer) chart_note(c, "Tokenizer:", own->tokenizer);
}

static bool draw(Chart *c, Plot plot, const Study *s, Arena *arena, Error *err) {
    switch (plot) {
    case PLOT_LOSS: return draw_curves(c, s, METRIC_LOSS, METRIC_ACCURACY, arena, err);
    case PLOT_GRAD_NORM: return draw_curves(c, s, METRIC_GRAD_NORM, METRIC_GRAD_NORM, arena, err);
    case PLOT_LR: return draw_curves(c, s, METRIC_LR, METRIC_LR, arena, err);
    case PLOT_SPEED: return draw_curves(c, s, METRIC_TOKEN_RATE, METRIC_IMAGE_RATE, arena, err);
    case PLOT_MEMORY: return draw_memory(c, s), true;
    case PLOT_BYTES: return draw_loss_against_bytes(c, s, arena, err);
    default: return draw_divisors(c, s, arena, err);
    }
}

/* The body comes first, since the element starts with its height. */
bool plot_write(FILE *out, Plot plot, bool stands_alone, const Study *study, Arena *arena,
                Error *err) {
    Draft *draft = draft_open(arena, err);
    if (!draft) return false;
    Chart chart = {draft->out, stands_alone};
    Bytes body;
    if (!draw(&chart, plot, study, arena, err)) return false;
    if (chart.panel.right == 0) chart_note(&chart, "Nothing to plot yet:", TITLES[plot]);
    if (!draft_finish(&body, draft, err)) return false;
    chart_finish(out, &chart, TITLES[plot], body);
    return true;
}
