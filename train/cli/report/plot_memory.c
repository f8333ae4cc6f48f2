/* Memory by category: a stacked bar for each kind of memory (device, pinned, host) of each arm. */
#include "train/cli/report/plots.h"

enum { ROW_HEIGHT = 24, BAR_HEIGHT = 16 };

/* Seeds do not change memory, so any run that has started represents its arm. */
static const RunRecord *started_run(const Arm *arm) {
    int64_t i = 0;
    while (i + 1 < arm->count && arm->runs[i]->starts == 0) i++;
    return arm->runs[i];
}

static int64_t total_in(const RunRecord *run, Place place) {
    int64_t total = 0;
    for (Use use = 0; use < USE_COUNT; use++) total = size_add(total, run->bytes[place][use]);
    return total;
}

static void draw_bar(Chart *c, const RunRecord *run, Place place, double unit, double y) {
    double sum = 0, left = c->panel.left;
    for (Use use = 0; use < USE_COUNT; use++) {
        if (run->bytes[place][use] == 0) continue;
        sum += (double)run->bytes[place][use] / unit;
        double right = chart_place(c, sum, 0).x;
        if (!c->stands_alone)
            fprintf(c->out, "<g><title>%s: %s</title>", USE_NAMES[use],
                    show_bytes(run->bytes[place][use]).text);
        path_begin(c, "block", use);
        path_box(c, (Box){left, y - BAR_HEIGHT / 2.0, fmax(right - 1, left + 0.5),
                          y + BAR_HEIGHT / 2.0});
        path_end(c);
        if (!c->stands_alone) fputs("</g>", c->out);
        left = right;
    }
    char text[64];
    snprintf(text, sizeof text, "%s %s", show_bytes(total_in(run, place)).text,
             place == PLACE_DEVICE ? "" : PLACE_NAMES[place]);
    chart_text(c, (Point){left + 6, y}, ANCHOR_START, text);
}

void draw_memory(Chart *c, const Study *study) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double largest = 0, widest = 0, rows = 0;
    for (const Arm *arm = study->arms; arm < study->arms + study->arm_count; arm++)
        for (Place place = 0; place < PLACE_COUNT; place++) {
            double total = (double)total_in(started_run(arm), place);
            largest = fmax(largest, total), rows += total > 0;
            widest = fmax(widest, label_of(arm->label).width);
        }
    if (rows == 0) return;
    int power = (int)(log2(largest) / 10);
    double unit = pow(1024, power), indent = fmax(widest - 44, 0);
    /* The longest bar leaves space for its total. */
    double width = CHART_WIDTH - 100 - indent, longest = largest / unit * width / (width - 110);
    for (Use use = 0; use < USE_COUNT; use++) chart_key(c, KEY_BLOCK, use, USE_NAMES[use]);
    chart_panel(c, &(Panel){"Memory of one rank", units[power], axis_linear(0, longest, 0),
                            (Axis){0, 1}, rows * ROW_HEIGHT + 8, indent});
    double y = c->panel.top + 4 + ROW_HEIGHT / 2.0;
    for (const Arm *arm = study->arms; arm < study->arms + study->arm_count; arm++)
        for (Place place = 0; place < PLACE_COUNT; place++) {
            if (total_in(started_run(arm), place) == 0) continue;
            chart_text(c, (Point){c->panel.left - 6, y}, ANCHOR_END, arm->label);
            draw_bar(c, started_run(arm), place, unit, y);
            y += ROW_HEIGHT;
        }
}
