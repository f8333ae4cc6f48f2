/* train/cli/report/chart.h: draws an SVG figure from the top down: a legend, panels with axes,
 * notes.
 *
 * Each series has a number, which gives it a colour, a mark and a kind of dash. So no two look
 * alike to someone who cannot tell the colours apart. Lengths are in pixels. */
#pragma once

#include "train/cli/report/axis.h"
#include "train/cli/report/markup.h"

enum { CHART_WIDTH = 760, CHART_MARGIN = 12, LINE_HEIGHT = 18 };

typedef struct {
    double x, y;
} Point;

typedef struct {
    double left, top, right, bottom;
} Box;

typedef struct {
    FILE *out;
    bool stands_alone; /* as a file, which is kept small, rather than in a page */
    Point cursor;      /* where the next thing goes */
    const char *note;  /* the lead of the note that is being written */
    Box panel;         /* the newest one, and its axes */
    Axis x, y;

    const char *unopened; /* the class of a path that is begun but still empty */
    int64_t series;
    Point pen; /* in tenths of a pixel */
} Chart;

/* The classes that figures use, for light and for dark surroundings. */
extern const char CHART_STYLE[];

/* Wraps what has been drawn, `body`, in an <svg> element. */
void chart_finish(FILE *out, Chart *chart, const char *title, Bytes body);

/* These two add an item to the current line, and wrap. The items of one note share its lead. */
typedef enum { KEY_LINE, KEY_BLOCK } KeyKind;
void chart_key(Chart *chart, KeyKind kind, int64_t series, const char *text);
void chart_note(Chart *chart, const char *lead, const char *item);

typedef struct {
    const char *title, *x_title; /* the first says what y is */
    Axis x, y;
    double height, indent; /* the second is room at the left beyond what ticks need */
} Panel;

void chart_panel(Chart *chart, const Panel *panel);

/* Where values lie in the newest panel. One beyond the y axis lies just outside it. */
Point chart_place(const Chart *chart, double x, double y);

typedef enum { ANCHOR_START, ANCHOR_MIDDLE, ANCHOR_END } Anchor;
void chart_text(Chart *chart, Point at, Anchor anchor, const char *text); /* at its middle height */

/* A path is begun with a class of CHART_STYLE, drawn with the calls below, and ended. A series
 * of -1 has the colour of the text. */
void path_begin(Chart *chart, const char *kind, int64_t series);
void path_move(Chart *chart, Point to);
void path_line(Chart *chart, Point to);
void path_box(Chart *chart, Box box);
void path_mark(Chart *chart, Point at, int64_t series);
void path_cross(Chart *chart, Point at);
void path_end(Chart *chart);
