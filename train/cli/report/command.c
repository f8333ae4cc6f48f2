/* `nibble report`: study.c reads the runs, and page.c or plots.c shows them. */
#include "train/cli/commands.h"
#include "train/cli/report/page.h"

/* The name's ending chooses the form, and keeps a slip from replacing a run's own files. */
static bool check_options(const Config *config, bool is_svg, Error *err) {
    if (config->runs.count == 0)
        return fail_usage(err,
                          "name the folders of the runs: nibble report DIR... --out FILE.html");
    if (!config->out || !(is_svg || ends_with(config->out, ".html")))
        return fail_usage(err,
                          "--out must name a FILE.html for a page, or a FILE.svg for one plot");
    if (is_svg && config->plot == PLOT_ALL)
        return fail_usage(err, "an SVG file holds one plot; choose it, as in --plot loss");
    return true;
}

bool command_report(Invocation *call, Error *err) {
    const Config *config = &call->config;
    bool is_svg = config->out && ends_with(config->out, ".svg");
    Plot plot = (Plot)config->plot;
    Study study;
    Draft *draft;
    Bytes text;
    return check_options(config, is_svg, err) &&
           study_read(&study, &config->runs, call->arena, err) &&
           (draft = draft_open(call->arena, err)) &&
           (is_svg ? plot_write(draft->out, plot, true, &study, call->arena, err)
                   : page_write(draft->out, plot, &study, call->arena, err)) &&
           draft_finish(&text, draft, err) && file_write(config->out, text.data, text.size, err);
}
