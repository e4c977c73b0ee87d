#include "search/queue.h"

#include "base/number.h"
#include "measure/match.h"

#include <math.h>
#include <string.h>

enum { TRIALS_PER_JOB = 8, LARGEST_BATCH = 256 }; // enough that every core has something to build

Standing queue_standing(const Queue *queue) {
    Standing standing = queue->counts;
    for (const Study *study = queue->studies; study < queue->studies + queue->count; study++) {
        standing.stored += study->stored.id != 0;
        standing.timed += study->seconds > 0;
        standing.untuned += study->calls * study->seconds / study->relative;
        standing.latency += study->calls * study->seconds;
        standing.found += study->calls * study_leader_seconds(study);
    }
    return standing;
}

static int64_t trials_left(const Queue *queue) {
    return queue->most_trials ? queue->most_trials - queue->counts.trials : INT32_MAX;
}

// How many trials there is time to finish.
static int64_t time_left(const Queue *queue) {
    double seconds = queue->measurer->seconds_left(queue->measurer) - queue->reserve;
    return seconds > 0 ? (int64_t)fmin(seconds / fmax(queue->trial_seconds, 1e-9), INT32_MAX) : 0;
}

bool queue_has_reached_goal(const Queue *queue) {
    for (const Study *study = queue->studies; study < queue->studies + queue->count; study++)
        if (study->seconds == 0 && !study->is_retired)
            return false;
    Standing standing = queue_standing(queue);
    return standing.timed && standing.found <= queue->goal * standing.untuned;
}

int64_t queue_budget(const Queue *queue) {
    return queue_has_reached_goal(queue) ? 0 : min_of(trials_left(queue), time_left(queue));
}

static int batch_size(const Queue *queue) {
    return (int)min_of(LARGEST_BATCH, (int64_t)TRIALS_PER_JOB * queue->measurer->jobs);
}

// A batch that is still being built at the deadline is lost whole, and the pace is only a guess. So
// a batch is planned to take half of the time that is left, at most.
int queue_room(const Queue *queue) {
    int64_t safe = min_of((time_left(queue) + 1) / 2, batch_size(queue));
    return (int)min_of(queue_budget(queue), safe);
}

typedef struct {
    Queue *queue;
    const Proposal **proposals;
    Trial *trials;
    int count;
} Batch;

bool queue_record(Queue *queue, const Trial *trial, const Proposal *proposal, Error *error) {
    Study *study = &queue->studies[trial->task];
    if (!trial->outcome && !trial->twin) { // there is no time left for what this task needs
        study->is_retired = true;
        return true;
    }
    double leading = study->leader.relative, measured = study_rate(study, trial);
    if (trial->twin)
        study_add_twin(study, trial);
    else if (!study_add(study, trial, proposal->origin, queue->archive, error))
        return false;
    if (!trial->twin && !trial->is_baseline) {
        queue->counts.trials++;
        queue->counts.failures += outcome_is_failure(trial->outcome);
    }
    SearchEvent event = {.trial = trial,
                         .study = study,
                         .origin = proposal->origin,
                         .is_foreseen = proposal->is_foreseen,
                         .predicted = proposal->predicted,
                         .measured = measured,
                         .takes_lead = study->leader.relative < leading,
                         .standing = queue_standing(queue)};
    if (queue->listener && (!trial->twin || event.takes_lead))
        queue->listener(queue->context, &event);
    return true;
}

bool queue_settle(Queue *queue, const Trial *trial, double relative, Error *error) {
    Study *study = &queue->studies[trial->task];
    if (!study_settle(study, trial, relative, queue->archive, error))
        return false;
    SearchEvent event = {trial, study, study->origin, .standing = queue_standing(queue)};
    if (queue->listener)
        queue->listener(queue->context, &event);
    return true;
}

static bool hear(void *context, Trial *trial, Error *error) {
    const Batch *batch = context;
    return queue_record(batch->queue, trial, batch->proposals[trial - batch->trials], error);
}

static bool run_batch(Batch *batch, Error *error) {
    Queue *queue = batch->queue;
    Measurer *measurer = queue->measurer;
    double start = measurer->now(measurer);
    if (!measurer->build(measurer, batch->trials, batch->count, error))
        return false;
    double built = measurer->now(measurer);
    queue->counts.building_seconds += built - start;
    if (!match_play_all(measurer, batch->trials, batch->count, hear, batch, error))
        return false;
    double end = measurer->now(measurer);
    queue->counts.timing_seconds += end - built;
    queue->trial_seconds = (end - start) / batch->count;
    return true;
}

static bool is_wanted(const Batch *batch, const Proposal *proposal) {
    const Study *study = &batch->queue->studies[proposal->task];
    if (proposal->origin == ORIGIN_BASELINE)
        return true;
    for (const Trial *trial = batch->trials; trial < batch->trials + batch->count; trial++)
        if (trial->task == proposal->task &&
            memcmp(&trial->schedule, &proposal->schedule, sizeof(Schedule)) == 0)
            return false;
    return study->seconds > 0 && !study_has_tried(study, &proposal->schedule);
}

// Baselines cost time, and are no trials.
static int room_for(const Queue *queue, const Proposal *proposal) {
    if (proposal->origin == ORIGIN_BASELINE)
        return (int)min_of(time_left(queue), batch_size(queue));
    return queue_room(queue);
}

bool queue_run(Queue *queue, const Proposal *proposals, int count, Error *error) {
    Arena *arena = arena_create();
    Batch batch = {queue, arena_array(arena, const Proposal *, batch_size(queue)),
                   arena_array(arena, Trial, batch_size(queue))};
    bool is_well = true;
    for (int next = 0, room;
         is_well && next < count && (room = room_for(queue, &proposals[next]));) {
        for (batch.count = 0; next < count && batch.count < room; next++) {
            const Proposal *proposal = &proposals[next];
            if (!is_wanted(&batch, proposal))
                continue;
            batch.proposals[batch.count] = proposal;
            batch.trials[batch.count++] =
                study_trial(&queue->studies[proposal->task], proposal, queue->archive);
        }
        is_well = !batch.count || run_batch(&batch, error);
    }
    arena_destroy(arena);
    return is_well;
}
