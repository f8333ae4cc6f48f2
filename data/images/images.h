/* data/images/images.h: labelled images, from class folders or IDX files, as a model's inputs. */
#pragma once

#include "base/file.h"
#include "data/images/file.h"

typedef struct {
    const char *path;    /* of the file that holds it */
    const uint8_t *grey; /* (rows, columns), if that is an IDX file */
    int32_t rows, columns;
    int32_t label; /* an index into the set's classes */
} ImageSample;

typedef struct ImageSet {
    ImageSample *samples;
    int64_t count;
    Strings classes;
    bool numbered;            /* the classes are an IDX file's numbers, not folders' names */
    Checksum checksum;        /* changes with the data, and not with where it lies */
    int64_t ignored;          /* entries of its folders that are not images of a class */
    Strings problems;         /* a message for each image that was left out as bad */
    const char *ruined_class; /* a class with more bad images than good, or NULL */
} ImageSet;

/* Some folders are split, as data/splits.h says, or into IDX files for training and for testing. */
typedef enum {
    PART_TRAINING,   /* all of a folder that is not split */
    PART_VALIDATION, /* empty for a folder that is not split */
    PART_SCORED,     /* the validation part if there is one, and else the training part */
} ImagePart;

typedef struct {
    ImagePart part;
    ImageCheck check;
    bool by_first_rules;
    const ImageSet *excluded; /* files to leave out, under whatever name; or NULL */
} ImageSearch;

/* Joins one part of the folders, with each file once. Classes are sorted bytewise, or by number,
 * and so are the files of each. The files are checked on several threads. The set may be empty. */
bool images_open(ImageSet *set, const Strings *folders, ImageSearch search, Arena *arena,
                 Error *err);

/* Moves `fraction` of each class into `held`: rounded, at least `fewest`, and never all. The
 * images are evenly spaced, or under --data-rules 1 the last ones. */
bool images_hold_out(ImageSet *set, ImageSet *held, double fraction, int64_t fewest,
                     bool by_first_rules, Arena *arena, Error *err);

/* The first of the set's classes that is not among `labels`, or NULL. */
const char *images_unknown_class(const ImageSet *set, const Strings *labels);

/* Makes `labels` the set's classes: by name if none is unknown, and else keeping their numbers. */
void images_relabel(ImageSet *set, const Strings *labels);

/* Writes normalised `pixels`, (channels, side, side). `augmentation` may be NULL. Fails, naming
 * the file, if the file has gone bad since the set was opened. Thread-safe. */
bool images_read(const ImageSet *set, int64_t sample, const ImageRecipe *recipe,
                 const Augmentation *augmentation, float *pixels, int32_t *label, Error *err);

/* The same for one file, without augmentation. */
bool image_file_read(const char *path, const ImageRecipe *recipe, float *pixels, Error *err);
