/* `nibble report`: reads the runs (study.c), and writes an HTML page of tables and plots, or one
 * plot as an SVG file. */
#include "train/cli/report/page.h"

#include "train/cli/commands.h"

static const char *const TITLES[PLOT_COUNT] = {
    [PLOT_LOSS] = "Loss",
    [PLOT_GRAD_NORM] = "Gradient norm",
    [PLOT_LR] = "Learning rate",
    [PLOT_SPEED] = "Speed",
    [PLOT_MEMORY] = "Memory by category",
    [PLOT_BYTES] = "Final loss against bytes per parameter",
    [PLOT_DIVISOR] = "Histogram of the inverse of Adam's divisor",
};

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

/* Writes one <svg> element. Its body is drawn first, because the opening tag holds the height. */
static bool plot_write(FILE *out, Plot plot, bool stands_alone, const Study *study, Arena *arena,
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

enum { MOST_ITEMS_SHOWN = 20 }; /* of a setting that is a list */

/* The security policy backs up put_escaped: injected markup could run nothing and fetch nothing. */
static const char HEAD[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
    "'unsafe-inline'\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<title>nibble report</title>\n<style>\n"
    ":root{color-scheme:light dark}"
    "body{font:14px system-ui,sans-serif;color:#1f2328;background:#fff;max-width:1560px;"
    "margin:auto;padding:16px}"
    "@media(prefers-color-scheme:dark){body{color:#e6edf3;background:#0d1117}}"
    "h2{margin-top:28px}summary{margin:16px 0;cursor:pointer}"
    ".plots{columns:680px}.plots>svg{display:block;max-width:100%;height:auto;margin-bottom:12px}"
    ".table{overflow-x:auto}table{border-collapse:collapse;font-variant-numeric:tabular-nums}"
    "td,th{padding:4px 10px;border-bottom:1px solid #8885;text-align:left;vertical-align:top}"
    "td div{width:max-content;max-width:36em;max-height:12em;overflow:auto;"
    "overflow-wrap:anywhere;white-space:pre-wrap}"
    ".figures :is(td,th):nth-child(n+3){text-align:right}.figures td{white-space:nowrap}\n";

static void text_cell(FILE *out, const char *text) {
    fputs("<td><div>", out), put_escaped(out, text), fputs("</div></td>", out);
}

/* NaN gives an empty cell. */
static void number_cell(FILE *out, double x, int decimals, const char *unit) {
    if (isfinite(x))
        fprintf(out, fabs(x) < 1e6 ? "<td>%.*f%s</td>" : "<td>%.*e%s</td>", decimals, x, unit);
    else
        fputs(isnan(x) ? "<td></td>" : "<td>not finite</td>", out);
}

static void amount_cell(FILE *out, bool is_known, Shown amount, const char *unit) {
    fprintf(out, "<td>%s%s</td>", is_known ? amount.text : "", is_known ? unit : "");
}

static void state_cell(FILE *out, const RunRecord *run) {
    fputs("<td>", out);
    put_escaped(out, *run->reason.text ? run->reason.text
                     : run->starts     ? "running or killed"
                                       : "not started");
    if (run->starts > 1) fprintf(out, ", %s starts", show_count(run->starts).text);
    if (run->ranks > 1) fprintf(out, ", %s ranks", show_count(run->ranks).text);
    if (run->skipped) fprintf(out, ", %s skipped", show_count(run->skipped).text);
    if (run->partly_skipped)
        fprintf(out, ", %s partly skipped", show_count(run->partly_skipped).text);
    if (run->garbled_lines) fprintf(out, ", %s garbled", show_count(run->garbled_lines).text);
    fputs("</td>", out);
}

static void summary_row(FILE *out, const RunRecord *run, bool with_bits, bool with_accuracy) {
    const Curve *accuracy = &run->curves[METRIC_ACCURACY];
    double speed = run->seconds > 0 ? fmin(run->items / run->seconds, 1e18) : 0;
    fputs("<tr>", out);
    text_cell(out, run->name);
    state_cell(out, run);
    amount_cell(out, true, show_count(run->curves[METRIC_LR].last_step), "");
    number_cell(out, record_final_loss(run, METRIC_LOSS), 4, "");
    number_cell(out, record_final_loss(run, METRIC_VALIDATION), 4, "");
    if (with_bits) number_cell(out, record_final_loss(run, METRIC_BITS_PER_BYTE), 4, "");
    if (with_accuracy) number_cell(out, accuracy->last_step ? accuracy->last : NAN, 2, "%");
    amount_cell(out, run->params > 0, show_count(run->params), "");
    number_cell(out, record_bytes_per_param(run), 2, "");
    amount_cell(out, run->peak_bytes > 0, show_bytes(run->peak_bytes), "");
    amount_cell(out, speed > 0, show_count(llround(speed)),
                run->curves[METRIC_IMAGE_RATE].count ? " images/s" : " tokens/s");
    amount_cell(out, run->seconds > 0, show_duration(run->seconds), "");
    fputs("</tr>\n", out);
}

static void write_summary(FILE *out, const Study *study) {
    bool with_bits = study_has(study, METRIC_BITS_PER_BYTE);
    bool with_accuracy = study_has(study, METRIC_ACCURACY);
    fprintf(out,
            "<div class=\"table\"><table class=\"figures\">\n<tr><th>Run</th><th>State</th>"
            "<th>Steps</th><th>Training loss</th><th>Validation loss</th>%s%s<th>Parameters</th>"
            "<th>Bytes per parameter</th><th>Peak memory</th><th>Speed</th><th>Time in "
            "steps</th></tr>\n",
            with_bits ? "<th>Bits per byte</th>" : "", with_accuracy ? "<th>Accuracy</th>" : "");
    for (int64_t i = 0; i < study->run_count; i++)
        summary_row(out, study->runs[i], with_bits, with_accuracy);
    fputs("</table></div>\n", out);
}

/* Warns if the table's losses cannot be compared, since a reader would take them for a ranking. */
static bool write_caution(FILE *out, const Study *study, Arena *arena, Error *err) {
    Metric metric = study_has(study, METRIC_VALIDATION) ? METRIC_VALIDATION : METRIC_LOSS;
    Comparisons all;
    if (!comparisons_find(&all, study, metric, arena, err)) return false;
    if (all.count > 1)
        fputs("<div>These runs differ in their data or tokenizers, so not all of their losses can "
              "be compared. Those that can be share a panel below.</div>\n",
              out);
    else if (all.count == 1 && all.items[0].metric == METRIC_BITS_PER_BYTE)
        fputs("<div>The tokenizers differ, so compare these runs by bits per byte alone.</div>\n",
              out);
    return true;
}

static void setting_cell(FILE *out, const RunRecord *run, const Option *option) {
    Strings values = run->settings[option - OPTIONS];
    fputs("<td><div>", out);
    for (int64_t i = 0; i < values.count && i < MOST_ITEMS_SHOWN; i++)
        fputs(i > 0 ? "<br>" : "", out), put_escaped(out, values.items[i]);
    if (values.count > MOST_ITEMS_SHOWN)
        fprintf(out, "<br><i>and %s more</i>", show_count(values.count - MOST_ITEMS_SHOWN).text);
    fputs("</div></td>", out);
}

static void write_differences(FILE *out, const Study *study) {
    const Option *columns[MAX_OPTIONS];
    int count = 0;
    for (const Option *o = OPTIONS; o->name; o++)
        if (!text_is(o->name, "out") && study_varies(study, o)) columns[count++] = o;
    if (count == 0) return;
    fputs("<h2>Settings that differ</h2>\n<div class=\"table\"><table>\n<tr><th>Run</th>", out);
    for (int j = 0; j < count; j++) fprintf(out, "<th>%s</th>", columns[j]->name);
    fputs("</tr>\n", out);
    for (int64_t i = 0; i < study->run_count; i++) {
        fputs("<tr>", out), text_cell(out, study->runs[i]->name);
        for (int j = 0; j < count; j++) setting_cell(out, study->runs[i], columns[j]);
        fputs("</tr>\n", out);
    }
    fputs("</table></div>\n", out);
}

static void write_common_settings(FILE *out, const Study *study) {
    fputs("<details><summary>Settings in common</summary><div class=\"table\"><table>\n", out);
    for (const Option *o = OPTIONS; o->name; o++) {
        if (study_varies(study, o) || study->runs[0]->settings[o - OPTIONS].count == 0) continue;
        fprintf(out, "<tr><td>%s</td>", o->name);
        setting_cell(out, study->runs[0], o);
        fputs("</tr>\n", out);
    }
    fputs("</table></div></details>\n", out);
}

bool page_write(FILE *out, Plot plot, const Study *study, Arena *arena, Error *err) {
    fprintf(out, "%s%s\n</style>\n</head>\n<body>\n<h1>nibble report</h1>\n", HEAD, CHART_STYLE);
    write_summary(out, study);
    if (!write_caution(out, study, arena, err)) return false;
    write_differences(out, study);
    write_common_settings(out, study);
    fputs("<div class=\"plots\">\n", out);
    for (Plot each = PLOT_LOSS; each < PLOT_COUNT; each++) {
        bool is_wanted = plot == PLOT_ALL ? each != PLOT_DIVISOR : each == plot;
        if (is_wanted && !plot_write(out, each, false, study, arena, err)) return false;
    }
    fputs("</div>\n</body>\n</html>\n", out);
    return true;
}

bool command_report(Invocation *call, Error *err) {
    const Config *config = &call->config;
    Plot plot = (Plot)config->plot;
    bool is_svg = config->out && ends_with(config->out, ".svg");
    if (config->operands.count == 0)
        return fail_usage(err,
                          "name the folders of the runs: nibble report DIR... --out FILE.html");
    /* The extension selects the format, and keeps a typo from overwriting a run's own files. */
    if (!config->out || !(is_svg || ends_with(config->out, ".html")))
        return fail_usage(err,
                          "--out must name a FILE.html for a page, or a FILE.svg for one plot");
    if (is_svg && plot == PLOT_ALL)
        return fail_usage(err, "an SVG file holds one plot; choose it, as in --plot loss");
    Study study;
    Draft *draft;
    Bytes text;
    return study_read(&study, &config->operands, call->arena, err) &&
           (draft = draft_open(call->arena, err)) &&
           (is_svg ? plot_write(draft->out, plot, true, &study, call->arena, err)
                   : page_write(draft->out, plot, &study, call->arena, err)) &&
           draft_finish(&text, draft, err) && file_write(config->out, text.data, text.size, err);
}
