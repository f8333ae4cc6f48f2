/* nibble eval */
#include "train/cli/commands.h"

#include "train/config/devices.h"
#include "train/evaluate.h"
#include "train/float8.h"
#include "train/load/images.h"
#include "train/load/load.h"

static bool print_score(const Score *score, const Dataset *data, Invocation *call, Error *err) {
    if (call->config.json) {
        json_t *facts = json_object();
        score_add_to_json(&facts, score, data);
        json_set_or_drop(&facts, "samples",
                         json_integer(data->images ? score->tokens : score->samples));
        if (!data->images) json_set_or_drop(&facts, "tokens", json_integer(score->tokens));
        return print_json(facts, call->arena, err);
    }
    printf("%s, over %s ", describe_score(score, data).text, show_count(score->tokens).text);
    if (data->images)
        puts("images");
    else
        printf("tokens in %s samples\n", show_count(score->samples).text);
    return true;
}

bool command_eval(Invocation *call, Error *err) {
    Config *config = &call->config;
    ModelMetadata meta;
    Trainer t;
    Dataset data;
    Score score;
    if (!plan_model(&t, &meta, call, err) ||
        !(sees_images(&meta.shape)
              ? open_scored_images(&data, &meta.labels, config, call->arena, err)
              : open_all_data(&data, config, &meta, call->arena, err)) ||
        (config->seq_len > t.model.workload.length &&
         !trainer_plan(&t, config, t.device, &meta, call->arena, err)) ||
        !trainer_start(&t, err))
        return false;
    announce_model(&meta, params_elements(&t.params));
    announce_device(config, &t.memory);
    float8_announce(&t);
    if (!score_dataset(&score, &t, &data, score_tokenizer(&meta), err)) return false;
    if (score.tokens == 0)
        return fail(err, "nothing in %s could be scored; see the warnings above",
                    config->data.items[0]);
    if (!isfinite(score.loss))
        return fail(err,
                    "the loss is not finite: the weights of %s have diverged or are damaged; "
                    "use earlier ones",
                    config->model);
    if (data.samples == 0 && data.tokens - 1 > score.tokens)
        notice("the last %s tokens fill no sample of --seq-len %d, and are not scored",
               show_count(data.tokens - 1 - score.tokens).text, (int)data.length);
    return print_score(&score, &data, call, err);
}
