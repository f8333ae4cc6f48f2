/* Each label in turn takes the cheapest place that the others leave. Later rounds let the early
 * ones make way. Costs are in pixels of distance from the point. That search grows faster than
 * the square of the labels, so many labels are simply listed in the order of their points. */
#include "train/cli/report/callouts.h"

#include <math.h>
#include <stdlib.h>

enum { ROUNDS = 4, LABEL_HEIGHT = 15, NEAREST = 12, RISE = 4 };
enum {
    COST_OF_CROSSING = 25,
    COST_OF_STRIKING = 200,
    COST_OF_HIDING = 2000,
    COST_OF_OVERLAP = 100000
};

static bool overlap(Box a, Box b) {
    return a.left < b.right + 3 && b.left < a.right + 3 && a.top < b.bottom && b.top < a.bottom;
}

/* Positive on one side of the line through a and b, and negative on the other. */
static double side(Point a, Point b, Point p) {
    return (b.x - a.x) * (p.y - a.y) - (b.y - a.y) * (p.x - a.x);
}

static bool crosses(const Callout *c, Point a, Point b) {
    return side(c->point, c->tip, a) * side(c->point, c->tip, b) < 0 &&
           side(a, b, c->point) * side(a, b, c->tip) < 0;
}

/* A line that passes through a box crosses one of its diagonals. */
static bool strikes(const Callout *c, Box b) {
    return crosses(c, (Point){b.left, b.top}, (Point){b.right, b.bottom}) ||
           crosses(c, (Point){b.left, b.bottom}, (Point){b.right, b.top});
}

static double cost_beside(const Callout *c, const Callout *other) {
    double cost = COST_OF_HIDING * overlap(c->label, other->figure) +
                  COST_OF_CROSSING * strikes(c, other->figure);
    if (!other->is_placed) return cost;
    return cost + COST_OF_OVERLAP * overlap(c->label, other->label) +
           COST_OF_STRIKING * (strikes(c, other->label) + strikes(other, c->label)) +
           COST_OF_CROSSING * crosses(c, other->point, other->tip);
}

static void place(Callout *c, const Callout *all, int64_t count, Box area) {
    static const double reaches[] = {NEAREST, 20, 32, 50, 80, 120, 180, 260};
    double least = INFINITY;
    Callout trial = *c;
    trial.is_placed = true;
    for (int64_t r = 0; r < 2 * COUNT(reaches); r++)
        for (int64_t k = 0; k * RISE < 2 * (int64_t)(area.bottom - area.top); k++) {
            double dx = r % 2 ? -reaches[r / 2] : reaches[r / 2];
            double dy = (double)(k % 2 ? -k - 1 : k) * RISE / 2, cost = hypot(dx, dy);
            if (cost >= least) break;
            Point tip = trial.tip = (Point){c->point.x + dx, c->point.y + dy};
            double left = dx > 0 ? tip.x : tip.x - c->width;
            Box box = {left, tip.y - LABEL_HEIGHT / 2.0, left + c->width,
                       tip.y + LABEL_HEIGHT / 2.0};
            trial.label = box;
            if (box.top < area.top || box.bottom > area.bottom) continue;
            cost += COST_OF_HIDING * (box.left < area.left || box.right > area.right);
            for (const Callout *other = all; other < all + count && cost < least; other++)
                if (other != c) cost += cost_beside(&trial, other);
            if (cost < least) least = cost, *c = trial;
        }
}

static int from_the_top(const void *left, const void *right) {
    const Callout *a = *(Callout *const *)left, *b = *(Callout *const *)right;
    return a->point.y != b->point.y ? (a->point.y > b->point.y) - (a->point.y < b->point.y)
                                    : (a > b) - (a < b);
}

static bool place_in_column(Callout *all, int64_t count, Box area, Arena *arena, Error *err) {
    Callout **order = arena_array(arena, count, sizeof(Callout *), err);
    if (!order) return false;
    for (int64_t i = 0; i < count; i++) order[i] = &all[i];
    qsort((void *)order, (size_t)count, sizeof(Callout *), from_the_top);
    double x = (area.left + area.right) / 2 + 2 * NEAREST,
           line = (area.bottom - area.top) / (double)count;
    for (int64_t i = 0; i < count; i++)
        order[i]->tip = (Point){x, area.top + ((double)i + 0.5) * line};
    return true;
}

bool callouts_place(Callout *all, int64_t count, Box area, Arena *arena, Error *err) {
    if (count > MOST_SCATTERED_CALLOUTS) return place_in_column(all, count, area, arena, err);
    for (int64_t i = 0; i < ROUNDS * count; i++) place(&all[i % count], all, count, area);
    return true;
}
