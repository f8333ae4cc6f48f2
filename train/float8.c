#include "train/float8.h"

bool float8_choose_layers(Trainer *t, Error *err) {
    const Config *c = t->config;
    const Float8Recipe *recipe = c->float8 ? &FLOAT8_RECIPES[c->float8 - CHOSE_FIRST] : NULL;
    return float8_select_layers(&t->model.float8, &t->params, recipe, &c->float8_skip, err);
}

void float8_announce(const Trainer *t) {
    float8_describe(&t->model.float8, &t->params, &t->model.shape, max_tokens(&t->model.workload));
}

void float8_clear_tally(Trainer *t) {
    float8_tally_clear(&t->device->compute, &t->model.float8);
}

void float8_fetch_tally(Trainer *t) {
    float8_tally_download(&t->device->compute, &t->model.float8);
}

bool float8_total_tally(Trainer *t, Error *err) {
    return float8_tally_all_reduce(&t->model.float8, err);
}

void float8_add_metrics(json_t **event, const Trainer *t) {
    const Float8Tally *tally = t->model.float8.host_tally;
    if (!tally) return;
    double values = (double)tally->values;
    json_set_or_drop(event, "float8_underflow", json_float((double)tally->underflowed / values));
    json_set_or_drop(event, "float8_saturation", json_float((double)tally->saturated / values));
}
