/* Image classification, as in ViT. An image is cut into square patches, which take the place of
 * tokens, and its one target is its class. Position 0 is left for the class token. */
#include "base/threads.h"
#include "data/images/images.h"
#include "train/load/load.h"
#include "train/trainer.h"

static void reserve_images(RankBatch *samples, const Spec *spec, int64_t rows, Memory *memory) {
    const ModelShape *shape = &spec->meta->shape;
    DType dtype = spec->model.precision.compute;
    int64_t N = rows * spec->data.seq_len, width = patch_width(shape);
    const char *name = "a step's images";
    memory_tensor(memory, &samples->patches, name, PLACE_DEVICE, USE_OTHER, dtype, N, width);
    memory_tensor(memory, &samples->host_patches, name, PLACE_PINNED, USE_OTHER, dtype, N, width);
    memory_reserve(memory, &samples->pixels, "decoded images", PLACE_HOST, USE_OTHER,
                   spec->host->threads * pixel_count(shape) * (int64_t)sizeof(float));
}

/* A patch's values are in the order of the projection's weights: channel, row, column. */
void batch_put_image(RankBatch *samples, const ModelShape *shape, int64_t row,
                     const float *pixels) {
    int64_t side = shape->image_size, P = shape->patch_size, across = side / P;
    Tensor out = tensor_rows(samples->host_patches, row * shape->max_seq_len + 1, across * across);
    for (int64_t patch = 0; patch < out.rows; patch++) {
        const float *corner = pixels + patch / across * P * side + patch % across * P;
        for (int64_t channel = 0; channel < shape->channels; channel++)
            for (int64_t y = 0; y < P; y++)
                dtype_convert(tensor_at(out, patch, (channel * P + y) * P), out.dtype,
                              corner + (channel * side + y) * side, DTYPE_F32, P);
    }
}

typedef struct {
    RankBatch *samples;
    const Spec *spec;
    BatchRequest request;
} ImageReading;

/* A file that has gone bad since the start costs one sample, and not the run. */
static void read_rows(Worker *w, const void *args) {
    const ImageReading *job = args;
    RankBatch *samples = job->samples;
    const Spec *spec = job->spec;
    BatchRequest request = job->request;
    const Dataset *data = request.data;
    int64_t count = pixel_count(&spec->meta->shape);
    float *pixels = samples->pixels + w->thread * count;
    RandomKey key = random_key(spec->seed, RANDOM_AUGMENTATION);
    EACH_TASK(row, w) {
        Augmentation crop = {random_fold(key, (uint64_t)(request.first + row)), spec->data.mirrors};
        Error problem;
        if (!images_read(data->images, data->first_sample + sample_at(spec, request, row),
                         &spec->data.recipe, request.is_step && spec->data.crops ? &crop : NULL,
                         pixels, &samples->targets.host[row], &problem)) {
            memset(pixels, 0, (size_t)count * sizeof *pixels);
            samples->targets.host[row] = IGNORE_INDEX;
            workers_lock();
            notice_own("warning: left out: %s", problem.message);
            samples->unreadable++;
            workers_unlock();
        }
        batch_put_image(samples, &spec->meta->shape, row, pixels);
    }
}

static bool read_images(RankBatch *samples, const Spec *spec, BatchRequest request, Error *err) {
    samples->length = spec->data.seq_len;
    samples->unreadable = 0;
    parallel_for(spec->host->threads, request.count, read_rows,
                 &(ImageReading){samples, spec, request});
    return true;
}

/* The accuracy needs each image's logits on the host, so the host finds the loss from them too. */
static bool score_images(double *loss, int64_t *correct, Trainer *t, const Batch *batch,
                         Error *err) {
    if (!trainer_predict(t, batch, err)) return false;
    *loss = 0, *correct = 0;
    for (int64_t row = 0; row < batch->size; row++) {
        const float *logits = t->host_logits + row * t->logits.cols;
        int64_t target = t->loader.current.targets.host[row], best = 0;
        if (target == IGNORE_INDEX) continue;
        double sum = 0;
        for (int64_t v = 0; v < t->model.shape.vocab; v++)
            best = logits[v] > logits[best] ? v : best;
        for (int64_t v = 0; v < t->model.shape.vocab; v++)
            sum += exp((double)logits[v] - logits[best]);
        *loss += log(sum) + logits[best] - logits[target];
        *correct += best == target;
    }
    return true;
}

static double accuracy(const Score *score) {
    return (double)score->correct / (double)score->scored;
}

const Task IMAGE_TASK = {
    .unit = "images",
    .has_one_target = true,
    .data_shapes_model = true,
    .open_training = open_split_images,
    .open_scored = open_scored_images,
    .reserve = reserve_images,
    .read = read_images,
    .score = score_images,
    .metric_name = "accuracy",
    .metric = accuracy,
    .metric_decimals = 4,
};
