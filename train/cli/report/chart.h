/* train/cli/report/chart.h: draws an SVG figure from top to bottom: legend, panels, notes.
 *
 * A series' number selects its colour, marker and dash pattern, so that a colour-blind reader can
 * tell series apart too. Lengths are in pixels. */
#pragma once

#include "train/cli/report/markup.h"

enum { MOST_TICKS = 16 };

/* A range of values, with ticks at round numbers. */
typedef struct {
    double low, high;
    bool is_log;
    double ticks[MOST_TICKS];
    Shown names[MOST_TICKS];
    int count;
} Axis;

/* Both widen a range that is too narrow. Linear ticks are at least `finest` apart. */
Axis axis_linear(double low, double high, double finest);
Axis axis_log(double low, double high);

enum { CHART_WIDTH = 760, CHART_MARGIN = 12, LINE_HEIGHT = 18 };

typedef struct {
    double x, y;
} Point;

typedef struct {
    double left, top, right, bottom;
} Box;

typedef struct {
    FILE *out;
    bool stands_alone; /* an SVG file, which is kept small, and not part of a page */
    Point cursor;      /* where the next item goes */
    const char *note;  /* the opening words of the current note */
    Box panel;         /* the current panel; x and y are its axes */
    Axis x, y;

    const char *unopened; /* the class of a path that is begun but still empty */
    int64_t series;
    Point pen; /* in tenths of a pixel */
} Chart;

/* The CSS that figures use, for light and dark themes. */
extern const char CHART_STYLE[];

/* Wraps what has been drawn, `body`, in an <svg> element. */
void chart_finish(FILE *out, Chart *chart, const char *title, Bytes body);

/* Add a legend entry or a note, wrapping lines. Consecutive notes with the same lead print it once.
 */
typedef enum { KEY_LINE, KEY_BLOCK } KeyKind;
void chart_key(Chart *chart, KeyKind kind, int64_t series, const char *text);
void chart_note(Chart *chart, const char *lead, const char *item);

typedef struct {
    const char *title, *x_title; /* the title names the y axis */
    Axis x, y;
    double height, indent; /* indent: extra space at the left, for long labels */
} Panel;

void chart_panel(Chart *chart, const Panel *panel);

/* Maps values to pixels in the current panel. A y above the range lands just above the panel. */
Point chart_place(const Chart *chart, double x, double y);

typedef enum { ANCHOR_START, ANCHOR_MIDDLE, ANCHOR_END } Anchor;
void chart_text(Chart *chart, Point at, Anchor anchor, const char *text); /* centred on at.y */

/* A path is begun with a class of CHART_STYLE, drawn with the calls below, and ended. A series
 * of -1 has the colour of the text. */
void path_begin(Chart *chart, const char *kind, int64_t series);
void path_move(Chart *chart, Point to);
void path_line(Chart *chart, Point to);
void path_box(Chart *chart, Box box);
void path_mark(Chart *chart, Point at, int64_t series);
void path_cross(Chart *chart, Point at);
void path_end(Chart *chart);
