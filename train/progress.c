#include "train/progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/machine.h"
#include "base/status.h"
#include "base/text.h"

static const double MEMORY_SECONDS = 20;

Progress progress_start(const char *label, const char *unit, int64_t done, int64_t total,
                        bool quiet_in_logs) {
    double now = machine_seconds();
    return (Progress){
        label, unit, done, total, quiet_in_logs, now, quiet_in_logs ? now : -INFINITY};
}

void progress_update(Progress *p, int64_t done, double units, double flops, double loss) {
    double now = machine_seconds(), elapsed = now - p->updated_at;
    double fade = exp(-elapsed / MEMORY_SECONDS);
    p->seconds = p->seconds * fade + elapsed;
    p->steps = p->steps * fade + (double)(done - p->done);
    p->units = p->units * fade + units;
    p->flops = p->flops * fade + flops;
    p->done = done;
    p->updated_at = now;

    bool last = done == p->total && !p->quiet_in_logs;
    if (!last && !status_is_due(now - p->shown_at)) return;
    p->shown_at = now;
    double rate = p->units / p->seconds;
    Shown speed = show_count(llround(rate));
    if (rate < 10) snprintf(speed.text, sizeof speed.text, "%.2f", rate);
    char mfu[40] = "";
    if (p->peak_flops > 0)
        snprintf(mfu, sizeof mfu, " (MFU %.1f%%)", 100 * p->flops / p->seconds / p->peak_flops);
    status_show((double)done / (double)p->total,
                "%s %" PRId64 "/%" PRId64 "  loss %.4f  %s %s/s%s  %s left", p->label, done,
                p->total, loss, speed.text, p->unit, mfu,
                show_duration((double)(p->total - done) * p->seconds / p->steps).text);
}
