/* `nibble sample`: continues --prompt. */
#include "train/cli/commands.h"

#include "train/generate.h"
#include "train/load/load.h"

bool command_sample(Invocation *call, Error *err) {
    ModelMetadata meta;
    Device *device;
    Trainer t;
    if (!open_model_and_device(&meta, &device, call, err) ||
        !plan_trainer(&t, &meta, device, call, err) || !check_reads_text(&meta, "a sample", err) ||
        !trainer_start(&t, err))
        return false;
    if (!meta.folder) announce_model(&t);
    if (text_is(call->config.device, "auto")) announce_device(&call->config, &t);
    return generate(&t, stdout, err);
}
