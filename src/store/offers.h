// What the database can offer a task that it may never have seen. Every look-up reads a bounded
// number of rows, so its time hardly depends on the size of the database.
#pragma once

#include "store/store.h"

// The best schedule of some task on some platform. Its texts come from a file, and may be anything.
typedef struct {
    const char *schedule;
    double relative; // its time over its baseline's; 1 if it is the baseline
    const char *kernel_class;
    const char *shapes; // as from store_shapes
    double flops;
    int64_t task, platform; // ids
    int64_t model;          // the donor, or else the latest other model that has the task; or 0
    bool is_same_task;
    int foreignness; // how many of the device, the target, the threads and the generator differ
} Offer;

typedef List(Offer) OfferList;

typedef struct {
    Store *store;
    Platform platform;
    int64_t platform_id, model; // those of the model that asks
} Asker;

// `donor` may be NULL; otherwise it must name a stored model.
bool store_ask(Store *store, Platform platform, const Plan *plan, const char *donor, Asker *asker,
               Error *error);

// The bests of the task itself, and of the tasks in its class and in its family that are nearest
// in their operation count. With a `donor`, those others are that model's alone. A task that no
// model has but the asking one offers nothing to another.
bool store_offers(const Asker *asker, const Task *task, const char *donor, Arena *arena,
                  OfferList *offers, Error *error);

// The analytic schedule that an offer beat, or "".
bool store_offer_baseline(const Asker *asker, const Offer *offer, Arena *arena,
                          const char **schedule, Error *error);

// How many tuned tasks of one class a model has.
typedef struct {
    const char *kernel_class, *family;
    int tasks;
} Holding;

typedef struct {
    const char *name, *digest;
    List(Holding) holdings;
} StoredModel;

bool store_model(const Asker *asker, int64_t id, Arena *arena, StoredModel *model, Error *error);
