#include "train/cli/report/chart.h"

#include <math.h>

/* ---- Axes */

enum { WANTED_TICKS = 8 };

/* 3e-4, where printf gives 3e-04. */
static Shown show_scientific(double x) {
    int exponent = (int)floor(log10(fabs(x)) + 1e-9);
    Shown shown;
    snprintf(shown.text, sizeof shown.text, "%.5ge%d", x / pow(10, exponent), exponent);
    return shown;
}

/* All ticks of an axis have one format, chosen from the largest value and the spacing. */
static Shown show_tick(double x, double largest, double spacing) {
    Shown shown = {"0"};
    if (x == 0) return shown;
    if (largest >= 1e9 || spacing < 1e-4) return show_scientific(x);
    if (largest >= 1e4)
        snprintf(shown.text, sizeof shown.text, "%g%c", x / (largest >= 1e6 ? 1e6 : 1e3),
                 largest >= 1e6 ? 'M' : 'k');
    else
        snprintf(shown.text, sizeof shown.text, "%.*f", (int)fmax(0, ceil(-log10(spacing) - 1e-9)),
                 x);
    return shown;
}

/* From 0 at the axis' low end to 1 at its high end. Not clamped, but never NaN. */
static double axis_share(const Axis *axis, double value) {
    return axis->is_log ? log(fmax(value, 1e-99) / axis->low) / log(axis->high / axis->low)
                        : (value - axis->low) / (axis->high - axis->low);
}

static void add_tick(Axis *axis, double value, Shown name) {
    double share = axis_share(axis, value);
    if (share < -1e-9 || share > 1 + 1e-9 || axis->count == MOST_TICKS) return;
    axis->ticks[axis->count] = value;
    axis->names[axis->count++] = name;
}

Axis axis_linear(double low, double high, double finest) {
    double largest = fmax(fabs(low), fabs(high)), narrowest = largest > 1e-60 ? largest / 200 : 1;
    if (high - low < narrowest) high += narrowest / 2, low -= low == 0 ? 0 : narrowest / 2;
    double least = fmax((high - low) / WANTED_TICKS, finest), power = pow(10, floor(log10(least)));
    double spacing = power * (least <= power       ? 1
                              : least <= 2 * power ? 2
                              : least <= 5 * power ? 5
                                                   : 10);
    Axis axis = {low, high};
    for (int i = 0; i < MOST_TICKS; i++) {
        double value = (floor(low / spacing) + i) * spacing;
        add_tick(&axis, value, show_tick(value, largest, spacing));
    }
    return axis;
}

/* Ticks at 1, 2 and 5 in each decade; over a wider range, at some powers of ten. */
Axis axis_log(double low, double high) {
    low = fmax(low, 1e-60), high = fmax(high, low);
    double widening = sqrt(fmax(10 * low / high, 1));
    Axis axis = {low / widening, high * widening, .is_log = true};
    double decades = log10(axis.high / axis.low);
    int every = (int)ceil(decades / (WANTED_TICKS + 2));
    bool is_plain = axis.low > 5e-4 && axis.high < 1e4;
    for (int power = (int)floor(log10(axis.low)); power <= log10(axis.high) + 1e-9; power++)
        for (int i = 0; i < (decades < 3 ? 3 : 1) && power % every == 0; i++) {
            double value = (i == 2 ? 5 : i + 1) * pow(10, power);
            add_tick(&axis, value,
                     is_plain ? show_tick(value, value, value) : show_scientific(value));
        }
    return axis;
}

/* ---- Figures */

enum { COLOURS = 7, DASHES = 4, TICK_WIDTH = 52, KEY_WIDTH = 36, OVERSHOOT = 7 };

/* The colours are Okabe and Ito's, shaded for each background. A figure paints its own background,
 * so it stays legible in a page with the other theme. Paths are measured in tenths of a pixel. */
const char CHART_STYLE[] =
    "svg{color:#1f2328;font:12px system-ui,sans-serif}text{fill:currentColor}"
    ".paper{fill:#fff}.title{font-weight:600;font-size:13px}"
    "path{transform:scale(.1);fill:none;stroke:currentColor;stroke-width:10;stroke-linejoin:round}"
    ".grid{opacity:.13}.frame{opacity:.55}.leader{stroke-width:7}.line,.range{stroke-width:16}"
    ".band,.block,.mark{fill:currentColor;stroke:none}.band{opacity:.16}.hollow{stroke-width:14}"
    ".line.d1{stroke-dasharray:70 35}.line.d2{stroke-dasharray:18 28}"
    ".line.d3{stroke-dasharray:90 30 18 30}"
    ".c0{color:#0072b2}.c1{color:#d55e00}.c2{color:#009e73}.c3{color:#c4649b}.c4{color:#cc9200}"
    ".c5{color:#3aa5e0}.c6{color:#444}"
    "@media(prefers-color-scheme:dark){svg{color:#e6edf3}.paper{fill:#0d1117}"
    ".c0{color:#3a8fdb}.c1{color:#ee7020}.c2{color:#14b88a}.c3{color:#dd8aba}.c4{color:#f0d442}"
    ".c5{color:#92d4fa}.c6{color:#bbb}}";

/* A circle, a square, a triangle, a diamond, another triangle and a plus, from their centres. There
 * is one fewer than there are colours, so a colour and marker repeat together only after 42 series.
 */
static const char *const MARKS[] = {"m-40 0a40 40 0 1 0 80 0a40 40 0 1 0-80 0z",
                                    "m-35-35h70v70h-70z",
                                    "m0-52 48 84h-96z",
                                    "m0-52 48 52-48 52-48-52z",
                                    "m0 52 48-84h-96z",
                                    "m-16-48h32v32h32v32h-32v32h-32v-32h-32v-32h32z"};

static void end_line(Chart *c) {
    if (c->cursor.x > 0) c->cursor = (Point){0, c->cursor.y + LINE_HEIGHT};
    c->note = NULL;
}

/* Reserves space for an item, on a new line if need be, and returns where the item starts. */
static Point reserve(Chart *c, double width) {
    if (c->cursor.x > 0 && c->cursor.x + width > CHART_WIDTH - 2 * CHART_MARGIN)
        c->cursor = (Point){0, c->cursor.y + LINE_HEIGHT};
    Point at = {CHART_MARGIN + c->cursor.x, CHART_MARGIN + c->cursor.y + LINE_HEIGHT / 2.0};
    c->cursor.x += width + 10;
    return at;
}

void chart_finish(FILE *out, Chart *c, const char *title, Bytes body) {
    end_line(c);
    double height = c->cursor.y + 2 * CHART_MARGIN;
    fprintf(out,
            "<svg%s role=\"img\" aria-label=\"%s\" width=\"%d\" height=\"%.0f\" viewBox=\"0 0 %d "
            "%.0f\">\n",
            c->stands_alone ? " xmlns=\"http://www.w3.org/2000/svg\"" : "", title, CHART_WIDTH,
            height, CHART_WIDTH, height);
    if (c->stands_alone) fprintf(out, "<style>%s</style>\n", CHART_STYLE);
    fprintf(out, "<rect class=\"paper\" width=\"100%%\" height=\"100%%\" rx=\"6\"/>\n%s</svg>\n",
            body.data);
}

void chart_key(Chart *c, KeyKind kind, int64_t series, const char *text) {
    double width = kind == KEY_LINE ? KEY_WIDTH : KEY_WIDTH / 2.0;
    Point at = reserve(c, width + label_of(text).width), end = {at.x + width - 6, at.y};
    path_begin(c, kind == KEY_LINE ? "line" : "block", series);
    if (kind == KEY_LINE) {
        path_move(c, at), path_line(c, end), path_end(c);
        path_begin(c, "mark", series), path_mark(c, (Point){(at.x + end.x) / 2, at.y}, series);
    } else {
        path_box(c, (Box){at.x, at.y - 6, end.x, at.y + 6});
    }
    path_end(c);
    chart_text(c, (Point){at.x + width, at.y}, ANCHOR_START, text);
}

void chart_note(Chart *c, const char *lead, const char *item) {
    if (!c->note || !text_is(c->note, lead)) {
        end_line(c);
        Point at = reserve(c, 7.0 * (double)strlen(lead));
        fprintf(c->out, "<text x=\"%.0f\" y=\"%.0f\" opacity=\".75\">%s</text>\n", at.x, at.y + 4,
                lead);
    }
    c->note = lead;
    if (item) chart_text(c, reserve(c, label_of(item).width), ANCHOR_START, item);
}

static void draw_axes(Chart *c) {
    Box box = c->panel;
    path_begin(c, "grid", -1);
    for (int i = 0; i < c->x.count; i++) {
        double x = chart_place(c, c->x.ticks[i], 0).x;
        path_move(c, (Point){x, box.top}), path_line(c, (Point){x, box.bottom});
    }
    for (int i = 0; i < c->y.count; i++) {
        double y = chart_place(c, 0, c->y.ticks[i]).y;
        path_move(c, (Point){box.left, y}), path_line(c, (Point){box.right, y});
    }
    path_end(c);
    path_begin(c, "frame", -1), path_box(c, box), path_end(c);
    for (int i = 0; i < c->x.count; i++)
        chart_text(c, (Point){chart_place(c, c->x.ticks[i], 0).x, box.bottom + 13}, ANCHOR_MIDDLE,
                   c->x.names[i].text);
    for (int i = 0; i < c->y.count; i++)
        chart_text(c, (Point){box.left - 6, chart_place(c, 0, c->y.ticks[i]).y}, ANCHOR_END,
                   c->y.names[i].text);
}

void chart_panel(Chart *c, const Panel *p) {
    end_line(c);
    double top = CHART_MARGIN + c->cursor.y + 2 * LINE_HEIGHT;
    c->panel = (Box){CHART_MARGIN + TICK_WIDTH + p->indent, top, CHART_WIDTH - 2 * CHART_MARGIN,
                     top + p->height};
    c->x = p->x, c->y = p->y;
    fprintf(c->out, "<text class=\"title\" x=\"%d\" y=\"%.0f\">%s</text>\n", CHART_MARGIN, top - 16,
            p->title);
    draw_axes(c);
    fprintf(c->out, "<text x=\"%.0f\" y=\"%.0f\" text-anchor=\"middle\">%s</text>\n",
            (c->panel.left + c->panel.right) / 2, c->panel.bottom + 35, p->x_title);
    c->cursor.y = c->panel.bottom + 30;
}

Point chart_place(const Chart *c, double x, double y) {
    Box box = c->panel;
    double across = fmin(fmax(axis_share(&c->x, x), 0), 1), up = fmax(axis_share(&c->y, y), 0);
    return (Point){box.left + across * (box.right - box.left),
                   fmax(box.bottom - up * (box.bottom - box.top), box.top - OVERSHOOT)};
}

void chart_text(Chart *c, Point at, Anchor anchor, const char *text) {
    static const char *const anchors[] = {"", " text-anchor=\"middle\"", " text-anchor=\"end\""};
    fprintf(c->out, "<text x=\"%.0f\" y=\"%.0f\"%s>", at.x, at.y + 4, anchors[anchor]);
    put_escaped(c->out, label_of(text).text);
    fputs("</text>\n", c->out);
}

void path_begin(Chart *c, const char *kind, int64_t series) {
    c->unopened = kind, c->series = series;
}

/* A path is opened by its first move, so an empty one costs nothing. */
void path_move(Chart *c, Point to) {
    if (c->unopened) {
        fprintf(c->out, "<path class=\"%s", c->unopened);
        if (c->series >= 0) fprintf(c->out, " c%d", (int)(c->series % COLOURS));
        if (c->series >= COLOURS) fprintf(c->out, " d%d", (int)(c->series / COLOURS % DASHES));
        fputs("\" d=\"", c->out);
    }
    c->unopened = NULL;
    c->pen = (Point){round(10 * to.x), round(10 * to.y)};
    fprintf(c->out, "M%.0f %.0f", c->pen.x, c->pen.y);
}

/* Relative integer coordinates are the shortest form in SVG. */
void path_line(Chart *c, Point to) {
    Point from = c->pen;
    c->pen = (Point){round(10 * to.x), round(10 * to.y)};
    fprintf(c->out, "l%.0f% .0f", c->pen.x - from.x, c->pen.y - from.y);
}

void path_box(Chart *c, Box box) {
    path_move(c, (Point){box.left, box.top});
    fprintf(c->out, "H%.0fV%.0fH%.0fz", 10 * box.right, 10 * box.bottom, c->pen.x);
}

void path_mark(Chart *c, Point at, int64_t series) {
    path_move(c, at);
    fputs(MARKS[series % COUNT(MARKS)], c->out);
}

void path_cross(Chart *c, Point at) {
    path_move(c, at);
    fputs("m-40-40 80 80m0-80-80 80", c->out);
}

void path_end(Chart *c) {
    if (!c->unopened) fputs("\"/>\n", c->out);
}
