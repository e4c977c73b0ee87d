// Says what a photograph shows, with an ImageNet classifier that Kintune has compiled. README.md
// has the commands. The program needs nothing of Kintune; stb_image reads the JPEG or PNG file.
#include "model.h"

#include <math.h>
#include <stb/stb_image.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHANNELS = 3, SHOWN = 5 };

// What the classifier was trained on: the middle of each image, with its colours standardised.
static const float CROP = 0.95F;
static const float MEAN[CHANNELS] = {0.485F, 0.456F, 0.406F};
static const float DEVIATION[CHANNELS] = {0.229F, 0.224F, 0.225F};

typedef struct {
    unsigned char *pixels;
    int width, height;
} Image;

// The average of one channel within `reach` pixels of (x, y), in which nearer pixels count more.
static float sample(const Image *image, int channel, float x, float y, float reach) {
    float sum = 0, weights = 0;
    for (int row = (int)fmaxf(y - reach, 0); row < image->height && row < y + reach; row++) {
        for (int column = (int)fmaxf(x - reach, 0); column < image->width && column < x + reach;
             column++) {
            float weight = fmaxf(reach - fabsf(row + 0.5F - y), 0) *
                           fmaxf(reach - fabsf(column + 0.5F - x), 0);
            sum +=
                weight * image->pixels[((size_t)row * image->width + column) * CHANNELS + channel];
            weights += weight;
        }
    }
    return sum / weights;
}

// Fills the model's input, which is one square of `size` by `size` for each channel.
static void prepare(const Image *image, int size, float *input) {
    float step = CROP * fminf(image->width, image->height) / size;
    float left = (image->width - step * size) / 2, top = (image->height - step * size) / 2;
    for (int channel = 0; channel < CHANNELS; channel++) {
        for (int row = 0; row < size; row++) {
            for (int column = 0; column < size; column++) {
                float value = sample(image, channel, left + (column + 0.5F) * step,
                                     top + (row + 0.5F) * step, fmaxf(step, 1));
                *input++ = (value / 255 - MEAN[channel]) / DEVIATION[channel];
            }
        }
    }
}

static int highest(const float *scores, int count) {
    int best = 0;
    for (int i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

static void print_label(FILE *labels, int number) {
    char line[512];
    rewind(labels);
    for (int i = 0; fgets(line, sizeof line, labels); i++) {
        if (i == number) {
            printf("%.*s\n", (int)strcspn(line, "\n"), line);
            return;
        }
    }
    printf("class %d\n", number);
}

// The scores are logits, so a softmax makes them probabilities.
static void print_best(float *scores, int count, FILE *labels) {
    float top = scores[highest(scores, count)], sum = 0;
    for (int i = 0; i < count; i++)
        sum += scores[i] = expf(scores[i] - top);
    for (int i = 0; i < SHOWN && i < count; i++) {
        int best = highest(scores, count);
        printf("%5.1f%%  ", 100 * scores[best] / sum);
        print_label(labels, best);
        scores[best] = -1;
    }
}

// Returns NULL, or what went wrong.
static const char *classify(model_context *context, const char *path, FILE *labels) {
    Image image;
    if (!(image.pixels = stbi_load(path, &image.width, &image.height, NULL, CHANNELS)))
        return stbi_failure_reason();
    float *input = malloc(model_input(0)->bytes), *scores = malloc(model_output(0)->bytes);
    const char *fault = "out of memory";
    if (input && scores) {
        prepare(&image, (int)model_input(0)->shape[3], input);
        int status = model_run(context, (const void *[]){input}, (void *[]){scores});
        fault = status == 0 ? NULL : model_error(context);
    }
    if (!fault) {
        printf("%s\n", path);
        print_best(scores, (int)(model_output(0)->bytes / sizeof *scores), labels);
    }
    free(scores);
    free(input);
    stbi_image_free(image.pixels);
    return fault;
}

static int is_classifier(void) {
    const model_tensor *input = model_input(0);
    return model_input_count == 1 && model_output_count == 1 &&
           strcmp(input->type, "float32") == 0 && strcmp(model_output(0)->type, "float32") == 0 &&
           input->rank == 4 && input->shape[0] == 1 && input->shape[1] == CHANNELS &&
           input->shape[2] == input->shape[3];
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fprintf(stderr, "Usage: %s LABELS IMAGE...\n", argv[0]);
        return 2;
    }
    if (!is_classifier()) {
        fprintf(stderr, "The model must take float32[1, 3, N, N] and give one list of scores.\n");
        return 1;
    }
    FILE *labels = fopen(argv[1], "r");
    if (!labels) {
        perror(argv[1]);
        return 1;
    }

    // One context serves any number of images. It finds the weights beside the library.
    char error[512];
    model_context *context = model_open(NULL, 0, error, sizeof error);
    int status = !context;
    if (!context)
        fprintf(stderr, "%s\n", error);
    for (int i = 2; context && i < argc; i++) {
        const char *fault = classify(context, argv[i], labels);
        if (fault) {
            fprintf(stderr, "%s: %s\n", argv[i], fault);
            status = 1;
        }
    }
    model_close(context);
    fclose(labels);
    return status;
}
